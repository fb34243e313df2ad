//! What happened to a connection or to the store, other than a message.

use model::words;
use serde::{Deserialize, Serialize};

words!(EventKind, "kind of event":
    Connected = "connected", Resumed = "resumed", Disconnected = "disconnected", Killed = "killed",
    SessionLost = "session_lost", Downgraded = "downgraded", Refused = "refused", Malformed = "malformed",
    Dropped = "dropped", BrokerDropped = "broker_dropped", Retention = "retention", Incomplete = "incomplete",
    JournalDamaged = "journal_damaged", JournalIntact = "journal_intact",
    ClockStepped = "clock_stepped", Backup = "backup", Restored = "restored");

pub const BEGIN_A_GAP: [EventKind; 4] =
    [EventKind::Disconnected, EventKind::Killed, EventKind::Incomplete, EventKind::JournalDamaged];

/// The detail of the `disconnected` that ends each connection in the backup of a live store.
pub const BACKUP_ENDS: &str = "the backup ends here";

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub time: i64,
    /// `None` if it concerns the store.
    pub connection: Option<String>,
    pub kind: EventKind,
    pub detail: String,
    pub count: Option<i64>,
}

impl Event {
    pub fn bears_on_gaps(&self) -> bool {
        use EventKind::{Backup, Downgraded, Dropped, Malformed, Refused, Retention};
        !matches!(self.kind, Backup | Downgraded | Dropped | Malformed | Refused | Retention)
    }
}
