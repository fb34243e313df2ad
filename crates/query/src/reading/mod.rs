//! Each question, written once for every source.

mod alarm;
mod counters;
mod decoders;
mod episodes;
mod indexed;
mod indexing;
mod message_set;
mod overviews;
mod pinned;
mod priming;
mod readings;
mod series;
mod topics;

pub use alarm::{Alarm, AlarmPosition, AlarmReport, settled_now};
pub use decoders::SourceDecoders;
pub use episodes::EpisodeKind;
pub use indexing::MOST_BATCH_SEQS;
pub use message_set::MessageSet;
pub use pinned::{Found, OnRows, Pinned};
pub use priming::NeededBirth;
pub use series::Bucketing;
