//! Numbering and appending messages.

use arrow_array::RecordBatch;
use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use duck::CHUNK_ROWS;
use model::clock;
use model::error::Result;

use super::Transaction;
use super::parts::{self, LARGE_PAYLOAD};
use super::retention::Size;
use crate::catalog::RowSizes;
use crate::retention_clock::TOLERANCE;

/// The bytes in the last and the current run of `CHUNK_ROWS` rows: those of large payloads, and all others.
#[derive(Clone, Copy, Default)]
pub struct RunWidths {
    last: (usize, usize),
    current: (usize, usize),
    rows: usize,
}

impl RunWidths {
    fn measure(&mut self, rows: &RecordBatch) -> RowSizes {
        let mut sizes = RowSizes::default();
        for (size, payload) in
            columns::row_sizes(rows).into_iter().zip(rows["payload"].as_binary::<i32>().offsets().lengths())
        {
            if self.rows == CHUNK_ROWS {
                *self = Self { last: self.current, ..Self::default() };
            }
            let large = if payload > LARGE_PAYLOAD { payload } else { 0 };
            (self.current, self.rows) =
                ((self.current.0 + large, self.current.1 + size - large), self.rows + 1);
            sizes.largest = sizes.largest.max(size);
            sizes.widest_large = sizes.widest_large.max(self.last.0 + self.current.0);
            sizes.widest = sizes.widest.max(self.last.1 + self.current.1);
        }
        sizes
    }
}

impl Transaction<'_> {
    /// `rows` has the columns of `messages` from `time` on, and `live` unless all are.
    /// `runs` says how many rows in turn go to which stash.
    pub fn append<'n>(
        &mut self,
        runs: impl Iterator<Item = (&'n str, usize)>,
        rows: &RecordBatch,
    ) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let (rows, live) = columns::split_live(rows);
        let rows = &rows;
        let mut names = StringBuilder::with_capacity(rows.num_rows(), rows.num_rows() * 8);
        let (mut seqs, mut sizes) = (Vec::with_capacity(rows.num_rows()), columns::content_sizes(rows));
        let (now, right_from) = (clock::now(), self.catalog().clock.right_from());
        let times = rows["time"].as_primitive::<TimestampMicrosecondType>().values();
        let too_early = right_from.max(now - TOLERANCE);
        let is_misdated = times.iter().zip(live.values()).any(|(time, is_live)| is_live && *time < too_early);
        for (name, count) in runs {
            let stash = self.edit().stash_mut(name)?;
            names.append_value_n(name, count);
            seqs.extend(stash.last_seq + 1..=stash.last_seq + count as i64);
            if is_misdated {
                stash.misdated.add(stash.last_seq, stash.last_seq + count as i64, now, right_from);
            }
            stash.last_seq += count as i64;
            let bytes: usize = sizes.by_ref().take(count).sum();
            if let Some(size) = self.cache.sizes.get_mut(name) {
                *size = Size { messages: size.messages + count as i64, bytes: size.bytes + bytes as i64 };
            }
        }
        let (connection, engine, added) = (self.connection, self.engine, self.cache.widths.measure(rows));
        let catalog = self.edit();
        catalog.sizes.include(added);
        catalog.vacuum.appended(rows.num_rows(), added.widest + added.widest_large);
        engine.fit_memory(catalog.sizes)?;
        engine.allow_merges(catalog.vacuum.merges())?;
        parts::append(connection, &mut catalog.parts, &columns::numbered(names.finish(), seqs, rows)?, live)
    }
}
