//! What copying and replacing the file need of an engine that stays in use.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use model::error::{Result, bail};

use super::Engine;
use super::open::OpenDatabase;
use crate::locks::claim::{self, beside};
use crate::locks::identity::FileIdentity;

/// No checkpoint begins while this is kept, unless DuckDB is closed.
pub struct CheckpointPause<'a>(&'a AtomicUsize);

impl Drop for CheckpointPause<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Engine {
    /// For the holder of the writer, so that no checkpoint is under way.
    pub fn pause_checkpoints(&self) -> CheckpointPause<'_> {
        self.pauses.fetch_add(1, Ordering::SeqCst);
        CheckpointPause(&self.pauses)
    }

    /// A yes stays true for the holder of the writer. DuckDB refuses a checkpoint beside an open transaction that writes.
    pub fn may_checkpoint(&self) -> bool {
        self.pauses.load(Ordering::SeqCst) == 0 && !self.is_staging.load(Ordering::SeqCst)
    }

    /// Tells DuckDB whether the next commit may be a checkpoint.
    pub(super) fn fit_automatic_checkpoints(&self) -> Result<()> {
        let (is_paused, mut was_paused) =
            (self.pauses.load(Ordering::SeqCst) > 0, self.is_duckdb_paused.lock());
        if is_paused != *was_paused {
            let sql = format!("SET checkpoint_threshold = '{}'", if is_paused { "1000TB" } else { "16MiB" });
            self.with_connection(|connection| connection.execute(&sql, []))?;
            *was_paused = is_paused;
        }
        Ok(())
    }

    pub fn wal_bytes(&self) -> u64 {
        self.path.iter().flat_map(|path| beside(path, ".wal").metadata()).map(|wal| wal.len()).sum()
    }

    /// Lets `attach` open the file to read it, in another database of this process.
    pub(in crate::tables) fn admit_reader(&self, attach: impl FnOnce() -> Result<()>) -> Result<()> {
        let open = self.open.read();
        match (&open.as_ref().ok_or_else(|| self.not_open())?.lock, &self.path) {
            (Some(lock), Some(path)) => lock.shared_during(path, attach),
            _ => attach(),
        }
    }

    /// Whether all running queries end within `patience`, for which new ones are held back.
    pub fn has_lull(&self, patience: Duration) -> bool {
        self.open.try_write_for(patience).is_some()
    }

    /// Closes the file, calls `replace`, and opens what has the file's name then. `disconnect` must drop all other connections.
    /// Says no, having done nothing, if queries run for longer than `patience`.
    pub fn replace_file(
        &self,
        patience: Duration,
        disconnect: impl FnOnce(),
        replace: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let (Some(path), Some(mut open)) = (&self.path, self.open.try_write_for(patience)) else {
            return Ok(false);
        };
        self.closing.check()?;
        let mut file = self.file.lock();
        disconnect();
        *open = None;
        let replace = || {
            // It would be replayed into the new file.
            if self.wal_bytes() > 0 {
                bail!(StoreError, "DuckDB could not write its log into {}", path.display());
            }
            replace()
        };
        let outcome = replace();
        let reopened = OpenDatabase::try_open(path, self.mode)
            .and_then(|reopened| reopened.ok_or_else(|| claim::busy(path)))
            .map(|reopened| *open = Some(reopened));
        *file = FileIdentity::of(path).unwrap_or(*file);
        drop((open, file));
        self.forget_settings();
        outcome.and(reopened).map(|()| true)
    }
}
