//! A store: one DuckDB file and its journal, written by the process that owns it and read by any.
//!
//! Only `tables` knows the file's tables. Each module uses only those that come before it here.

#![forbid(unsafe_code)]

mod clock_steps;
mod gaps;
mod locks;
mod part;
mod retention_clock;
mod skipped_seqs;
mod vacuum;

mod existing_rows;
mod misdated;

mod catalog;

mod tables;

mod moving;
mod restoring;

mod owner;

mod change;

mod sharing;

mod store;

mod source;

mod reading;

mod archiving;
mod backup;
mod deleting;
mod forwarding;
mod indexing;
mod transfer;

mod opening;

pub use archiving::Archiving;
pub use catalog::{Catalog, Limit, StashInfo, StashSettings};
pub use forwarding::ForwardClaim;
pub use gaps::Gap;
pub use journal::{Event, EventKind, ForwardMark, Resend, Snapshot};
pub use locks::identity::FileIdentity;
pub use owner::{Commit, Owner, OwnerState, Queue, ServiceCommand, ServiceRequest, StoreStatus};
pub use reading::{AlarmRequests, Alarms, Follower, Trigger, TriggerOptions};
pub use sharing::Tenure;
pub use skipped_seqs::SkippedSeqs;
pub use source::StashSource;
pub use store::Store;
pub use tables::Notes;
pub use transfer::export;
