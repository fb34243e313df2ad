//! A fixed set of messages, which an export or a replay can go through more than once.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use columns::{OnBatch, SCHEMA, stored_messages};
use decode::DecodersByStash;
use model::cancel::Cancel;
use model::error::Result;

use super::pinned::all_columns;
use super::{Found, OnRows, Pinned};
use crate::selection::Criteria;
use crate::source::pass_on;

pub enum MessageSet {
    Selected(Box<Pinned>),
    InMemory(Found),
}

impl Pinned {
    fn with(&self, criteria: Criteria) -> MessageSet {
        MessageSet::Selected(Box::new(Self { criteria, ..self.clone() }))
    }
}

impl MessageSet {
    /// Streams every column, the added ones too.
    pub fn scan(&self, cancel: &Cancel, on_rows: OnRows) -> Result<()> {
        match self {
            Self::Selected(pinned) => pinned.scan(cancel, on_rows),
            Self::InMemory(found) => on_rows(found.clone()).map(drop),
        }
    }

    /// Streams the stored columns. Those in `unneeded` may be left out.
    pub fn scan_stored(&self, unneeded: &[&str], cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let needed: Vec<_> = all_columns().into_iter().filter(|name| !unneeded.contains(name)).collect();
        match self {
            Self::Selected(pinned) => {
                pinned.scan_matching(&needed, cancel, |page, _, _| pass_on(page.batches, &mut *on_batch))
            }
            Self::InMemory(found) => pass_on(found.table.batches.clone(), on_batch).map(drop),
        }
    }

    pub fn decoders_for(&self, batches: &[RecordBatch], cancel: &Cancel) -> Result<Arc<DecodersByStash>> {
        match self {
            Self::Selected(pinned) => pinned.decoders.needed_for(batches, cancel),
            Self::InMemory(found) => Ok(found.decoders.clone()),
        }
    }

    /// The columns that it would have without any row.
    pub fn empty_schema(&self) -> SchemaRef {
        match self {
            Self::Selected(pinned) => pinned.extra_columns.schema(&SCHEMA),
            Self::InMemory(found) => found.table.schema.clone(),
        }
    }

    /// Counts up to `limit`. Messages in memory have no verdict of their choosing, so `denied_too` decides.
    pub fn count(&self, denied_too: bool, limit: Option<usize>, cancel: &Cancel) -> Result<usize> {
        match self {
            Self::Selected(pinned) => pinned.count(limit, cancel),
            Self::InMemory(found) if denied_too => Ok(found.table.len()),
            Self::InMemory(found) => found
                .table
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
