//! Recognises our own messages coming back, where No Local is not to be had.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::message::Message;

/// After this, an identical message is taken to be someone else's.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Echoes {
    hasher: RandomState,
    /// By fingerprint: how many of `expiries` are still awaited, and how many have come.
    counts: HashMap<u64, (usize, usize)>,
    expiries: VecDeque<(Instant, u64)>,
}

impl Echoes {
    fn fingerprint(&self, message: &Message) -> u64 {
        self.hasher.hash_one((&message.topic, &message.payload))
    }

    pub fn expect(&mut self, message: &Message, now: Instant) {
        let fingerprint = self.fingerprint(message);
        self.counts.entry(fingerprint).or_default().0 += 1;
        self.expiries.push_back((now + PATIENCE, fingerprint));
    }

    /// Whether an echo like this was awaited.
    pub fn cancel(&mut self, message: &Message) -> bool {
        if self.counts.is_empty() {
            return false;
        }
        let counts = self.counts.get_mut(&self.fingerprint(message));
        counts
            .filter(|(awaited, _)| *awaited > 0)
            .map(|counts| *counts = (counts.0 - 1, counts.1 + 1))
            .is_some()
    }

    pub fn expire(&mut self, now: Instant) {
        while let Some((_, fingerprint)) = self.expiries.pop_front_if(|(expiry, _)| *expiry <= now) {
            let left = match self.counts.remove(&fingerprint) {
                Some((awaited, come @ 1..)) => (awaited, come - 1),
                counts => (counts.map_or(0, |(awaited, _)| awaited.saturating_sub(1)), 0),
            };
            self.counts.extend((left != (0, 0)).then_some((fingerprint, left)));
        }
    }
}
