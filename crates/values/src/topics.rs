//! `topics()`: totals by topic, folded and sorted.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{
    ArrayRef, BinaryArray, DurationMicrosecondArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use columns::Table;
use decode::DecodersByStash;
use foldhash::HashMap;
use model::error::Result;
use model::newest::{Newest, Stamp};
use model::words;

use crate::Row;
use crate::page::Rows;

const BATCH_BYTES: usize = 16 << 20;

words!(TopicOrder, "sort": Topic = "topic", Count = "count", Bytes = "bytes", Rate = "rate", Age = "age");

#[derive(Clone, Copy)]
struct Sums {
    count: i64,
    bytes: i64,
    least_time: i64,
    greatest_time: i64,
    last_seq: i64,
}

/// A row of the result. `stamp` and `last` are of the newest message.
struct Totals {
    topics: i64,
    sums: Sums,
    stamp: Stamp,
    last: LastMessage,
}

struct LastMessage {
    stash: Option<String>,
    topic: String,
    content_type: Option<String>,
    payload: Vec<u8>,
}

impl LastMessage {
    fn of(row: Row) -> Self {
        let message = row.encoded();
        Self {
            stash: row.stash().map(Into::into),
            topic: message.topic.into(),
            content_type: message.content_type.map(Into::into),
            payload: message.payload.into(),
        }
    }
}

impl Sums {
    fn add(&mut self, other: Self) {
        *self = Self {
            count: self.count + other.count,
            bytes: self.bytes + other.bytes,
            least_time: self.least_time.min(other.least_time),
            greatest_time: self.greatest_time.max(other.greatest_time),
            last_seq: self.last_seq.max(other.last_seq),
        };
    }

    /// In messages per second, between the first and the last.
    fn rate(&self) -> Option<f64> {
        let span = self.greatest_time - self.least_time;
        (span > 0).then(|| (self.count - 1) as f64 * 1e6 / span as f64)
    }
}

#[derive(Default)]
pub struct TopicTotals(HashMap<String, (Sums, Newest<LastMessage>)>);

impl TopicTotals {
    /// The columns that `add_messages` reads.
    pub const COLUMNS: [&str; 7] = ["stash", "time", "topic", "payload", "content_type", "live", "recorder"];

    /// They may be in any order, but must have been stored after those that their recorders have added already.
    pub fn add_messages(&mut self, batches: &[RecordBatch]) {
        let decoders = DecodersByStash::default();
        let batches: Vec<_> = batches.iter().map(|batch| (batch, Rows::of(batch, &decoders))).collect();
        let mut messages: Vec<_> =
            batches.iter().flat_map(|(batch, rows)| columns::stamps(batch).zip(rows.iter())).collect();
        messages.sort_by_key(|(stamp, _)| (stamp.recorder, stamp.seq));
        for (stamp @ Stamp { time, seq, .. }, row) in messages {
            let bytes = row.encoded().payload.len() as i64;
            let sums = Sums { count: 1, bytes, least_time: time, greatest_time: time, last_seq: seq };
            self.add(row.topic(), sums, stamp, || LastMessage::of(row));
        }
    }

    /// `summary` has each topic's newest message, with `count`, `bytes`, `first_time`, `last_time` and `last_seq`.
    pub fn of_summary(summary: Table) -> Self {
        let (mut all, decoders) = (Self::default(), DecodersByStash::default());
        for batch in summary.batches {
            let integers = ["count", "bytes", "last_seq"].map(|name| batch[name].as_primitive::<Int64Type>());
            let times = ["first_time", "last_time"]
                .map(|name| batch[name].as_primitive::<TimestampMicrosecondType>());
            for (stamp, row) in columns::stamps(&batch).zip(Rows::of(&batch, &decoders).iter()) {
                let [count, bytes, last_seq] = integers.map(|column| column.value(row.index));
                let [least_time, greatest_time] = times.map(|column| column.value(row.index));
                let sums = Sums { count, bytes, least_time, greatest_time, last_seq };
                all.add(row.topic(), sums, stamp, || LastMessage::of(row));
            }
        }
        all
    }

    fn add(&mut self, name: &str, sums: Sums, stamp: Stamp, message: impl FnOnce() -> LastMessage) {
        if let Some((ours, newest)) = self.0.get_mut(name) {
            ours.add(sums);
            newest.see(stamp, message);
        } else {
            self.0.entry(name.into()).or_insert((sums, Newest::default())).1.see(stamp, message);
        }
    }

    pub fn count(&self, topic: &str) -> i64 {
        self.0.get(topic).map_or(0, |(sums, _)| sums.count)
    }

    pub fn topic_count(&self) -> usize {
        self.0.len()
    }

    fn into_rows(self) -> Vec<(String, Totals)> {
        let finish = |(name, (sums, newest)): (String, (Sums, Newest<LastMessage>))| {
            newest.finish().map(|(stamp, last)| (name, Totals { topics: 1, sums, stamp, last }))
        };
        self.0.into_iter().filter_map(finish).collect()
    }

