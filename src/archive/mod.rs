//! Archives: Hive-partitioned Parquet, `stash=…/date=…/`, that many recorders fill together.

mod read;
mod write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use read::Archive;
pub use write::{archive, forget};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

fn stash_folder(stash: &str) -> String {
    format!("stash={}", utf8_percent_encode(stash, ESCAPED))
}

/// Dates are in UTC, and sort as text.
fn date_folder(time: i64) -> String {
    format!("date={}", crate::clock::timestamp(time).strftime("%F"))
}
