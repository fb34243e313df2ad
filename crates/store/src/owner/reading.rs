//! What a read sees: the tables and the journal's tail. So it need not wait for whatever holds the writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::Result;

use super::Owner;
use super::turns::wait_for;
use crate::catalog::Catalog;
use crate::tables::{Read, TailRows};

/// A longer tail is not held in memory, so a read waits for it to be moved.
const MOST_TAIL_BYTES: u64 = 64 << 20;
/// A tail of this many rows slows each read, so it is moved early.
const SLOW_TAIL_ROWS: u64 = 4096;
/// Beside a longer turn at the writer, a read does without retention.
const SHORT_TURN: Duration = Duration::from_millis(250);

impl Owner {
    /// The catalog with all that was received. Without a `stash`, the reader may ask about any, and about events.
    pub(crate) fn prepare_read(&self, stash: Option<&str>, cancel: &Cancel) -> Result<Arc<Catalog>> {
        let (asked_at, _reader) = (Instant::now(), self.readers.read_recursive());
        let is_unlimited = |name| self.catalog().stash(name).is_ok_and(|stash| !stash.has_retention());
        if !stash.is_some_and(is_unlimited) {
            let mut began = wait_for(cancel, |pause| self.last_preparation.try_lock_for(pause))?;
            // One turn serves all readers that came before it.
            if *began <= asked_at && self.is_writer_free_soon() {
                let now = Instant::now();
                self.sync(cancel)?;
                self.try_retention(cancel, || false)?;
                *began = now;
            }
            if *began > asked_at {
                return Ok(self.catalog());
            }
        }
        self.await_journal(cancel)?;
        match self.tail(|_| false) {
            Some((catalog, _)) => Ok(catalog),
            None => self.catch_up(cancel).map(|()| self.catalog()),
        }
    }

    fn is_writer_free_soon(&self) -> bool {
        let taken_at = *self.writer_taken_at.lock();
        self.writer.try_lock_until(taken_at.unwrap_or_else(Instant::now) + SHORT_TURN).is_some()
    }

    /// `None` if the tables have all that `read` asks for.
    pub(crate) fn tail_for(&self, read: &Read, cancel: &Cancel) -> Result<Option<TailRows>> {
        if !read.reaches_beyond(&self.catalog()) {
            return Ok(None);
        }
        match self.tail(|catalog| !read.reaches_beyond(catalog)) {
            Some((_, rows)) => Ok(Some(rows).filter(|rows| rows.has_any_topic(read.topics()))),
            None => self.catch_up(cancel).map(|()| None),
        }
    }

    /// All that the journal has, or less if that `suffices`. `None` if only moving it can tell.
    fn tail(&self, suffices: impl Fn(&Catalog) -> bool) -> Option<(Arc<Catalog>, TailRows)> {
        let (mut tail, mut progress) = (self.tail.lock(), self.progress.lock());
        let (stored, importing) = (progress.catalog.clone(), progress.importing.clone());
        let (end, bytes) = (progress.backlog.end, progress.backlog.bytes());
        if end.rows.saturating_sub(progress.backlog.start.rows) >= SLOW_TAIL_ROWS {
            progress.backlog.is_hurried = true;
            self.upkeep_due.notify_one();
        }
        drop(progress);
        tail.follow(&stored);
        if !suffices(&tail.catalog) && bytes <= MOST_TAIL_BYTES {
            // The files may be gone by now, if their rows have just been moved.
            tail.extend(importing.as_deref(), self.frames_before(end)).ok();
        }
        let is_enough = tail.end.offset >= end.offset || suffices(&tail.catalog);
        is_enough.then(|| (tail.catalog.clone(), tail.rows.clone()))
    }
}
