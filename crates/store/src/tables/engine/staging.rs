//! A second connection that writes: one long transaction, into tables that nobody else sees.

use std::sync::atomic::Ordering;

use duck::Connection;
use model::error::{Result, error};

use super::Engine;
use crate::tables::memory::MemoryNeeds;

/// What is not committed when this is dropped is rolled back.
///
/// The connection itself belongs to the open database, so that reopening that need not wait for a slow input.
pub struct StagingConnection<'a>(&'a Engine);

impl Engine {
    /// For the holder of the writer, and one at a time.
    pub fn begin_staging(&self) -> Result<StagingConnection<'_>> {
        let open = self.open.read();
        let open = open.as_ref().ok_or_else(|| self.not_open())?;
        let connection = open.database.connect()?;
        connection.execute("BEGIN", [])?;
        *open.staging.lock() = Some(connection);
        self.is_staging.store(true, Ordering::SeqCst);
        Ok(StagingConnection(self))
    }
}

impl StagingConnection<'_> {
    pub(in crate::tables) fn run<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let open = self.0.open.read();
        let connection = open.as_ref().ok_or_else(|| self.0.not_open())?.staging.lock();
        work(
            connection
                .as_ref()
                .ok_or_else(|| error!(StoreError, "DuckDB failed meanwhile, and was reopened"))?,
        )
    }

    pub(in crate::tables) fn reserve_memory(&self, bytes: impl FnOnce(&MemoryNeeds) -> usize) -> Result<()> {
        self.0.adjust_memory(|memory| memory.for_staging = bytes(memory))
    }

    /// Shortens the commit, which would do the same while it holds the writer.
    pub fn sync_file(&self) {
        self.0.path.iter().flat_map(std::fs::File::open).for_each(|file| drop(file.sync_data()));
    }

    /// For the holder of the writer, as DuckDB may make it a checkpoint.
    pub fn commit(&self) -> Result<()> {
        self.0.allow_merges(0)?;
        self.0.while_writing(|| self.run(|connection| connection.repeat("COMMIT")))
    }
}

impl Drop for StagingConnection<'_> {
    fn drop(&mut self) {
        if let Some(open) = &*self.0.open.read() {
            open.staging.lock().take();
        }
        self.0.is_staging.store(false, Ordering::SeqCst);
        self.0.memory.lock().for_staging = 0;
    }
}
