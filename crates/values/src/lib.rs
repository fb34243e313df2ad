//! What is worked out from the fields of messages. It takes Arrow batches, and knows no database.
//!
//! Most results are made in two steps, so that all cores can help: a part from each `Page`, and then the parts merged.

#![forbid(unsafe_code)]

mod activity;
mod arrival_counts;
mod comparison;
mod condition;
mod diff;
pub mod episodes;
mod extent;
mod fields;
mod filter;
mod levels;
mod names;
mod page;
pub mod readings;
pub mod reducing;
mod rhythm;
pub mod series;
mod silent;
mod skipped;
mod topics;
mod unpack;

pub use activity::RATE_WINDOW;
pub use arrival_counts::ArrivalCounts;
pub use comparison::{ComparedField, compare_fields};
pub use condition::{Known, KnownField};
pub use diff::{DiffRules, States};
pub use extent::Extent;
pub use fields::{FieldStats, FieldSummary, Undecoded};
pub use filter::ValueFilter;
pub use levels::Levels;
pub use names::FieldNames;
pub use page::{DecodedPayloads, Page, Row};
pub use readings::RecordingGap;
pub use silent::Arrivals;
pub use skipped::Skipped;
pub use topics::{TopicOrder, TopicTotals};
pub use unpack::{ExtraColumns, Unpack};
