//! Stored rows as messages to send.

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType, UInt8Type, UInt32Type};
use arrow_array::{Array, ListArray, RecordBatch};
use bytes::Bytes;
use bytestring::ByteString;

use crate::SCHEMA;
use model::error::{Result, bail};
use model::message::{Message, Properties, Verdict};

/// The columns that a broker has no use for. Leaving them out makes a flat-out replay faster.
pub const NOT_SENT: [&str; 9] =
    ["stash", "dup", "delivery", "direction", "verdict", "client_id", "username", "source_ip", "source_port"];

pub struct StoredMessage<'a> {
    pub seq: i64,
    pub time: i64,
    pub connection: &'a str,
    pub denied: bool,
    pub message: Message,
}

fn pairs(lists: &ListArray, row: usize) -> Vec<(String, String)> {
    let pairs = lists.value(row);
    let [keys, values] = [0, 1].map(|column| pairs.as_struct().column(column).as_string::<i32>().iter());
    let owned = |text: Option<&str>| text.unwrap_or_default().to_owned();
    keys.zip(values).map(|(key, value)| (owned(key), owned(value))).collect()
}

/// Reads each row's properties.
fn properties<'a>(batch: &'a RecordBatch) -> impl Fn(usize) -> Option<Box<Properties>> + 'a {
    let [content_types, response_topics] =
        ["content_type", "response_topic"].map(|name| batch[name].as_string::<i32>());
    let (data, expiries) =
        (batch["correlation_data"].as_binary::<i32>(), batch["message_expiry"].as_primitive::<UInt32Type>());
    let (formats, lists) = (batch["payload_is_utf8"].as_boolean(), batch["user_properties"].as_list::<i32>());
    let columns: [&dyn Array; 6] = [content_types, response_topics, data, expiries, formats, lists];
    let any = columns.iter().any(|column| column.null_count() < column.len());
    move |row| {
        let read = || Properties {
            content_type: content_types.is_valid(row).then(|| content_types.value(row).into()),
            response_topic: response_topics.is_valid(row).then(|| response_topics.value(row).into()),
            correlation_data: data.is_valid(row).then(|| Bytes::copy_from_slice(data.value(row))),
            message_expiry: expiries.is_valid(row).then(|| expiries.value(row)),
            payload_is_utf8: formats.is_valid(row).then(|| formats.value(row)),
            user_properties: if lists.is_valid(row) { pairs(lists, row) } else { Vec::new() },
        };
        any.then(read)?.boxed()
    }
}

pub fn stored_messages(batch: &RecordBatch) -> Result<impl Iterator<Item = StoredMessage<'_>>> {
    for wanted in SCHEMA.fields().iter().filter(|field| !NOT_SENT.contains(&field.name().as_str())) {
        let found = batch.column_by_name(wanted.name());
        if !found.is_some_and(|found| found.data_type().equals_datatype(wanted.data_type())) {
            bail!(
                InvalidInput,
                "this result lacks the column {} of `messages`; select them all, with *",
                wanted.name()
            );
        }
    }
    let (seqs, times) =
        (batch["seq"].as_primitive::<Int64Type>(), batch["time"].as_primitive::<TimestampMicrosecondType>());
    let (topics, payloads) = (batch["topic"].as_string::<i32>(), batch["payload"].as_binary::<i32>());
    let (levels, flags) = (batch["qos"].as_primitive::<UInt8Type>(), batch["retain"].as_boolean());
    let (connections, properties) = (batch["connection"].as_string::<i32>(), properties(batch));
    let verdicts = batch.column_by_name("verdict").and_then(|column| column.as_string_opt::<i32>());
    // Topics and payloads are slices of the batch's buffers, not copies.
    let (topic_bytes, payload_bytes) =
        (Bytes::from(topics.values().clone()), Bytes::from(payloads.values().clone()));
    Ok((0..batch.num_rows()).map(move |row| StoredMessage {
        seq: seqs.value(row),
        time: times.value(row),
        connection: connections.value(row),
        denied: verdicts.is_some_and(|verdicts| verdicts.value(row) == Verdict::Deny.as_str()),
        message: Message {
            topic: ByteString::try_from(topic_bytes.slice_ref(topics.value(row).as_bytes()))
                .unwrap_or_default(),
            payload: payload_bytes.slice_ref(payloads.value(row)),
            qos: levels.value(row),
            retain: flags.value(row),
            dup: false,
            properties: properties(row),
        },
    }))
}
