//! The note that QoS 2 needs across a crash: the packet ids whose messages are stashed and not yet released.

use std::collections::BTreeMap;

use super::Transaction;
use journal::UnreleasedChanges;

/// Each id with a checksum of its message.
pub type Checksums = BTreeMap<u16, u32>;

pub fn parse(note: Option<&str>) -> Checksums {
    note.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// For every session.
pub fn forget_all(transaction: &mut Transaction) {
    let keys: Vec<_> = transaction.saved_keys().filter(|key| key.starts_with("held/")).cloned().collect();
    keys.into_iter().for_each(|key| transaction.note(key, "{}".into()));
    transaction.cache.unreleased.clear();
}

pub fn apply(
    transaction: &mut Transaction,
    key: String,
    changes: UnreleasedChanges,
) -> serde_json::Result<()> {
    let known = transaction.cache.unreleased.remove(&key);
    let mut checksums = known.unwrap_or_else(|| parse(transaction.saved_note(&key)));
    for (id, checksum) in changes {
        match checksum {
            Some(checksum) => checksums.insert(id, checksum),
            None => checksums.remove(&id),
        };
    }
    transaction.note(key.clone(), serde_json::to_string(&checksums)?);
    transaction.cache.unreleased.insert(key, checksums);
    Ok(())
}
