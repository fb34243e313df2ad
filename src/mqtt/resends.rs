//! Tells a QoS 2 message that comes again from a new one.

use foldhash::HashMap;

use crate::message::Message;
use crate::store::held;

/// This many rising ids show a broker that counts up, instead of taking the lowest free id.
const COUNTING: usize = 16;

#[derive(Default)]
pub struct Resends {
    /// Stashed and not yet released. This commits with the rows.
    held: held::Held,
    changes: held::Changes,
    /// Mosquitto, restarted with persistence, publishes messages again that it had already released.
    /// Where ids only count up, a recent one cannot mean a new message, so we can tell.
    released: HashMap<u16, u32>,
    last_id: Option<u16>,
    /// How far the ids have risen.
    rise: usize,
    reuses_ids: bool,
}

fn checksum(message: &Message) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(message.topic.as_bytes());
    checksum.update(&message.payload);
    checksum.finalize()
}

impl Resends {
    pub fn new(held: held::Held) -> Self {
        Self { held, ..Self::default() }
    }

    pub fn is_new(&mut self, id: u16, message: &Message) -> bool {
        let is_new = message.qos < 2 || self.hold(id, message);
        let step = usize::from(id.wrapping_sub(self.last_id.unwrap_or(id)));
        if is_new && step < 1 << 15 && self.last_id != Some(id) {
            (self.last_id, self.rise) = (Some(id), self.rise + step);
        } else if is_new && !message.dup {
            self.reuses_ids = true;
        }
        is_new
    }

    pub fn holds(&self, id: u16, message: &Message) -> bool {
        self.held.get(&id) == Some(&checksum(message))
    }

    /// The id alone cannot tell: a broker that is restored from an older state uses held ids again.
    fn hold(&mut self, id: u16, message: &Message) -> bool {
        let checksum = checksum(message);
        let age = usize::from(self.last_id.unwrap_or(id).wrapping_sub(id));
        let is_recent = message.dup && !self.reuses_ids && self.rise >= COUNTING && age < 1 << 15;
        let was_released = self.released.remove(&id) == Some(checksum) && is_recent;
        self.changes.insert(id, Some(checksum));
        self.held.insert(id, checksum) != Some(checksum) && !was_released
    }

    pub fn release(&mut self, id: u16) {
        if let Some(checksum) = self.held.remove(&id) {
            self.changes.insert(id, None);
            self.released.insert(id, checksum);
        }
    }

    /// The session is gone.
    pub fn clear(&mut self) {
        let mut changes = std::mem::take(&mut self.changes);
        changes.extend(self.held.keys().map(|id| (*id, None)));
        *self = Self { changes, ..Self::default() };
    }

    pub fn take_changes(&mut self) -> Option<held::Changes> {
        Some(std::mem::take(&mut self.changes)).filter(|changes| !changes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether an identical message with DUP is new under id 3, after these were received and released.
    fn is_new_after(ids: impl IntoIterator<Item = u16>) -> bool {
        let (mut resends, message) = (Resends::default(), Message { qos: 2, ..Message::default() });
        for id in ids {
            assert!(resends.is_new(id, &message));
            resends.release(id);
        }
        resends.is_new(3, &Message { dup: true, ..message })
    }

    #[test]
    fn a_released_id_is_a_resend_only_from_a_broker_that_counts_up() {
        assert!(!is_new_after(1..100));
        assert!(!is_new_after((1..=u16::MAX).chain(1..5)));
        assert!(is_new_after((1..=u16::MAX).chain(1..3)));
        assert!(is_new_after(1..5));
        assert!(is_new_after([1, 1].into_iter().chain(2..100)));
    }
}
