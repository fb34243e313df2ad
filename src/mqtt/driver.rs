//! The task behind a client: moves bytes between the socket and the session, and reconnects.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use super::connect::Connection;
use super::state::{Shared, State};
use super::subscriptions::Phase;
use super::wire::{self, Packet, Wire};
use crate::error::{Error, Kind, Result, bail, error, quoted};
use crate::intake::with_queue;
use crate::log::{Level, log};
use crate::store::Progress;

const READ_SIZE: usize = 256 << 10;
const BACKOFF: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];
/// A connection that ends sooner has flapped.
const STABLE: Duration = Duration::from_secs(30);
/// Takeovers in a row after which we leave the client id to the other client.
const STRIKES: u32 = 5;
/// How long a closing client waits for the broker to take what is left and hang up.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Blame {
    /// The broker hung up between packets, with nothing of ours in flight.
    Unexplained,
    Takeover,
    Network,
    /// A malformed packet or a refusal, which is likely to recur.
    Broker,
}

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

fn closed() -> Error {
    error!(Closed, "this Client is closed")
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
    matches!(timeout(FAREWELL, witness.exchange(&wire)).await, Ok(Ok(Packet::Pong)))
}

/// One connection.
struct Link<'a> {
    shared: &'a Shared,
    blame: &'a mut Blame,
    progress: Option<watch::Receiver<Progress>>,
    sending: BytesMut,
    heard_at: Instant,
    resumed: bool,
    leave_by: Option<Instant>,
    said_goodbye: bool,
    /// The goodbye is in `sending`, or has left.
    all_said: bool,
}

impl<'a> Link<'a> {
    fn new(shared: &'a Shared, blame: &'a mut Blame) -> Self {
        let (sending, heard_at) = (BytesMut::new(), Instant::now());
        Self {
            shared,
            blame,
            progress: None,
            sending,
            heard_at,
            resumed: false,
            leave_by: None,
            said_goodbye: false,
            all_said: false,
        }
    }

