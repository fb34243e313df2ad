//! What a replay has done so far.

use std::collections::BTreeMap;
use std::time::Duration;

use super::adapt::Adaptation;
use crate::client::Tally;

/// What the replay itself has changed, left out and sent late.
#[derive(Default)]
pub struct Adjustments {
    changed: BTreeMap<&'static str, u64>,
    left_out: BTreeMap<&'static str, u64>,
    /// Counts by microseconds, rounded up to a few significant bits so that the map stays small.
    lateness: BTreeMap<u64, u64>,
}

pub struct ReplayReport {
    pub tally: Tally,
    pub changed: BTreeMap<&'static str, u64>,
    pub left_out: BTreeMap<&'static str, u64>,
    /// In seconds: the median, the 99th percentile and the most.
    pub lateness: [f64; 3],
    pub stopped: bool,
}

impl Adjustments {
    pub fn add(&mut self, changes: &Adaptation, lateness: Option<Duration>) {
        match changes {
            Ok(changes) => changes.iter().for_each(|change| *self.changed.entry(change).or_default() += 1),
            Err(reason) => *self.left_out.entry(reason).or_default() += 1,
        }
        if let Some(micros) = lateness.map(|lateness| lateness.as_micros() as u64) {
            let grain = 1 << micros.max(1).ilog2().saturating_sub(5);
            *self.lateness.entry(micros.next_multiple_of(grain)).or_default() += 1;
        }
    }

    pub fn report(&self, tally: Tally, stopped: bool) -> ReplayReport {
        let total: u64 = self.lateness.values().sum();
        let lateness = [50, 99, 100].map(|percent| {
            let mut seen = 0;
            let reached = self.lateness.iter().find(|(_, count)| {
                seen += **count;
                seen * 100 >= total * percent
            });
            reached.map_or(0.0, |(micros, _)| *micros as f64 / 1e6)
        });
        ReplayReport {
            tally,
            changed: self.changed.clone(),
            left_out: self.left_out.clone(),
            lateness,
            stopped,
        }
    }
}
