//! Records as the Arrow columns of `messages`, and query results.

use std::sync::{Arc, LazyLock};

use arrow_array::builder::{BinaryBuilder, ListBuilder, StringBuilder, StructBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt8Array, UInt16Array, UInt32Array, new_null_array,
};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};

use crate::error::Result;
use crate::message::{Properties, Publisher, Record};

/// Query results: Arrow batches under one schema.
#[derive(Clone, Debug)]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    pub fn empty() -> Self {
        Self { schema: SCHEMA.clone(), batches: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| Row { batch, index }))
    }

    /// The first cell, for queries that yield one integer.
    pub fn integer(&self) -> Option<i64> {
        self.rows().next()?.integer(0)
    }
}

/// One row of a query of our own, whose column types are therefore known.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a RecordBatch,
    index: usize,
}

impl<'a> Row<'a> {
    fn cell(self, column: usize) -> Option<&'a ArrayRef> {
        Some(self.batch.column(column)).filter(|array| array.is_valid(self.index))
    }

    pub fn integer(self, column: usize) -> Option<i64> {
        Some(self.cell(column)?.as_primitive_opt::<Int64Type>()?.value(self.index))
    }

    pub fn text(self, column: usize) -> Option<&'a str> {
        Some(self.cell(column)?.as_string_opt::<i32>()?.value(self.index))
    }

    pub fn bytes(self, column: usize) -> Option<&'a [u8]> {
        Some(self.cell(column)?.as_binary_opt::<i32>()?.value(self.index))
    }
}

pub const TOPIC: usize = 3;
pub const PAYLOAD: usize = 4;
pub const FIRST_NULLABLE: usize = 12;

fn pair_fields() -> Fields {
    ["key", "value"].map(|name| Field::new(name, DataType::Utf8, true)).into_iter().collect()
}

pub static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    use DataType::{Binary, Boolean, Int64, Struct, Timestamp, UInt8, UInt16, UInt32, Utf8};
    let columns = [
        ("stash", Utf8),
        ("seq", Int64),
        ("time", Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        ("topic", Utf8),
        ("payload", Binary),
        ("qos", UInt8),
        ("retain", Boolean),
        ("dup", Boolean),
        ("delivery", Utf8),
        ("direction", Utf8),
        ("connection", Utf8),
        ("verdict", Utf8),
        ("client_id", Utf8),
        ("username", Utf8),
        ("source_ip", Utf8),
        ("source_port", UInt16),
        ("content_type", Utf8),
        ("response_topic", Utf8),
        ("correlation_data", Binary),
        ("message_expiry", UInt32),
        ("payload_is_utf8", Boolean),
        // DuckDB names a list's items "l".
        ("user_properties", DataType::List(Arc::new(Field::new("l", Struct(pair_fields()), true)))),
    ];
    Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
});

static UNNUMBERED: LazyLock<SchemaRef> = LazyLock::new(|| Arc::new(Schema::new(&SCHEMA.fields()[2..])));

/// The bytes of topic and payload in each row, which is what `max_bytes` counts.
pub fn content_sizes(rows: &RecordBatch) -> impl Iterator<Item = usize> {
    let topics = rows["topic"].as_string::<i32>().offsets().lengths();
    topics.zip(rows["payload"].as_binary::<i32>().offsets().lengths()).map(|(topic, payload)| topic + payload)
}

/// Collects records column by column.
#[derive(Default)]
pub struct Builder {
    time: Vec<i64>,
    topic: StringBuilder,
    payload: BinaryBuilder,
    qos: Vec<u8>,
    retain: Vec<bool>,
    dup: Vec<bool>,
    delivery: StringBuilder,
    direction: StringBuilder,
    connection: StringBuilder,
    verdict: StringBuilder,
    publishers: Vec<Option<Arc<Publisher>>>,
    properties: Vec<Option<Box<Properties>>>,
    pub bytes: usize,
}

impl Builder {
    pub fn len(&self) -> usize {
        self.time.len()
    }

