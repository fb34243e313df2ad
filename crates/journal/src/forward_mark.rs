//! How far a forward has come. Kept as JSON, so the field names are part of the file format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForwardMark {
    /// Each selected message up to this `seq` is counted below.
    pub through: i64,
    pub forwarded: u64,
    pub refused: u64,
    /// They had come from the target.
    pub skipped: u64,
    /// Their message expiry had passed.
    pub expired: u64,
    /// The time of its first start, from which an age in `since` counts.
    pub first_start: Option<i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ForwardStep {
    /// A forward that is known stays where it is.
    Begin {
        after: i64,
    },
    Move(ForwardMark),
    Forget,
}
