//! Which files a stash's index has, and what to build next. The store's catalog keeps this list, and changes it in the
//! transaction that deletes messages. So a file that it names is right for its range, even in a restored backup.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use values::Extent;

/// A release may decode differently. The number rises with each change to the files or to decoding.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");
/// The scan reads so many messages about as quickly as a file is opened, so fewer wait for more.
const FEWEST_ROWS: i64 = 1 << 14;
/// Files are joined when that makes each of them so many times as large, which bounds how often a row is written.
const GROWTH: u64 = 4;
const MOST_JOINED: usize = 16;
const MOST_ROWS: u64 = 1 << 25;
const MOST_BYTES: u64 = 1 << 28;
/// With retention, files may always have so many rows, and otherwise a `GROWTH`th of all.
const ROWS_WITH_RETENTION: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileEntry {
    /// Random, and its file's name.
    pub id: u64,
    pub version: String,
    /// The range of `seq` that it answers for. The file may have earlier rows, which have been deleted since.
    pub after: i64,
    pub through: i64,
    pub rows: u64,
    pub first_seq: i64,
    /// With 0 there is no file: the range is empty, or indexing it does not pay.
    pub bytes: u64,
    /// Of arrivals and of Sparkplug's own times.
    pub times: Extent,
    /// As `Decoders::fingerprint` gives it.
    pub decoders: u64,
    /// It has as many messages as are decoded at once, or more.
    pub is_full: bool,
    /// The latest time of any Sparkplug message in it, and the `seq` up to which their births were known.
    pub sparkplug: Option<(i64, i64)>,
}

impl FileEntry {
    /// For a file that is yet to be written.
    pub fn draft(seqs: Range<i64>) -> Self {
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        Self { id, version: VERSION.into(), after: seqs.start, through: seqs.end, ..Self::default() }
    }

    pub fn is_of_this_version(&self) -> bool {
        self.version == VERSION
    }

    /// Whether one of these births was stored too late for it. Each is as `Births::effects` gives it.
    pub fn misses_any(&self, births: &[(i64, i64)]) -> bool {
        self.sparkplug
            .is_some_and(|(latest, known)| births.iter().any(|(seq, time)| *seq > known && *time <= latest))
    }

    /// Of what its file has, the share that it no longer answers for.
    fn deleted_share(&self) -> f64 {
        let deleted = if self.rows == 0 { 0 } else { (self.after + 1 - self.first_seq).max(0) };
        deleted as f64 / (self.through + 1 - self.first_seq).max(1) as f64
    }

    /// Leaves out the messages from `first` to `last`, and says whether it still answers for any.
    /// If it `may_linger` their values stay in the file for a while, as retention would else rewrite it all the time.
    pub fn survives(&mut self, (first, last): (i64, i64), may_linger: bool) -> bool {
        if first > self.through || last <= self.after {
            return true;
        }
        self.after = last;
        may_linger && self.after < self.through
    }
}

#[derive(Clone, Copy)]
pub enum Thoroughness<'a> {
    /// Only what is worth its while.
    Background,
    /// Every message, and no deleted one in these files. Retention may go on deleting from newer ones.
    Everything(&'a FileList),
}

pub enum Job {
    /// From the messages after the start of this range and through its end.
    Build(Range<i64>),
    Merge(Vec<FileEntry>),
}

/// In order, and their ranges do not overlap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileList(pub Vec<FileEntry>);

impl FileList {
    pub fn has(&self, id: u64) -> bool {
        self.0.iter().any(|entry| entry.id == id)
    }

    /// `new` takes the place of the others in its range. That never begins within another's.
    pub fn insert(&mut self, new: FileEntry) {
        self.0.retain_mut(|old| old.survives((new.after + 1, new.through), true));
        self.0.insert(self.0.partition_point(|old| old.through <= new.after), new);
    }

    /// The ranges up to `last_seq` that no entry covers, each as `after..through`.
    pub fn holes(&self, last_seq: i64) -> impl Iterator<Item = Range<i64>> {
        let starts = [0].into_iter().chain(self.0.iter().map(|entry| entry.through));
        let ends = self.0.iter().map(|entry| entry.after).chain([last_seq]);
        starts.zip(ends).map(|(after, through)| after..through).filter(|hole| !hole.is_empty())
    }

    /// `trimmed` is how far retention has deleted, if there is any.
    pub fn next_job(
        &self,
        last_seq: i64,
        trimmed: Option<i64>,
        decoders: u64,
        thoroughness: Thoroughness,
    ) -> Option<Job> {
        let is_thorough = matches!(thoroughness, Thoroughness::Everything(_));
        // The holes at either end grow by themselves.
        let is_growing = |hole: &Range<i64>| hole.end == last_seq || hole.end <= trimmed.unwrap_or(0);
        let is_due =
            |hole: &Range<i64>| is_thorough || !is_growing(hole) || hole.end - hole.start >= FEWEST_ROWS;
        let outdated =
            || self.0.iter().find(|entry| entry.decoders != decoders).map(|entry| entry.after..entry.through);
        if let Some(seqs) = self.holes(last_seq).find(is_due).or_else(outdated) {
            return Some(Job::Build(seqs));
        }
        let most_deleted = |entry: &FileEntry| match thoroughness {
            Thoroughness::Everything(first) if first.has(entry.id) => 0.0,
            _ => 1.0 / GROWTH as f64,
        };
        let trimmed_file =
            self.0.iter().find(|entry| entry.bytes > 0 && entry.deleted_share() > most_deleted(entry));
        let all_rows: u64 = self.0.iter().map(|entry| entry.rows).sum();
        let most_rows =
            trimmed.map_or(MOST_ROWS, |_| (all_rows / GROWTH).clamp(ROWS_WITH_RETENTION, MOST_ROWS));
        trimmed_file.map(|entry| Job::Merge(vec![entry.clone()])).or_else(|| self.best_join(most_rows))
    }

    fn best_join(&self, most_rows: u64) -> Option<Job> {
        let rows = |run: &[FileEntry]| run.iter().map(|entry| entry.rows.max(1)).sum::<u64>();
        let can_merge = |run: &[FileEntry]| run.iter().all(|entry| entry.bytes > 0 || entry.rows == 0);
        let is_small = |run: &[FileEntry]| run.iter().all(|entry| !entry.is_full);
        let is_worth_it = |run: &&[FileEntry]| {
            let is_left_to_scan = run.iter().all(|entry| entry.bytes == 0 && entry.is_full);
            let has_room =
                rows(run) <= most_rows && run.iter().map(|entry| entry.bytes).sum::<u64>() <= MOST_BYTES;
            let grows = run.iter().all(|entry| entry.rows.max(1) * GROWTH <= rows(run));
            let is_unbroken = run.windows(2).all(|pair| pair[0].through == pair[1].after);
            is_unbroken && (is_left_to_scan || (grows && has_room && (is_small(run) || can_merge(run))))
        };
        let runs = (2..=MOST_JOINED).flat_map(|length| self.0.windows(length));
        let run =
            runs.rev().filter(is_worth_it).max_by_key(|run| (rows(run), std::cmp::Reverse(run[0].after)))?;
        // Only a full batch shows what is worth indexing, so small files are made anew from their messages.
        Some(if is_small(run) {
            Job::Build(run[0].after..run[run.len() - 1].through)
        } else {
            Job::Merge(run.into())
        })
    }
}
