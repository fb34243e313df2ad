//! The task behind a client: it reconnects for as long as it takes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::connect::Connection;
use super::link::{Blame, Link, closed};
use super::state::{Shared, State};
use super::wire::{Packet, Wire};
use crate::error::{Error, Kind, bail, error, quoted};
use crate::intake::with_queue;
use crate::log::{Level, log};

const BACKOFF: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
/// A connection that ends sooner has flapped.
const STABLE: Duration = Duration::from_secs(30);
/// Takeovers in a row after which we leave the client id to the other client.
const STRIKES: u32 = 5;
const WITNESS_ANSWERS_WITHIN: Duration = Duration::from_secs(2);

pub async fn run(shared: Arc<Shared>, first: Connection) {
    let keeper = shared.clone();
    // A task of its own, so that even a panic ends in an error for those who wait.
    let cause = tokio::spawn(async move { keep_connected(&keeper, first).await }).await;
    let cause = cause.unwrap_or_else(|panic| error!(InternalError, "{panic}"));
    if cause.kind != Kind::Closed {
        log(Level::Error, format!("{}: stopped: {cause}", shared.state.lock().intake.name));
    }
    let mut state = shared.state.lock();
    lose_connection(&mut state, &cause, true);
    with_queue(state.intake.owner.clone().as_ref(), |queue| state.intake.report_drops(true, queue));
    state.intake.retire();
    state.ended = Some(cause);
    drop(state);
    shared.announce();
}

fn lose_connection(state: &mut State, cause: &Error, for_good: bool) {
    state.session.disconnected(cause, for_good);
    state.trouble = Some(cause.clone());
    if std::mem::take(&mut state.recording) {
        state.event(
            "disconnected",
            if cause.kind == Kind::Closed { "closed".into() } else { cause.message.clone() },
        );
    }
}

async fn keep_connected(shared: &Shared, mut connection: Connection) -> Error {
    let (protocol, name) = (Some(connection.limits.protocol), shared.state.lock().intake.name.clone());
    let persistent = shared.state.lock().session_key.is_some();
    let (mut flaps, mut strikes, mut witness, mut delay) = (0, 0, None::<Connection>, BACKOFF[0]);
    loop {
        let (start, mut blame) = (Instant::now(), Blame::Network);
        let cause = Link::new(shared, &mut blame).serve(connection).await.err().unwrap_or_else(closed);
        if shared.state.lock().closing.is_some() {
            return closed();
        } else if !matches!(cause.kind, Kind::ConnectError | Kind::PublishError) {
            return cause;
        }
        log(Level::Warning, format!("{name}: disconnected: {cause}"));
        lose_connection(&mut shared.state.lock(), &cause, false);
        shared.announce();
        if start.elapsed() > STABLE {
            (flaps, strikes, witness) = (0, 0, None);
        }
        flaps += 1;
        delay = if blame == Blame::Broker { delay * 2 } else { BACKOFF[0].max(BACKOFF[0] * flaps / 10) }
            .min(BACKOFF[1]);
        let reconnect = async {
            // Most brokers do not say that they drop us for another client of our id. A second connection
            // that stays up meanwhile shows that neither the network nor the broker is at fault.
            if blame == Blame::Unexplained && shared.dialer.options.client_id.is_some() && flaps >= 2 {
                if survived(&mut witness).await {
                    blame = Blame::Takeover;
                } else {
                    witness = shared.dialer.connect(&super::client::random_id(), false, protocol).await.ok();
                }
            }
            strikes = if blame == Blame::Takeover { strikes + 1 } else { 0 };
            if strikes >= STRIKES {
                let id = quoted(&shared.client_id);
                bail!(ConnectError, "another client keeps taking over the client id {id}; give each its own");
            }
            loop {
                sleep(delay).await;
                match shared.dialer.connect(&shared.client_id, persistent, protocol).await {
                    Ok(connection) => return Ok(connection),
                    Err(error) => {
                        let mut state = shared.state.lock();
                        state.session.outbox.drop_withdrawn();
                        if state.trouble.replace(error.clone()).as_ref() != Some(&error) {
                            log(Level::Warning, format!("{name}: {error}; trying again"));
                        }
                    }
                }
                delay = (delay * 2).min(BACKOFF[1]);
            }
        };
        connection = tokio::select! {
            reconnected = reconnect => match reconnected {
                Ok(connection) => connection,
                Err(error) => return error,
            },
            _ = shared.until(|state| state.closing) => return closed(),
        };
        shared.state.lock().intake.counts.reconnects += 1;
    }
}

async fn survived(witness: &mut Option<Connection>) -> bool {
    let Some(witness) = witness else { return false };
    let mut wire = Wire::new(witness.limits);
    wire.ping();
    matches!(timeout(WITNESS_ANSWERS_WITHIN, witness.exchange(&wire)).await, Ok(Ok(Packet::Pong)))
}
