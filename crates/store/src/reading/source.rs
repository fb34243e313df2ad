//! A stash or an archive, as something to select from.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use columns::{OnBatch, Table, gather};
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};

use super::constant_columns::ConstantColumns;
use super::pages::{self, Pager};
use crate::archive::Archive;
use crate::selection::{Criteria, Selection};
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
    pub fn read(&self, selection: &Selection, cancel: &Cancel) -> Result<Table> {
        selection.extra_columns()?.add_to(self.read_stored(selection.criteria()?, cancel)?, cancel)
    }

    pub(super) fn read_stored(&self, mut criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        let Self::Stash(store, stash) = self else {
            return gather(|on_batch| self.scan(criteria, cancel, on_batch));
        };
        let catalog = store.catalog(cancel)?;
        criteria.through = criteria.through.or(Some(catalog.stash(stash)?.last_seq));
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

    /// Streams the stored columns in bounded memory. On a stash, `rest` must have a fixed end.
    pub(crate) fn scan(&self, mut rest: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let (store, stash) = match self {
            Self::Stash(store, stash) => (store, stash),
            Self::Archive(archive, stash) => return archive.scan(stash.as_deref(), &rest, cancel, on_batch),
        };
        let catalog = &store.catalog(cancel)?;
        let (constants, pager) =
            (ConstantColumns::leave_out(catalog, stash, &mut rest), Pager { store, stash, catalog, cancel });
        // What retention had deleted by the end of the first page was never part of this stream.
        let mut gone_at_start = None;
        while rest.limit != Some(0) && rest.span() > 0 {
            let before = rest.clone();
            let (page, trimmed) = (pager.next(&mut rest)?, pages::trimmed(store, stash, cancel)?);
            let start = before.after.unwrap_or(0).max(*gone_at_start.get_or_insert(trimmed));
            let page_start = if before.newest_first { start.max(rest.through.unwrap_or(0)) } else { start };
            let end = trimmed.min(before.through.unwrap_or(0));
            if end > page_start {
                bail!(
                    CursorOvertaken,
                    "retention in {} overtook this reader: it missed {} messages between seq {start} and {end}",
                    quoted(stash),
                    pages::missing(store, stash, start, end, cancel)?
                );
            }
            for batch in constants.restore(page)?.batches {
                if !on_batch(batch)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// What is drawn leaves denied messages out by default.
    pub fn summarize(&self, selection: &Selection, summary: Summary, cancel: &Cancel) -> Result<Table> {
        let is_drawn = !matches!(summary, Summary::Count | Summary::Topics);
        let criteria =
            if is_drawn { selection.accepted_by_default().criteria() } else { selection.criteria() };
        self.summarize_criteria(criteria?, summary, cancel)
    }

    pub(super) fn summarize_criteria(
        &self,
        criteria: Criteria,
        summary: Summary,
        cancel: &Cancel,
    ) -> Result<Table> {
        match self {
            Self::Stash(store, stash) => {
                store.catalog(cancel)?.stash(stash)?;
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
