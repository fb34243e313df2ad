//! `topics()`: totals by topic, folded and sorted.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType};
use arrow_array::{
    ArrayRef, BinaryArray, DurationMicrosecondArray, Float64Array, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use columns::Table;
use decode::{DecodersByStash, Position};
use foldhash::HashMap;
use model::error::Result;
use model::words;

use crate::page::Rows;
use crate::{Page, Row};

const BATCH_BYTES: usize = 16 << 20;

words!(TopicOrder, "sort": Topic = "topic", Count = "count", Bytes = "bytes", Rate = "rate", Age = "age");

struct Totals {
    topics: i64,
    count: i64,
    bytes: i64,
    first_time: i64,
    last_time: i64,
    last: LastMessage,
}

struct LastMessage {
    stash: Option<String>,
    topic: String,
    position: Position,
    content_type: Option<String>,
    payload: Vec<u8>,
}

impl LastMessage {
    fn of(row: Row) -> Self {
        let message = row.encoded();
        Self {
            stash: row.stash().map(Into::into),
            topic: message.topic.into(),
            position: message.position,
            content_type: message.content_type.map(Into::into),
            payload: message.payload.into(),
        }
    }
}

impl Totals {
    /// In messages per second, between the first and the last.
    fn rate(&self) -> Option<f64> {
        let span = self.last_time - self.first_time;
        (span > 0).then(|| (self.count - 1) as f64 * 1e6 / span as f64)
    }
}

#[derive(Default)]
pub struct TopicTotals(HashMap<String, Totals>);

impl TopicTotals {
    pub fn of_messages(page: &Page) -> Self {
        let mut all = Self::default();
        page.for_each_row(|row| {
            let (time, bytes) = (row.time(), row.encoded().payload.len() as i64);
            all.add(
                row.topic().into(),
                Totals {
                    topics: 1,
                    count: 1,
                    bytes,
                    first_time: time,
                    last_time: time,
                    last: LastMessage::of(row),
                },
            );
        });
        all
    }

    /// `summary` has each topic's last message, with `count`, `bytes`, `first_time` and `last_time`.
    pub fn of_summary(summary: Table) -> Self {
        let (mut all, decoders) = (Self::default(), DecodersByStash::default());
        for batch in summary.batches {
            let [counts, bytes] = ["count", "bytes"].map(|name| batch[name].as_primitive::<Int64Type>());
            let [firsts, lasts] = ["first_time", "last_time"]
                .map(|name| batch[name].as_primitive::<TimestampMicrosecondType>());
            for row in Rows::of(&batch, &decoders).iter() {
                let [count, bytes] = [counts, bytes].map(|column| column.value(row.index));
                let [first_time, last_time] = [firsts, lasts].map(|column| column.value(row.index));
                all.add(
                    row.topic().into(),
                    Totals { topics: 1, count, bytes, first_time, last_time, last: LastMessage::of(row) },
                );
            }
        }
        all
    }

    fn add(&mut self, topic: String, theirs: Totals) {
        let Some(ours) = self.0.get_mut(&topic) else {
            self.0.insert(topic, theirs);
            return;
        };
        (ours.count, ours.bytes) = (ours.count + theirs.count, ours.bytes + theirs.bytes);
        (ours.first_time, ours.last_time) =
            (ours.first_time.min(theirs.first_time), ours.last_time.max(theirs.last_time));
        if theirs.last.position > ours.last.position {
            ours.last = theirs.last;
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(topic, totals)| self.add(topic, totals));
    }

    /// Each topic with the times of its first and its last message.
    pub fn spans(&self) -> impl Iterator<Item = (&str, i64, i64)> {
        self.0.iter().map(|(topic, totals)| (topic.as_str(), totals.first_time, totals.last_time))
    }

    /// The topics below `depth` levels become one row, named by the filter that selects them.
    fn folded(self, depth: usize) -> Self {
        let (mut folded, mut counts) = (Self::default(), HashMap::<String, i64>::default());
        for (topic, totals) in self.0 {
            let name = topic
                .match_indices('/')
                .nth(depth - 1)
                .map_or(topic.clone(), |(end, _)| format!("{}/#", &topic[..end]));
            *counts.entry(name.clone()).or_default() += 1;
            folded.add(name, totals);
        }
        folded.0.iter_mut().for_each(|(name, totals)| totals.topics = counts[name]);
        folded
    }

    /// The totals, and row for row each one's last message. Numbers sort with the largest first.
    pub fn tables(self, depth: Option<usize>, order: TopicOrder, now: i64) -> Result<(Table, Table)> {
        let mut rows: Vec<_> =
            if let Some(depth @ 1..) = depth { self.folded(depth) } else { self }.0.into_iter().collect();
        let rank = |totals: &Totals| match order {
            TopicOrder::Topic => 0.0,
            TopicOrder::Count => totals.count as f64,
            TopicOrder::Bytes => totals.bytes as f64,
            TopicOrder::Rate => totals.rate().unwrap_or(0.0),
            TopicOrder::Age => -totals.last_time as f64,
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
        ("count", integers(|totals| totals.count)),
        ("bytes", integers(|totals| totals.bytes)),
        ("first_time", times(|totals| totals.first_time)),
        ("last_time", times(|totals| totals.last_time)),
        ("last_payload", payloads.clone()),
        ("rate", Arc::new(all().map(Totals::rate).collect::<Float64Array>())),
        (
            "age",
            Arc::new(DurationMicrosecondArray::from_iter_values(all().map(|totals| now - totals.last_time))),
        ),
    ];
    totals.extend(is_folded.then(|| ("topics", integers(|totals| totals.topics))));
    let messages = [
        ("stash", texts(|totals| totals.last.stash.as_deref())),
        ("seq", integers(|totals| totals.last.position.1)),
        ("time", times(|totals| totals.last.position.0)),
        ("topic", texts(|totals| Some(&totals.last.topic))),
        ("payload", payloads),
        ("content_type", texts(|totals| totals.last.content_type.as_deref())),
    ];
    let batch = |columns: Vec<(&str, ArrayRef)>| {
        RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))
    };
    Ok((batch(totals)?, batch(messages.into())?))
}
