//! What the names of an archive's folders and files tell. A listing is thus enough to plan a read.
//!
//! `-live` in a name says that the messages are live. A column for that would keep polars from reading a folder that
//! also has earlier files.

use std::ops::RangeInclusive;

use model::clock::{self, DAY};
use percent_encoding::percent_decode_str;
use uuid::Uuid;

/// The most `seq` numbers in one part, which is what a kill can cost in repeated work.
pub const PART_SEQS: i64 = 2_000_000;

pub const SUFFIX: &str = ".parquet";
const LIVE_SUFFIX: &str = "-live.parquet";
/// It sorts after the digits in other names. So a listing beside a merge cannot miss both a file and its successor.
const MERGED: &str = "merged";

/// Only ASCII is escaped: Spark takes each escaped byte for a character.
pub fn stash_folder(stash: &str) -> String {
    let is_plain = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_".contains(c);
    let spell = |c: char| if is_plain(c) { c.to_string() } else { format!("%{:02X}", c as u8) };
    format!("stash={}", stash.chars().map(spell).collect::<String>())
}

pub fn stash_of(folder: &str) -> Option<String> {
    Some(percent_decode_str(folder.strip_prefix("stash=")?).decode_utf8_lossy().into())
}

/// For a day since 1970, in UTC.
pub fn date_folder(day: i64) -> String {
    format!("date={}", clock::timestamp(day.saturating_mul(DAY)).strftime("%F"))
}

pub fn day_of(folder: &str) -> Option<i64> {
    let date = jiff::civil::Date::strptime("date=%F", folder).ok()?;
    Some(date.duration_since(jiff::civil::date(1970, 1, 1)).as_hours() / 24)
}

/// A recorder's stash, as its files name it.
pub fn short_id(id: &str) -> String {
    format!("{id:.12}")
}

/// A part is the files that were written together. The random piece keeps copies of a store from overwriting each other.
pub fn part_name(id: &str, first_seq: i64, last_seq: i64) -> String {
    format!("{id:.12}-{first_seq:012}-{last_seq:012}-{:.8}{SUFFIX}", Uuid::new_v4().simple().to_string())
}

/// The same `sources` give the same name, whoever merges them.
pub fn merged_name(id: &str, generation: u32, seqs: &RangeInclusive<i64>, sources: &str) -> String {
    let checksum = crc32fast::hash(sources.as_bytes());
    format!("{id}-{MERGED}{generation:04}-{:012}-{:012}-{checksum:08x}{SUFFIX}", seqs.start(), seqs.end())
}

pub fn with_live(name: &str, live: bool) -> String {
    format!("{}{}", name.trim_end_matches(SUFFIX), if live { LIVE_SUFFIX } else { SUFFIX })
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileName {
    pub id: String,
    pub live: bool,
    /// How often its messages have been merged.
    pub generation: u32,
    /// They include those of its messages. `None` for a file that someone has renamed.
    pub seqs: Option<RangeInclusive<i64>>,
}

impl FileName {
    pub fn parse(name: &str) -> Self {
        let stem = name.trim_end_matches(LIVE_SUFFIX).trim_end_matches(SUFFIX);
        let pieces = Vec::from_iter(stem.split('-'));
        let number = |piece: &str| piece.parse::<i64>().ok().filter(|seq| (1..1 << 53).contains(seq));
        let between = |first, last| Some(number(first)?..=number(last)?);
        let generation =
            pieces.get(1).and_then(|piece| piece.strip_prefix(MERGED)?.parse().ok()).unwrap_or(0);
        let seqs = match pieces[1..] {
            // Up to version 0.2, a name had no last `seq`.
            [first, _] => number(first).map(|first| first..=first + PART_SEQS - 1),
            [first, last, _] => between(first, last),
            [_, first, last, _] if generation > 0 => between(first, last),
            _ => None,
        };
        Self { id: pieces[0].into(), live: name.ends_with(LIVE_SUFFIX), generation, seqs }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_every_version_tell_their_range() {
        let (part, merged) = (part_name("abc", 5, 9), with_live(&merged_name("abc", 2, &(5..=70), ""), true));
        assert!(part < merged);
        let told = |name| FileName::parse(name);
        assert_eq!(told(&part), FileName { id: "abc".into(), live: false, generation: 0, seqs: Some(5..=9) });
        assert_eq!(
            told(&merged),
            FileName { id: "abc".into(), live: true, generation: 2, seqs: Some(5..=70) }
        );
        assert_eq!(told("abc-000000000005-12345678.parquet").seqs, Some(5..=PART_SEQS + 4));
        assert_eq!(told("mine.parquet").seqs, None);
    }

    #[test]
    fn days_survive_their_folders_names() {
        for day in [-800_000, -1, 0, 20_000, 2_900_000] {
            assert_eq!(day_of(&date_folder(day)), Some(day));
        }
    }
}
