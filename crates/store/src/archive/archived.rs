//! What an archive already has of one stash, which a store that was restored or has forgotten it cannot know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use columns::gather;
use model::cancel::Cancel;
use model::error::Result;

use super::files::{File, Recorders};
use super::reader::list;
use super::{Archive, PART_SEQS, name_for_live, stash_folder};
use crate::selection::Criteria;
use crate::tables::select;

/// Bounds what one query sorts.
const FILES_AT_ONCE: usize = 64;

/// Tells a message from another that was given the same `seq`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    pub seq: i64,
    pub time: i64,
    pub checksum: u32,
}

impl Fingerprint {
    pub const COLUMNS: [&str; 3] = ["time", "topic", "payload"];

    pub fn of_each(batch: &RecordBatch) -> impl Iterator<Item = Self> {
        let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
        let (topics, payloads) = (batch["topic"].as_string::<i32>(), batch["payload"].as_binary::<i32>());
        columns::seqs(batch).iter().enumerate().map(move |(row, &seq)| {
            let mut checksum = crc32fast::Hasher::new();
            checksum.update(topics.value(row).as_bytes());
            checksum.update(payloads.value(row));
            Self { seq, time: times[row], checksum: checksum.finalize() }
        })
    }
}

/// The end of an archived recording.
#[derive(Default)]
pub struct Reach {
    pub last_seq: i64,
    pub first_time: i64,
    /// By connection.
    pub last_times: BTreeMap<String, i64>,
}

pub struct Archived<'a> {
    folder: &'a Path,
    files: Vec<File>,
}

impl<'a> Archived<'a> {
    /// The files whose names begin with `recorder`, but for those of the part `begun`.
    pub fn list(folder: &'a Path, stash: &str, recorder: &str, begun: Option<&str>) -> Result<Self> {
        let (dates, prefix) = (folder.join(stash_folder(stash)), format!("{recorder:.12}-"));
        let begun = Vec::from_iter(begun.into_iter().flat_map(|name| [name.into(), name_for_live(name)]));
        let is_wanted = |name: &str| {
            name.starts_with(&prefix) && name.ends_with(".parquet") && !begun.iter().any(|own| own == name)
        };
        let mut found = Vec::new();
        if dates.exists() {
            for date in list(&dates, |name| name.starts_with("date="))? {
                let folder = dates.join(&date);
                let describe = |name| (stash.to_owned(), date.clone(), folder.join(name));
                found.extend(list(&folder, is_wanted)?.into_iter().map(describe));
            }
        }
        Ok(Self { folder, files: Recorders::default().describe(found) })
    }

    fn files_beginning(&self, after: i64, through: i64) -> Vec<File> {
        self.files
            .iter()
            .filter(|file| after < file.first_seq && file.first_seq <= through)
            .cloned()
            .collect()
    }

    /// Of the messages after `after` in the parts that begin after `known`. `None` if there are none.
    pub fn reach(&self, known: i64, after: i64, cancel: &Cancel) -> Result<Option<Reach>> {
        let files = self.files_beginning(known, i64::MAX);
        if files.is_empty() {
            return Ok(None);
        }
        let criteria = Criteria { after: Some(after), ..Criteria::default() };
        let archive = Archive::open(self.folder)?;
        let query = archive.query(&files, |rows, query| {
            format!(
                "SELECT connection, max(seq), epoch_us(min(time)), epoch_us(max(time)) FROM ({}) GROUP BY connection",
                select::messages(&criteria.with_columns(&["time", "connection"]), rows, query)
            )
        });
        let mut reach = Reach { first_time: i64::MAX, ..Reach::default() };
        for row in gather(|on_batch| archive.read(&query, cancel, on_batch))?.rows() {
            reach.last_seq = reach.last_seq.max(row.integer(1).unwrap_or(0));
            reach.first_time = reach.first_time.min(row.integer(2).unwrap_or(0));
            reach.last_times.extend(row.text(0).map(String::from).zip(row.integer(3)));
        }
        Ok(Some(reach).filter(|reach| reach.last_seq > 0))
    }

    pub fn fingerprints(&self, after: i64, through: i64, cancel: &Cancel) -> Result<BTreeSet<Fingerprint>> {
        let criteria = Criteria { after: Some(after), through: Some(through), ..Criteria::default() }
            .with_columns(&Fingerprint::COLUMNS);
        let (archive, mut found) = (Archive::open(self.folder)?, BTreeSet::new());
        for files in self.files_beginning(after - PART_SEQS, through).chunks(FILES_AT_ONCE) {
            let query = archive.query(files, |rows, query| select::messages(&criteria, rows, query));
            archive.read(&query, cancel, &mut |batch| {
                found.extend(Fingerprint::of_each(&batch));
                Ok(true)
            })?;
        }
        Ok(found)
    }
}
