//! The numbers that a restored stash passes over, because the store that is lost may have given them out.

use model::clock::SECOND;
use serde::{Deserialize, Serialize};

use model::clock::EARLIEST_SET_CLOCK;

const FEWEST: i64 = 1_000_000_000;

/// In order, each as the `seq` before it and its last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SkippedSeqs(Vec<(i64, i64)>);

impl SkippedSeqs {
    /// Returns the new last `seq`, which is beyond `used`. Nobody knows how far the lost store came, but it stored
    /// less than a message each microsecond. Counting those also keeps two restores of one backup apart.
    pub fn skip(&mut self, last_seq: i64, used: i64, now: i64) -> i64 {
        let millisecond = SECOND / 1000;
        let through = (last_seq.max(used) + FEWEST).max(now - EARLIEST_SET_CLOCK) / millisecond * millisecond;
        match self.0.last_mut().filter(|(_, end)| *end == last_seq) {
            Some((_, end)) => *end = through,
            None => self.0.push((last_seq, through)),
        }
        through
    }

    /// The highest `after` that selects the same messages as `seq`.
    pub fn past(&self, seq: i64) -> i64 {
        self.0.iter().find(|(after, through)| (after..through).contains(&&seq)).map_or(seq, |range| range.1)
    }

    /// The lowest `through` that selects the same messages as `seq`.
    pub fn before(&self, seq: i64) -> i64 {
        self.0.iter().find(|(after, through)| (after..=through).contains(&&seq)).map_or(seq, |range| range.0)
    }

    /// How many messages were ever stored in this range.
    pub fn used_between(&self, after: i64, through: i64) -> i64 {
        let skipped: i64 =
            self.0.iter().map(|range| (range.1.min(through) - range.0.max(after)).max(0)).sum();
        (through - after - skipped).max(0)
    }
}
