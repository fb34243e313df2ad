//! Backups and compactions. Until its next checkpoint, DuckDB changes no block that the file or its log needs, and
//! only appends to the log. So with checkpoints paused, both can be copied while the journal moves and reads go on.
//! Where nothing else can read a file that DuckDB has open, as on Windows, it is closed for the time of a plain copy.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::{Result, bail};

use super::Owner;
use super::turns::wait_for;
use crate::backup::copy_file;
use crate::locks::claim::beside;
use crate::locks::file_lock::FileHeader;
use crate::tables::Writer;
use crate::tables::compact::Compaction;

/// For how long new reads are held back so that running ones end, at first.
const LULL: Duration = Duration::from_millis(20);

/// Reads that always overlap must not put off for ever what began at `start`.
fn patience(start: Instant) -> Duration {
    LULL + start.elapsed() / 100
}

impl Owner {
    /// During `copy`, the main file and so many bytes of DuckDB's log have all that was received before.
    pub(crate) fn with_stable_files<T>(
        &self,
        cancel: &Cancel,
        copy: impl FnOnce(u64) -> Result<T>,
    ) -> Result<T> {
        self.sync(cancel)?;
        if self.is_file_exclusive()? {
            let _turn = wait_for(cancel, |pause| self.long_job.try_lock_for(pause))?;
            return self.while_closed(cancel, || copy(0));
        }
        let (_pause, wal_bytes) =
            self.with_writer(cancel, |_| Ok((self.engine.pause_checkpoints(), self.engine.wal_bytes())))?;
        copy(wal_bytes)
    }

    pub(crate) fn backlog_bytes(&self) -> u64 {
        self.progress.lock().backlog.bytes()
    }

    fn is_file_exclusive(&self) -> Result<bool> {
        Ok(self.engine.path.as_deref().map(FileHeader::of).transpose()? == Some(None))
    }

    /// Closes the file once no query runs. The journal goes on taking messages, and reads wait.
    fn while_closed<T>(&self, cancel: &Cancel, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (start, mut work, mut value) = (Instant::now(), Some(work), None);
        loop {
            self.await_lull(start, cancel)?;
            let mut guard = self.lock_writer(cancel)?;
            let run = || work.take().map(|work| work()).transpose().map(|done| value = done);
            self.close_for(&mut guard, Ok(()), patience(start), run)?;
            if let Some(value) = value {
                return Ok(value);
            }
        }
    }

    fn await_lull(&self, start: Instant, cancel: &Cancel) -> Result<()> {
        while !(self.engine.may_checkpoint() && self.engine.has_lull(patience(start))) {
            let next_try = Instant::now() + 5 * patience(start);
            while Instant::now() < next_try {
                cancel.sleep(LULL)?;
            }
        }
        // Reloads the writer, if DuckDB has failed.
        self.with_writer(cancel, |_| Ok(()))
    }

