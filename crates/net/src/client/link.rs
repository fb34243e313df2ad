//! One connection: moves bytes between the socket and the session.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use store::EventKind;

use bytes::{Buf, BytesMut};
use model::error::{Error, Result, bail};
use model::message::Message;
use session::{ConnAck, Protocol, Sink};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{sleep_until, timeout};

use super::connect::Transport;
use super::fetch::RetainedFetch;
use super::state::{ClientState, Shared};
use super::tls;
use process::log::{Level, log};
use store::{Owner, OwnerState};

const READ_SIZE: usize = 256 << 10;
/// Drops are reported once a second, also when nothing else happens.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const FETCH_SILENCE: Duration = Duration::from_millis(50);
const TRIAL_GRACE: Duration = Duration::from_secs(1);
const LARGEST_FETCH: usize = 256 << 20;

/// Where a login may have only one connection, each fetch ends the main one. So two that fail stop them for a while.
#[derive(Default)]
pub struct FetchFailures(Vec<Instant>);

impl FetchFailures {
    const PAUSE: Duration = Duration::from_secs(3600);

    /// Counts the attempt as a failure, until `succeeded` is called.
    fn may_try(&mut self, now: Instant) -> bool {
        self.0.retain(|failure| now < *failure + Self::PAUSE);
        let may_try = self.0.len() < 2;
        self.0.extend(may_try.then_some(now));
        may_try
    }

    fn succeeded(&mut self) {
        self.0.clear();
    }
}

type RunningFetch<'a> = Pin<Box<dyn Future<Output = Result<Vec<Message>>> + Send + 'a>>;

pub struct Link<'a> {
    shared: &'a Shared,
    fetch_failures: &'a mut FetchFailures,
    fetch: Option<RunningFetch<'a>>,
    owner: Option<Arc<Owner>>,
    commits: Option<watch::Receiver<OwnerState>>,
    sending: BytesMut,
    /// `sending` ends with the DISCONNECT, or that has left.
    is_last: bool,
    has_socket_moved: bool,
    /// Until the store has been told so.
    is_resumed: bool,
}

impl<'a> Link<'a> {
    pub fn new(shared: &'a Shared, fetch_failures: &'a mut FetchFailures) -> Self {
        let (sending, is_last, has_socket_moved, is_resumed) = (BytesMut::new(), false, false, false);
        Self {
            shared,
            fetch_failures,
            fetch: None,
            owner: None,
            commits: None,
            sending,
            is_last,
            has_socket_moved,
            is_resumed,
        }
    }

    /// Returns why the connection ended.
    pub async fn serve(mut self, connection: Transport) -> Error {
        let cause = self.exchange(connection).await;
        // The fetch's `IdTrial` may be what has ended it. Without its answer, the next fetch would end it again.
        let dialer = &self.shared.dialer;
        if let Some(fetch) =
            self.fetch.filter(|_| dialer.has_login() && dialer.keeps_ids_apart.get().is_none())
        {
            timeout(TRIAL_GRACE, fetch).await.ok();
        }
        cause
    }

    async fn exchange(&mut self, connection: Transport) -> Error {
        let Transport { stream, mut incoming, encoder } = connection;
        self.begin(encoder.connack);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut is_unflushed = false;
        loop {
            let turned = self.turn(&mut incoming);
            self.owner.iter().for_each(|owner| owner.commit_or_hand_over());
            let (may_read, due) = match turned {
                Ok(next) => next,
                Err(cause) => return cause,
            };
            if incoming.capacity() - incoming.len() < READ_SIZE / 4 {
                // Grows with what has really come, whatever length a packet claims.
                incoming.reserve(READ_SIZE.max(incoming.len()));
            }
            let must_write = is_unflushed || !self.sending.is_empty();
            tokio::select! {
                biased;
                fetched = if_any(self.fetch.as_mut()) => self.finish_fetch(fetched),
                written = write(&mut writer, &mut self.sending, self.is_last), if must_write => {
                    // After a failed write, reading goes on to the end: the broker may have said why.
                    is_unflushed = written.unwrap_or_else(|_| { self.sending.clear(); false });
                    // A small write only reaches our own buffer, and says nothing of the broker.
                    self.has_socket_moved = !self.sending.is_empty();
                }
                read = reader.read_buf(&mut incoming), if may_read => match read {
                    Ok(1..) => self.has_socket_moved = true,
                    ended => {
                        let socket_error = ended.err().map(|cause| tls::describe(&cause));
                        let session = &mut self.shared.state.lock().session;
                        return session.explain_hang_up(!incoming.is_empty(), socket_error, Instant::now());
                    }
                },
                _ = if_any(self.commits.as_mut().map(watch::Receiver::changed)) => {}
                () = self.shared.wake.notified() => {}
                () = sleep_until(due.into()) => {}
            }
        }
    }

