//! Messages that got their time from a clock that was behind. `max_age` counts from when it was corrected.

use serde::{Deserialize, Deserializer, Serialize};

use crate::retention_clock::{PROBATION, TOLERANCE};
use model::clock::EARLIEST_SET_CLOCK;

/// Beyond this, the oldest two ranges become one.
const MOST_RANGES: usize = 64;

/// Kept as JSON, so the field names are part of the file format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Range {
    after: i64,
    through: i64,
    /// What the range ages from.
    recorded_at: i64,
    /// The clock is corrected once it shows this time.
    #[serde(default)]
    right_from: i64,
}

impl Range {
    fn awaits_correction(&self) -> bool {
        self.recorded_at < self.right_from
    }

    fn is_expired(&self, cutoff: i64) -> bool {
        self.recorded_at < cutoff && !self.awaits_correction()
    }
}

/// The ranges of one stash, in `seq` order.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Misdated(Vec<Range>);

impl<'de> Deserialize<'de> for Misdated {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Saved {
            Ranges(Vec<Range>),
            Format2(Option<Range>),
        }
        Ok(Self(match Saved::deserialize(deserializer)? {
            Saved::Ranges(ranges) => ranges,
            Saved::Format2(range) => Vec::from_iter(range),
        }))
    }
}

impl Misdated {
    /// For new messages whose times are too early. A clock that shows less than `right_from` is still behind.
    pub fn add(&mut self, after: i64, through: i64, now: i64, right_from: i64) {
        let new = Range { after, through, recorded_at: now, right_from };
        let continues = |last: &&mut Range| match (last.awaits_correction(), new.awaits_correction()) {
            (true, true) => last.through == after,
            (false, false) => (now - last.recorded_at).abs() < TOLERANCE,
            _ => false,
        };
        match self.0.last_mut().filter(continues) {
            Some(last) => last.through = through,
            None => self.0.push(new),
        }
        if self.0.len() > MOST_RANGES {
            let oldest = self.0.remove(0);
            let Range { after, recorded_at, right_from, .. } = &mut self.0[0];
            *after = oldest.after;
            *recorded_at = oldest.recorded_at.max(*recorded_at);
            *right_from = oldest.right_from.max(*right_from);
        }
    }

    /// For each reading of the clock.
    pub fn see_clock(&mut self, now: i64, right_from: i64) {
        for range in &mut self.0 {
            let was_set = range.recorded_at < EARLIEST_SET_CLOCK && now >= EARLIEST_SET_CLOCK;
            if range.awaits_correction() && (now >= range.right_from || was_set) {
                range.recorded_at = now;
            } else if now >= right_from && range.recorded_at > now + TOLERANCE {
                // What passed for a correction was a jump, and is over.
                (range.right_from, range.recorded_at) = (range.recorded_at, now);
            }
        }
    }

    /// For a step forward from the time `shown`, when the stash ended at `last_seq`.
    pub fn see_step(&mut self, shown: i64, now: i64, right_from: i64, last_seq: i64) {
        // A clock is often corrected twice: to the last time that was saved, and then from the network.
        let is_unsettled =
            |range: &&mut Range| range.awaits_correction() || (shown - range.recorded_at).abs() < PROBATION;
        self.0.iter_mut().filter(is_unsettled).for_each(|range| range.recorded_at = now);
        // Nothing had shown that this clock was behind, so nothing tells since when.
        let after = self.0.last().map_or(0, |last| last.through);
        if shown >= right_from && after < last_seq {
            self.add(after, last_seq, now, right_from);
        }
    }

    /// Whether any range has passed `cutoff` for good.
    pub fn has_expired(&self, cutoff: i64) -> bool {
        self.0.iter().any(|range| range.is_expired(cutoff))
    }

    pub fn forget_expired(&mut self, cutoff: i64) {
        self.0.retain(|range| !range.is_expired(cutoff));
    }

    /// The ranges that are too young to delete, each as the `seq` before it and its last.
    pub fn younger_than(&self, cutoff: i64) -> impl Iterator<Item = (i64, i64)> {
        self.0
            .iter()
            .filter(move |range| range.recorded_at >= cutoff)
            .map(|range| (range.after, range.through))
    }
}

#[cfg(test)]
mod tests {
    use model::clock::DAY;

    use super::*;

    const NOW: i64 = 21_000 * DAY;

    fn kept(misdated: &Misdated, now: i64) -> Vec<(i64, i64)> {
        misdated.younger_than(now - 30 * DAY).collect()
    }

    #[test]
    fn each_boot_at_1970_ages_from_its_own_correction() {
        let mut misdated = Misdated::default();
        for day in 0..40 {
            misdated.add(day * 10, day * 10 + 5, 100, NOW + day * DAY - 1);
            misdated.see_step(200, NOW + day * DAY, NOW + day * DAY - 1, day * 10 + 5);
        }
        let expected: Vec<_> = (10..40).map(|day| (day * 10, day * 10 + 5)).collect();
        assert_eq!(kept(&misdated, NOW + 40 * DAY), expected);
    }

    #[test]
    fn a_jump_that_is_taken_back_keeps_nothing_for_long() {
        let mut misdated = Misdated::default();
        misdated.see_step(NOW, NOW + 365 * DAY, NOW, 7);
        assert_eq!(kept(&misdated, NOW + 365 * DAY), [(0, 7)]);
        misdated.see_clock(NOW + 1, NOW);
        assert_eq!(kept(&misdated, NOW + 31 * DAY), []);
    }

    #[test]
    fn format_2_had_at_most_one_range() {
        let read = |json| kept(&serde_json::from_str(json).unwrap(), 0);
        assert_eq!(read("null"), []);
        assert_eq!(read("[]"), []);
        assert_eq!(read(r#"{"after": 1, "through": 2, "recorded_at": 3}"#), [(1, 2)]);
    }
}