    /// As `Engine::replace_file`, if `prepared`. Unless it says no, the writer is loaded anew.
    fn close_for(
        &self,
        writer: &mut Option<Writer>,
        prepared: Result<()>,
        patience: Duration,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<bool> {
        let mut sizes = None;
        let disconnect = || sizes = writer.take().map(Writer::into_sizes);
        let outcome = prepared.and_then(|()| self.engine.replace_file(patience, disconnect, work));
        if !matches!(outcome, Ok(false)) {
            writer.take();
            // If this fails, the next write tries again, and says why.
            *writer = Writer::load(&self.engine).ok().map(|new| new.with_sizes(sizes.unwrap_or_default()));
        }
        writer.iter().for_each(|writer| self.announce_catalog(writer));
        outcome
    }

    /// Returns the bytes freed. Until the last moment, the old file takes the journal and answers reads.
    pub(crate) fn compact(&self, cancel: &Cancel) -> Result<i64> {
        let Some(path) = &self.engine.path else { return Ok(0) };
        let size = || -> u64 {
            ["", ".wal"]
                .iter()
                .flat_map(|suffix| beside(path, suffix).metadata())
                .map(|file| file.len())
                .sum()
        };
        let (cancel, _hooks) = &self.engine.until_closing(cancel);
        let _turn = wait_for(cancel, |pause| self.long_job.try_lock_for(pause))?;
        let before = size();
        self.sync(cancel)?;
        self.apply_retention(cancel)?;
        self.rewrite_parts(cancel);
        let _frozen = self.freezing_rows(cancel)?;
        self.keeps_journal.store(true, Ordering::SeqCst);
        let outcome =
            self.copy_tables(path, cancel).and_then(|compaction| self.switch_to(path, &compaction, cancel));
        self.keeps_journal.store(false, Ordering::SeqCst);
        outcome.map(|()| before.saturating_sub(size()) as i64)
    }

    fn copy_tables(&self, path: &Path, cancel: &Cancel) -> Result<Compaction> {
        let compaction = Compaction::begin(path)?;
        let copier = compaction.copier(&self.engine)?;
        if self.is_file_exclusive()? {
            self.transact(cancel, |transaction| transaction.drop_abandoned_tables())?;
            copier.attach_duplicate(cancel, |to, cancel| {
                self.while_closed(cancel, || copy_file(path, to, u64::MAX, cancel))
            })?;
            return copier.copy(cancel).map(|()| compaction);
        }
        let attach = |writer: &mut Writer| {
            // A backup may be running.
            if !self.engine.may_checkpoint() {
                return Ok(None);
            }
            writer.transact(&self.engine, |transaction| transaction.drop_abandoned_tables())?;
            writer.checkpoint_without_merging(&self.engine)?;
            copier.attach(&self.engine)?;
            Ok(Some((self.engine.pause_checkpoints(), FileHeader::of(path)?)))
        };
        let (_pause, header) = loop {
            match self.with_writer(cancel, attach)? {
                Some(paused) => break paused,
                None => cancel.sleep(LULL)?,
            }
        };
        copier.copy(cancel)?;
        if FileHeader::of(path)? != header {
            bail!(StoreError, "DuckDB failed during the compaction, so the store was left as it is");
        }
        Ok(compaction)
    }

    /// Brings the copy up to date from the journal, and puts it in the old file's place once no query runs.
    fn switch_to(&self, path: &Path, compaction: &Compaction, cancel: &Cancel) -> Result<()> {
        let start = Instant::now();
        loop {
            self.await_lull(start, cancel)?;
            let mut copy = compaction.open()?;
            // Most of the work, before readers have to wait for the rest.
            for _ in 0..3 {
                let end = self.progress.lock().backlog.end;
                while copy.writer.catalog.moved().offset < end.offset {
                    cancel.check()?;
                    self.move_toward(&copy.engine, &mut copy.writer, end)?;
                }
                copy.writer.checkpoint(&copy.engine)?;
            }
            // Reloads the writer, if DuckDB has failed.
            self.with_writer(cancel, |_| Ok(()))?;
            // The old file's space is given back when this is closed, which takes a while.
            let _old_file = File::open(path);
            let mut guard = self.lock_writer(cancel)?;
            let Some(writer) = guard.as_mut().filter(|_| self.engine.may_checkpoint()) else { continue };
            let prepare = || {
                let end = self.progress.lock().backlog.end;
                while writer.catalog.moved().offset < end.offset {
                    self.move_into_store(writer, end)?;
                }
                while copy.writer.catalog.moved().offset < end.offset {
                    self.move_toward(&copy.engine, &mut copy.writer, end)?;
                }
                copy.finish(writer, &self.engine)?;
                writer.checkpoint_without_merging(&self.engine)
            };
            let prepared = prepare();
            if self.close_for(&mut guard, prepared, patience(start), || compaction.replace())? {
                return Ok(());
            }
        }
    }
}
