//! Reading messages: whole, as a stream, summed up, or as they come.

mod alarm;
mod alarms;
mod counters;
mod decoders;
mod episodes;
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

pub use alarm::{Alarm, AlarmPosition, AlarmReport};
pub use alarms::{AlarmRequests, Alarms};
pub use episodes::EpisodeKind;
pub use follow::Follower;
pub use message_set::MessageSet;
pub use pinned::{Found, Pinned};
pub use priming::NeededBirth;
pub use series::Bucketing;
pub use trigger::{Trigger, TriggerOptions};
