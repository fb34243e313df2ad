//! A fixed set of messages, which an export or a replay can go through more than once.

use arrow_schema::SchemaRef;
use columns::{OnBatch, Table, stored_messages};
use decode::ExtraColumns;
use model::cancel::Cancel;
use model::error::Result;

use super::Source;
use crate::selection::{Criteria, Selection};
use crate::tables::Summary;

/// A selection whose times and end are fixed, so that later messages never join it.
#[derive(Clone)]
pub struct Pinned {
    pub(crate) source: Source,
    criteria: Criteria,
    extra_columns: ExtraColumns,
}

pub enum MessageSet {
    Selected(Box<Pinned>),
    InMemory(Table),
}

impl Pinned {
    pub fn new(source: Source, selection: &Selection, cancel: &Cancel) -> Result<Self> {
        let mut criteria = selection.criteria()?;
        if let (Source::Stash(store, stash), None) = (&source, criteria.through) {
            criteria.through = Some(store.catalog(cancel)?.stash(stash)?.last_seq);
        }
        Ok(Self { source, criteria, extra_columns: selection.extra_columns()? })
    }

    fn with(&self, criteria: Criteria) -> MessageSet {
        MessageSet::Selected(Box::new(Self { criteria, ..self.clone() }))
    }

    /// Streams with `unpack` and `levels`. All batches share a schema, for which `unpack` reads twice.
    pub fn scan(&self, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let mut extra = self.extra_columns.clone();
        if extra.unpack {
            self.source
                .scan(self.criteria.clone(), cancel, &mut |batch| extra.learn(&batch).map(|()| true))?;
        }
        self.source.scan(self.criteria.clone(), cancel, &mut |batch| on_batch(extra.apply(&batch)?))
    }
}

fn each_batch(table: &Table, on_batch: OnBatch) -> Result<()> {
    table
        .batches
        .iter()
        .map(|batch| on_batch(batch.clone()))
        .find(|wanted| wanted != &Ok(true))
        .transpose()
        .map(drop)
}

impl MessageSet {
    /// Streams every column, the added ones too.
    pub fn scan(&self, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        match self {
            Self::Selected(pinned) => pinned.scan(cancel, on_batch),
            Self::InMemory(table) => each_batch(table, on_batch),
        }
    }

    /// Streams the stored columns. Those in `unneeded` may be left out.
    pub fn scan_stored(&self, unneeded: &[&str], cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let Self::Selected(pinned) = self else { return self.scan(cancel, on_batch) };
        let without = unneeded.iter().map(|name| name.to_string()).collect();
        pinned.source.scan(Criteria { without, ..pinned.criteria.clone() }, cancel, on_batch)
    }

    /// The columns that it would have without any row.
    pub fn empty_schema(&self) -> Result<SchemaRef> {
        match self {
            Self::Selected(pinned) => {
                Ok(pinned.extra_columns.clone().add_to(Table::empty(), &Cancel::default())?.schema)
            }
            Self::InMemory(table) => Ok(table.schema.clone()),
        }
    }

    /// Counts up to `limit`. Messages in memory have no verdict of their choosing, so `denied_too` decides.
    pub fn count(&self, denied_too: bool, limit: Option<usize>, cancel: &Cancel) -> Result<usize> {
        match self {
            Self::Selected(pinned) => {
                let criteria = Criteria {
                    limit: limit.into_iter().chain(pinned.criteria.limit).min(),
                    ..pinned.criteria.clone()
                };
                Ok(pinned.source.summarize_criteria(criteria, Summary::Count, cancel)?.integer().unwrap_or(0)
                    as usize)
            }
            Self::InMemory(table) if denied_too => Ok(table.len()),
            Self::InMemory(table) => table
                .batches
                .iter()
                .map(|batch| Ok(stored_messages(batch)?.filter(|row| !row.denied).count()))
                .sum(),
        }
    }

    /// Each topic's last retained message from before the set's window.
    pub fn retained_before(&self) -> Option<Self> {
        let Self::Selected(pinned) = self else { return None };
        let window = &pinned.criteria;
        // Whatever is before either bound is before the window.
        let (until, through) = match (window.since, window.after) {
            (None, None) => return None,
            (Some(since), None) => (Some(since), window.through),
            (_, Some(after)) => (None, Some(after)),
        };
        let before = Criteria {
            since: None,
            after: None,
            until,
            through,
            limit: None,
            newest_first: false,
            ..window.clone()
        };
        Some(pinned.with(Criteria { latest: true, retained_only: true, ..before }))
    }

    /// A set that is quicker to read and has all of this one's retained messages, if there is one.
    pub fn retained_part(&self) -> Option<Self> {
        let Self::Selected(pinned) = self else { return None };
        let is_plain = pinned.criteria.limit.is_none() && !pinned.criteria.latest;
        is_plain.then(|| pinned.with(Criteria { retained_only: true, ..pinned.criteria.clone() }))
    }
}
