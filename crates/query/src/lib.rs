//! The one read path: a selection, the trait for what it selects from, and each question on that trait.

#![forbid(unsafe_code)]

pub mod births;
pub mod database;
mod reading;
mod selection;
mod source;
pub mod sql;

pub use reading::{
    Alarm, AlarmPosition, AlarmReport, Bucketing, EpisodeKind, Found, MOST_BATCH_SEQS, MessageSet,
    NeededBirth, OnRows, Pinned, SourceDecoders, settled_now,
};
pub use selection::{Condition, Criteria, Filter, FilterValue, Pushdown, Selection, VerdictChoice};
pub use source::{
    IndexFiles, PAGE_BYTES, SHARED_TASK_ROWS, Source, Submit, gaps_in_order, pass_on, split_as_scanned,
};
pub use sql::summary::Summary;
