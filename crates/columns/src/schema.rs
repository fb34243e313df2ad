//! The 22 columns of a message.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use model::error::Result;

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

pub fn seqs(batch: &RecordBatch) -> &[i64] {
    let column = batch.column_by_name("seq").and_then(|column| column.as_primitive_opt::<Int64Type>());
    column.map_or(&[], |column| column.values())
}

pub fn last_seq(batch: &RecordBatch) -> Option<i64> {
    seqs(batch).last().copied()
}
