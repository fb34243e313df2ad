//! Finishes the QoS 2 exchanges that an earlier connection or process left open.
//!
//! A broker keeps each one until its PUBREL, and takes no more once its window is full of them. A persistent
//! session therefore publishes at QoS 2 under a few packet ids only, and on resuming sends a PUBREL for all of
//! them. That needs no list of open ids, so it also works after a crash and without a store.

use std::ops::RangeInclusive;

use crate::Change;
use crate::workarounds::PUBREL_HANG_UPS;

pub const SWEPT_IDS: RangeInclusive<u16> = 1..=64;

#[derive(Clone, Copy, Default, PartialEq)]
enum SweepState {
    #[default]
    Done,
    Due,
    /// Until the answer to this ping.
    Sent(u64),
}

#[derive(Default)]
pub struct Sweep {
    state: SweepState,
    has_published: bool,
    is_changed: bool,
    hang_ups: u8,
    /// Then it is the network that ends connections, and not our PUBRELs.
    broker_has_qos_2: bool,
}

impl Sweep {
    pub fn new(has_published: bool) -> Self {
        Self { has_published, ..Self::default() }
    }

    pub fn connected(&mut self, is_resumed: bool) {
        self.state = if is_resumed && !self.is_refused() { SweepState::Due } else { SweepState::Done };
    }

    pub fn disconnected(&mut self) {
        if matches!(self.state, SweepState::Sent(_)) && !self.broker_has_qos_2 {
            self.hang_ups += 1;
            self.set_has_published(self.has_published && !self.is_refused());
        }
        self.state = SweepState::Done;
    }

    /// The broker seems to hang up on a PUBREL, so we do without the sweep.
    pub fn is_refused(&self) -> bool {
        self.hang_ups >= PUBREL_HANG_UPS
    }

    /// Whether to sweep now. A session that never published at QoS 2 waits until it is about to.
    pub fn start(&mut self, is_about_to_publish: bool, next_ping: u64) -> bool {
        let is_due = self.state == SweepState::Due && (self.has_published || is_about_to_publish);
        if is_due {
            self.state = SweepState::Sent(next_ping);
        }
        is_due
    }

    pub fn is_done(&self) -> bool {
        self.state == SweepState::Done
    }

    pub fn note_pingresp(&mut self, ping: u64) {
        if matches!(self.state, SweepState::Sent(awaited) if awaited <= ping) {
            (self.state, self.hang_ups) = (SweepState::Done, 0);
        }
    }

    pub fn note_broker_has_qos_2(&mut self) {
        if self.is_refused() {
            self.state = SweepState::Due;
        }
        (self.hang_ups, self.broker_has_qos_2) = (0, true);
    }

    pub fn set_has_published(&mut self, has_published: bool) {
        self.is_changed |= std::mem::replace(&mut self.has_published, has_published) != has_published;
    }

    pub fn take_change(&mut self) -> Option<Change> {
        std::mem::take(&mut self.is_changed).then_some(Change::HasPublishedQos2(self.has_published))
    }
}
