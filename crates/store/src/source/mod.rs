//! A stash as a source of messages, alone or together with its archive.

mod confirmations;
mod constant_columns;
mod gaps;
mod history;
mod newest_first;
pub mod pages;
mod stash;
mod stash_scan;

pub use stash::StashSource;
