//! The tables behind the view `messages`.
//!
//! DuckDB spends as long on a column that holds nothing as on one that varies. So a table has only the columns that
//! its rows need, and the view supplies the rest. Adding a column would rewrite all rows, so the first message that
//! needs one begins a new table instead. The tables follow each other in `seq` order.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch};
use arrow_buffer::NullBuffer;
use columns::SCHEMA;
use duck::{Connection, Query, sql_type};
use model::cancel::Cancel;
use model::error::Result;
use query::sql::{SIZED, no_messages};

use crate::part::{ColumnGroup, Part};

/// DuckDB decompresses 2,048 payloads to get at one. Those above this size are kept uncompressed, and read singly.
pub const LARGE_PAYLOAD: usize = 256 << 10;

/// How the names of the tables begin: those behind the views, and those that are being filled aside.
pub const LISTED: &str = "_messages_";
pub const STAGED: &str = "_staged_";

/// The group of a column that not every table has, and its value in those that lack it. `None` is null.
pub(super) fn optional(column: &str) -> Option<(ColumnGroup, Option<&'static str>)> {
    Some(match column {
        "delivery" => (ColumnGroup::Delivery, Some("live")),
        "direction" => (ColumnGroup::Direction, Some("received")),
        "verdict" => (ColumnGroup::Verdict, Some("accept")),
        "client_id" | "username" | "source_ip" | "source_port" => (ColumnGroup::Publisher, None),
        "content_type" | "response_topic" | "correlation_data" | "message_expiry" | "payload_is_utf8" => {
            (ColumnGroup::Properties, None)
        }
        "user_properties" => (ColumnGroup::UserProperties, None),
        _ => return None,
    })
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    SCHEMA.fields().iter().map(|field| field.name().as_str())
}

fn has(part: &Part, column: &str) -> bool {
    optional(column).is_none_or(|(group, _)| part.groups.contains(&group))
}

/// The columns that none of `parts` has, each with the value that all rows have there.
pub fn constant_columns(parts: &[Part]) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    let unused = names().filter(|name| !parts.iter().any(|part| has(part, name)));
    unused.filter_map(|name| Some((name, optional(name)?.1)))
}

/// Whether some table has each of the columns that these rows need.
pub fn have_columns_for(parts: &[Part], rows: &RecordBatch, live: &BooleanArray) -> bool {
    needed_groups(rows, live).iter().all(|group| parts.iter().any(|part| part.groups.contains(group)))
}

fn needed_groups(rows: &RecordBatch, live: &BooleanArray) -> BTreeSet<ColumnGroup> {
    let needed = names().zip(rows.columns()).filter_map(|(name, values)| {
        let (group, usual) = optional(name)?;
        let differs = match usual {
            None => values.null_count() < values.len(),
            Some(_) => values.as_string::<i32>().iter().any(|value| value != usual),
        };
        differs.then_some(group)
    });
    let has_large =
        rows["payload"].as_binary::<i32>().offsets().lengths().any(|length| length > LARGE_PAYLOAD);
    let others = [
        has_large.then_some(ColumnGroup::LargePayload),
        (live.false_count() > 0).then_some(ColumnGroup::Live),
    ];
    needed.chain(others.into_iter().flatten()).collect()
}

/// Whether one `select` serves for both tables, which DuckDB plans faster than two.
fn are_alike(one: &Part, other: &Part) -> bool {
    one.tells_live && other.tells_live && one.groups == other.groups && one.seq_offset == other.seq_offset
}

fn select(alike: &[Part], with_sizes: bool) -> String {
    let part = &alike[0];
    let has_large = part.groups.contains(&ColumnGroup::LargePayload);
    let columns = SCHEMA.fields().iter().map(|field| match (field.name().as_str(), optional(field.name())) {
        ("seq", _) => part.seq(),
        ("payload", _) if has_large => "coalesce(payload, large_payload) AS payload".into(),
        (name, _) if has(part, name) => name.into(),
        (name, Some((_, Some(usual)))) => format!("'{usual}' AS {name}"),
        (name, _) => format!("NULL::{} AS {name}", sql_type(field.data_type())),
    });
    let sizes = match (with_sizes, has_large) {
        (false, _) => "",
        (true, false) => ", octet_length(part.payload) AS payload_bytes, NULL::BIGINT AS large_bytes",
        (true, true) => ", coalesce(large_bytes, octet_length(part.payload)) AS payload_bytes, large_bytes",
    };
    let live = match (with_sizes, part.tells_live) {
        (false, _) => "",
        (true, false) => ", NULL::BOOLEAN AS live",
        (true, true) if part.is_all_live() => ", true AS live",
        (true, true) => ", live",
    };
    let tables: Vec<_> = alike.iter().map(|part| part.table.as_str()).collect();
    let tables = match tables[..] {
        [only] => only.into(),
        _ => format!("(FROM {})", tables.join(" UNION ALL FROM ")),
    };
    format!("SELECT {}{sizes}{live} FROM {tables} AS part", columns.collect::<Vec<_>>().join(", "))
}

