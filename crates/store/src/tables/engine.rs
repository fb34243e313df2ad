//! An open database: its settings, its lock, and connections for queries.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use columns::{OnBatch, Table, gather};
use duck::{Connection, Database, Memory, Query};
use model::cancel::Cancel;
use model::error::{Error, Result, error};
use parking_lot::{Mutex, RwLock};
use process::log::{Level, log};
use tempfile::TempDir;

use super::births::BirthCache;
use super::memory::MemoryNeeds;
use super::user_sql::UserSql;
use super::{Read, compact, schema, totals};
use crate::catalog::RowSizes;
use crate::locks::claim::{self, Claim, PATIENCE, RETRY};
use crate::locks::file_lock::FileLock;
use crate::locks::identity::FileIdentity;

/// Otherwise DuckDB 2 writes files that DuckDB 1 cannot open.
pub(super) const STORAGE_VERSION: &str = "v1.4.0";

#[derive(Clone, Copy, PartialEq)]
pub enum OpenMode {
    Read,
    Write,
    /// The file is only read. What is written goes into a database in memory, whose views show both.
    Overlay,
}

pub struct Engine {
    pub path: Option<PathBuf>,
    pub(super) mode: OpenMode,
    open: RwLock<Option<OpenDatabase>>,
    /// Locked while the file is replaced.
    file: Mutex<FileIdentity>,
    closing: Cancel,
    memory: Mutex<MemoryNeeds>,
    merges: Mutex<Option<usize>>,
    births: BirthCache,
}

/// In the order of closing.
struct OpenDatabase {
    idle: Mutex<Vec<Connection>>,
    database: Arc<Database>,
    _lock: Option<FileLock>,
    _spill: Option<TempDir>,
}

pub(super) fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| error!(InvalidInput, "{path:?} is not valid UTF-8"))
}

fn open_database(path: Option<&Path>, writable: bool) -> Result<Arc<Database>> {
    let mut settings = vec![
        ("access_mode", if writable { "read_write" } else { "read_only" }),
        ("storage_compatibility_version", STORAGE_VERSION),
    ];
    // By default a database in memory spills into the working directory.
    settings.extend(path.is_none().then_some(("temp_directory", "")));
    // Other processes send SQL to the owner, which must not open files for them.
    settings.push(("enable_external_access", "false"));
    Database::open(path.map(utf8).transpose()?, &settings)
}

pub(super) fn attach(connection: &Connection, path: &Path, name: &str, options: &str) -> Result<()> {
    // ATTACH takes no parameter.
    let path = utf8(path)?.replace('\'', "''");
    connection.execute(&format!("ATTACH '{path}' AS {name} (TYPE duckdb, {options})"), []).map(drop)
}

fn open_overlay(path: &Path, spill: Option<&TempDir>) -> Result<Arc<Database>> {
    let spill = spill.map_or(Ok(""), |folder| utf8(folder.path()))?;
    let database = Database::open(None, &[("temp_directory", spill)])?;
    let connection = database.connect()?;
    attach(&connection, path, "stored", "READ_ONLY")?;
    connection.execute("SET enable_external_access = false", [])?;
    schema::copy_into_overlay(&connection).map(|()| database)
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
    let connection = open_database(Some(&new), true)?.connect()?;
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
    /// `None` while another process is in the way.
    fn try_open(path: &Path, mode: OpenMode) -> Result<Option<Self>> {
        let Some(lock) = FileLock::probe(path, mode == OpenMode::Write)? else { return Ok(None) };
        // On a full disk there may be no folder to spill into, which is no reason not to read.
        let (lock, spill) =
            (lock.kept(), (mode == OpenMode::Overlay).then(tempfile::tempdir).and_then(Result::ok));
        let opened = match mode {
            OpenMode::Overlay => open_overlay(path, spill.as_ref()),
            _ => open_database(Some(path), mode == OpenMode::Write),
        };
        let database = match opened {
            // DuckDB's open gives only a text.
            Err(error) if error.message.contains("Could not set lock") => return Ok(None),
            database => {
                database.map_err(|error| error.context(format_args!("cannot open {}", path.display())))?
            }
        };
        lock.as_ref().map(|lock| lock.take_over(path)).transpose()?;
        Ok(Some(Self { idle: Mutex::default(), database, _lock: lock, _spill: spill }))
    }
}

