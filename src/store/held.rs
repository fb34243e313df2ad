//! The note that QoS 2 needs across a crash: the packet ids whose messages are stashed and not yet released.

use std::collections::BTreeMap;

use super::ledger::Transaction;

/// Each id with a checksum of its message.
pub type Held = BTreeMap<u16, u32>;

/// Each id that was taken or, without a checksum, released.
pub type Changes = BTreeMap<u16, Option<u32>>;

pub fn parse(note: Option<&str>) -> Held {
    note.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

pub fn apply(transaction: &mut Transaction, key: String, changes: Changes) -> serde_json::Result<()> {
    let known = transaction.tally.held.remove(&key);
    let mut held = known.unwrap_or_else(|| parse(transaction.saved_note(&key)));
    for (id, checksum) in changes {
        match checksum {
            Some(checksum) => held.insert(id, checksum),
            None => held.remove(&id),
        };
    }
    transaction.note(key.clone(), serde_json::to_string(&held)?);
    transaction.tally.held.insert(key, held);
    Ok(())
}
