//! Reading messages: whole, as a stream, summed up, or as they come.

mod decoders;
mod follow;
mod indexed;
mod message_set;
mod overviews;
mod pinned;
mod priming;
mod readings;
mod series;
mod sql;
mod topics;
mod trigger;

pub use follow::Follower;
pub use message_set::MessageSet;
pub use pinned::{Found, Pinned};
pub use priming::NeededBirth;
pub use trigger::Trigger;
