//! Decoded messages in memory, row by row. Blocks are packed from these, and unpacked into them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt8Array,
};
use decode::sparkplug::Metric;
use decode::{DecodersByStash, Undecodable, Value};
use model::error::Result;
use model::message::{Delivery, Verdict};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use values::{DecodedPayloads, Page};

use crate::cell::{Cell, Path};

/// The stored columns that the index has.
pub const COLUMNS: [&str; 7] = ["seq", "time", "topic", "connection", "delivery", "qos", "verdict"];

/// What a message mostly has in common with the others of its topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    pub connection: String,
    pub is_live: bool,
    pub delivery: Delivery,
    pub qos: u8,
    pub verdict: Verdict,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Payload {
    Decoded,
    Undecodable(String),
    /// The index has none of its fields.
    Omitted,
}

#[derive(Clone)]
pub struct Message {
    pub arrival: i64,
    pub seq: i64,
    /// A Sparkplug payload's timestamp, or else its first metric's, or 0.
    pub sent_at: i64,
    pub kind: u32,
    pub cells: Range<u32>,
}

pub struct TopicRows {
    pub topic: String,
    /// As `Decoders::fingerprint_for` gives it.
    pub decoder: u64,
    pub has_metrics: bool,
    pub rows: Range<usize>,
}

/// In the order of their topics, and then of `seq`.
#[derive(Default)]
pub struct DecodedRows {
    pub(crate) topics: Vec<TopicRows>,
    pub(crate) messages: Vec<Message>,
    pub(crate) kinds: Vec<Kind>,
    pub(crate) paths: Vec<Path>,
    pub(crate) cells: Vec<Cell>,
    /// Those of the cells.
    pub(crate) bytes: Vec<u8>,
}

/// The times that Sparkplug gives a metric and its payload, from the two numbers that the index keeps.
#[inline]
pub fn timestamps(sent_at: i64, delay: i64) -> [Option<i64>; 2] {
    [sent_at + delay, sent_at].map(|time| (time != 0).then_some(time))
}

/// The decoders have few reasons, each of which is kept once.
fn lasting(reason: &str) -> Undecodable {
    static REASONS: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut reasons = REASONS.lock();
    let known = reasons.iter().find(|known| **known == reason).copied();
    Undecodable(known.unwrap_or_else(|| *reasons.push_mut(String::leak(reason.into()))))
}

impl DecodedRows {
    #[inline]
    pub(crate) fn cells_of(&self, message: &Message) -> &[Cell] {
        &self.cells[message.cells.start as usize..message.cells.end as usize]
    }

    pub(crate) fn memory(&self) -> usize {
        let topics: usize = self.topics.iter().map(|rows| size_of::<TopicRows>() + rows.topic.len()).sum();
        topics + size_of_val(&self.messages[..]) + size_of_val(&self.cells[..]) + self.bytes.len()
    }

    /// For the code that reads scanned messages. The page has those of `COLUMNS` that are `wanted`.
    pub(crate) fn into_page(self, wanted: &[&str], decoders: Arc<DecodersByStash>) -> Result<Page> {
        let (messages, kinds) =
            (|| self.messages.iter(), || self.messages.iter().map(|row| &self.kinds[row.kind as usize]));
        let texts = |read: fn(&Kind) -> &str| Arc::new(StringArray::from_iter_values(kinds().map(read)));
        let topics = self.topics.iter().flat_map(|rows| rows.rows.clone().map(|_| &*rows.topic));
        let column = |name: &str| -> ArrayRef {
            match name {
                "seq" => Arc::new(Int64Array::from_iter_values(messages().map(|row| row.seq))),
                "time" => {
                    Arc::new(TimestampMicrosecondArray::from_iter_values(messages().map(|row| row.arrival)))
                }
                "topic" => Arc::new(StringArray::from_iter_values(Vec::from_iter(topics.clone()))),
                "connection" => texts(|kind| &kind.connection),
                "delivery" => texts(|kind| kind.delivery.as_str()),
                "verdict" => texts(|kind| kind.verdict.as_str()),
                "qos" => Arc::new(UInt8Array::from_iter_values(kinds().map(|kind| kind.qos))),
                _ => Arc::new(BooleanArray::new(kinds().map(|kind| kind.is_live).collect(), None)),
            }
        };
        let names = COLUMNS.into_iter().filter(|name| wanted.contains(name)).chain(["live"]);
        let batch = RecordBatch::try_from_iter(names.map(|name| (name, column(name))))?;
        let fault = |kind: &Kind| {
            if let Payload::Undecodable(reason) = &kind.payload { Some(lasting(reason)) } else { None }
        };
        let payloads = Payloads { faults: self.kinds.iter().map(fault).collect(), rows: self };
        Ok(Page { batches: vec![batch], decoders, decoded: Some(Arc::new(payloads)) })
    }
}

struct Payloads {
    rows: DecodedRows,
    /// For each kind.
    faults: Vec<Option<Undecodable>>,
}

impl Payloads {
    #[inline]
    fn fields(&self, row: usize) -> Result<impl Iterator<Item = (&Cell, &[String], Value<'_>)>, Undecodable> {
        let (rows, message) = (&self.rows, &self.rows.messages[row]);
        self.faults[message.kind as usize].map_or(Ok(()), Err)?;
        Ok(rows
            .cells_of(message)
            .iter()
            .map(|cell| (cell, &rows.paths[cell.path as usize][..], cell.value(&rows.bytes))))
    }
}

/// Puts `value` where `keys` lead to from `root`.
#[inline]
fn insert<'a>(root: &mut Value<'a>, keys: &'a [String], value: Value<'a>) {
    let (Some((key, rest)), Value::Map(members)) = (keys.split_first(), &mut *root) else {
        return *root = value;
    };
    if rest.is_empty() {
        return members.push((key.into(), value));
    }
    let place = members.iter().rposition(|(other, _)| other == key).unwrap_or_else(|| {
        members.push((key.into(), Value::Map(Vec::new())));
        members.len() - 1
    });
    insert(&mut members[place].1, rest, value);
}

impl DecodedPayloads for Payloads {
    fn value(&self, row: usize) -> Result<Value<'_>, Undecodable> {
        let mut root = Value::Map(Vec::new());
        self.fields(row)?.for_each(|(_, keys, value)| insert(&mut root, keys, value));
        Ok(root)
    }

    fn metrics(&self, row: usize) -> Result<Vec<Metric<'_>>, Undecodable> {
        let metrics = self.fields(row)?.filter_map(|(cell, keys, leaf)| {
            let ((name, members), mut value) = (keys.split_first()?, Value::Map(Vec::new()));
            insert(&mut value, members, leaf);
            let [time, sent_at] = timestamps(self.rows.messages[row].sent_at, cell.delay);
            Some(Metric {
                name: name.into(),
                value,
                time,
                sent_at,
                is_historical: cell.is_historical,
                record: None,
            })
        });
        Ok(metrics.collect())
    }
}