impl Engine {
    pub fn in_memory() -> Result<Self> {
        let open = OpenDatabase {
            idle: Mutex::default(),
            database: open_database(None, true)?,
            _lock: None,
            _spill: None,
        };
        let engine = Self::new(None, OpenMode::Write, open);
        schema::create(&engine.connect()?)?;
        Ok(engine)
    }

    /// `None` while another process is in the way.
    pub fn try_open(path: &Path, mode: OpenMode) -> Result<Option<Self>> {
        Ok(OpenDatabase::try_open(path, mode)?.map(|open| Self::new(Some(path), mode, open)))
    }

    /// Waits for readers to leave, which they do on seeing the claim.
    pub fn open_claimed(path: &Path, _claim: &Claim, cancel: &Cancel) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match Self::try_open(path, OpenMode::Write)? {
                Some(engine) => return Ok(engine),
                None => cancel.sleep(RETRY)?,
            }
        }
        Err(claim::busy(path))
    }

    fn new(path: Option<&Path>, mode: OpenMode, open: OpenDatabase) -> Self {
        Self {
            path: path.map(Into::into),
            mode,
            open: RwLock::new(Some(open)),
            file: Mutex::new(path.and_then(|path| FileIdentity::of(path).ok()).unwrap_or_default()),
            closing: Cancel::default(),
            memory: Mutex::new(MemoryNeeds::new(mode != OpenMode::Read)),
            merges: Mutex::default(),
            births: BirthCache::default(),
        }
    }

    /// After some errors, such as a failed checkpoint, DuckDB refuses all work until it is reopened.
    pub fn is_usable(&self) -> bool {
        self.with_connection(|connection| connection.execute("SELECT 1", [])).is_ok()
    }

    /// Gives DuckDB more memory for a while, and reopens it if need be. No other connection may be open.
    pub fn recover(&self) -> Result<()> {
        self.memory.lock().last_failure = Some(Instant::now());
        if let Some(path) = self.path.as_deref().filter(|_| !self.is_usable()) {
            let mut open = self.open.write();
            self.closing.check()?;
            *open = None;
            *open = Some(OpenDatabase::try_open(path, self.mode)?.ok_or_else(|| claim::busy(path))?);
            drop(open);
            self.forget_settings();
            log(Level::Warning, format!("DuckDB had failed, and has reopened {}", path.display()));
        }
        Ok(())
    }

    fn forget_settings(&self) {
        self.memory.lock().limit = None;
        self.merges.lock().take();
    }

    /// Waits for running queries, and replaces the file by a compact one. No other connection may be open.
    pub fn compact(&self, cancel: &Cancel) -> Result<()> {
        let Some(path) = self.path.as_deref() else { return Ok(()) };
        let (cancel, _hooks) = Cancel::either(cancel, &self.closing);
        self.raise_memory()?;
        let memory = self.memory.lock().wanted_for_compacting();
        let mut open = loop {
            match self.open.try_write_for(Duration::from_secs(1)) {
                Some(open) => break open,
                None => cancel.check()?,
            }
        };
        let mut file = self.file.lock();
        *open = None;
        let outcome = compact::rewrite(path, memory, &cancel);
        let reopened = OpenDatabase::try_open(path, self.mode).map(|reopened| *open = reopened);
        *file = FileIdentity::of(path).unwrap_or(*file);
        drop((open, file));
        self.forget_settings();
        outcome.and(reopened)
    }

    pub fn file_identity(&self) -> FileIdentity {
        *self.file.lock()
    }

    /// Whether `path` still names the file that is open.
    pub fn is_at(&self, path: &Path) -> bool {
        self.file.try_lock().is_none_or(|file| FileIdentity::of(path).ok() == Some(*file))
    }

    fn not_open(&self) -> Error {
        if self.is_closing() {
            closed()
        } else {
            error!(StoreError, "DuckDB has failed, and is not reopened yet")
        }
    }

    /// A connection that the caller must drop before `close` and `recover`.
    pub fn connect(&self) -> Result<Connection> {
        self.open.read().as_ref().ok_or_else(|| self.not_open())?.database.connect()
    }

    fn with_connection<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let open = self.open.read();
        let open = open.as_ref().ok_or_else(|| self.not_open())?;
        let idle = open.idle.lock().pop();
        let connection = idle.map_or_else(|| open.database.connect(), Ok)?;
        let outcome = work(&connection);
        open.idle.lock().push(connection);
        outcome
    }

    pub fn table(&self, read: &Read, cancel: &Cancel) -> Result<Table> {
        self.querying(read, cancel, |connection, query, cancel| match &query.messages {
            Some(schema) => connection.collect(query, schema, cancel),
            None => gather(|on_batch| connection.read(query, cancel, on_batch)),
        })
    }

    pub fn stream(&self, read: &Read, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        self.querying(read, cancel, |connection, query, cancel| connection.read(query, cancel, on_batch))
    }

    fn querying<T>(
        &self,
        read: &Read,
        cancel: &Cancel,
        work: impl FnOnce(&Connection, &Query, &Cancel) -> Result<T>,
    ) -> Result<T> {
        let (cancel, _hooks) = Cancel::either(cancel, &self.closing);
        let user_sql = match read {
            Read::Sql { text, params, stashes } => {
                UserSql::new(text, params, stashes, &self.births, &|read| self.table(&read, &cancel))?
            }
            _ => None,
        };
        let raises = read.memory() == Memory::Raise;
        let adjusted = self.adjust_memory(|memory| {
            memory.queries += usize::from(raises);
            memory.last_query.take_if(|_| read.memory() == Memory::Lower);
        });
        let run = |connection: &Connection| {
            let Some((stash, criteria)) = read.served_by_totals() else {
                let query = user_sql
                    .as_ref()
                    .map_or_else(|| read.query(connection, None), |sql| sql.query(connection))?;
                return work(connection, &query, &cancel);
            };
            // One transaction, so that no block of totals changes between the two queries.
            connection.execute("BEGIN", [])?;
            let query = totals::coverage(connection, stash, criteria)
                .and_then(|coverage| read.query(connection, coverage));
            let outcome = query.and_then(|query| work(connection, &query, &cancel));
            let ended = connection.execute("ROLLBACK", []);
            outcome.and_then(|value| ended.map(|_| value))
        };
        let outcome = adjusted.and_then(|()| self.with_connection(run));
        if raises {
            let mut memory = self.memory.lock();
            (memory.queries, memory.last_query) = (memory.queries - 1, Some(Instant::now()));
        }
        outcome
    }

    /// Makes room for rows of these sizes, and takes back what queries no longer need.
    pub fn fit_memory(&self, sizes: RowSizes) -> Result<()> {
        self.adjust_memory(|memory| memory.sizes = sizes)
    }

    /// For a few seconds, as for a query.
    pub(super) fn raise_memory(&self) -> Result<()> {
        self.adjust_memory(|memory| memory.last_query = Some(Instant::now()))
    }

    pub(super) fn while_writing<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = self.adjust_memory(|memory| memory.is_writing = true).and_then(|()| write());
        self.memory.lock().is_writing = false;
        outcome
    }

    fn adjust_memory(&self, change: impl FnOnce(&mut MemoryNeeds)) -> Result<()> {
        let mut memory = self.memory.lock();
        change(&mut memory);
        let wanted = memory.wanted();
        if self.path.is_some() && memory.limit != Some(wanted) {
            let sql = format!("SET memory_limit = '{wanted}B'");
            // Lowering fails while the memory is in use. The next call tries again.
            match self.with_connection(|connection| connection.execute(&sql, [])) {
                Ok(_) => memory.limit = Some(wanted),
                Err(error) if memory.limit.is_some_and(|limit| wanted > limit) => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// How many merges of row groups a checkpoint may do.
    pub fn allow_merges(&self, merges: usize) -> Result<()> {
        let mut allowed = self.merges.lock();
        if *allowed != Some(merges) {
            self.with_connection(|connection| {
                connection.execute(&format!("SET max_vacuum_tasks = {merges}"), [])
            })?;
            *allowed = Some(merges);
        }
        Ok(())
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    /// Interrupts running queries, and lets go of the file.
    pub fn close(&self) {
        self.closing.cancel();
        // Closing a database that was written is a checkpoint.
        self.adjust_memory(|memory| memory.is_writing = true).ok();
        self.open.write().take();
    }
}

pub fn closed() -> Error {
    error!(Closed, "the Store is closed")
}
