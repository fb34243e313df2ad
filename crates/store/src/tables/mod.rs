//! The tables of a store, and all the SQL for them.

pub mod engine;
mod events;
mod read;
pub mod retention;
pub mod schema;
pub mod select;
pub mod snapshots;
mod summary;
pub mod unreleased;
mod writer;

pub use events::{Event, EventKind};
pub use read::{Extent, Read};
pub use snapshots::SkipCount;
pub use summary::Summary;
pub use writer::{HEARTBEAT, Transaction, Writer};
