//! An open database: its settings, its lock, its memory, and connections for queries.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::{Read, schema};
use crate::locks::claim::{self, Claim, PATIENCE, RETRY};
use crate::locks::file_lock::FileLock;
use columns::{OnBatch, Table, gather};
use duck::{Connection, Database, Memory, Query};
use model::cancel::Cancel;
use model::error::{Error, Result, error};

/// DuckDB's memory while streaming, and more for recording. Without a limit it grows with the file.
const STREAMING_MEMORY: usize = 32 << 20;
const WRITING_MEMORY: usize = 64 << 20;
/// Each of its threads pins a block of every column.
const MEMORY_PER_CORE: usize = 16 << 20;
/// Added while whole results are asked for, so that a large sort or join cannot starve the writer.
const QUERY_MEMORY: usize = 2 << 30;
const QUERY_MEMORY_KEPT: Duration = Duration::from_secs(10);

pub struct Engine {
    pub path: Option<PathBuf>,
    open: RwLock<Option<OpenDatabase>>,
    closing: Cancel,
    memory: Mutex<MemoryLimit>,
    merges: Mutex<Option<usize>>,
}

/// In the order of closing.
struct OpenDatabase {
    idle: Mutex<Vec<Connection>>,
    database: Arc<Database>,
    _lock: Option<FileLock>,
}

#[derive(Default)]
struct MemoryLimit {
    steady: usize,
    limit: usize,
    widest: usize,
    queries: usize,
    last_query: Option<Instant>,
}

fn open_database(path: Option<&Path>, writable: bool) -> Result<Arc<Database>> {
    let utf8 = |path| Path::to_str(path).ok_or_else(|| error!(InvalidInput, "{path:?} is not valid UTF-8"));
    let mut settings = vec![
        ("access_mode", if writable { "read_write" } else { "read_only" }),
        // Otherwise DuckDB 2 writes files that DuckDB 1 cannot open.
        ("storage_compatibility_version", "v1.4.0"),
    ];
    // By default a database in memory spills into the working directory.
    settings.extend(path.is_none().then_some(("temp_directory", "")));
    // Other processes send SQL to the owner, which must not open files for them.
    settings.push(("enable_external_access", "false"));
    Database::open(path.map(utf8).transpose()?, &settings)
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

impl Engine {
    pub fn in_memory() -> Result<Self> {
        let engine = Self::new(None, true, open_database(None, true)?, None);
        schema::create(&engine.connect()?)?;
        Ok(engine)
    }

    /// `None` while another process is in the way.
    pub fn try_open(path: &Path, writable: bool) -> Result<Option<Self>> {
        let Some(lock) = FileLock::probe(path, writable)? else { return Ok(None) };
        let lock = lock.kept();
        let database = match open_database(Some(path), writable) {
            // DuckDB's open gives only a text.
            Err(error) if error.message.contains("Could not set lock") => return Ok(None),
            database => {
                database.map_err(|error| error.context(format_args!("cannot open {}", path.display())))?
            }
        };
        lock.as_ref().map(|lock| lock.take_over(path)).transpose()?;
        Ok(Some(Self::new(Some(path), writable, database, lock)))
    }

    /// Waits for readers to leave, which they do on seeing the claim.
    pub fn open_claimed(path: &Path, _claim: &Claim, cancel: &Cancel) -> Result<Self> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            match Self::try_open(path, true)? {
                Some(engine) => return Ok(engine),
                None => cancel.sleep(RETRY)?,
            }
        }
        Err(claim::busy(path))
    }

    fn new(path: Option<&Path>, writable: bool, database: Arc<Database>, lock: Option<FileLock>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let steady = STREAMING_MEMORY + cores * MEMORY_PER_CORE + usize::from(writable) * WRITING_MEMORY;
        let open = RwLock::new(Some(OpenDatabase { idle: Mutex::default(), database, _lock: lock }));
        Self {
            path: path.map(Into::into),
            open,
            closing: Cancel::default(),
            memory: Mutex::new(MemoryLimit { steady, ..MemoryLimit::default() }),
            merges: Mutex::default(),
        }
    }

    /// A connection that the caller must drop before `close`.
    pub fn connect(&self) -> Result<Connection> {
        self.open.read().as_ref().ok_or_else(closed)?.database.connect()
    }

    fn with_connection<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let open = self.open.read();
        let open = open.as_ref().ok_or_else(closed)?;
        let idle = open.idle.lock().pop();
        let connection = idle.map_or_else(|| open.database.connect(), Ok)?;
        let outcome = work(&connection);
        open.idle.lock().push(connection);
        outcome
    }

    pub fn table(&self, read: &Read, cancel: &Cancel) -> Result<Table> {
        let query = &read.query()?;
        self.querying(query, cancel, |connection, cancel| match &query.messages {
            Some(schema) => connection.collect(query, schema, cancel),
            None => gather(|on_batch| connection.read(query, cancel, on_batch)),
        })
    }

    pub fn stream(&self, read: &Read, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let query = &read.query()?;
        self.querying(query, cancel, |connection, cancel| connection.read(query, cancel, on_batch))
    }

    fn querying<T>(
        &self,
        query: &Query,
        cancel: &Cancel,
        work: impl FnOnce(&Connection, &Cancel) -> Result<T>,
    ) -> Result<T> {
        let (cancel, _hooks) = Cancel::either(cancel, &self.closing);
        let raises = query.memory == Memory::Raise;
        let lifted = self.adjust_memory(|memory| {
            memory.queries += usize::from(raises);
            memory.last_query.take_if(|_| query.memory == Memory::Lower);
        });
        let outcome = lifted.and_then(|()| self.with_connection(|connection| work(connection, &cancel)));
        if raises {
            let mut memory = self.memory.lock();
            (memory.queries, memory.last_query) = (memory.queries - 1, Some(Instant::now()));
        }
        outcome
    }

    /// Makes room for rows this wide, and takes back what queries no longer need.
    pub fn fit_memory(&self, widest: usize) -> Result<()> {
        self.adjust_memory(|memory| memory.widest = widest)
    }

    fn adjust_memory(&self, change: impl FnOnce(&mut MemoryLimit)) -> Result<()> {
        let mut memory = self.memory.lock();
        change(&mut memory);
        let querying =
            memory.queries > 0 || memory.last_query.is_some_and(|at| at.elapsed() < QUERY_MEMORY_KEPT);
        let limit = (memory.steady + 6 * memory.widest + usize::from(querying) * QUERY_MEMORY) >> 24 << 24;
        if self.path.is_some() && limit != memory.limit {
            let set = self.with_connection(|connection| {
                connection.execute(&format!("SET memory_limit = '{limit}B'"), [])
            });
            // Lowering fails while the memory is in use. The next call tries again.
            match set {
                Ok(_) => memory.limit = limit,
                Err(error) if limit > memory.limit => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// How many merges of row groups a checkpoint may do.
    pub fn allow_merges(&self, merges: usize) -> Result<()> {
        let mut allowed = self.merges.lock();
        if allowed.replace(merges) != Some(merges) {
            self.with_connection(|connection| {
                connection.execute(&format!("SET max_vacuum_tasks = {merges}"), [])
            })?;
        }
        Ok(())
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    /// Interrupts running queries, and lets go of the file.
    pub fn close(&self) {
        self.closing.cancel();
        self.open.write().take();
    }
}

pub fn closed() -> Error {
    error!(Closed, "the Store is closed")
}
