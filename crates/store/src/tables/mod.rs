//! The tables of a store, and all the SQL for them.

mod append;
pub mod births;
pub mod compact;
pub mod confirmations;
mod delete;
pub mod deleted;
pub mod engine;
pub mod events;
mod index_list;
pub mod memory;
mod migration;
pub mod parts;
mod read;
mod resends;
pub mod retention;
mod schema;
pub mod snapshots;
mod spared;
pub mod staging;
mod tail;
pub mod totals;
pub mod unreleased;
mod writer;

pub use delete::{Chosen, MOST_DELETED};
pub use index_list::IndexStep;
pub use read::{Extent, Read};
pub use tail::TailRows;
pub use writer::{Notes, Transaction, Writer};
