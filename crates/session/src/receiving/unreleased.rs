//! Tells a QoS 2 message that is sent again from a new one, across connections and crashes.

use std::collections::BTreeMap;

use model::message::Message;

use crate::workarounds::{AedesSkippedReleases, MosquittoForgetsPubrels, MosquittoRepublishes};
use crate::{Change, checksum};

#[derive(Default)]
pub struct Unreleased {
    checksums: BTreeMap<u16, u32>,
    changes: BTreeMap<u16, Option<u32>>,
    republishes: MosquittoRepublishes,
    forgotten: MosquittoForgetsPubrels,
    skipped: AedesSkippedReleases,
}

impl Unreleased {
    pub fn new(checksums: BTreeMap<u16, u32>) -> Self {
        Self { checksums, ..Self::default() }
    }

    pub fn connecting(&mut self) {
        self.skipped = AedesSkippedReleases::new(self.checksums.keys().copied());
        self.republishes.connecting();
        self.forgotten.connecting();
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
                || self.republishes.is_republished(id, checksum, message.dup)
                || self.forgotten.is_republished(id, checksum, message.dup);
            self.skipped.note_publish(id, is_resent);
            if is_resent {
                return false;
            }
        }
        if message.qos == 2 || !message.dup {
            self.republishes.note_new_message(id);
            self.forgotten.note_new_message(id);
        }
        true
    }

    pub fn release(&mut self, id: u16) {
        if let Some(checksum) = self.checksums.remove(&id) {
            self.changes.insert(id, None);
            self.republishes.note_release(id, checksum);
            self.forgotten.note_release(id, checksum);
            for skipped in self.skipped.note_release(id) {
                self.changes.extend(self.checksums.remove(&skipped).map(|_| (skipped, None)));
            }
        } else {
            self.forgotten.note_repeated_release(id);
        }
    }

    /// The broker has none of these exchanges.
    pub fn clear(&mut self) {
        self.changes.extend(std::mem::take(&mut self.checksums).into_keys().map(|id| (id, None)));
        (self.republishes, self.forgotten) = Default::default();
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
    fn a_released_id_is_a_resend_where_its_pubcomp_is_known_to_be_lost() {
        let message = &Message { qos: 2, dup: true, ..Message::default() };
        // Ids 1 to 4 are released. Each further connection repeats some PUBRELs, and the last then publishes 3.
        let is_new = |repeated: &[&[u16]]| {
            let mut unreleased = Unreleased::default();
            unreleased.connecting();
            for id in 1..=4 {
                unreleased.add(id, message);
                unreleased.release(id);
            }
            for ids in repeated {
                unreleased.connecting();
                ids.iter().for_each(|id| unreleased.release(*id));
            }
            unreleased.add(3, message)
        };
        assert!(!is_new(&[&[1], &[1, 2]]));
        assert!(!is_new(&[&[2], &[], &[]]));
        assert!(is_new(&[&[], &[]]));
        assert!(is_new(&[&[4], &[4]]));
        assert!(is_new(&[&[3], &[1]]), "the second PUBCOMP for 3 may have arrived");
    }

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
