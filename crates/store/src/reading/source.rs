//! A stash or an archive, as something to select from.

use std::sync::Arc;

use columns::{OnBatch, Table, gather};
use model::cancel::Cancel;
use model::error::Result;

use super::empty_columns::EmptyColumns;
use crate::archive::Archive;
use crate::catalog::Catalog;
use crate::selection::{Criteria, Selection};
use crate::store::Store;
use crate::tables::{Extent, Read, Summary};

/// Streams are read in pages: a query left open would hold up the writer's checkpoints.
const PAGE_BYTES: usize = 16 << 20;
/// In rows.
const LONG_STREAM: i64 = 100_000;
/// An Arrow batch holds under 2 GiB.
const BATCH_BYTES: usize = 1 << 30;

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
        // Another process's owner would have to spool all of it first.
        let is_remote = catalog.owner.is_some_and(|pid| pid != std::process::id());
        if catalog.widest > BATCH_BYTES || (is_remote && criteria.limit.is_none()) {
            return gather(|on_batch| self.scan(criteria, cancel, on_batch));
        }
        let empty = EmptyColumns::leave_out(store, stash, &mut criteria, cancel)?;
        empty.restore(
            store.read(Read::Messages { stash: stash.clone(), criteria, extent: Extent::Whole }, cancel)?,
        )
    }

    /// Streams the stored columns in bounded memory. On a stash, `rest` must have a fixed end.
    pub(crate) fn scan(&self, mut rest: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let (store, stash) = match self {
            Self::Stash(store, stash) => (store, stash),
            Self::Archive(archive, stash) => return archive.scan(stash.as_deref(), &rest, cancel, on_batch),
        };
        let catalog = store.catalog(cancel)?;
        let empty = EmptyColumns::leave_out(store, stash, &mut rest, cancel)?;
        while rest.limit != Some(0) && rest.span() > 0 {
            for batch in empty.restore(next_page(store, stash, &catalog, &mut rest, cancel)?)?.batches {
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

/// Reads the next page of criteria with a fixed end, and narrows them to what is left.
pub(super) fn next_page(
    store: &Store,
    stash: &str,
    catalog: &Catalog,
    rest: &mut Criteria,
    cancel: &Cancel,
) -> Result<Table> {
    let (after, through) = (rest.after.unwrap_or(0), rest.through.unwrap_or(0));
    let fitting = (BATCH_BYTES / catalog.largest.max(1)).max(1);
    let is_of_long_stream = rest.span() > LONG_STREAM;
    let read =
        |criteria, extent| store.read(Read::Messages { stash: stash.to_owned(), criteria, extent }, cancel);
    let mut wanted = rest.clone();
    let table = if rest.latest {
        rest.after = rest.through;
        read(wanted, Extent::Whole)?
    } else if rest.newest_first {
        let rows = (PAGE_BYTES * 4096 / catalog.widest.max(1)).clamp(2048, 1 << 16).min(fitting);
        wanted.after = Some(after.max(through - rows as i64));
        rest.through = wanted.after;
        read(wanted, Extent::Page { bytes: None, is_of_long_stream })?
    } else {
        let limit = rest.limit.into_iter().chain((catalog.widest > BATCH_BYTES).then_some(fitting)).min();
        let table =
            read(Criteria { limit, ..wanted }, Extent::Page { bytes: Some(PAGE_BYTES), is_of_long_stream })?;
        let is_cut_short = duck::reaches(&table, PAGE_BYTES) || limit == Some(table.len());
        rest.after =
            table.batches.last().and_then(columns::last_seq).filter(|_| is_cut_short).or(rest.through);
        table
    };
    rest.limit = rest.limit.map(|limit| limit - table.len());
    Ok(table)
}
