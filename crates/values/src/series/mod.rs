//! `series` and `plot`: readings over time.
//!
//! For a series, `cells` sums up each column by its `buckets`, and `frame` aligns the columns into rows.
//! For a plot, `line` keeps the few points that a picture needs.

mod buckets;
mod cells;
mod frame;
mod line;

pub use buckets::Buckets;
pub use cells::{Aggregate, Cells, Fill};
pub use frame::{Frame, MOST_CELLS};
pub use line::{Line, Style, Trace};
