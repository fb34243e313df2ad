//! What a replay has done so far.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::mqtt::Tally;

#[derive(Default)]
pub struct Account {
    changed: BTreeMap<&'static str, u64>,
    left_out: BTreeMap<&'static str, u64>,
    /// Counts by microseconds, rounded up to a few significant bits so that the map stays small.
    lateness: BTreeMap<u64, u64>,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    tally: Tally,
    changed: BTreeMap<&'static str, u64>,
    left_out: BTreeMap<&'static str, u64>,
    /// In seconds: the median, the 99th percentile and the most.
    lateness: [f64; 3],
    paused: bool,
    stopped: bool,
}

impl Account {
    pub fn add(&mut self, fate: &Result<Vec<&'static str>, &'static str>, lateness: Option<Duration>) {
        match fate {
            Ok(changes) => changes.iter().for_each(|change| *self.changed.entry(change).or_default() += 1),
            Err(reason) => *self.left_out.entry(reason).or_default() += 1,
        }
        if let Some(micros) = lateness.map(|lateness| lateness.as_micros() as u64) {
            let grain = 1 << micros.max(1).ilog2().saturating_sub(5);
            *self.lateness.entry(micros.next_multiple_of(grain)).or_default() += 1;
        }
    }

    pub fn report(&self, tally: Tally, paused: bool, stopped: bool) -> Report {
        let total: u64 = self.lateness.values().sum();
        let lateness = [50, 99, 100].map(|percent| {
            let mut seen = 0;
            let reached = self.lateness.iter().find(|(_, count)| {
                seen += **count;
                seen * 100 >= total * percent
            });
            reached.map_or(0.0, |(micros, _)| *micros as f64 / 1e6)
        });
        Report {
            tally,
            changed: self.changed.clone(),
            left_out: self.left_out.clone(),
            lateness,
            paused,
            stopped,
        }
    }
}
