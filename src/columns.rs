//! Records as the Arrow columns of `messages`, and back.

use std::sync::{Arc, LazyLock};

use arrow_array::builder::{BinaryBuilder, ListBuilder, StringBuilder, StructBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType, UInt8Type, UInt16Type, UInt32Type};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray,
    UInt8Array, UInt16Array, UInt32Array, new_null_array,
};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use bytestring::ByteString;

use crate::error::{Result, bail};
use crate::message::{Delivery, Direction, Message, Properties, Publisher, Record, Verdict};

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

    fn flag(self, column: usize) -> Option<bool> {
        Some(self.cell(column)?.as_boolean_opt()?.value(self.index))
    }

    fn number<T: arrow_array::ArrowPrimitiveType>(self, column: usize) -> Option<T::Native> {
        Some(self.cell(column)?.as_primitive_opt::<T>()?.value(self.index))
    }

    fn pairs(self, column: usize) -> Option<Vec<(String, String)>> {
        let pairs = self.cell(column)?.as_list_opt::<i32>()?.value(self.index);
        let pairs = pairs.as_struct_opt()?;
        let texts = |index| pairs.column(index).as_string_opt::<i32>();
        let owned = |text: Option<&str>| text.unwrap_or_default().to_owned();
        Some(texts(0)?.iter().zip(texts(1)?).map(|(key, value)| (owned(key), owned(value))).collect())
    }
}

pub const SEQ: usize = 1;
pub const TOPIC: usize = 3;
pub const PAYLOAD: usize = 4;
pub const VERDICT: usize = 11;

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
        columns.extend(if known { publisher_columns(&self.publishers) } else { nulls(12..16) });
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

/// A record with its place in a stash.
pub struct Stored<'a> {
    pub seq: i64,
    pub connection: &'a str,
    pub record: Record,
}

/// The records of a batch that starts with the columns of `messages`. Nulls read as defaults.
pub fn records(batch: &RecordBatch) -> Result<impl Iterator<Item = Result<Stored<'_>>>> {
    let same = |(found, wanted): (&Arc<Field>, &Arc<Field>)| {
        found.name() == wanted.name() && found.data_type().equals_datatype(wanted.data_type())
    };
    let fields = batch.schema_ref().fields();
    if fields.len() < SCHEMA.fields().len() || !fields.iter().zip(SCHEMA.fields()).all(same) {
        bail!(InvalidInput, "this result lacks the columns of `messages`; select them all, with *");
    }
    // Topics and payloads are slices of the batch's buffers, not copies.
    let topics = batch.column(TOPIC).as_string::<i32>();
    let payloads = batch.column(PAYLOAD).as_binary::<i32>();
    let topic_bytes = Bytes::from(topics.values().clone());
    let payload_bytes = Bytes::from(payloads.values().clone());
    let any_in = |columns: &[ArrayRef]| columns.iter().any(|column| column.null_count() < column.len());
    let (has_publishers, has_properties) =
        (any_in(&batch.columns()[12..16]), any_in(&batch.columns()[16..22]));
    Ok((0..batch.num_rows()).map(move |index| {
        let row = Row { batch, index };
        let shared = |column| row.text(column).map(ByteString::from);
        let properties = || Properties {
            content_type: row.text(16).map(str::to_owned),
            response_topic: row.text(17).map(str::to_owned),
            correlation_data: row.bytes(18).map(Bytes::copy_from_slice),
            message_expiry: row.number::<UInt32Type>(19),
            payload_is_utf8: row.flag(20),
            user_properties: row.pairs(21).unwrap_or_default(),
        };
        let publisher = || Publisher {
            client_id: shared(12),
            username: shared(13),
            ip: shared(14),
            port: row.number::<UInt16Type>(15),
        };
        let topic = topic_bytes.slice_ref(topics.value(index).as_bytes());
        let record = Record {
            message: Message {
                topic: ByteString::try_from(topic).unwrap_or_default(),
                payload: payload_bytes.slice_ref(payloads.value(index)),
                qos: row.number::<UInt8Type>(5).unwrap_or_default(),
                retain: row.flag(6).unwrap_or_default(),
                dup: row.flag(7).unwrap_or_default(),
                properties: has_properties.then(properties).and_then(Properties::boxed),
            },
            time: row.number::<TimestampMicrosecondType>(2).unwrap_or_default(),
            delivery: row.text(8).map_or(Ok(Delivery::default()), Delivery::parse)?,
            direction: row.text(9).map_or(Ok(Direction::default()), Direction::parse)?,
            verdict: row.text(11).map_or(Ok(Verdict::default()), Verdict::parse)?,
            publisher: has_publishers
                .then(publisher)
                .filter(|known| *known != Publisher::default())
                .map(Arc::new),
        };
        let connection = row.text(10).unwrap_or_default();
        Ok(Stored { seq: row.integer(SEQ).unwrap_or_default(), connection, record })
    }))
}

/// The `seq` of a batch's last row.
pub fn last_seq(batch: &RecordBatch) -> Option<i64> {
    Row { batch, index: batch.num_rows().checked_sub(1)? }.integer(SEQ)
}
