//! Archives: Hive-partitioned Parquet, `stash=…/date=…/`, that many recorders fill together.

mod archived;
mod confirmations;
mod decoders;
mod files;
mod newest_first;
mod reader;
mod sql;
mod stash_notes;

pub use archived::{Archived, Fingerprint};
pub use confirmations::save_confirmations;
pub use files::name_for_live;
pub use reader::Archive;
pub use stash_notes::StashNotes;

/// The file that marks a folder as an archive, and holds its id.
pub const MARKER: &str = "_mqttstash";

/// The most `seq` numbers in one part, which is what a kill can cost in repeated work.
pub const PART_SEQS: i64 = 2_000_000;

/// Of a Parquet file in a stash's folder, with the Sparkplug births that were deleted before they could be archived.
pub const BIRTHS_SUFFIX: &str = ".births";

/// Only ASCII is escaped: Spark takes each escaped byte for a character.
pub fn stash_folder(stash: &str) -> String {
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_".contains(c);
    let spell = |c: char| if is_plain(c) { c.to_string() } else { format!("%{:02X}", c as u8) };
    format!("stash={}", stash.chars().map(spell).collect::<String>())
}

/// Dates are in UTC, and sort as text.
pub fn date_folder(time: i64) -> String {
    format!("date={}", model::clock::timestamp(time).strftime("%F"))
}
