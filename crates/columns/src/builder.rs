//! Records as Arrow columns.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, ListBuilder, StringBuilder, StructBuilder};
use arrow_array::{
    ArrayRef, BinaryArray, BooleanArray, RecordBatch, StringArray, TimestampMicrosecondArray, UInt8Array,
    UInt16Array, UInt32Array, new_null_array,
};
use arrow_schema::{DataType, Field};
use model::error::Result;
use model::message::{Delivery, Direction, Message, Properties, Publisher, Record, Verdict};

use crate::schema::{FIRST_NULLABLE, SCHEMA, UNNUMBERED, pair_fields};

/// Collects records column by column.
#[derive(Default)]
pub struct Builder {
    time: Vec<i64>,
    topic: StringBuilder,
    payload: BinaryBuilder,
    qos: Vec<u8>,
    retain: Vec<bool>,
    dup: Vec<bool>,
    delivery: Vec<Delivery>,
    direction: Vec<Direction>,
    /// Each name, with the number of rows in turn that have it.
    connection: Vec<(String, usize)>,
    verdict: Vec<Verdict>,
    publishers: Vec<Option<Arc<Publisher>>>,
    properties: Vec<Option<Box<Properties>>>,
    pub bytes: usize,
}

impl Builder {
    pub fn len(&self) -> usize {
        self.time.len()
    }

    pub fn is_empty(&self) -> bool {
        self.time.is_empty()
    }

    pub fn deliveries(&self) -> &[Delivery] {
        &self.delivery
    }

    pub fn push(&mut self, connection: &str, record: &Record) {
        let Record { message: Message { topic, payload, qos, retain, dup, properties }, publisher, .. } =
            record;
        let message = Message {
            qos: *qos,
            retain: *retain,
            dup: *dup,
            properties: properties.clone(),
            ..Message::default()
        };
        self.push_with(
            connection,
            topic,
            payload,
            Record { message, publisher: publisher.clone(), ..*record },
        );
    }

    /// For a topic and a payload that are not in `rest`.
    pub fn push_with(&mut self, connection: &str, topic: &str, payload: &[u8], rest: Record) {
        self.bytes += topic.len() + payload.len() + rest.message.size();
        self.time.push(rest.time);
        self.topic.append_value(topic);
        self.payload.append_value(payload);
        self.qos.push(rest.message.qos);
        self.retain.push(rest.message.retain);
        self.dup.push(rest.message.dup);
        self.delivery.push(rest.delivery);
        self.direction.push(rest.direction);
        match self.connection.last_mut() {
            Some((last, count)) if last == connection => *count += 1,
            _ => self.connection.push((connection.into(), 1)),
        }
        self.verdict.push(rest.verdict);
        self.publishers.push(rest.publisher);
        self.properties.push(rest.message.properties);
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
            words(&self.delivery, Delivery::as_str),
            words(&self.direction, Direction::as_str),
            texts(self.connection.iter().map(|(name, count)| (name.as_str(), *count))),
            words(&self.verdict, Verdict::as_str),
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

fn words<Word: Copy + PartialEq>(all: &[Word], as_str: fn(Word) -> &'static str) -> ArrayRef {
    texts(all.chunk_by(|word, next| word == next).map(|run| (as_str(run[0]), run.len())))
}

fn texts<'a>(runs: impl Iterator<Item = (&'a str, usize)>) -> ArrayRef {
    let mut texts = StringBuilder::new();
    runs.for_each(|(text, count)| texts.append_value_n(text, count));
    Arc::new(texts.finish())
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