    async fn serve(mut self, connection: Connection) -> Result<()> {
        let Connection { stream, mut incoming, resumed, limits } = connection;
        let keep_alive =
            limits.keep_alive.filter(|seconds| *seconds > 0).unwrap_or(self.shared.dialer.options.keep_alive);
        let keep_alive = Duration::from_secs(keep_alive.into());
        self.begin(resumed, limits);
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut unflushed = false;
        loop {
            let (reading, due) = self.turn(&mut incoming, keep_alive)?;
            if incoming.capacity() - incoming.len() < READ_SIZE / 4 {
                // Grows with what has really come, whatever length a packet claims.
                incoming.reserve(READ_SIZE.max(incoming.len()));
            }
            let progressed = async {
                match &mut self.progress {
                    Some(progress) => _ = progress.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                written = write(&mut writer, &mut self.sending, self.all_said), if unflushed || !self.sending.is_empty() => {
                    // After a failed write, reading goes on to the end: the broker may have said why.
                    unflushed = written.unwrap_or_else(|_| { self.sending.clear(); false });
                    if !self.sending.is_empty() {
                        self.heard_at = Instant::now();
                    }
                }
                read = reader.read_buf(&mut incoming), if reading => match read {
                    Ok(1..) => self.heard_at = Instant::now(),
                    ended => {
                        if incoming.is_empty() && !self.shared.state.lock().session.outbox.has_in_flight() {
                            *self.blame = Blame::Unexplained;
                        }
                        bail!(ConnectError, "{}", ended.map_or_else(|cause| cause.to_string(), |_| "the broker closed the connection".into()));
                    }
                },
                () = progressed => {}
                () = self.shared.wake.notified() => {}
                () = sleep_until(due.into()) => {}
            }
        }
    }

    fn begin(&mut self, resumed: bool, limits: wire::Limits) {
        let mut state = self.shared.state.lock();
        let (name, url) = (state.intake.name.clone(), self.shared.dialer.address.url());
        log(
            Level::Info,
            format!("{name}: connected to {url}{}", if resumed { ", session resumed" } else { "" }),
        );
        if !resumed && state.session_key.is_some() && state.session.subscriptions.knows_any() {
            log(Level::Warning, format!("{name}: the broker has lost our session, and what it kept for us"));
            state.event("session_lost", url);
        }
        self.resumed = resumed && state.session.subscriptions.knows_any();
        state.intake.flags_kept = limits.protocol == wire::Protocol::V5;
        state.trouble = None;
        state.step(|session, _, _| session.connected(resumed, limits, Instant::now()));
    }

    /// Does all that needs no socket. Returns whether to read, and when to come back at the latest.
    fn turn(&mut self, incoming: &mut BytesMut, keep_alive: Duration) -> Result<(bool, Instant)> {
        let (mut guard, now) = (self.shared.state.lock(), Instant::now());
        let state = &mut *guard;
        if self.progress.is_none() {
            self.progress = state.intake.owner.as_ref().map(|owner| owner.watch());
        }
        let progress = self.progress.as_mut().map(|progress| progress.borrow_and_update().clone());
        let durable =
            progress.map_or(Ok(0), |progress| progress.failure.map_or(Ok(progress.durable), Err))?;
        self.note_recording(state);
        let has_room = state.step(|session, sink, has_room| {
            // An error leaves the blame on the broker.
            let before = std::mem::replace(self.blame, Blame::Broker);
            while has_room.get()
                && let Some(packet) = wire::read(session.wire.limits.protocol, incoming)?
            {
                if let Packet::Disconnect { taken_over: true, .. } = packet {
                    *self.blame = Blame::Takeover;
                }
                session.receive(packet, sink)?;
            }
            *self.blame = before;
            Ok::<_, Error>(has_room.get())
        })?;
        state.session.committed(durable)?;
        if state.session.subscriptions.has_step_due() {
            self.shared.wake.notify_one();
        }
        self.note_recording(state);
        let mut due = state.session.tick(now, keep_alive).min(now + Duration::from_secs(1));
        if state.closing.is_some() {
            due = due.min(self.leave(state, now)?);
        }
        if self.sending.is_empty() && !state.session.wire.bytes.is_empty() {
            self.sending = state.session.wire.bytes.split();
            if std::mem::replace(&mut self.all_said, self.said_goodbye) {
                self.sending.clear();
            }
            if !state.session.outbox.is_idle() {
                self.shared.wake.notify_one();
            }
        }
        drop(guard);
        self.shared.announce();
        if !has_room {
            self.heard_at = now;
        } else if now > self.heard_at + keep_alive * 3 / 2 {
            bail!(ConnectError, "the broker has been silent for {:?}", keep_alive * 3 / 2);
        }
        Ok((has_room, due))
    }

    fn note_recording(&mut self, state: &mut State) {
        let subscriptions = &state.session.subscriptions;
        let subscribed =
            matches!(subscriptions.phase, Phase::Unsubscribing | Phase::Snapshot { .. } | Phase::Live);
        let recording = subscriptions.wants_any() && (self.resumed || subscribed || state.recording);
        match (std::mem::replace(&mut state.recording, recording), recording) {
            (false, true) => {
                let event = if std::mem::take(&mut self.resumed) { "resumed" } else { "connected" };
                state.event(event, self.shared.dialer.address.url());
            }
            (true, false) => state.event("disconnected", "no rule stashes".into()),
            _ => {}
        }
    }

    /// Says goodbye once all is acknowledged. The broker then hangs up, which shows that it has read everything.
    fn leave(&mut self, state: &mut State, now: Instant) -> Result<Instant> {
        let session = &mut state.session;
        session.leaving = state.session_key.is_some();
        let leave_by = *self.leave_by.get_or_insert(now + FAREWELL);
        let is_idle = session.outbox.is_idle() && (session.inbox.is_idle() || !session.leaving);
        if !self.said_goodbye && (is_idle || now >= leave_by) {
            session.outbox.cut(&closed(), true);
            session.wire.goodbye();
            (self.said_goodbye, self.leave_by) = (true, Some(now + FAREWELL));
        } else if now >= leave_by.max(self.heard_at.min(leave_by + 5 * FAREWELL) + FAREWELL / 2) {
            return Err(closed());
        }
        Ok(now + FAREWELL / 20)
    }
}

/// Returns whether a flush is still owed. After the `last` bytes we hang up, as some brokers wait for that.
async fn write(
    writer: &mut (impl AsyncWrite + Unpin),
    bytes: &mut BytesMut,
    last: bool,
) -> std::io::Result<bool> {
    if bytes.is_empty() {
        return if last { writer.shutdown().await } else { writer.flush().await }.map(|()| false);
    }
    let written = writer.write(&bytes[..bytes.len().min(READ_SIZE)]).await?;
    bytes.advance(written);
    Ok(true)
}
