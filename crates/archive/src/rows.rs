//! An archive's files as a table for DuckDB, which cannot reach a bucket itself.
//!
//! DuckDB names the columns that it needs and applies the criteria. Here they only spare row groups.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::filter_record_batch;
use columns::{HIDDEN, SCHEMA, Table};
use duck::{Batches, Rows, Runs};
use model::cancel::Cancel;
use model::error::{Kind, Result};
use model::topic::FilterSet;
use query::{Condition, Criteria};

use crate::ahead::{Job, ahead};
use crate::archive::Archive;
use crate::footer::{Fetched, Footer, damaged};
use crate::listing::File;
use crate::storage::Object;
use crate::topic_prefixes::prefix_of;

/// Before it fetches more than this of a row group, it looks whether that has a wanted topic.
const WORTH_A_LOOK: u64 = 128 << 10;

/// The messages that a store's `delete` has removed. Bit `seq % 32` is set under `seq / 32`.
#[derive(Default)]
pub struct DeletedSeqs(BTreeMap<i64, i64>);

impl DeletedSeqs {
    /// Of a table with those two numbers.
    pub fn new(words: &Table) -> Self {
        Self(words.rows().filter_map(|row| row.integer(0).zip(row.integer(1))).collect())
    }

    fn has(&self, seq: i64) -> bool {
        self.0.get(&(seq >> 5)).is_some_and(|bits| bits >> (seq & 31) & 1 == 1)
    }

    pub(crate) fn may_have_any(&self, seqs: &RangeInclusive<i64>) -> bool {
        !seqs.is_empty() && self.0.range(seqs.start() >> 5..=seqs.end() >> 5).next().is_some()
    }
}

/// Which rows may be needed.
pub(crate) struct Wanted {
    times: RangeInclusive<i64>,
    seqs: RangeInclusive<i64>,
    /// In order.
    only_seqs: Option<Vec<i64>>,
    /// In order. No other row is passed on.
    only_arrivals: Option<Vec<i64>>,
    /// A topic must match one filter of each set, and so begin with one of its prefixes.
    topics: Vec<(FilterSet, Vec<String>)>,
    /// A topic must have one of these in it.
    texts: Option<Vec<String>>,
}

