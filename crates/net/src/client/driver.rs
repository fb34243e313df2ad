//! The task behind a client. It reconnects until it is closed, or its store fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::clock;
use model::error::{Error, Kind, Result, error};
use session::VersionChoice;
use session::codec::Connect;
use store::{Event, EventKind};
use tokio::time::sleep;

use super::connect::Transport;
use super::drop_counter::DropCounter;
use super::link::{FetchFailures, Link};
use super::state::{ClientState, Shared, closed};
use crate::intake::with_queue;
use process::log::{Level, log};

pub struct Driver {
    shared: Arc<Shared>,
    versions: VersionChoice,
    fetch_failures: FetchFailures,
    drop_counter: DropCounter,
}

fn note_disconnect(state: &mut ClientState, cause: &Error) {
    (state.trouble, state.has_failed) = (Some(cause.clone()), true);
    let unheard = state.session.silent_since.take().map_or(0, |since| since.elapsed().as_micros() as i64);
    if let (true, Some(owner)) = (std::mem::take(&mut state.is_recording), &state.intake.owner) {
        // The gap began when the broker fell silent, and not when we gave it up.
        let last_message = state.intake.counts.last_received.filter(|_| unheard > 0);
        let event = Event {
            time: (clock::now() - unheard).max(last_message.map_or(i64::MIN, |time| time + 1)),
            connection: Some(state.intake.name.to_string()),
            kind: EventKind::Disconnected,
            detail: if cause.kind == Kind::Closed { "closed".into() } else { cause.message.clone() },
            count: None,
        };
        with_queue(Some(owner), |queue| queue.map(|queue| queue.event(event)));
    }
}

impl Driver {
    pub fn new(shared: Arc<Shared>) -> Self {
        let versions = VersionChoice::new(shared.dialer.options.protocol, shared.dialer.timeout);
        Self {
            drop_counter: DropCounter::new(&shared.dialer),
            shared,
            versions,
            fetch_failures: FetchFailures::default(),
        }
    }

    pub async fn dial(&mut self) -> Result<Transport> {
        let Shared { dialer, state, .. } = &*self.shared;
        dialer.settle().await;
        self.drop_counter.test_login(&self.shared).await;
        let config = state.lock().session.config().clone();
        let packet = dialer.packet(&config.client_id, config.session_expiry.is_some());
        let packet = Connect { will: dialer.options.will.as_ref(), ..packet };
        dialer.connect(&packet, &mut self.versions, || state.lock().session.connecting()).await
    }

    pub async fn run(mut self, first: Option<Transport>) {
        let shared = self.shared.clone();
        // A task of its own, so that even a panic ends in an error for those who wait.
        let cause = tokio::spawn(async move { self.keep_connected(first).await }).await;
        let cause = cause.unwrap_or_else(|panic| error!(InternalError, "{panic}"));
        shared.dialer.settle().await;
        let mut state = shared.state.lock();
        if cause.kind != Kind::Closed {
            log(Level::Error, format!("{}: stopped: {cause}", state.intake.name));
        }
        state.step(|session, sink| session.end(&cause, Instant::now(), sink));
        note_disconnect(&mut state, &cause);
        with_queue(state.intake.owner.clone().as_ref(), |queue| state.intake.report_drops(true, queue));
        state.intake.retire();
        state.ended = Some(cause);
        drop(state);
        shared.announce();
    }

    async fn keep_connected(&mut self, mut first: Option<Transport>) -> Error {
        let (shared, mut delay) = (self.shared.clone(), Duration::ZERO);
        loop {
            let connection = match first.take() {
                Some(connection) => connection,
                None => tokio::select! {
                    connection = self.reconnect(delay) => connection,
                    () = shared.until(|state| state.is_closing.then_some(())) => return closed(),
                },
            };
            let cause = tokio::select! {
                cause = Link::new(&shared, &mut self.fetch_failures).serve(connection) => cause,
                never = self.drop_counter.watch(&shared) => match never {},
            };
            let mut state = shared.state.lock();
            if state.is_closing {
                return closed();
            } else if !matches!(cause.kind, Kind::ConnectError | Kind::PublishError) {
                return cause;
            }
            delay = state.step(|session, sink| session.disconnected(&cause, Instant::now(), sink));
            if state.next_identity.is_some() {
                (delay, state.has_connected) = (Duration::ZERO, false);
                note_disconnect(&mut state, &error!(ConnectError, "it is changing to a persistent session"));
            } else {
                log(Level::Warning, format!("{}: disconnected: {cause}", state.intake.name));
                note_disconnect(&mut state, &cause);
            }
            drop(state);
            shared.announce();
        }
    }

    async fn reconnect(&mut self, mut delay: Duration) -> Transport {
        loop {
            sleep(delay).await;
            self.shared.state.lock().adopt_next_identity();
            let attempt = self.dial().await;
            let mut state = self.shared.state.lock();
            let error = match attempt {
                Ok(connection) => {
                    state.intake.counts.reconnects += u64::from(state.has_connected);
                    return connection;
                }
                Err(error) => error,
            };
            (delay, state.has_failed) = (state.session.attempt_failed(), true);
            if state.trouble.replace(error.clone()).as_ref() != Some(&error) {
                log(Level::Warning, format!("{}: {error}; trying again", state.intake.name));
            }
        }
    }
}
