//! The journal's rows as the tables will have them, for readers that do not wait for the move.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use duck::CHUNK_ROWS;
use model::error::Result;

use super::chunk::Chunks;
use crate::catalog::Catalog;
use crate::tables::TailRows;
use journal::{Frame, JournalPosition};

/// Small batches are joined up to this size.
const JOINED_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Tail {
    /// Of the tables that it follows.
    stored: Arc<Catalog>,
    /// As if the rows had been moved.
    pub catalog: Arc<Catalog>,
    pub rows: TailRows,
    pub end: JournalPosition,
}

impl Tail {
    /// Keeps the rows, if they still follow the tables.
    pub fn follow(&mut self, stored: &Arc<Catalog>) {
        if Arc::ptr_eq(&self.stored, stored) {
            return;
        }
        let ends = |catalog: &Catalog| {
            Vec::from_iter(catalog.stashes.values().map(|stash| (stash.id.clone(), stash.last_seq)))
        };
        let mut catalog = Catalog::clone(stored);
        if self.stored.moved() == stored.moved() && ends(&self.stored) == ends(stored) {
            for (stash, ahead) in catalog.stashes.values_mut().zip(self.catalog.stashes.values()) {
                stash.last_seq = ahead.last_seq;
                for (name, mark) in &mut stash.forwards {
                    *mark = ahead
                        .forwards
                        .get(name)
                        .copied()
                        .filter(|ahead| ahead.through >= mark.through)
                        .unwrap_or(*mark);
                }
            }
        } else {
            (self.rows, self.end) =
                (TailRows { after: stored.moved().rows, batches: Vec::new() }, stored.moved());
        }
        (self.stored, self.catalog) = (stored.clone(), Arc::new(catalog));
    }

    /// Takes frames until one needs the tables. The next `seq`s of the stash `importing` cannot be foreseen.
    pub fn extend(
        &mut self,
        importing: Option<&str>,
        mut next_from: impl FnMut(u64) -> Result<Option<Frame>>,
    ) -> Result<()> {
        loop {
            let start = self.end;
            for chunk in Chunks::new(start, &mut next_from) {
                let Some((catalog, rows)) = chunk?.foresee(&self.catalog, importing)? else { return Ok(()) };
                self.push(rows)?;
                (self.end, self.catalog) = (catalog.moved(), Arc::new(catalog));
            }
            if self.end == start {
                return Ok(());
            }
        }
    }

    fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let is_small = |last: &mut RecordBatch| {
            last.num_rows() + rows.num_rows() <= CHUNK_ROWS
                && last.get_array_memory_size() + rows.get_array_memory_size() <= JOINED_BYTES
        };
        let rows = match self.rows.batches.pop_if(is_small) {
            Some(last) => concat_batches(rows.schema_ref(), [&last, &rows])?,
            None => rows,
        };
        self.rows.batches.push(rows);
        Ok(())
    }
}
