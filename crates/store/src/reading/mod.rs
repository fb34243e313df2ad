//! Reading messages: whole, as a stream, summed up, or as they come.

mod confirmations;
mod constant_columns;
mod decoders;
mod follow;
mod gaps;
mod message_set;
mod newest_first;
mod overviews;
mod pages;
mod pinned;
mod priming;
mod readings;
mod scan;
mod series;
mod source;
mod sql;
mod topics;
mod trigger;

pub use follow::Follower;
pub use message_set::MessageSet;
pub use pinned::{Found, Pinned};
pub use priming::NeededBirth;
pub use source::Source;
pub use trigger::Trigger;
pub use values::readings::ReadingOptions as SeriesOptions;
