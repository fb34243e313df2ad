//! When DuckDB may merge row groups, which is also how it frees the space of scattered deleted rows.
//!
//! It merges until a group has 122,880 rows, whatever their size. With large payloads each checkpoint would
//! rewrite all earlier ones, so then we allow it only once enough is deleted to pay for the rewriting.

use serde::{Deserialize, Serialize};

/// A run of 4,096 rows with more bytes than this has large payloads.
const WIDE_RUN: usize = 4 << 20;
/// Two row groups, after which the large payloads are no longer in the one that grows.
const WIDE_FOR_ROWS: usize = 245_760;
const LEAST_WASTE: u64 = 32 << 20;
/// What the small row group that a checkpoint leaves behind may take.
pub const WASTE_PER_CHECKPOINT: u64 = 512 << 10;
/// Merges in one checkpoint: few, to keep it short, and for a clean-up as many as it takes.
pub const STEADY_MERGES: usize = 8;
pub const ALL_MERGES: usize = 1_000_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vacuum {
    paused_for_rows: usize,
    /// Roughly the bytes that merging would free.
    waste: u64,
}

impl Vacuum {
    pub fn appended(&mut self, rows: usize, widest_run: usize) {
        self.paused_for_rows =
            if widest_run > WIDE_RUN { WIDE_FOR_ROWS } else { self.paused_for_rows.saturating_sub(rows) };
    }

    pub fn wasted(&mut self, bytes: u64) {
        self.waste = if self.paused_for_rows > 0 { self.waste.saturating_add(bytes) } else { 0 };
    }

    pub fn merges(&self) -> usize {
        if self.paused_for_rows > 0 { 0 } else { STEADY_MERGES }
    }

    pub fn is_clean_up_due(&self, file_bytes: u64) -> bool {
        self.waste > LEAST_WASTE.max(file_bytes / 2)
    }

    pub fn cleaned_up(&mut self) {
        self.waste = 0;
    }
}
