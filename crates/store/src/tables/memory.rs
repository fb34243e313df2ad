//! DuckDB's memory limit. It caches blocks up to that limit, so without one its memory grows with the file.
//!
//! What recording needs is granted in any case. All else is a share of what the machine or the container has.

use std::time::{Duration, Instant};

use process::memory::Memory;
use query::database::{bytes, threads, total};

use crate::catalog::RowSizes;

const STREAMING: usize = 32 << 20;
const WRITING: usize = 32 << 20;
/// Each of its threads pins a block of every column.
const PER_THREAD: usize = 16 << 20;
/// Added while whole results are asked for, which may need a large sort or join.
const QUERYING: usize = 2 << 30;
const QUERYING_KEPT: Duration = Duration::from_secs(10);
/// Added after a write has failed, as too little memory is one of the causes.
const AFTER_FAILURE: usize = 4 << 30;
const AFTER_FAILURE_KEPT: Duration = Duration::from_secs(300);

/// What the queries of one database may take together beyond `STREAMING`, as of now. Then they spill or fail.
fn for_queries() -> usize {
    let Memory { total, available } = Memory::measure();
    QUERYING.min(bytes(total / 4).saturating_sub(STREAMING)).min(bytes(available / 2))
}

/// For a store that has no file, and for one whose needs are not known yet. It is DuckDB's own default.
pub fn at_most() -> usize {
    total() / 5 * 4
}

#[derive(Default)]
pub struct MemoryNeeds {
    total: usize,
    steady: usize,
    for_queries: usize,
    pub sizes: RowSizes,
    pub is_writing: bool,
    /// For the tables that are being filled beside the writer.
    pub for_staging: usize,
    queries: usize,
    pub last_query: Option<Instant>,
    pub last_failure: Option<Instant>,
    /// What DuckDB has been told.
    pub limit: Option<usize>,
}

impl MemoryNeeds {
    pub fn new(writable: bool) -> Self {
        let steady = STREAMING + threads() * PER_THREAD + usize::from(writable) * WRITING;
        Self { total: total(), steady, ..Self::default() }
    }

    fn is_querying(&self) -> bool {
        self.queries > 0 || is_recent(self.last_query, QUERYING_KEPT)
    }

    pub fn begin_query(&mut self) {
        if !self.is_querying() {
            self.for_queries = for_queries();
        }
        self.queries += 1;
    }

    pub fn end_query(&mut self) {
        (self.queries, self.last_query) = (self.queries - 1, Some(Instant::now()));
    }

    pub fn for_appending(sizes: RowSizes) -> usize {
        WRITING + 6 * (sizes.widest + sizes.widest_large)
    }

    /// Copying keeps a few row groups in memory, to write them in order.
    pub fn wanted_for_compacting(&self) -> usize {
        let for_rows = 64 * self.sizes.widest + 12 * self.sizes.widest_large;
        ((4 * self.steady).min(self.total / 4) + for_rows).min(self.total / 2)
    }

    pub fn wanted(&self) -> usize {
        let is_querying = self.is_querying();
        let RowSizes { largest, widest, widest_large } = self.sizes;
        // A page of a stream has few large payloads. All else may handle a whole run of them.
        let large =
            if self.is_writing || is_querying { 6 * widest_large } else { widest_large.min(3 * largest) };
        // The two together get more than queries alone, so a write that a query has crowded out succeeds next time.
        let extra = usize::from(is_querying) * self.for_queries
            + usize::from(is_recent(self.last_failure, AFTER_FAILURE_KEPT)) * AFTER_FAILURE;
        // Rounded, so that it rarely changes.
        (self.steady + self.for_staging + 6 * widest + large + extra.min(self.total / 8 * 3)) >> 24 << 24
    }
}

fn is_recent(time: Option<Instant>, kept: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < kept)
}
