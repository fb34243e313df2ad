//! Numbering and appending messages.

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use duck::CHUNK_ROWS;
use model::clock;
use model::error::Result;

use super::Transaction;
use super::parts::{self, LARGE_PAYLOAD, LISTED};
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
    pub(super) fn measure(&mut self, rows: &RecordBatch) -> RowSizes {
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

/// The earliest time of a live row.
pub(super) fn earliest_live(rows: &RecordBatch, live: &BooleanArray) -> Option<i64> {
    let times = rows["time"].as_primitive::<TimestampMicrosecondType>().values();
    times.iter().zip(live.values()).filter(|(_, is_live)| *is_live).map(|(time, _)| *time).min()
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
        let misdating = self.misdating(earliest_live(rows, &live));
        for (name, count) in runs {
            let bytes: usize = sizes.by_ref().take(count).sum();
            let after =
                self.take_seqs(name, Size { messages: count as i64, bytes: bytes as i64 }, misdating)?;
            names.append_value_n(name, count);
            seqs.extend(after + 1..=after + count as i64);
        }
        let (connection, added) = (self.connection, self.cache.widths.measure(rows));
        self.make_room(rows.num_rows(), added)?;
        let parts = &mut self.edit().parts;
        let before = parts.len();
        parts::append(connection, LISTED, parts, &columns::numbered(names.finish(), seqs, rows)?, live)?;
        if parts.len() > before { parts::define_views(connection, parts) } else { Ok(()) }
    }

    /// If a live row with this time got it from a clock that was behind: the time now, and from when the clock is right.
    pub(super) fn misdating(&self, earliest_live: Option<i64>) -> Option<(i64, i64)> {
        let (now, right_from) = (clock::now(), self.catalog().clock.right_from());
        (earliest_live? < right_from.max(now - TOLERANCE)).then_some((now, right_from))
    }

    /// Counts new rows into a stash. Returns the `seq` that they follow.
    pub(super) fn take_seqs(
        &mut self,
        name: &str,
        added: Size,
        misdating: Option<(i64, i64)>,
    ) -> Result<i64> {
        if let Some(size) = self.cache.sizes.get_mut(name) {
            *size = Size { messages: size.messages + added.messages, bytes: size.bytes + added.bytes };
        }
        let stash = self.edit().stash_mut(name)?;
        let after = stash.last_seq;
        stash.last_seq += added.messages;
        if let Some((now, right_from)) = misdating {
            stash.misdated.add(after, stash.last_seq, now, right_from);
        }
        Ok(after)
    }

    /// Fits DuckDB's settings to new rows.
    pub(super) fn make_room(&mut self, rows: usize, sizes: RowSizes) -> Result<()> {
        let (engine, catalog) = (self.engine, self.edit());
        catalog.sizes.include(sizes);
        catalog.vacuum.appended(rows, sizes.widest + sizes.widest_large);
        engine.fit_memory(catalog.sizes)?;
        engine.allow_merges(catalog.vacuum.merges())
    }
}