    pub fn push(&mut self, connection: &str, record: &Record) {
        let message = &record.message;
        self.time.push(record.time);
        self.topic.append_value(&message.topic);
        self.payload.append_value(&message.payload);
        self.qos.push(message.qos);
        self.retain.push(message.retain);
        self.dup.push(message.dup);
        self.delivery.append_value(record.delivery.as_str());
        self.direction.append_value(record.direction.as_str());
        self.connection.append_value(connection);
        self.verdict.append_value(record.verdict.as_str());
        self.publishers.push(record.publisher.clone());
        self.properties.push(message.properties.clone());
        self.bytes += message.size();
    }

    /// The columns from `time` on: the store adds the first two.
    pub fn finish(mut self) -> Result<RecordBatch> {
        let rows = self.len();
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(TimestampMicrosecondArray::from(self.time).with_timezone("UTC")),
            Arc::new(self.topic.finish()),
            Arc::new(self.payload.finish()),
            Arc::new(UInt8Array::from(self.qos)),
            Arc::new(BooleanArray::from(self.retain)),
            Arc::new(BooleanArray::from(self.dup)),
            Arc::new(self.delivery.finish()),
            Arc::new(self.direction.finish()),
            Arc::new(self.connection.finish()),
            Arc::new(self.verdict.finish()),
        ];
        let nulls = |range: std::ops::Range<usize>| {
            SCHEMA.fields()[range].iter().map(|field| new_null_array(field.data_type(), rows)).collect()
        };
        let known = self.publishers.iter().any(Option::is_some);
        columns.extend(if known { publisher_columns(&self.publishers) } else { nulls(FIRST_NULLABLE..16) });
        let known = self.properties.iter().any(Option::is_some);
        columns.extend(if known { property_columns(&self.properties) } else { nulls(16..22) });
        Ok(RecordBatch::try_new(UNNUMBERED.clone(), columns)?)
    }
}

fn publisher_columns(all: &[Option<Arc<Publisher>>]) -> Vec<ArrayRef> {
    let each = || all.iter().map(Option::as_deref);
    vec![
        Arc::new(each().map(|row| row?.client_id.as_deref()).collect::<StringArray>()),
        Arc::new(each().map(|row| row?.username.as_deref()).collect::<StringArray>()),
        Arc::new(each().map(|row| row?.ip.as_deref()).collect::<StringArray>()),
        Arc::new(each().map(|row| row?.port).collect::<UInt16Array>()),
    ]
}

fn property_columns(all: &[Option<Box<Properties>>]) -> Vec<ArrayRef> {
    let each = || all.iter().map(Option::as_deref);
    let item = Field::new("l", DataType::Struct(pair_fields()), true);
    let mut lists = ListBuilder::new(StructBuilder::from_fields(pair_fields(), 0)).with_field(item);
    for row in each() {
        let pairs = row.map_or(&[][..], |row| &row.user_properties);
        for (key, value) in pairs {
            for (index, text) in [key, value].into_iter().enumerate() {
                if let Some(texts) = lists.values().field_builder::<StringBuilder>(index) {
                    texts.append_value(text);
                }
            }
            lists.values().append(true);
        }
        lists.append(!pairs.is_empty());
    }
    vec![
        Arc::new(each().map(|row| row?.content_type.as_deref()).collect::<StringArray>()),
        Arc::new(each().map(|row| row?.response_topic.as_deref()).collect::<StringArray>()),
        Arc::new(each().map(|row| row?.correlation_data.as_deref()).collect::<BinaryArray>()),
        Arc::new(each().map(|row| row?.message_expiry).collect::<UInt32Array>()),
        Arc::new(each().map(|row| row?.payload_is_utf8).collect::<BooleanArray>()),
        Arc::new(lists.finish()),
    ]
}

pub fn seqs(batch: &RecordBatch) -> &[i64] {
    let column = batch.column_by_name("seq").and_then(|column| column.as_primitive_opt::<Int64Type>());
    column.map_or(&[], |column| column.values())
}

pub fn last_seq(batch: &RecordBatch) -> Option<i64> {
    seqs(batch).last().copied()
}
