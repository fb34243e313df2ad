//! A store: one DuckDB file and its journal, written by the process that owns it and read by any.
//!
//! Only `tables` knows the file's tables. Each module uses only those that come before it here.

#![forbid(unsafe_code)]

mod event;

mod clock_steps;
mod gaps;
mod locks;
mod part;
mod retention_clock;
mod selection;
mod skipped_seqs;
mod space;
mod vacuum;

mod existing_rows;
mod forward_mark;
mod misdated;

mod journal;

mod catalog;

mod tables;

mod moving;
mod restoring;

mod owner;

mod change;

mod sharing;

mod store;

mod archive;

mod source;

mod reading;

mod archive_files;

mod archiving;
mod backup;
mod deleting;
mod forwarding;
mod indexing;
mod transfer;

mod opening;

pub use archive::Archive;
pub use archiving::{archive, forget_archive};
pub use catalog::{Catalog, Limit, StashInfo, StashSettings};
pub use duck::Param;
pub use event::{Event, EventKind};
pub use forward_mark::ForwardMark;
pub use forwarding::ForwardClaim;
pub use gaps::Gap;
pub use journal::Snapshot;
pub use locks::identity::FileIdentity;
pub use owner::{Commit, Owner, OwnerState, Queue, ServiceCommand, ServiceRequest, StoreStatus};
pub use reading::{
    Alarm, AlarmPosition, AlarmReport, AlarmRequests, Alarms, Bucketing, EpisodeKind, Follower, Found,
    MessageSet, NeededBirth, Pinned, Trigger, TriggerOptions,
};
pub use selection::{Filter, FilterValue, Selection, VerdictChoice};
pub use sharing::Tenure;
pub use skipped_seqs::SkippedSeqs;
pub use source::{ArchiveSource, Source, StashSource};
pub use store::Store;
pub use tables::Notes;
pub use transfer::export;
