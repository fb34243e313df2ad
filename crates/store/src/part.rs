//! What the catalog keeps of each table of messages. The names are part of the file format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub table: String,
    pub groups: BTreeSet<ColumnGroup>,
    /// False for the tables of earlier formats, and for those of a file that is only read.
    pub takes_rows: bool,
    /// False for the tables of formats 1 and 2, which do not show which messages are live.
    #[serde(default)]
    pub tells_live: bool,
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
    /// `live`. Without it, all rows are.
    Live,
}

impl Part {
    pub fn is_all_live(&self) -> bool {
        self.tells_live && !self.groups.contains(&ColumnGroup::Live)
    }
}