pub fn define_views(connection: &Connection, parts: &[Part]) -> Result<()> {
    let no_sized = format!(
        "SELECT *, 0::BIGINT AS payload_bytes, 0::BIGINT AS large_bytes, true AS live FROM ({})",
        no_messages()
    );
    for (view, with_sizes, empty) in [("messages", false, no_messages()), (SIZED, true, no_sized)] {
        let selects: Vec<_> = parts.chunk_by(are_alike).map(|alike| select(alike, with_sizes)).collect();
        let rows = if parts.is_empty() { empty } else { selects.join(" UNION ALL ") };
        connection.execute(&format!("CREATE OR REPLACE VIEW {view} AS {rows}"), [])?;
    }
    Ok(())
}

fn create(connection: &Connection, prefix: &str, groups: BTreeSet<ColumnGroup>) -> Result<Part> {
    let table = format!("{prefix}{:.8}", uuid::Uuid::new_v4().simple().to_string());
    let part = Part { table, groups, takes_rows: true, tells_live: true, seq_offset: 0 };
    let fields = SCHEMA.fields().iter().filter(|field| has(&part, field.name()));
    let mut columns: Vec<_> =
        fields.map(|field| format!("{} {}", field.name(), sql_type(field.data_type()))).collect();
    if part.groups.contains(&ColumnGroup::LargePayload) {
        columns.push("large_payload BLOB USING COMPRESSION uncompressed, large_bytes BIGINT".into());
    }
    if !part.is_all_live() {
        columns.push("live BOOLEAN".into());
    }
    connection.execute(&format!("CREATE TABLE {} ({})", part.table, columns.join(", ")), [])?;
    Ok(part)
}

/// `rows` has all 22 columns. If it needs a new table, that one's name begins with `prefix`.
pub fn append(
    connection: &Connection,
    prefix: &str,
    parts: &mut Vec<Part>,
    rows: &RecordBatch,
    live: BooleanArray,
) -> Result<()> {
    let (needed, last) = (needed_groups(rows, &live), parts.last().filter(|last| last.takes_rows));
    if !last.is_some_and(|last| last.groups.is_superset(&needed)) {
        // Columns are only ever added, which keeps the tables few.
        let groups = last.iter().flat_map(|last| last.groups.clone()).chain(needed).collect();
        parts.push(create(connection, prefix, groups)?);
    }
    let part = &parts[parts.len() - 1];
    let mut columns: Vec<(&str, ArrayRef)> =
        names().zip(rows.columns().to_vec()).filter(|(name, _)| has(part, name)).collect();
    if part.groups.contains(&ColumnGroup::LargePayload) {
        let payloads = rows["payload"].as_binary::<i32>();
        let sizes =
            || payloads.offsets().lengths().map(|length| (length > LARGE_PAYLOAD).then_some(length as i64));
        let only = |large: bool| {
            let valid: NullBuffer = sizes().map(|size| size.is_some() == large).collect();
            Arc::new(BinaryArray::new(payloads.offsets().clone(), payloads.values().clone(), Some(valid)))
        };
        columns[columns::PAYLOAD].1 = only(false);
        columns.push(("large_payload", only(true)));
        columns.push(("large_bytes", Arc::new(sizes().collect::<Int64Array>())));
    }
    if !part.is_all_live() {
        columns.push(("live", Arc::new(live)));
    }
    connection.append(&part.table, &RecordBatch::try_from_iter(columns)?)
}

/// Copies the rows of `sources`, which all tell which rows are live, into one new staged table.
pub fn join(connection: &Connection, sources: &[Part], cancel: &Cancel) -> Result<Part> {
    let part = create(connection, STAGED, sources.iter().flat_map(|source| source.groups.clone()).collect())?;
    let mut columns: Vec<_> = names().filter(|name| has(&part, name)).collect();
    if part.groups.contains(&ColumnGroup::LargePayload) {
        columns[columns::PAYLOAD] = "if(large_bytes IS NULL, payload, NULL)";
        columns.push("if(large_bytes IS NULL, NULL, payload), large_bytes");
    }
    columns.extend((!part.is_all_live()).then_some("live"));
    for source in sources {
        let sql = format!(
            "INSERT INTO {} SELECT {} FROM ({})",
            part.table,
            columns.join(", "),
            select(std::slice::from_ref(source), true)
        );
        connection.execute_until(&Query::new(sql, []), cancel)?;
    }
    Ok(part)
}

/// Drops the earlier tables that have no rows left. Says whether there were any.
pub fn drop_emptied(connection: &Connection, parts: &mut Vec<Part>) -> Result<bool> {
    let before = parts.len();
    for index in (0..before.saturating_sub(1)).rev() {
        if connection.execute(&format!("SELECT seq FROM {} LIMIT 1", parts[index].table), [])?.is_empty() {
            let emptied = parts.remove(index);
            define_views(connection, parts)?;
            connection.execute(&format!("DROP TABLE {}", emptied.table), [])?;
        }
    }
    Ok(parts.len() < before)
}
