//! The pings of a session, and the orderly end of a connection.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use model::error::{Result, bail};

use crate::codec::Encoder;
use crate::receiving::PendingAcks;

/// How long a closing client waits for its last acknowledgements, and then for the broker to hang up.
const CLOSE_WAIT: Duration = Duration::from_secs(2);
/// What a slow broker reads. It sends again whatever it has not read the acknowledgement of when we hang up.
const ACKS_PER_MILLISECOND: u64 = 10;

/// Pings are numbered from 1, across connections.
pub struct Pings {
    sent: u64,
    pub answered: u64,
    pub sent_at: Instant,
}

impl Pings {
    pub fn new(now: Instant) -> Self {
        Self { sent: 0, answered: 0, sent_at: now }
    }

    pub fn next(&self) -> u64 {
        self.sent + 1
    }

    pub fn note_sent(&mut self, now: Instant) -> u64 {
        (self.sent, self.sent_at) = (self.sent + 1, now);
        self.sent
    }

    pub fn note_answered(&mut self) -> u64 {
        self.answered = self.sent.min(self.answered + 1);
        self.answered
    }

    /// Nobody should wait for an answer from a connection that is gone.
    pub fn restart(&mut self, now: Instant) {
        (self.answered, self.sent_at) = (self.sent, now);
    }
}

pub struct Closing {
    deadline: Instant,
    /// All up to the DISCONNECT, which nothing may follow.
    last_bytes: Option<BytesMut>,
}

impl Closing {
    pub fn new(now: Instant) -> Self {
        Self { deadline: now + CLOSE_WAIT, last_bytes: None }
    }

    pub fn has_disconnected(&self) -> bool {
        self.last_bytes.is_some()
    }

    /// Returns when to come back. The broker hangs up after the DISCONNECT, which shows that it has read everything.
    pub fn advance(
        &mut self,
        is_idle: bool,
        heard_at: Instant,
        acks: &mut PendingAcks,
        encoder: &mut Encoder,
        now: Instant,
    ) -> Result<Instant> {
        if !self.has_disconnected() && (is_idle || now >= self.deadline) {
            acks.send_before_disconnect(encoder);
            encoder.disconnect();
            self.deadline =
                now + CLOSE_WAIT + Duration::from_millis(acks.unconfirmed() / ACKS_PER_MILLISECOND);
            self.last_bytes = Some(encoder.bytes.split());
        } else if now >= self.deadline.max(heard_at.min(self.deadline + 5 * CLOSE_WAIT) + CLOSE_WAIT / 2) {
            bail!(ConnectError, "the broker did not hang up after our DISCONNECT");
        }
        Ok(now + CLOSE_WAIT / 20)
    }

    pub fn take_last_bytes(&mut self) -> Option<BytesMut> {
        self.last_bytes.as_mut().map(BytesMut::split)
    }
}
