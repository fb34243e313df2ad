//! Opening and creating a database: its settings, its lock, and the files that DuckDB keeps beside it.

use std::path::Path;
use std::sync::Arc;

use duck::{Connection, Database};
use model::cancel::Cancel;
use model::error::{Error, Result, error};
use parking_lot::Mutex;
use process::scratch::SpillFolder;

use super::OpenMode;
use super::wal::PrivateWal;
use crate::locks::claim::{self, Claim};
use crate::locks::file_lock::FileLock;
use crate::tables::memory;
use crate::tables::{migration, schema};
use query::database::open_limited;

/// Otherwise DuckDB 2 writes files that DuckDB 1 cannot open.
pub const STORAGE_VERSION: &str = "v1.4.0";

/// In the order of closing.
pub(super) struct OpenDatabase {
    pub idle: Mutex<Vec<Connection>>,
    /// These have the views of `tail.rs`.
    pub idle_for_tails: Mutex<Vec<Connection>>,
    pub staging: Mutex<Option<Connection>>,
    pub database: Arc<Database>,
    pub spill: Option<SpillFolder>,
    pub wal: Option<PrivateWal>,
    pub lock: Option<FileLock>,
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| error!(InvalidInput, "{path:?} is not valid UTF-8"))
}

fn open_database(path: Option<&Path>, writable: bool, spill: Option<&SpillFolder>) -> Result<Arc<Database>> {
    let settings = [
        ("access_mode", if writable { "read_write" } else { "read_only" }),
        ("storage_compatibility_version", STORAGE_VERSION),
        // Other processes send SQL to the owner, which must not open files for them.
        ("enable_external_access", "false"),
    ];
    open_limited(path.map(utf8).transpose()?, memory::at_most(), spill, &settings)
}

pub fn attach(connection: &Connection, path: &Path, name: &str, options: &str) -> Result<()> {
    // ATTACH takes no parameter.
    let path = query::sql::select::literal(utf8(path)?);
    connection.execute(&format!("ATTACH {path} AS {name} (TYPE duckdb, {options})"), []).map(drop)
}

fn open_overlay(path: &Path, spill: Option<&SpillFolder>) -> Result<Arc<Database>> {
    let database = open_limited(None, memory::at_most(), spill, &[])?;
    let connection = database.connect()?;
    attach(&connection, path, "stored", "READ_ONLY")?;
    connection.execute("SET enable_external_access = false", [])?;
    migration::copy_into_overlay(&connection).map(|()| database)
}

/// Makes an empty store, which appears whole or not at all.
pub fn create(path: &Path, cancel: &Cancel) -> Result<()> {
    let _claim = Claim::take(path, false, cancel)?;
    if path.exists() {
        return Ok(());
    }
    let new = claim::beside(path, ".new");
    // The log of a deleted store must not be replayed into this one.
    for leftover in [&new, &claim::beside(&new, ".wal"), &claim::beside(path, ".wal")] {
        std::fs::remove_file(leftover).ok();
    }
    let connection = open_database(Some(&new), true, None)?.connect()?;
    schema::create(&connection)?;
    connection.execute("CHECKPOINT", [])?;
    drop(connection);
    let publish = || {
        std::fs::rename(&new, path)?;
        process::files::sync_folder_of(path)
    };
    publish().map_err(|cause| Error::file(path, cause))
}

impl OpenDatabase {
    fn of(database: Arc<Database>) -> Self {
        let (idle, idle_for_tails, staging) = Default::default();
        Self { idle, idle_for_tails, staging, database, spill: None, wal: None, lock: None }
    }

    pub fn in_memory() -> Result<Self> {
        open_database(None, true, None).map(Self::of)
    }

    /// `None` while another process is in the way.
    pub fn try_open(path: &Path, mode: OpenMode) -> Result<Option<Self>> {
        let Some(lock) = FileLock::probe(path, mode == OpenMode::Write)? else { return Ok(None) };
        // On a full disk there may be no folder to spill into, which is no reason not to read.
        let spill = match mode {
            OpenMode::Write => SpillFolder::at(claim::beside(path, ".tmp")).or_else(|_| SpillFolder::new()),
            _ => SpillFolder::new(),
        };
        let (lock, spill) = (lock.kept(), spill.ok());
        let opened = match mode {
            OpenMode::Overlay => open_overlay(path, spill.as_ref()),
            _ => open_database(Some(path), mode == OpenMode::Write, spill.as_ref()),
        };
        let database = match opened {
            // DuckDB's open gives only a text.
            Err(error) if error.message.contains("Could not set lock") => return Ok(None),
            database => {
                database.map_err(|error| error.context(format_args!("cannot open {}", path.display())))?
            }
        };
        lock.as_ref().map(|lock| lock.take_over(path)).transpose()?;
        let wal = (mode == OpenMode::Write).then(|| PrivateWal::of(path));
        Ok(Some(Self { spill, wal, lock, ..Self::of(database) }))
    }
}
