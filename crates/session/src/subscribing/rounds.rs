//! Guesses where a backlog or a retained snapshot ends, which MQTT does not mark. This only ever sets labels.
//!
//! Most brokers answer a ping after what they have already sent. So each is taken in rounds, from PINGREQ to
//! PINGRESP, until the rounds run dry.

use std::time::Instant;

use crate::codec::RECEIVE_MAXIMUM;
use crate::workarounds::{LATE_BACKLOG_NEXT, LATE_BACKLOG_REST, LATE_BACKLOG_START};

/// A round with fewer messages was not limited by the broker's window.
const SMALLEST_WINDOW: usize = 10;

/// A backlog lasts while each round brings one full window. Acknowledgements are held back during a round, so
/// that all full rounds are of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BacklogRound {
    count: usize,
    previous: Option<usize>,
    /// After the PINGRESP: until when more may come at the latest, and if nothing else comes.
    late: Option<(Instant, Instant)>,
}

impl BacklogRound {
    pub fn count(&mut self, now: Instant) {
        self.count += 1;
        if let Some((latest, deadline)) = &mut self.late {
            *deadline =
                if self.previous == Some(self.count) { now } else { (now + LATE_BACKLOG_REST).min(*latest) };
        }
    }

    fn is_full(&self) -> bool {
        let is_as_before = |previous| previous == self.count || self.count >= RECEIVE_MAXIMUM.into();
        self.count >= SMALLEST_WINDOW && self.previous.is_none_or(is_as_before)
    }

    pub fn note_pingresp(&mut self, now: Instant) {
        self.late = Some(match (self.count, self.previous) {
            (0, None) => (now + LATE_BACKLOG_START, now + LATE_BACKLOG_START),
            (0, Some(_)) => (now + LATE_BACKLOG_NEXT, now + LATE_BACKLOG_NEXT),
            (_, None) if !self.is_full() => (now + LATE_BACKLOG_START, now + LATE_BACKLOG_REST),
            _ => (now, now),
        });
    }

    /// When this round ends, once that is known.
    pub fn deadline(&self) -> Option<Instant> {
        self.late.map(|(_, deadline)| deadline)
    }

    /// A broker that ignores our Receive Maximum has no window to measure.
    pub fn is_within_a_window(&self) -> bool {
        self.count <= RECEIVE_MAXIMUM.into()
    }

    pub fn next(&self) -> Option<Self> {
        self.is_full().then(|| Self { previous: Some(self.count), ..Self::default() })
    }
}

/// A snapshot ends with two quiet rounds, because at QoS 2 every other round carries only PUBRELs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SnapshotRound {
    count: usize,
    follows_quiet_round: bool,
}

impl SnapshotRound {
    pub fn count(&mut self) {
        self.count += 1;
    }

    pub fn next(&self) -> Option<Self> {
        let is_quiet = self.count < SMALLEST_WINDOW;
        (!is_quiet || !self.follows_quiet_round).then_some(Self { count: 0, follows_quiet_round: is_quiet })
    }
}
