//! Archives: Hive-partitioned Parquet, `stash=…/date=…/`, that many recorders fill together.
//!
//! `docs/file-formats.md` has the layout. Each module uses only those that come before it here.

#![forbid(unsafe_code)]

mod names;
mod storage;

mod ahead;
mod footer;
mod sidecar;
mod topic_prefixes;

mod archive;
mod confirmations;
mod notes;

mod listing;
mod rows;
mod windows;

mod births;
mod indexed;
mod newest_first;
mod scanning;
mod source;
mod sql;

mod archived;
mod writing;

mod expiring;
mod indexing;
mod merging;

pub use archive::{Archive, OpenArchives};
pub use archived::{Archived, Fingerprint};
pub use listing::ArchiveSource;
pub use names::{PART_SEQS, part_name};
pub use notes::StashNotes;
pub use rows::DeletedSeqs;
pub use storage::{Location, StorageOptions, downloaded_bytes};
pub use writing::ArchiveWriter;
