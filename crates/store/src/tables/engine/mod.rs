//! An open database: its connections, its memory limit, and its reopening after a failure.

mod copying;
pub mod health;
mod open;
mod querying;
mod staging;
mod wal;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use duck::Connection;
use model::cancel::{Cancel, HookGuard};
use model::error::{Error, Result, error};
use parking_lot::{Mutex, RwLock};
use process::log::{Level, log};
use sql::Permissions;

use super::births::BirthCache;
use super::memory::MemoryNeeds;
use super::schema;
use crate::catalog::RowSizes;
use crate::locks::claim::{self, Claim, PATIENCE, RETRY};
use crate::locks::identity::FileIdentity;
use health::{Health, Job};
use open::OpenDatabase;
pub use open::create;
pub(super) use open::{STORAGE_VERSION, attach};
pub use staging::StagingConnection;
use wal::PrivateWal;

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
    pub health: Health,
    open: RwLock<Option<OpenDatabase>>,
    /// Locked while the file is replaced.
    file: Mutex<FileIdentity>,
    closing: Cancel,
    memory: Mutex<MemoryNeeds>,
    merges: Mutex<Option<usize>>,
    /// How many `CheckpointPause`s there are.
    pauses: AtomicUsize,
    /// Whether DuckDB has been told of them.
    is_duckdb_paused: Mutex<bool>,
    is_staging: AtomicBool,
    births: BirthCache,
    /// Nobody can define a view or a macro while the file is open here.
    permissions: OnceLock<Permissions>,
}

impl Engine {
    pub fn in_memory() -> Result<Self> {
        let engine = Self::new(None, OpenMode::Write, OpenDatabase::in_memory()?);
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
            health: Health::default(),
            open: RwLock::new(Some(open)),
            file: Mutex::new(path.and_then(|path| FileIdentity::of(path).ok()).unwrap_or_default()),
            closing: Cancel::default(),
            memory: Mutex::new(MemoryNeeds::new(mode != OpenMode::Read)),
            merges: Mutex::default(),
            pauses: AtomicUsize::new(0),
            is_duckdb_paused: Mutex::new(false),
            is_staging: AtomicBool::new(false),
            births: BirthCache::default(),
            permissions: if path.is_some() { OnceLock::new() } else { Permissions::default().into() },
        }
    }

    /// After some errors, such as a failed checkpoint, DuckDB refuses all work until it is reopened.
    pub fn is_usable(&self) -> bool {
        self.probe().is_ok()
    }

    fn probe(&self) -> Result<()> {
        self.with_connection(|connection| connection.execute("SELECT 1", [])).map(drop)
    }

    /// Gives DuckDB more memory for a while, and reopens it if need be. No other connection may be open.
    pub fn recover(&self) -> Result<()> {
        self.memory.lock().last_failure = Some(Instant::now());
        if let Some((path, cause)) = self.path.as_deref().zip(self.probe().err()) {
            let mut open = self.open.write();
            self.closing.check()?;
            if open.is_some() {
                self.health.note_failure(Job::Checkpoint, &cause);
            }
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
        *self.is_duckdb_paused.lock() = false;
    }

    /// Cancelled also when this closes.
    pub fn until_closing(&self, cancel: &Cancel) -> (Cancel, [HookGuard; 2]) {
        Cancel::either(cancel, &self.closing)
    }

    pub(super) fn memory_for_compacting(&self) -> usize {
        self.memory.lock().wanted_for_compacting()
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

    /// Makes room for rows of these sizes, and takes back what queries no longer need.
    pub fn fit_memory(&self, sizes: RowSizes) -> Result<()> {
        self.adjust_memory(|memory| memory.sizes = sizes)
    }

    /// For a few seconds, as for a query.
    pub(super) fn raise_memory(&self) -> Result<()> {
        self.adjust_memory(|memory| {
            memory.begin_query();
            memory.end_query();
        })
    }

    pub(super) fn while_writing<T>(&self, write: impl FnOnce() -> Result<T>) -> Result<T> {
        let prepared =
            self.adjust_memory(|memory| memory.is_writing = true).and_then(|()| self.prepare_wal());
        let outcome = prepared.and_then(|()| self.fit_automatic_checkpoints()).and_then(|()| write());
        self.memory.lock().is_writing = false;
        outcome
    }

    fn prepare_wal(&self) -> Result<()> {
        self.open.read().iter().flat_map(|open| &open.wal).try_for_each(PrivateWal::prepare)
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
            self.fit_spilling();
        }
        Ok(())
    }

    /// The disk's free space changes. This fails while more is spilled already.
    fn fit_spilling(&self) {
        let room = self.open.read().as_ref().and_then(|open| open.spill.as_ref()?.room());
        if let Some(sql) = room.map(|room| format!("SET max_temp_directory_size = '{room}B'")) {
            self.with_connection(|connection| connection.execute(&sql, [])).ok();
        }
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
        self.prepare_wal().ok();
        self.open.write().take();
    }
}

pub fn closed() -> Error {
    error!(Closed, "the Store is closed")
}
