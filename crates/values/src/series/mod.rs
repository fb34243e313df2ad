//! `series` and `plot`: readings over time.
//!
//! `readings` takes them out of messages, and `columns` sorts them into columns. From there `frame` makes aligned rows
//! of `cells`, and `trace` the few points that a picture needs.

mod buckets;
mod cells;
mod columns;
mod frame;
mod readings;
mod trace;

pub use buckets::Buckets;
pub use cells::Aggregate;
pub use frame::{Fill, Frame};
pub use readings::{Entry, Origin, ReadingRules, Readings};
pub use trace::{Trace, Traces};
