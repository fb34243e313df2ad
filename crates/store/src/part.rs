//! What the catalog keeps of each table of messages. The names are part of the file format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub table: String,
    pub groups: BTreeSet<ColumnGroup>,
    /// False for the table of format 1, and for those of a file that is only read.
    pub takes_rows: bool,
}

/// Columns that a table has only if its messages need them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ColumnGroup {
    Delivery,
    Direction,
    Verdict,
    Publisher,
    Properties,
    UserProperties,
    LargePayload,
}
