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
    /// What the views add to the table's `seq`, if the stash took other messages while an import filled the table.
    #[serde(default)]
    pub seq_offset: i64,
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
    /// The SQL for a row's `seq`.
    pub fn seq(&self) -> String {
        if self.seq_offset == 0 { "seq".into() } else { format!("seq + {} AS seq", self.seq_offset) }
    }

    pub fn is_all_live(&self) -> bool {
        self.tells_live && !self.groups.contains(&ColumnGroup::Live)
    }
}
