//! The tables of a store, and its format version. `docs/file-formats.md` describes them.

use std::path::Path;

use duck::Connection;

use crate::locks::no_store;
use model::error::{Result, bail};

const FORMAT: i64 = 1;

pub const CREATE_MESSAGES: &str = "CREATE TABLE messages (
    stash VARCHAR, seq BIGINT, time TIMESTAMPTZ, topic VARCHAR, payload BLOB,
    qos UTINYINT, retain BOOLEAN, dup BOOLEAN,
    delivery VARCHAR, direction VARCHAR, connection VARCHAR, verdict VARCHAR,
    client_id VARCHAR, username VARCHAR, source_ip VARCHAR, source_port USMALLINT,
    content_type VARCHAR, response_topic VARCHAR, correlation_data BLOB, message_expiry UINTEGER,
    payload_is_utf8 BOOLEAN, user_properties STRUCT(key VARCHAR, value VARCHAR)[])";

const TABLES: [&str; 4] = [
    "CREATE TABLE mqttstash (format BIGINT, store_id VARCHAR)",
    CREATE_MESSAGES,
    "CREATE TABLE events (time TIMESTAMPTZ, connection VARCHAR, event VARCHAR, detail VARCHAR, count BIGINT)",
    "CREATE TABLE notes (serial BIGINT, key VARCHAR, value VARCHAR)",
];

pub fn create(connection: &Connection) -> Result<()> {
    connection.execute("BEGIN", [])?;
    for table in TABLES {
        connection.execute(table, [])?;
    }
    let id = uuid::Uuid::new_v4().simple().to_string();
    connection.execute("INSERT INTO mqttstash VALUES ($1, $2)", [FORMAT.into(), id.as_str().into()])?;
    connection.execute("COMMIT", []).map(drop)
}

/// The store's id, if this version can read it.
pub fn identify(connection: &Connection, path: &Path) -> Result<String> {
    let is_ours = connection
        .execute("FROM duckdb_tables() WHERE table_name = 'mqttstash'", [])?
        .rows()
        .next()
        .is_some();
    let found = is_ours.then(|| connection.execute("SELECT * FROM mqttstash", [])).transpose()?;
    let found = found.filter(|table| table.schema.fields().len() >= 2);
    match found.as_ref().and_then(|table| table.rows().next()).map(|row| (row.integer(0), row.text(1))) {
        Some((Some(FORMAT), Some(id))) => Ok(id.to_owned()),
        Some((Some(newer), _)) if newer > FORMAT => bail!(
            StoreError,
            "{} has format version {newer}, and this mqttstash reads up to {FORMAT}; upgrade mqttstash",
            path.display()
        ),
        _ => Err(no_store(path, "it is a DuckDB database of another program")),
    }
}