fn overlap(one: &RangeInclusive<i64>, other: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

/// `numbers` are in order. `None` stands for all.
fn has_any(numbers: Option<&[i64]>, within: RangeInclusive<i64>) -> bool {
    numbers.is_none_or(|all| {
        all.get(all.partition_point(|one| one < within.start())).is_some_and(|one| within.contains(one))
    })
}

impl Wanted {
    pub fn new(criteria: &Criteria, only_arrivals: Option<Vec<i64>>) -> Self {
        let sorted = |mut numbers: Vec<i64>| {
            numbers.sort_unstable();
            numbers
        };
        let of_filters = |filters: &Vec<String>| {
            (
                FilterSet::new(filters.iter().map(String::as_bytes)),
                filters.iter().map(|filter| prefix_of(filter).into()).collect(),
            )
        };
        let text = |condition: &Condition| {
            if let Condition::TopicContains(text) = condition { Some(text.clone()) } else { None }
        };
        Self {
            times: criteria.since.unwrap_or(i64::MIN)..=criteria.until.map_or(i64::MAX, |until| until - 1),
            seqs: criteria.after.unwrap_or(0).saturating_add(1)..=criteria.through.unwrap_or(i64::MAX),
            only_seqs: criteria.seqs.clone().map(sorted),
            only_arrivals: only_arrivals.map(sorted),
            topics: [&criteria.topics, &criteria.within_topics]
                .into_iter()
                .flatten()
                .map(of_filters)
                .collect(),
            texts: criteria
                .include
                .iter()
                .map(text)
                .collect::<Option<Vec<_>>>()
                .filter(|texts| !texts.is_empty()),
        }
    }

    fn has_seqs(&self, file: &File, seqs: &RangeInclusive<i64>) -> bool {
        let seqs = overlap(seqs, &self.seqs);
        !seqs.is_empty()
            && has_any(self.only_arrivals.as_deref(), file.arrival(*seqs.start())..=file.arrival(*seqs.end()))
            && has_any(self.only_seqs.as_deref(), seqs)
    }

    fn may_be_in(&self, Share { file, seqs, .. }: &Share, footer: &Footer, group: usize) -> bool {
        let may_begin_so = |prefix: &String| {
            let prefix = prefix.as_bytes();
            footer.topic_bounds(group).is_none_or(|(least, greatest)| {
                prefix <= greatest && (least <= prefix || least.starts_with(prefix))
            })
        };
        self.has_seqs(file, &overlap(&overlap(seqs, &file.seqs), &footer.bounds(group, "seq")))
            && !overlap(&self.times, &footer.bounds(group, "time")).is_empty()
            && self.topics.iter().all(|(_, prefixes)| prefixes.iter().any(may_begin_so))
    }

    fn has_topic(&self, topic: &str) -> bool {
        self.topics.iter().all(|(filters, _)| filters.matches(topic.as_bytes()))
            && self.texts.as_ref().is_none_or(|texts| texts.iter().any(|text| topic.contains(text)))
    }
}

/// Some of a listed file's messages, and where they lie: in that file, or in one into which it has been merged since.
#[derive(Clone)]
struct Share {
    file: Arc<File>,
    object: Object,
    seqs: RangeInclusive<i64>,
}

/// With the message columns, the hidden ones, and `arrival`.
pub(crate) struct FileRows {
    pub archive: Arc<Archive>,
    /// The files of each portion.
    pub portions: Vec<Vec<File>>,
    pub wanted: Arc<Wanted>,
    pub deleted: Arc<DeletedSeqs>,
    pub cancel: Cancel,
}

impl Rows for FileRows {
    fn schema(&self) -> SchemaRef {
        let arrival = Arc::new(Field::new("arrival", DataType::Int64, true));
        Arc::new(Schema::new([&SCHEMA.fields()[..], &HIDDEN[..], &[arrival]].concat()))
    }

    fn scan(&self, portion: i64, columns: Vec<usize>) -> Result<Runs> {
        let schema = Arc::new(self.schema().project(&columns)?);
        let stored = SCHEMA.fields()[1..].iter().map(|field| field.name().as_str());
        let stored = stored.filter(|name| *name == "seq" || schema.index_of(name).is_ok()).collect();
        let Self { archive, wanted, deleted, cancel, .. } = self;
        let scan = Scan {
            archive: archive.clone(),
            wanted: wanted.clone(),
            deleted: deleted.clone(),
            cancel: cancel.clone(),
            stored,
            schema,
        };
        let files = self.portions.get(portion as usize).into_iter().flatten();
        let files = files.filter(|file| wanted.has_seqs(file, &file.seqs));
        let shares = files.map(|file| Share {
            file: Arc::new(file.clone()),
            object: file.object.clone(),
            seqs: 0..=i64::MAX,
        });
        Ok(Box::new(Arc::new(scan).runs(shares.collect())))
    }

    fn threads(&self) -> usize {
        query::database::threads()
    }
}

struct Scan {
    archive: Arc<Archive>,
    wanted: Arc<Wanted>,
    deleted: Arc<DeletedSeqs>,
    cancel: Cancel,
    /// The columns that are read from the files, and those that are passed on.
    stored: Vec<&'static str>,
    schema: SchemaRef,
}

/// It does `job` only when its first batch is asked for, and so on the thread that asks.
fn lazily(job: Job<Batches>) -> Batches {
    Box::new(
        std::iter::once_with(job)
            .flat_map(|batches| batches.unwrap_or_else(|error| Box::new([Err(error)].into_iter()))),
    )
}

impl Scan {
    /// One for each row group, in order.
    fn runs(self: Arc<Self>, shares: Vec<Share>) -> impl Iterator<Item = Batches> + Send {
        let (scan, is_remote) = (self.clone(), self.archive.storage.is_remote());
        let opened = shares.into_iter().map(move |share| {
            let scan = scan.clone();
            (0, Box::new(move || Ok((scan.archive.footer(&share.object, &scan.cancel), share))) as Job<_>)
        });
        let groups = ahead(opened, is_remote).flat_map(move |opened| self.clone().jobs(opened()));
        ahead(groups, is_remote).map(lazily)
    }

    fn jobs(self: Arc<Self>, opened: Result<(Result<Arc<Footer>>, Share)>) -> Vec<(u64, Job<Batches>)> {
        let (footer, share) = match opened {
            Ok((Ok(footer), share)) => (footer, share),
            Ok((Err(error), share)) if error.kind == Kind::MissingFile => {
                return vec![(0, Box::new(|| self.read_successor(share)))];
            }
            Ok((Err(error), _)) | Err(error) => return vec![(0, Box::new(|| Err(error)))],
        };
        let groups =
            (0..footer.groups().len()).filter(|group| self.wanted.may_be_in(&share, &footer, *group));
        let job = |group| {
            let (scan, footer, share) = (self.clone(), footer.clone(), share.clone());
            let bytes = footer.bytes(group, &scan.stored);
            let read = move || match scan.clone().read_group(&share, &footer, group) {
                Err(error) if error.kind == Kind::MissingFile => scan.read_successor(Share {
                    seqs: overlap(&share.seqs, &footer.bounds(group, "seq")),
                    ..share
                }),
                batches => batches,
            };
            (bytes, Box::new(read) as Job<Batches>)
        };
        groups.map(job).collect()
    }

    fn read_successor(self: Arc<Self>, share: Share) -> Result<Batches> {
        let (object, seqs) = self.archive.successor(&share.file, &self.cancel)?;
        Ok(Box::new(self.runs(vec![Share { object, seqs: overlap(&seqs, &share.seqs), ..share }]).flatten()))
    }

    fn read_group(self: Arc<Self>, share: &Share, footer: &Arc<Footer>, group: usize) -> Result<Batches> {
        let fetch = |range| self.archive.storage.read(&share.object.key, range, &self.cancel);
        let (mut fetched, wanted) = (Fetched::default(), &self.wanted);
        let names_topics = !wanted.topics.is_empty() || wanted.texts.is_some();
        if names_topics && footer.bytes(group, &self.stored) > WORTH_A_LOOK + footer.bytes(group, &["topic"])
        {
            footer.fetch(group, &["topic"], &mut fetched, &fetch)?;
            let may_have_any = |batch: Result<RecordBatch, _>| {
                let topics = batch.as_ref().ok().and_then(|batch| batch["topic"].as_string_opt::<i32>());
                topics.is_none_or(|topics| topics.iter().flatten().any(|topic| wanted.has_topic(topic)))
            };
            if !footer.decode(group, &["topic"], fetched.clone())?.any(may_have_any) {
                return Ok(Box::new(std::iter::empty()));
            }
        }
        footer.fetch(group, &self.stored, &mut fetched, &fetch)?;
        let (batches, share, footer) =
            (footer.decode(group, &self.stored, fetched)?, share.clone(), footer.clone());
        Ok(Box::new(batches.map(move |batch| {
            let complete = |batch| self.complete(&share, batch);
            batch.map_err(Into::into).and_then(complete).map_err(|cause| damaged(footer.name(), cause))
        })))
    }

    /// Leaves out the rows that do not count, and adds what the file's name tells.
    fn complete(&self, Share { file, seqs, .. }: &Share, mut batch: RecordBatch) -> Result<RecordBatch> {
        let only = self.wanted.only_arrivals.as_deref();
        if only.is_some() || *seqs != (0..=i64::MAX) || self.deleted.may_have_any(&file.seqs) {
            let counts = |seq: &i64| {
                seqs.contains(seq)
                    && !self.deleted.has(*seq)
                    && only.is_none_or(|all| all.binary_search(&file.arrival(*seq)).is_ok())
            };
            batch = filter_record_batch(
                &batch,
                &BooleanArray::from_iter(columns::seqs(&batch).iter().map(|seq| Some(counts(seq)))),
            )?;
        }
        let rows = batch.num_rows();
        let column = |field: &Arc<Field>| -> Result<ArrayRef> {
            Ok(match field.name().as_str() {
                "stash" => Arc::new(StringArray::new_repeated(&*file.stash, rows)),
                "live" => Arc::new(BooleanArray::from(vec![file.live; rows])),
                "recorder" => Arc::new(UInt32Array::from_value(file.recorder, rows)),
                "arrival" => Arc::new(Int64Array::from_iter_values(
                    columns::seqs(&batch).iter().map(|seq| file.arrival(*seq)),
                )),
                // Another program may have rewritten the file with types of its own.
                name => arrow_cast::cast(&batch[name], field.data_type())?,
            })
        };
        let columns = self.schema.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}
