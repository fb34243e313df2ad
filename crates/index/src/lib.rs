//! The index: the decoded fields of a stash's messages, in files beside the store or in its archive. It is a cache, and knows no database.
//!
//! A file covers a range of `seq`, and never changes. Its messages are sorted by topic and cut into blocks, which have
//! a packed column for each field. One topic's messages in a block are a chunk, which has summaries of its numbers.
//! `docs/file-formats.md` has the layout. Each module uses only those that come before it here.

#![forbid(unsafe_code)]

mod packing;

mod cell;
mod rows;

mod column;
mod header;
mod summaries;

mod list;

mod file;

mod block_reader;
mod block_writer;

mod build;
mod decoding;
mod regrouping;

mod names;
mod view;

mod candidates;

mod arrivals;
mod changes;
mod fields;

mod feeding;
mod reading_plan;
mod sweep;

pub use build::{Batch, merge};
pub use decoding::decode;
pub use fields::IndexedFields;
pub use file::{Archived, DirectoryCache, Folder, Home, IndexFile};
pub use list::{FileEntry, FileList, Job, Thoroughness};
pub use regrouping::regroup;
pub use view::{Index, Scope, Unindexed};

/// Readings that wait for earlier ones take 80 bytes each. Where more would have to, the scan answers.
pub const MOST_WAITING: usize = 500_000;
