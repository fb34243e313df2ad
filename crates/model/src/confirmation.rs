//! Which stored messages the broker still had as retained after a gap, so that their values hold again.
//!
//! A connection numbers the snapshots that repeated any message. Consecutive ones that repeated the same message are one
//! run, so a link that flaps adds a row for each reconnect, and none for each topic.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// A stored message that retained snapshots repeated. One message may have several of these.
#[derive(Clone, Debug)]
pub struct Confirmation {
    pub topic: String,
    pub connection: String,
    pub recorder: u32,
    pub seq: i64,
    /// The message's own.
    pub time: i64,
    snapshots: RangeInclusive<i64>,
    snapshot_by_gap_start: Arc<HashMap<i64, i64>>,
}

impl Confirmation {
    /// Whether the connection's gap with this start was followed by a snapshot that repeated the message.
    pub fn confirms(&self, gap_start: i64) -> bool {
        self.snapshot_by_gap_start.get(&gap_start).is_some_and(|number| self.snapshots.contains(number))
    }
}

/// What one connection confirmed in one stash. Archives keep these, so the names are part of their format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfirmationLog {
    pub connection: String,
    /// The gap before each snapshot, by the snapshot's number.
    pub snapshots: BTreeMap<i64, PrecedingGap>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrecedingGap {
    /// The time of the event that began it. It names the gap, as `start` moves when a wrong clock is found out.
    pub event_time: i64,
    pub start: i64,
}

/// The snapshots from `first` through `last` all repeated this message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub topic: String,
    pub seq: i64,
    pub time: i64,
    pub first: i64,
    pub last: i64,
}

impl ConfirmationLog {
    pub fn confirmations(self, recorder: u32) -> impl Iterator<Item = Confirmation> {
        let numbers: Arc<HashMap<_, _>> =
            Arc::new(self.snapshots.iter().map(|(number, gap)| (gap.start, *number)).collect());
        self.runs.into_iter().map(move |Run { topic, seq, time, first, last }| Confirmation {
            topic,
            connection: self.connection.clone(),
            recorder,
            seq,
            time,
            snapshots: first..=last,
            snapshot_by_gap_start: numbers.clone(),
        })
    }

    /// Whether both number their snapshots alike. A store that was restored gives some numbers a second time.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |(number, gap): (&i64, &PrecedingGap)| {
            other.snapshots.get(number).is_none_or(|theirs| theirs.event_time == gap.event_time)
        };
        self.connection == other.connection && self.snapshots.iter().all(agrees)
    }

    /// Adds a later state of the same log, which may have lost messages and gaps since.
    pub fn merge(&mut self, later: Self) {
        self.snapshots.extend(later.snapshots);
        self.runs.extend(later.runs);
        self.runs.sort_by_key(|run| (run.seq, run.time, run.first, -run.last));
        self.runs.dedup_by_key(|run| (run.seq, run.time, run.first));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the snapshots after the gaps with these starts, and with runs of `(seq, first, last)`.
    fn log(gap_starts: &[i64], runs: &[(i64, i64, i64)]) -> ConfirmationLog {
        let gaps = gap_starts.iter().map(|&start| PrecedingGap { event_time: start, start });
        let run = |&(seq, first, last)| Run { topic: "a".into(), seq, time: 0, first, last };
        ConfirmationLog {
            connection: "plant".into(),
            snapshots: (1..).zip(gaps).collect(),
            runs: runs.iter().map(run).collect(),
        }
    }

    #[test]
    fn a_run_confirms_only_the_gaps_that_a_snapshot_followed() {
        // No snapshot followed the gap at 30, and the clock was set back before the one at 5.
        let found: Vec<_> = log(&[10, 20, 40, 5, 50], &[(1, 2, 4)]).confirmations(0).collect();
        let confirmed = [10, 20, 30, 40, 5, 50].map(|start| found[0].confirms(start));
        assert_eq!(confirmed, [false, true, false, true, true, false]);
    }

    #[test]
    fn merging_lengthens_runs_and_keeps_those_of_deleted_messages() {
        let (mut saved, later) = (log(&[10, 20], &[(1, 1, 2), (2, 1, 2)]), log(&[10, 20, 30], &[(2, 1, 3)]));
        assert!(saved.agrees_with(&later));
        saved.merge(later);
        assert_eq!(saved, log(&[10, 20, 30], &[(1, 1, 2), (2, 1, 3)]));
    }

    #[test]
    fn a_restored_store_begins_another_log() {
        assert!(!log(&[10, 20], &[]).agrees_with(&log(&[10, 25], &[])));
    }
}
