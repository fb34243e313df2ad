//! A stash or an archive, as something to select from.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use columns::{Table, gather};
use model::cancel::Cancel;
use model::error::Result;
use model::newest::newest_first;
use process::privacy::Privacy;

use super::constant_columns::ConstantColumns;
use super::newest_first::{STAMP_COLUMNS, arranged, needs_stamps};
use super::pages;
use crate::archive::Archive;
use crate::selection::Criteria;
use crate::store::Store;
use crate::tables::{Extent, Read, Summary};

const NEWEST_ROWS: i64 = 50_000;

#[derive(Clone)]
pub enum Source {
    Stash(Arc<Store>, String),
    /// One stash of it, or all.
    Archive(Arc<Archive>, Option<String>),
}

impl Source {
    /// How open a file that is made from it may be.
    pub fn privacy(&self) -> Privacy {
        match self {
            Self::Stash(store, _) => store.privacy(),
            Self::Archive(archive, _) => archive.privacy(),
        }
    }

    /// On a stash, `criteria` must have a fixed end.
    pub(super) fn read_stored(&self, mut criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        let Self::Stash(store, stash) = self else {
            return gather(|on_batch| self.scan(criteria, cancel, on_batch));
        };
        let catalog = store.catalog_as_it_is(cancel)?;
        if needs_stamps(&catalog, &criteria) {
            return self.read_newest_first(criteria, cancel);
        }
        // Sorting would take more memory than the result.
        let is_reversed = criteria.newest_first && criteria.limit.is_none();
        criteria.newest_first &= !is_reversed;
        let constants = ConstantColumns::leave_out(&catalog, stash, &mut criteria);
        // Another process's owner would have to spool all of it first.
        let is_remote = catalog.owner.is_some_and(|pid| pid != std::process::id());
        let table = if pages::may_overflow_a_batch(&catalog) || (is_remote && criteria.limit.is_none()) {
            let mut table = gather(|on_batch| self.scan(criteria.clone(), cancel, on_batch))?;
            table.schema = criteria.schema();
            table
        } else {
            read_at_once(store, stash, criteria, cancel)?
        };
        constants.restore(if is_reversed { reversed(table)? } else { table })
    }

    fn read_newest_first(&self, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        if criteria.limit.is_some() || criteria.latest {
            let schema = criteria.schema();
            return Ok(Table { schema, ..gather(|on_batch| self.scan(criteria, cancel, on_batch))? });
        }
        let (forward, mut stamps) = (Criteria { newest_first: false, ..criteria }, Vec::new());
        self.scan(forward.clone().with_columns(&STAMP_COLUMNS), cancel, &mut |batch| {
            stamps.extend(columns::stamps(&batch));
            Ok(true)
        })?;
        let seqs: Vec<_> = newest_first(stamps).into_iter().map(|stamp| stamp.seq).collect();
        let table = self.read_stored(forward, cancel)?;
        if seqs.iter().rev().is_sorted() { reversed(table) } else { arranged(table, &seqs) }
    }

    pub(super) fn summarize(&self, criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table> {
        match self {
            Self::Stash(store, stash) => {
                store.read(Read::Summary { stash: stash.clone(), criteria, summary }, cancel)
            }
            Self::Archive(archive, stash) => archive.summarize(stash.as_deref(), &criteria, &summary, cancel),
        }
    }
}

fn read_at_once(store: &Store, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
    let read = |criteria| {
        store.read(Read::Messages { stash: stash.into(), criteria, extent: Extent::Whole }, cancel)
    };
    // Across several tables DuckDB reads every row to find the newest few, which mostly lie at the end.
    if criteria.newest_first && !criteria.latest && criteria.span() > NEWEST_ROWS {
        let newest =
            read(Criteria { after: criteria.through.map(|end| end - NEWEST_ROWS), ..criteria.clone() })?;
        if Some(newest.len()) == criteria.limit {
            return Ok(newest);
        }
    }
    read(criteria)
}

/// Turns each batch around in turn, so that only one is ever there twice.
fn reversed(Table { schema, batches }: Table) -> Result<Table> {
    let reverse = |batch: RecordBatch| {
        arrow_select::take::take_record_batch(
            &batch,
            &UInt32Array::from_iter_values((0..batch.num_rows() as u32).rev()),
        )
    };
    Ok(Table { schema, batches: batches.into_iter().rev().map(reverse).collect::<Result<_, _>>()? })
}
