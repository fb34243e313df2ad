//! The log from which messages are acknowledged. `docs/file-formats.md` describes its files.
//!
//! Each group commit is one frame. Frames lie in segment files, which are deleted once DuckDB has them.

#![forbid(unsafe_code)]

mod appender;
mod entry;
mod event;
mod folder;
mod forward_mark;
mod frame;
mod reader;

use serde::{Deserialize, Serialize};

pub use appender::Appender;
pub use entry::{Entry, EntryRow, NewEntry, Resend, Route, Snapshot, UnreleasedChanges};
pub use event::{BACKUP_ENDS, BEGIN_A_GAP, Event, EventKind};
pub use folder::JournalFolder;
pub use forward_mark::{ForwardMark, ForwardStep};
pub use frame::{Frame, JournalId};
pub use reader::JournalReader;

/// A place in a journal. It may lie within a frame, so that DuckDB can be given whole row groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JournalPosition {
    /// Where the frame begins, in bytes since the journal began.
    pub offset: u64,
    /// All rows before this place.
    pub rows: u64,
}

#[cfg(test)]
mod tests;
