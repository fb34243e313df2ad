//! Running a selection on a stash or an archive: whole, streamed, summed up, or to delete.

use std::sync::Arc;

use super::Selection;
use super::blank::Blanks;
use super::unpack::Layout;
use crate::archive::Archive;
use crate::cancel::Cancel;
use crate::columns::{self, Table};
use crate::duck::{Flow, Memory, Query, gather};
use crate::error::Result;
use crate::store::{Catalog, Store};

/// Streams are read in pages: a query left open would hold up the writer's checkpoints.
const PAGE_BYTES: usize = 16 << 20;
/// In rows.
const LONG_STREAM: i64 = 100_000;
/// An Arrow batch holds under 2 GiB.
const BATCH_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub enum Source {
    Stash(Arc<Store>, String),
    Archive(Arc<Archive>, Option<String>),
}

impl Source {
    /// Fixes the selection's times and its end, so that later messages never join it.
    pub fn pin(&self, selection: &Selection, cancel: &Cancel) -> Result<Selection> {
        let mut pinned = selection.with_fixed_times()?;
        if let (Self::Stash(store, name), None) = (self, pinned.through) {
            pinned.through = Some(store.catalog(cancel)?.stash(name)?.last_seq);
        }
        Ok(pinned)
    }

    pub fn read(&self, selection: &Selection, cancel: &Cancel) -> Result<Table> {
        let table = match self {
            Self::Stash(store, name) => {
                let catalog = store.catalog(cancel)?;
                let through = selection.through.or(Some(catalog.stash(name)?.last_seq));
                let mut pinned = Selection { through, ..selection.clone() };
                // Another process's owner would have to spool all of it first.
                let remote = catalog.owner.is_some_and(|pid| pid != std::process::id());
                if catalog.widest > BATCH_BYTES || (remote && selection.limit.is_none()) {
                    gather(|flow| self.scan(&pinned, cancel, flow))?
                } else {
                    let blanks = Blanks::leave_out(store, name, &mut pinned, cancel)?;
                    let query = Query { messages: pinned.whole_schema(), ..pinned.query(name)? };
                    blanks.restore(store.query(&query, cancel)?)?
                }
            }
            Self::Archive(..) => gather(|flow| self.scan(selection, cancel, flow))?,
        };
        Layout::new(selection)?.shape(table, cancel)
    }

    /// Streams the stored columns in bounded memory.
    pub fn scan(&self, selection: &Selection, cancel: &Cancel, flow: Flow) -> Result<()> {
        let mut rest = self.pin(selection, cancel)?;
        let (store, name) = match self {
            Self::Stash(store, name) => (store, name),
            Self::Archive(archive, stash) => return archive.scan(stash.as_deref(), &rest, cancel, flow),
        };
        let catalog = store.catalog(cancel)?;
        let blanks = Blanks::leave_out(store, name, &mut rest, cancel)?;
        while rest.limit != Some(0) && rest.span() > 0 {
            for batch in blanks.restore(page(store, name, &catalog, &mut rest, cancel)?)?.batches {
                if !flow(batch)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Streams with `unpack` and `levels`. All batches share a schema, for which `unpack` reads twice.
    pub fn scan_shaped(&self, selection: &Selection, cancel: &Cancel, flow: Flow) -> Result<()> {
        let (selection, mut layout) = (self.pin(selection, cancel)?, Layout::new(selection)?);
        if selection.unpack {
            self.scan(&selection, cancel, &mut |batch| layout.learn(&batch).map(|()| true))?;
        }
        self.scan(&selection, cancel, &mut |batch| flow(layout.apply(&batch)?))
    }

    /// Runs `query`, which reads the selected rows from `selected`.
    pub fn aggregate(&self, selection: &Selection, mut query: Query, cancel: &Cancel) -> Result<Table> {
        let selected = match self {
            Self::Stash(store, name) => {
                store.catalog(cancel)?.stash(name)?;
                selection.select_from_stash(&mut query, name)?
            }
            Self::Archive(archive, stash) => archive.select(stash.as_deref(), selection, &mut query)?,
        };
        query.sql = format!("WITH selected AS NOT MATERIALIZED ({selected}) FROM ({})", query.sql);
        match self {
            Self::Stash(store, _) => store.query(&query, cancel),
            Self::Archive(archive, _) => gather(|flow| archive.read(&query, cancel, flow)),
        }
    }

    pub fn count(&self, selection: &Selection, cancel: &Cancel) -> Result<i64> {
        let query = Query { memory: Memory::Keep, ..Query::new("SELECT count(*) FROM selected", []) };
        Ok(self.aggregate(selection, query, cancel)?.integer().unwrap_or(0))
    }
}

impl Selection {
    pub fn delete(&self, store: &Store, stash: &str, cancel: &Cancel) -> Result<i64> {
        store.write(cancel, |transaction, cancel| {
            transaction.catalog().stash(stash)?;
            let mut condition = Query::new("", [stash.into()]);
            let selected = self.select_from_stash(&mut condition, stash)?;
            condition.sql = format!("stash = $1 AND seq IN (SELECT seq FROM ({selected}))");
            transaction.discard(stash, &condition, cancel)
        })
    }
}

/// Reads the next page of a pinned selection, and narrows the selection to what is left.
pub(super) fn page(
    store: &Store,
    stash: &str,
    catalog: &Catalog,
    rest: &mut Selection,
    cancel: &Cancel,
) -> Result<Table> {
    let (after, through) = (rest.after.unwrap_or(0), rest.through.unwrap_or(0));
    let fitting = (BATCH_BYTES / catalog.largest.max(1)).max(1);
    let memory = if rest.span() > LONG_STREAM { Memory::Lower } else { Memory::Keep };
    let mut wanted = rest.clone();
    let table = if rest.latest {
        rest.after = rest.through;
        store.query(&wanted.query(stash)?, cancel)?
    } else if rest.newest_first {
        let rows = (PAGE_BYTES * 4096 / catalog.widest.max(1)).clamp(2048, 1 << 16).min(fitting);
        wanted.after = Some(after.max(through - rows as i64));
        rest.through = wanted.after;
        store.query(&Query { memory, ..wanted.query(stash)? }, cancel)?
    } else {
        wanted.limit = rest.limit.into_iter().chain((catalog.widest > BATCH_BYTES).then_some(fitting)).min();
        let query = Query { memory, budget: Some(PAGE_BYTES), ..wanted.query(stash)? };
        let table = store.query(&query, cancel)?;
        let cut_short = query.is_spent(&table) || wanted.limit == Some(table.len());
        rest.after = table.batches.last().and_then(columns::last_seq).filter(|_| cut_short).or(rest.through);
        table
    };
    rest.limit = rest.limit.map(|limit| limit - table.len());
    Ok(table)
}
