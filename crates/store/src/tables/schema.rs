//! The tables of a store, its format version, and the steps from earlier ones. `docs/file-formats.md` describes them.

use std::path::Path;

use duck::Connection;
use model::error::{Result, bail};

use super::{Transaction, confirmations, deleted, parts, totals};
use crate::catalog::{Catalog, TotalsMark};
use crate::locks::no_store;
use crate::part::Part;

pub const FORMAT: i64 = 3;

const TABLES: [&str; 5] = [
    "CREATE TABLE mqttstash (format BIGINT, store_id VARCHAR)",
    "CREATE TABLE events (time TIMESTAMPTZ, connection VARCHAR, event VARCHAR, detail VARCHAR, count BIGINT)",
    "CREATE TABLE notes (serial BIGINT, key VARCHAR, value VARCHAR)",
    totals::CREATE,
    deleted::CREATE,
];

pub fn create(connection: &Connection) -> Result<()> {
    connection.execute("BEGIN", [])?;
    for table in TABLES.iter().chain(&confirmations::CREATE) {
        connection.execute(table, [])?;
    }
    parts::define_views(connection, &[])?;
    let id = uuid::Uuid::new_v4().simple().to_string();
    connection.execute("INSERT INTO mqttstash VALUES ($1, $2)", [FORMAT.into(), id.as_str().into()])?;
    connection.execute("COMMIT", []).map(drop)
}

/// The store's format and id, if this version can read it.
pub fn identify(connection: &Connection, path: &Path) -> Result<(i64, String)> {
    let is_ours = !connection.execute("FROM duckdb_tables() WHERE table_name = 'mqttstash'", [])?.is_empty();
    let found = is_ours.then(|| connection.execute("SELECT * FROM mqttstash", [])).transpose()?;
    let found = found.filter(|table| table.schema.fields().len() >= 2);
    match found.as_ref().and_then(|table| table.rows().next()).map(|row| (row.integer(0), row.text(1))) {
        Some((Some(format @ 1..=FORMAT), Some(id))) => Ok((format, id.to_owned())),
        Some((Some(newer), _)) if newer > FORMAT => bail!(
            StoreError,
            "{} has format version {newer}, and this mqttstash reads up to {FORMAT}; upgrade mqttstash",
            path.display()
        ),
        _ => Err(no_store(path, "it is a DuckDB database of another program")),
    }
}

/// No row is copied: the old tables become the first of those behind the view, and new rows go to a new one.
pub fn migrate(transaction: &mut Transaction, format: i64) -> Result<()> {
    let (connection, catalog) = (transaction.connection, transaction.edit());
    if format == 1 {
        catalog.parts =
            vec![Part { table: "_messages_format_1".into(), ..parts::of_format_1(connection, "messages")? }];
        catalog.new_events = i64::from(i32::MAX);
        connection.execute("ALTER TABLE messages RENAME TO _messages_format_1", [])?;
    }
    catalog.parts.iter_mut().for_each(|part| part.takes_rows = false);
    // The totals of format 2 do not know each topic's newest message. The owner works them out again.
    catalog.stashes.values_mut().for_each(|stash| stash.totals = TotalsMark::at(stash.trimmed));
    connection.execute("DROP TABLE IF EXISTS _topic_totals", [])?;
    for table in [totals::CREATE, deleted::CREATE].iter().chain(&confirmations::CREATE) {
        connection.execute(table, [])?;
    }
    connection.execute("UPDATE mqttstash SET format = $1", [FORMAT.into()])?;
    parts::define_views(connection, &catalog.parts)?;
    deleted::work_out(connection, catalog)
}

/// In an overlay, copies the small tables of the file, which is attached as `stored`.
pub fn copy_into_overlay(connection: &Connection) -> Result<()> {
    ["mqttstash", "events", "notes"].iter().try_for_each(|table| {
        connection.execute(&format!("CREATE TABLE {table} AS FROM stored.{table}"), []).map(drop)
    })
}

/// In an overlay, shows the file's messages as the current format does. Returns its tables under the names that they have there.
pub fn show_in_overlay(connection: &Connection, format: i64, catalog: &Catalog) -> Result<Vec<Part>> {
    let stored = &catalog.parts;
    let attached =
        |part: &Part| Part { table: format!("stored.{}", part.table), takes_rows: false, ..part.clone() };
    let (parts, totals) = match format {
        1 => (vec![parts::of_format_1(connection, "stored.messages")?], totals::CREATE),
        2 => (stored.iter().map(attached).collect(), totals::CREATE),
        _ => {
            (stored.iter().map(attached).collect(), "CREATE VIEW _topic_totals AS FROM stored._topic_totals")
        }
    };
    connection.execute(totals, [])?;
    for (table, create) in confirmations::TABLES.iter().zip(confirmations::CREATE) {
        let copy = format!("CREATE TABLE {table} AS FROM stored.{table}");
        connection.execute(if format < 3 { create } else { &copy }, [])?;
    }
    parts::define_views(connection, &parts)?;
    if format < 3 {
        connection.execute(deleted::CREATE, [])?;
        deleted::work_out(connection, catalog)?;
    } else {
        connection.execute("CREATE VIEW _deleted AS FROM stored._deleted", [])?;
    }
    Ok(parts)
}
