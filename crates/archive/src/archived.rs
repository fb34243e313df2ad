//! What an archive already has of one stash, which a store that was restored or has forgotten it cannot know.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use columns::gather;
use duck::Query;
use model::cancel::Cancel;
use model::error::Result;
use query::Criteria;
use query::sql::select::{self, Rows};

use crate::archive::Archive;
use crate::listing::{ArchiveSource, File};
use crate::names::with_live;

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

pub struct Archived {
    source: ArchiveSource,
    files: Vec<File>,
}

impl Archived {
    /// The files whose names begin with `id`, but for those of the part `begun`.
    pub fn list(
        archive: &Arc<Archive>,
        stash: &str,
        id: &str,
        begun: Option<&str>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let source = ArchiveSource::of_recorder(archive, stash, id, Arc::default());
        let mut files = source.files(&Criteria::default(), cancel)?;
        files.retain(|file| begun.is_none_or(|name| with_live(name, file.live) != file.object.name()));
        Ok(Self { source, files })
    }

    /// Of the messages after `after` in the parts that begin after `known`. `None` if there are none.
    pub fn reach(&self, known: i64, after: i64, cancel: &Cancel) -> Result<Option<Reach>> {
        let is_unknown =
            |file: &&File| known < *if file.generation > 0 { file.seqs.end() } else { file.seqs.start() };
        let files = Vec::from_iter(self.files.iter().filter(is_unknown).cloned());
        if files.is_empty() {
            return Ok(None);
        }
        let criteria = Criteria { after: Some(after.max(known)), ..Criteria::default() };
        let sql = |rows: Rows, query: &mut Query| {
            format!(
                "SELECT connection, max(seq), epoch_us(min(time)), epoch_us(max(time)) FROM {} GROUP BY connection",
                select::selected(&criteria, rows, query)
            )
        };
        let mut reach = Reach { first_time: i64::MAX, ..Reach::default() };
        for row in gather(|on_batch| {
            self.source.query(&files, ArchiveSource::wanted(&criteria), sql, cancel, on_batch)
        })?
        .rows()
        {
            reach.last_seq = reach.last_seq.max(row.integer(1).unwrap_or(0));
            reach.first_time = reach.first_time.min(row.integer(2).unwrap_or(0));
            reach.last_times.extend(row.text(0).map(String::from).zip(row.integer(3)));
        }
        Ok(Some(reach).filter(|reach| reach.last_seq > 0))
    }

    pub fn fingerprints(&self, after: i64, through: i64, cancel: &Cancel) -> Result<BTreeSet<Fingerprint>> {
        let criteria = Criteria { by_arrival: true, ..Criteria::default().within(after..through) };
        let (files, mut found) =
            (self.files.iter().filter(|file| file.overlaps(after, through)), BTreeSet::new());
        self.source.scan_files(
            files.cloned().collect(),
            &criteria.with_columns(&Fingerprint::COLUMNS),
            cancel,
            &mut |batch| {
                found.extend(Fingerprint::of_each(&batch));
                Ok(true)
            },
        )?;
        Ok(found)
    }
}
