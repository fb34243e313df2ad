//! The 22 columns of a message, and two that users never see.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampMicrosecondType, UInt32Type};
use arrow_array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use model::error::Result;
use model::newest::Stamp;

pub const TOPIC: usize = 3;
pub const PAYLOAD: usize = 4;
pub(crate) const FIRST_NULLABLE: usize = 12;

pub(crate) fn pair_fields() -> Fields {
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

/// What `model::newest` needs beside `seq` and `time`. A read gives them only on request, and never as null.
pub static HIDDEN: LazyLock<Fields> = LazyLock::new(|| {
    let columns = [("live", DataType::Boolean), ("recorder", DataType::UInt32)];
    columns.map(|(name, kind)| Field::new(name, kind, true)).into_iter().collect()
});

/// The 22 columns and `live`.
pub static WITH_LIVE: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new([&SCHEMA.fields()[..], &HIDDEN[..1]].concat())));

/// The columns from `time` on.
pub(crate) static UNNUMBERED: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(&SCHEMA.fields()[2..])));

/// The bytes of topic and payload in each row, which is what `max_bytes` counts.
pub fn content_sizes(rows: &RecordBatch) -> impl Iterator<Item = usize> {
    let topics = rows["topic"].as_string::<i32>().offsets().lengths();
    topics.zip(rows["payload"].as_binary::<i32>().offsets().lengths()).map(|(topic, payload)| topic + payload)
}

/// The bytes of all text and binary values in each row, but for those that mostly repeat.
pub fn row_sizes(rows: &RecordBatch) -> Vec<usize> {
    let mut sizes: Vec<_> = content_sizes(rows).collect();
    let optional = &rows.columns()[rows.num_columns() - (SCHEMA.fields().len() - FIRST_NULLABLE)..];
    for column in optional.iter().filter(|column| column.null_count() < column.len()) {
        sizes.iter_mut().enumerate().for_each(|(row, size)| *size += bytes_between(column, row, row + 1));
    }
    sizes
}

fn bytes_between(column: &ArrayRef, start: usize, end: usize) -> usize {
    let span = |offsets: &[i32]| offsets[start] as usize..offsets[end] as usize;
    match column.data_type() {
        DataType::Utf8 => span(column.as_string::<i32>().offsets()).len(),
        DataType::Binary => span(column.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => {
            let items = span(column.as_list::<i32>().offsets());
            // Each pair also takes DuckDB two cells of 16 bytes.
            32 * items.len() + bytes_between(column.as_list::<i32>().values(), items.start, items.end)
        }
        DataType::Struct(_) => {
            column.as_struct().columns().iter().map(|member| bytes_between(member, start, end)).sum()
        }
        _ => 0,
    }
}

/// Puts the first two columns before those from `time` on.
pub fn numbered(stashes: StringArray, seqs: Vec<i64>, rows: &RecordBatch) -> Result<RecordBatch> {
    let first: [ArrayRef; 2] = [Arc::new(stashes), Arc::new(Int64Array::from(seqs))];
    Ok(RecordBatch::try_new(SCHEMA.clone(), [&first, rows.columns()].concat())?)
}

/// Adds the column `live` to rows that are about to be appended.
pub fn with_live(rows: &RecordBatch, live: Vec<bool>) -> Result<RecordBatch> {
    let schema = Schema::new([&rows.schema_ref().fields()[..], &HIDDEN[..1]].concat());
    let live: ArrayRef = Arc::new(BooleanArray::from(live));
    Ok(RecordBatch::try_new(Arc::new(schema), [rows.columns(), &[live]].concat())?)
}

/// Undoes `with_live`. Rows without that column are all live.
pub fn split_live(rows: &RecordBatch) -> (RecordBatch, BooleanArray) {
    let mut rows = rows.clone();
    let live = match rows.schema_ref().index_of("live") {
        Ok(index) => rows.remove_column(index).as_boolean().clone(),
        Err(_) => BooleanArray::from(vec![true; rows.num_rows()]),
    };
    (rows, live)
}

/// Of a batch that has `seq`, `time` and the hidden columns.
pub fn stamps(batch: &RecordBatch) -> impl Iterator<Item = Stamp> {
    let (seqs, times) = (seqs(batch), batch["time"].as_primitive::<TimestampMicrosecondType>().values());
    let (live, recorders) =
        (batch["live"].as_boolean(), batch["recorder"].as_primitive::<UInt32Type>().values());
    (0..batch.num_rows()).map(move |row| Stamp {
        recorder: recorders[row],
        seq: seqs[row],
        time: times[row],
        live: live.value(row),
    })
}

pub fn seqs(batch: &RecordBatch) -> &[i64] {
    let column = batch.column_by_name("seq").and_then(|column| column.as_primitive_opt::<Int64Type>());
    column.map_or(&[], |column| column.values())
}

pub fn last_seq(batch: &RecordBatch) -> Option<i64> {
    seqs(batch).last().copied()
}
