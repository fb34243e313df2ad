//! Reading the index that an archive carries. Each recorder's stash has its own, with a list of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use index::{FileEntry, Home, IndexFile};
use model::cancel::Cancel;
use model::error::Result;
use parking_lot::Mutex;
use query::{Criteria, IndexFiles};
use serde::{Deserialize, Serialize};

use crate::archive::Archive;
use crate::listing::{ArchiveSource, File};
use crate::sidecar;

const PAGE_BYTES: u64 = 128 << 10;
/// A read that follows other pages fetches this many times as many, up to `MOST_AHEAD`.
const GROWTH: u64 = 4;
const MOST_AHEAD: u64 = 64;
const MOST_PAGES: usize = 256;
/// An index file has each topic's whole time together. For so few of its messages, their Parquet is the smaller fetch.
const FEW_ROWS: f64 = 200_000.0;
const SMALL_SHARE: f64 = 1.0 / 16.0;

/// In the order of `seq`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexList(pub Vec<Indexed>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Indexed {
    pub entry: FileEntry,
    /// The days that its messages are from, each with a `seq` that none of them passes.
    pub days: BTreeMap<i64, i64>,
}

impl IndexList {
    /// Leaves out what is of another version, and the days that are gone from `files`, whoever has deleted them.
    pub fn fit_to(&mut self, files: &[File]) {
        let days = BTreeSet::from_iter(files.iter().map(|file| file.day));
        self.0.retain_mut(|Indexed { entry, days: indexed }| {
            let last_gone = indexed.extract_if(.., |day, _| !days.contains(day)).map(|(_, last)| last).max();
            entry.is_of_this_version() && last_gone.is_none_or(|last| entry.survives((0, last), true))
        });
    }
}

pub(crate) fn index_key(stash: &str, id: &str, file: u64) -> String {
    sidecar::key(stash, sidecar::INDEX_FILE, &format!("{id}-{file:016x}"))
}

/// An index file, with the pages that one call has fetched of it.
struct Paged {
    archive: Arc<Archive>,
    key: String,
    bytes: u64,
    /// Locked during a fetch too, as other threads mostly want the same pages.
    pages: Mutex<BTreeMap<u64, Bytes>>,
    cancel: Cancel,
}

impl Paged {
    fn read(&self, start: u64, end: u64) -> Result<Bytes> {
        self.archive.storage.read(
            &self.key,
            sidecar::START + start..sidecar::START + end.min(self.bytes),
            &self.cancel,
        )
    }

    fn page(&self, number: u64, last_wanted: u64) -> Result<Bytes> {
        let mut pages = self.pages.lock();
        if let Some(page) = pages.get(&number) {
            return Ok(page.clone());
        }
        let before = (0..number).rev().take_while(|earlier| pages.contains_key(earlier)).count() as u64;
        let ahead = (number + 1..number + (GROWTH * before).min(MOST_AHEAD))
            .take_while(|later| !pages.contains_key(later));
        let end = ahead.last().unwrap_or(number).max(last_wanted) + 1;
        // The first read is of the footer, and the next are of the headers before it.
        let start = if pages.is_empty() { number.saturating_sub(1) } else { number };
        let fetched = self.read(start * PAGE_BYTES, end * PAGE_BYTES)?;
        if pages.len() > MOST_PAGES {
            pages.clear();
        }
        pages.extend((start..).zip(fetched.chunks(PAGE_BYTES as usize).map(|page| fetched.slice_ref(page))));
        Ok(pages.get(&number).cloned().unwrap_or_default())
    }
}

impl index::Archived for Paged {
    fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let end = offset + length as u64;
        if length > 0 && !self.archive.storage.is_remote() {
            return self.read(offset.min(self.bytes), end).map(Vec::from);
        }
        let mut bytes = Vec::with_capacity(length);
        for number in (offset / PAGE_BYTES..end.div_ceil(PAGE_BYTES)).filter(|_| length > 0) {
            let (page, start) = (self.page(number, (end - 1) / PAGE_BYTES)?, number * PAGE_BYTES);
            let within = |place: u64| (place.saturating_sub(start) as usize).min(page.len());
            bytes.extend_from_slice(&page[within(offset)..within(end)]);
        }
        Ok(bytes)
    }
}

fn is_little_of(entry: &FileEntry, criteria: &Criteria) -> bool {
    let (first, last) = (entry.times.least, entry.times.greatest);
    let wanted = criteria.until.map_or(last, |until| until.min(last)) as f64
        - criteria.since.map_or(first, |since| since.max(first)) as f64;
    let share = wanted / (last as f64 - first as f64);
    entry.bytes > MOST_AHEAD * PAGE_BYTES / 2
        && share > 0.0
        && share < SMALL_SHARE
        && share * (entry.rows as f64) < FEW_ROWS
}

impl ArchiveSource {
    /// A damaged one is empty.
    pub(crate) fn index_list(&self, stash: &str, id: &str, cancel: &Cancel) -> Result<IndexList> {
        let mut lists = self.sidecars(sidecar::INDEX_LIST, cancel)?.into_iter();
        let list = lists.find(|(of_stash, of_id, _)| (&**of_stash, &**of_id) == (stash, id));
        let list = list.map(|(.., file)| self.archive.json_unless_damaged(&file, cancel)).transpose()?;
        Ok(list.flatten().unwrap_or_default())
    }

    /// The index knows one recorder's `seq`, so it helps only where no other recorder has any of the topics.
    pub(crate) fn sole_index(&self, criteria: &Criteria, cancel: &Cancel) -> Result<Option<IndexFiles>> {
        if self.sidecars(sidecar::INDEX_LIST, cancel)?.is_empty() {
            return Ok(None);
        }
        let files =
            self.files(&Criteria { topics: criteria.topics.clone(), ..Criteria::default() }, cancel)?;
        let Some(File { stash, id, .. }) =
            files.first().filter(|_| files.iter().all(|file| file.recorder == 0))
        else {
            return Ok(None);
        };
        let mut list = self.index_list(stash, id, cancel)?;
        list.fit_to(&files);
        // The index does not name its stash, and so gets the usual decoders if there are several.
        let has_own_decoders = self.notes(cancel)?.iter().any(|(_, notes)| !notes.decoding.is_empty())
            || list.0.iter().any(|indexed| indexed.entry.sparkplug.is_some());
        if has_own_decoders && self.stashes(cancel)?.len() > 1 {
            return Ok(None);
        }
        let cache = &self.archive.index_cache;
        cache.keep_only(|_| true);
        let helps = |entry: &FileEntry| {
            let is_not_worth_fetching = || self.archive.storage.is_remote() && is_little_of(entry, criteria);
            !(self.deleted.may_have_any(&(entry.after + 1..=entry.through)) || is_not_worth_fetching())
        };
        let open = |entry: FileEntry| {
            let (archive, key) = (self.archive.clone(), index_key(stash, id, entry.id));
            let paged =
                Paged { archive, key, bytes: entry.bytes, pages: Mutex::default(), cancel: cancel.clone() };
            let home =
                self.index_files.lock().entry(entry.id).or_insert(Home::Archive(Arc::new(paged))).clone();
            IndexFile { entry, home, cache: cache.clone() }
        };
        let files = list.0.into_iter().map(|indexed| indexed.entry).filter(helps).map(open).collect();
        Ok(Some(IndexFiles { files, is_by_time: true, trimmed: None }))
    }
}
