//! Tells a QoS 2 message that is sent again from a new one, across connections and crashes.

use std::collections::BTreeMap;

use model::message::Message;

use crate::workarounds::{AedesSkippedReleases, MosquittoRepublishes};
use crate::{Change, checksum};

#[derive(Default)]
pub struct Unreleased {
    checksums: BTreeMap<u16, u32>,
    changes: BTreeMap<u16, Option<u32>>,
    republishes: MosquittoRepublishes,
    skipped: AedesSkippedReleases,
}

impl Unreleased {
    pub fn new(checksums: BTreeMap<u16, u32>) -> Self {
        Self { checksums, ..Self::default() }
    }

    pub fn connecting(&mut self) {
        self.skipped = AedesSkippedReleases::new(self.checksums.keys().copied());
        self.republishes.connecting();
    }

    pub fn contains(&self, id: u16, message: &Message) -> bool {
        self.checksums.get(&id) == Some(&checksum(message))
    }

    /// Whether the message is new. The id alone cannot tell: a broker that is restored from an older state gives
    /// out unreleased ids again.
    pub fn add(&mut self, id: u16, message: &Message) -> bool {
        if message.qos == 2 {
            let checksum = checksum(message);
            self.changes.insert(id, Some(checksum));
            let is_resent = self.checksums.insert(id, checksum) == Some(checksum)
                || self.republishes.is_republished(id, checksum, message.dup);
            self.skipped.note_publish(id, is_resent);
            if is_resent {
                return false;
            }
        }
        if message.qos == 2 || !message.dup {
            self.republishes.note_new_message(id);
        }
        true
    }

    pub fn release(&mut self, id: u16) {
        if let Some(checksum) = self.checksums.remove(&id) {
            self.changes.insert(id, None);
            self.republishes.note_release(id, checksum);
            for skipped in self.skipped.note_release(id) {
                self.changes.extend(self.checksums.remove(&skipped).map(|_| (skipped, None)));
            }
        }
    }

    /// The broker has none of these exchanges.
    pub fn clear(&mut self) {
        self.changes.extend(std::mem::take(&mut self.checksums).into_keys().map(|id| (id, None)));
        self.republishes = MosquittoRepublishes::default();
        self.connecting();
    }

    pub fn take_change(&mut self) -> Option<Change> {
        (!self.changes.is_empty()).then(|| Change::Unreleased(std::mem::take(&mut self.changes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_whose_pubrel_was_skipped_can_carry_an_equal_message() {
        let message = &Message { qos: 2, ..Message::default() };
        let mut unreleased = Unreleased::new([(1, checksum(message)), (2, checksum(message))].into());
        unreleased.connecting();
        assert!(!unreleased.add(2, message));
        unreleased.release(2);
        assert!(unreleased.contains(1, message), "it may still be sent again");
        assert!([3, 4, 5].into_iter().all(|id| unreleased.add(id, message)));
        unreleased.release(4);
        assert_eq!([1, 3, 5].map(|id| unreleased.add(id, message)), [true, true, false]);
    }
}
