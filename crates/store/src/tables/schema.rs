//! The tables of a store, and its format version. `docs/file-formats.md` describes them.

use std::path::Path;

use duck::Connection;
use model::error::{Result, bail};

use super::{confirmations, deleted, parts, totals};
use crate::locks::no_store;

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