    /// The topics below `depth` levels become one row, named by the filter that selects them.
    fn folded(self, depth: usize) -> Vec<(String, Totals)> {
        let (mut folded, mut counts) = (Self::default(), HashMap::<String, i64>::default());
        let mut rows = self.into_rows();
        rows.sort_unstable_by_key(|(_, totals)| (totals.stamp.recorder, totals.stamp.seq));
        for (topic, Totals { sums, stamp, last, .. }) in rows {
            let name = topic
                .match_indices('/')
                .nth(depth - 1)
                .map_or(topic.clone(), |(end, _)| format!("{}/#", &topic[..end]));
            folded.add(&name, sums, stamp, || last);
            *counts.entry(name).or_default() += 1;
        }
        let mut rows = folded.into_rows();
        rows.iter_mut().for_each(|(name, totals)| totals.topics = counts[name]);
        rows
    }

    /// The totals, and row for row each one's newest message with the `greatest_time` and `last_seq` of all its
    /// messages. Numbers sort with the largest first.
    pub fn tables(self, depth: Option<usize>, order: TopicOrder, now: i64) -> Result<(Table, Table)> {
        let mut rows = if let Some(depth @ 1..) = depth { self.folded(depth) } else { self.into_rows() };
        let rank = |totals: &Totals| match order {
            TopicOrder::Topic => 0.0,
            TopicOrder::Count => totals.sums.count as f64,
            TopicOrder::Bytes => totals.sums.bytes as f64,
            TopicOrder::Rate => totals.sums.rate().unwrap_or(0.0),
            TopicOrder::Age => -totals.stamp.time as f64,
        };
        rows.sort_unstable_by(|one, other| {
            rank(&other.1).total_cmp(&rank(&one.1)).then_with(|| one.0.cmp(&other.0))
        });
        let (totals, messages) = batches(&[], depth.is_some(), now)?;
        let mut tables =
            [totals, messages].map(|empty| Table { schema: empty.schema(), batches: Vec::new() });
        let (mut rows, mut chunk, mut bytes) = (rows.into_iter().peekable(), Vec::new(), 0);
        while let Some(row) = rows.next() {
            bytes += row.0.len() + row.1.last.payload.len();
            chunk.push(row);
            if bytes > BATCH_BYTES || rows.peek().is_none() {
                let (totals, messages) = batches(&std::mem::take(&mut chunk), depth.is_some(), now)?;
                tables[0].batches.push(totals);
                tables[1].batches.push(messages);
                bytes = 0;
            }
        }
        Ok(tables.into())
    }
}

fn batches(rows: &[(String, Totals)], is_folded: bool, now: i64) -> Result<(RecordBatch, RecordBatch)> {
    let all = || rows.iter().map(|(_, totals)| totals);
    let integers =
        |read: fn(&Totals) -> i64| -> ArrayRef { Arc::new(Int64Array::from_iter_values(all().map(read))) };
    let times = |read: fn(&Totals) -> i64| -> ArrayRef {
        Arc::new(TimestampMicrosecondArray::from_iter_values(all().map(read)).with_timezone("UTC"))
    };
    let texts = |read: fn(&Totals) -> Option<&str>| -> ArrayRef {
        Arc::new(all().map(read).collect::<StringArray>())
    };
    let payloads: ArrayRef =
        Arc::new(BinaryArray::from_iter_values(all().map(|totals| &totals.last.payload)));
    let mut totals: Vec<(_, ArrayRef)> = vec![
        ("topic", Arc::new(StringArray::from_iter_values(rows.iter().map(|(topic, _)| topic)))),
        ("count", integers(|totals| totals.sums.count)),
        ("bytes", integers(|totals| totals.sums.bytes)),
        ("first_time", times(|totals| totals.sums.least_time)),
        ("last_time", times(|totals| totals.stamp.time)),
        ("last_payload", payloads.clone()),
        ("rate", Arc::new(all().map(|totals| totals.sums.rate()).collect::<Float64Array>())),
        (
            "age",
            Arc::new(DurationMicrosecondArray::from_iter_values(all().map(|totals| now - totals.stamp.time))),
        ),
    ];
    totals.extend(is_folded.then(|| ("topics", integers(|totals| totals.topics))));
    let messages = [
        ("stash", texts(|totals| totals.last.stash.as_deref())),
        ("seq", integers(|totals| totals.stamp.seq)),
        ("time", times(|totals| totals.stamp.time)),
        ("topic", texts(|totals| Some(&totals.last.topic))),
        ("payload", payloads),
        ("greatest_time", times(|totals| totals.sums.greatest_time)),
        ("last_seq", integers(|totals| totals.sums.last_seq)),
        ("content_type", texts(|totals| totals.last.content_type.as_deref())),
    ];
    let batch = |columns: Vec<(&str, ArrayRef)>| {
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))
    };
    Ok((batch(totals)?, batch(messages.into())?))
}
