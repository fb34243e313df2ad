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
mod newest;
pub mod parts;
mod read;
pub mod retention;
mod schema;
pub mod select;
pub mod snapshots;
mod spared;
pub mod staging;
mod summary;
mod tail;
pub mod totals;
pub mod unreleased;
pub mod user_sql;
mod writer;

pub use delete::{Chosen, MOST_DELETED};
pub use index_list::IndexStep;
pub use read::{Extent, Read};
pub use summary::Summary;
pub use tail::TailRows;
pub use writer::{Notes, Transaction, Writer};
