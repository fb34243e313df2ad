//! `series`, `states` and `plot`: readings over time.
//!
//! For a series, `cells` sums up each column by its `buckets` and its `aggregate`, and `frame` aligns the columns into
//! the rows of an `axis`. `states` has the same rows. For a plot, `line` keeps the few points that a picture needs.

mod aggregate;
mod axis;
mod buckets;
mod cells;
mod counter;
mod frame;
mod line;
mod states;

pub use aggregate::{Aggregate, Fill};
pub use axis::{Axis, MOST_CELLS};
pub use buckets::Buckets;
pub use cells::Cells;
pub use counter::{Counters, EarlierCounters, NextValues};
pub use frame::Frame;
pub use line::{Line, Style, Trace};
pub use states::StateTimes;
