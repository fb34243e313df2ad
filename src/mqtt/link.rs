//! One connection: moves bytes between the socket and the session.

use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::sleep_until;

use super::connect::Connection;
use super::state::{Shared, State};
use super::subscriptions::Phase;
use super::wire::{self, Packet};
use crate::error::{Error, Result, bail, error};
use crate::log::{Level, log};
use crate::store::Progress;

const READ_SIZE: usize = 256 << 10;
/// How long a closing client waits for the broker to take what is left and hang up.
const FAREWELL: Duration = Duration::from_secs(2);
/// What a slow broker reads. It sends again whatever it has not read the answer to when we hang up.
const ANSWERS_PER_MILLISECOND: u64 = 10;

/// What ended a connection.
#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    /// The broker hung up between packets, with nothing of ours in flight.
    Unexplained,
    Takeover,
    Network,
    /// A malformed packet or a refusal, which is likely to recur.
    Broker,
}

pub fn closed() -> Error {
    error!(Closed, "this Client is closed")
}

pub struct Link<'a> {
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
    pub fn new(shared: &'a Shared, blame: &'a mut Blame) -> Self {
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

    pub async fn serve(mut self, connection: Connection) -> Result<()> {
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
            let writing = unflushed || !self.sending.is_empty();
            let progressed = async {
                match &mut self.progress {
                    Some(progress) => _ = progress.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                written = write(&mut writer, &mut self.sending, self.all_said), if writing => {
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
                        let cause = ended.err().map(|cause| cause.to_string());
                        bail!(ConnectError, "{}", cause.as_deref().unwrap_or("the broker closed the connection"));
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
        state.session.committed(durable, now)?;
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
            // Nothing may follow the goodbye.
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
        let is_idle = session.outbox.is_idle() && (session.inbox.answers.is_idle() || !session.leaving);
        if !self.said_goodbye && (is_idle || now >= leave_by) {
            session.outbox.cut(&closed(), true);
            session.inbox.answers.send_last(&mut session.wire);
            session.wire.goodbye();
            let reading =
                Duration::from_millis(session.inbox.answers.unconfirmed() / ANSWERS_PER_MILLISECOND);
            (self.said_goodbye, self.leave_by) = (true, Some(now + FAREWELL + reading));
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
