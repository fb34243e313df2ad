//! A stash as a source.

use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array};
use columns::{OnBatch, Table, gather};
use decode::{Decoders, DecodersByStash, Decoding};
use index::{Home, IndexFile};
use model::cancel::Cancel;
use model::confirmation::Confirmation;
use model::error::Result;
use model::newest::newest_first;
use process::privacy::Privacy;
use values::RecordingGap;

use super::constant_columns::ConstantColumns;
use super::history::History;
use super::newest_first::{STAMP_COLUMNS, arranged, needs_stamps};
use super::pages;
use super::stash_scan::StashScan;
use crate::locks::claim::index_folder;
use crate::store::Store;
use crate::tables::{Extent, Read};
use query::Criteria;
use query::Summary;
use query::{IndexFiles, PAGE_BYTES, SHARED_TASK_ROWS, Source, Submit, split_as_scanned};

const NEWEST_ROWS: i64 = 50_000;

#[derive(Clone)]
pub struct StashSource {
    pub store: Arc<Store>,
    pub name: String,
}

impl Source for StashSource {
    fn snapshot(
        self: Arc<Self>,
        criteria: &mut Criteria,
        earliest: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Source>> {
        let bound = Self::new(&self.store.bound_to(&self.name, cancel)?, &self.name);
        let catalog = bound.store.catalog_for(&self.name, cancel)?;
        let info = catalog.stash(&self.name)?;
        criteria.through = criteria.through.or(Some(info.last_seq));
        match earliest {
            Some(time) if History::is_needed(&bound, info, time, cancel)? => {
                Ok(Arc::new(History::new(bound, info, cancel)?))
            }
            _ => Ok(bound),
        }
    }

    fn scan(&self, mut criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        StashScan::new(self, self.store.catalog_without_sync(cancel)?, &mut criteria, cancel)
            .stream(criteria, on_batch)
    }

    fn split(&self, mut criteria: Criteria, cancel: &Cancel, submit: Submit) -> Result<()> {
        if criteria.is_divisible()
            && criteria.span() > SHARED_TASK_ROWS as i64
            && let catalog = self.store.catalog_without_sync(cancel)?
            && catalog.sizes.widest <= PAGE_BYTES / 2
        {
            return StashScan::new(self, catalog, &mut criteria, cancel).split(criteria, submit);
        }
        split_as_scanned(self, criteria, cancel, submit)
    }

    fn read(&self, mut criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        let Self { store, name: stash, .. } = self;
        let catalog = store.catalog_without_sync(cancel)?;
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

    fn summarize(&self, criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table> {
        self.store.read(Read::Summary { stash: self.name.clone(), criteria, summary }, cancel)
    }

    fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>> {
        self.store.recording_gaps(cancel)
    }

    fn confirmations(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<Vec<Confirmation>> {
        let logs = self.store.confirmation_logs(&self.name, topics, cancel)?;
        Ok(logs.into_iter().flat_map(|log| log.confirmations(0)).collect())
    }

    fn decoders(&self, overrides: &Decoding, cancel: &Cancel) -> Result<DecodersByStash> {
        let catalog = self.store.catalog_without_sync(cancel)?;
        let decoders = Decoders::new(&[overrides, &catalog.stash(&self.name)?.decoding])?;
        Ok(DecodersByStash([(self.name.clone(), decoders)].into()))
    }

    fn add_births(
        &self,
        stash: &str,
        decoders: &mut Decoders,
        overrides: &Decoding,
        cancel: &Cancel,
    ) -> Result<()> {
        // A follower may have messages from the journal, whose births are there too.
        let catalog = self.store.catalog_for(stash, cancel)?;
        let read = |read| self.store.read(read, cancel);
        *decoders = self.store.births.decoders(stash, catalog.stash(stash)?, overrides, &read)?;
        Ok(())
    }

    fn read_births(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        self.store.read(Read::Births { stash: stash.into(), criteria, only_deleted: false }, cancel)
    }

    fn index_files(&self, _: &Criteria, cancel: &Cancel) -> Result<Option<IndexFiles>> {
        let Some(path) = self.store.path() else { return Ok(None) };
        let (catalog, cache) = (self.store.catalog_without_sync(cancel)?, self.store.index_cache.clone());
        cache.keep_only(|id| catalog.has_index_file(id));
        let info = catalog.stash(&self.name)?;
        let entries = info.index.0.iter().filter(|entry| entry.is_of_this_version()).cloned();
        let files = entries.map(|entry| IndexFile {
            entry,
            home: Home::Folder(index_folder(path)),
            cache: cache.clone(),
        });
        Ok(Some(IndexFiles { files: files.collect(), is_by_time: false, trimmed: info.trimmed_if_limited() }))
    }

    fn privacy(&self) -> Privacy {
        self.store.privacy()
    }
}

impl StashSource {
    pub fn new(store: &Arc<Store>, name: &str) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), name: name.into() })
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
        let table = self.read(forward, cancel)?;
        if seqs.iter().rev().is_sorted() { reversed(table) } else { arranged(table, &seqs) }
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
