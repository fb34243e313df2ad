//! Readings that wait for any earlier ones that may yet come.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::Reading;

const MOST_SPARE: usize = 4;

/// Emptied runs, for the next pages. Fresh memory for each would take a tenth of a series' time.
#[derive(Clone, Default)]
pub struct SpareRuns(Arc<Mutex<Vec<Vec<Reading>>>>);

impl SpareRuns {
    pub fn take(&self) -> Vec<Reading> {
        self.0.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default()
    }

    fn put(&self, run: Vec<Reading>) {
        if let Ok(mut spare) = self.0.lock()
            && spare.len() < MOST_SPARE
        {
            spare.push(run);
        }
    }
}

/// Each run is in the order of time. Mostly the runs are too, and then no reading is moved.
#[derive(Default)]
pub struct Waiting {
    runs: VecDeque<Vec<Reading>>,
    count: usize,
    has_overlap: bool,
    pub spare: SpareRuns,
}

impl Waiting {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, run: Vec<Reading>) {
        let Some(first) = run.first() else { return };
        self.has_overlap |=
            self.runs.back().and_then(|before| before.last()).is_some_and(|last| first.stamp < last.stamp);
        self.count += run.len();
        self.runs.push_back(run);
    }

    /// Passes on the earliest, until no more than `keep` are left.
    pub fn release(&mut self, keep: usize, mut take: impl FnMut(Reading)) {
        if std::mem::take(&mut self.has_overlap) {
            let mut all = Vec::with_capacity(self.count);
            self.runs.drain(..).for_each(|run| all.extend(run));
            all.sort_by_key(|reading| reading.stamp);
            let later = all.split_off(all.len().saturating_sub(keep));
            self.runs.extend([all, later].into_iter().filter(|run| !run.is_empty()));
        }
        while let Some(mut run) = self.runs.pop_front_if(|_| self.count > keep) {
            self.count -= run.len();
            run.drain(..).for_each(&mut take);
            self.spare.put(run);
        }
    }
}
