//! Readings that wait for any earlier ones that may yet come.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::Reading;
use super::run::Run;
use crate::reducing::Followers;

const MOST_SPARE: usize = 4;

/// Emptied runs, for the next pages. Fresh memory for each would take a tenth of a series' time.
#[derive(Clone, Default)]
pub struct SpareRuns(Arc<Mutex<Vec<Run>>>);

impl SpareRuns {
    pub fn take(&self) -> Run {
        self.0.lock().ok().and_then(|mut spare| spare.pop()).unwrap_or_default()
    }

    fn put(&self, run: Run) {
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
    runs: VecDeque<Run>,
    count: usize,
    has_overlap: bool,
    pub spare: SpareRuns,
}

impl Waiting {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, run: Run) {
        let first @ Some(_) = run.readings.first().map(|first| first.stamp) else { return };
        self.has_overlap |= first < self.runs.back().and_then(Run::last_stamp);
        self.count += run.len();
        self.runs.push_back(run);
    }

    /// Passes on the earliest, as long as `keep` are left.
    pub fn release(&mut self, keep: usize, mut take: impl FnMut(Reading, Option<Followers>)) {
        if std::mem::take(&mut self.has_overlap) {
            let mut all = Vec::with_capacity(self.count);
            self.runs.drain(..).for_each(|run| all.extend(run.into_readings()));
            all.sort_by_key(|reading| reading.stamp);
            let later = all.split_off(all.len().saturating_sub(keep));
            self.runs.extend([all, later].into_iter().filter(|run| !run.is_empty()).map(Run::from));
        }
        while let Some(mut run) = self.runs.pop_front_if(|run| self.count - run.len() >= keep) {
            self.count -= run.len();
            run.drain(&mut take);
            self.spare.put(run);
        }
    }
}