    fn begin(&mut self, connack: ConnAck) {
        let mut state = self.shared.state.lock();
        state.intake.flags_kept = connack.protocol == Protocol::V5;
        (state.trouble, state.has_connected) = (None, true);
        self.is_resumed = state.step(|session, sink| {
            let is_resumed = connack.session_present && session.has_saved_filters();
            let (url, version) = (self.shared.dialer.address.url(), connack.protocol.as_str());
            let resumed = if is_resumed { ", session resumed" } else { "" };
            log(
                Level::Info,
                format!("{}: connected to {url} with MQTT {version}{resumed}", sink.intake.name),
            );
            session.connected(connack, Instant::now(), sink);
            is_resumed
        });
    }

    /// Does all that needs no socket. Returns whether to read, and when to come back at the latest.
    fn turn(&mut self, incoming: &mut BytesMut) -> Result<(bool, Instant)> {
        let (mut guard, now) = (self.shared.state.lock(), Instant::now());
        let state = &mut *guard;
        if self.commits.is_none() {
            self.owner = state.intake.owner.clone();
            self.commits = self.owner.as_ref().map(|owner| owner.watch());
        }
        let progress = self.commits.as_mut().map(|commits| commits.borrow_and_update().clone());
        let durable =
            progress.map_or(Ok(0), |progress| progress.failure.map_or(Ok(progress.durable), Err))?;
        if std::mem::take(&mut self.has_socket_moved) {
            state.session.note_activity(now);
        }
        if state.is_closing || state.next_identity.is_some() {
            state.session.close(now);
        }
        self.note_recording(state, now);
        let has_room = state.step(|session, sink| {
            sink.queue.iter_mut().for_each(|queue| queue.is_committed_by_caller = true);
            session.receive(incoming, now, sink).map(|()| sink.has_room())
        })?;
        state.session.committed(durable, now)?;
        self.start_fetch(state, now);
        self.note_recording(state, now);
        let due = state.session.tick(now)?.min(now + LONGEST_SLEEP);
        let mut has_work = state.session.has_work();
        if self.sending.is_empty() {
            (self.sending, self.is_last) = state.session.take_outgoing();
            // What was held back by the full buffer can now follow.
            has_work |= !self.sending.is_empty() && state.session.has_queued();
        }
        drop(guard);
        if has_work {
            self.shared.wake.notify_one();
        }
        self.shared.announce();
        Ok((has_room, due))
    }

    fn note_recording(&mut self, state: &mut ClientState, now: Instant) {
        let ClientState { session, rule_filters, .. } = &*state;
        let has_begun = || {
            let is_settled = session.is_subscribed() || session.is_caught_up(now);
            self.is_resumed || (is_settled && rule_filters.iter().any(|filter| session.has_filter(filter)))
        };
        let is_recording =
            !rule_filters.is_empty() && state.next_identity.is_none() && (state.is_recording || has_begun());
        match (std::mem::replace(&mut state.is_recording, is_recording), is_recording) {
            (false, true) => {
                let kind = if std::mem::take(&mut self.is_resumed) {
                    EventKind::Resumed
                } else {
                    EventKind::Connected
                };
                state.event(kind, self.shared.dialer.address.url());
            }
            (true, false) => state.event(EventKind::Disconnected, "no rule stashes".into()),
            _ => {}
        }
    }

    fn start_fetch(&mut self, state: &mut ClientState, now: Instant) {
        let Some(filters) = state.session.start_fetch(now) else { return };
        let would_cut = self.shared.dialer.keeps_ids_apart.get() == Some(&false);
        if filters.is_empty() || state.is_closing || would_cut || !self.fetch_failures.may_try(now) {
            return state.session.finish_fetch(None, now);
        }
        let fetch = RetainedFetch {
            dialer: &self.shared.dialer,
            protocol: state.session.connack().protocol,
            session_key: state.session_key.clone(),
            silence: FETCH_SILENCE,
        };
        self.fetch = Some(Box::pin(async move {
            let (mut messages, mut bytes) = (Vec::new(), 0);
            let keep = |message: Message| {
                bytes += message.size();
                if bytes > LARGEST_FETCH {
                    bail!(ConnectError, "they take more than 256 MiB");
                }
                messages.push(message.detached());
                Ok(())
            };
            fetch.run(&filters, keep).await.map(|()| messages)
        }));
    }

    fn finish_fetch(&mut self, fetched: Result<Vec<Message>>) {
        let mut state = self.shared.state.lock();
        self.fetch = None;
        match &fetched {
            Ok(_) => self.fetch_failures.succeeded(),
            Err(cause) => log(
                Level::Warning,
                format!(
                    "{}: cannot read the retained messages on a second connection: {cause}",
                    state.intake.name
                ),
            ),
        }
        state.session.finish_fetch(fetched.ok(), Instant::now());
    }
}

async fn if_any<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}

/// Returns whether a flush is still owed. After the last bytes we hang up, as some brokers wait for that.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    bytes: &mut BytesMut,
    is_last: bool,
) -> std::io::Result<bool> {
    if bytes.is_empty() {
        return if is_last { writer.shutdown().await } else { writer.flush().await }.map(|()| false);
    }
    let written = writer.write(&bytes[..bytes.len().min(READ_SIZE)]).await?;
    bytes.advance(written);
    Ok(true)
}
