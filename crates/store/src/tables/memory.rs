//! DuckDB's memory limit. It caches blocks up to that limit, so without one its memory grows with the file.

use std::time::{Duration, Instant};

use crate::catalog::RowSizes;

const STREAMING: usize = 32 << 20;
const WRITING: usize = 32 << 20;
/// Each of its threads pins a block of every column.
const PER_CORE: usize = 16 << 20;
/// Added while whole results are asked for, which may need a large sort or join.
const QUERYING: usize = 2 << 30;
const QUERYING_KEPT: Duration = Duration::from_secs(10);
/// Added after a write has failed, as too little memory is one of the causes.
const AFTER_FAILURE: usize = 4 << 30;
const AFTER_FAILURE_KEPT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct MemoryNeeds {
    steady: usize,
    pub sizes: RowSizes,
    pub is_writing: bool,
    pub queries: usize,
    pub last_query: Option<Instant>,
    pub last_failure: Option<Instant>,
    /// What DuckDB has been told.
    pub limit: Option<usize>,
}

impl MemoryNeeds {
    pub fn new(writable: bool) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { steady: STREAMING + cores * PER_CORE + usize::from(writable) * WRITING, ..Self::default() }
    }

    /// Copying keeps a few row groups in memory, to write them in order.
    pub fn wanted_for_compacting(&self) -> usize {
        4 * self.steady + 64 * self.sizes.widest + 12 * self.sizes.widest_large
    }

    pub fn wanted(&self) -> usize {
        let is_recent = |time: Option<Instant>, kept| time.is_some_and(|time| time.elapsed() < kept);
        let is_querying = self.queries > 0 || is_recent(self.last_query, QUERYING_KEPT);
        let RowSizes { largest, widest, widest_large } = self.sizes;
        // A page of a stream has few large payloads. All else may handle a whole run of them.
        let large =
            if self.is_writing || is_querying { 6 * widest_large } else { widest_large.min(3 * largest) };
        let extra = usize::from(is_querying) * QUERYING
            + usize::from(is_recent(self.last_failure, AFTER_FAILURE_KEPT)) * AFTER_FAILURE;
        // Rounded, so that it rarely changes.
        (self.steady + 6 * widest + large + extra) >> 24 << 24
    }
}
