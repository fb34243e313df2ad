//! Reading messages: whole, as a stream, summed up, or as they come.

mod constant_columns;
mod follow;
mod gaps;
mod message_set;
mod pages;
mod source;

pub use follow::Follower;
pub use gaps::Gap;
pub use message_set::{MessageSet, Pinned};
pub use source::Source;
