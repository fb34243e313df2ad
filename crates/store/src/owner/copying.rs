//! Backups and compactions. Until its next checkpoint, DuckDB changes no block that the file or its log needs, and
//! only appends to the log. So with checkpoints paused, both can be copied while the journal moves and reads go on.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::{Result, bail};

use super::Owner;
use super::turns::wait_for;
use crate::locks::claim::beside;
use crate::locks::file_lock::FileHeader;
use crate::tables::Writer;
use crate::tables::compact::Compaction;
use crate::tables::engine::CheckpointPause;

/// For how long new reads are held back so that running ones end, at first.
const LULL: Duration = Duration::from_millis(20);

impl Owner {
    /// The main file and this many bytes of DuckDB's log have all that was received before.
    pub(crate) fn pause_checkpoints(&self, cancel: &Cancel) -> Result<(CheckpointPause<'_>, u64)> {
        self.sync(cancel)?;
        self.with_writer(cancel, |_| Ok((self.engine.pause_checkpoints(), self.engine.wal_bytes())))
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
        // Reads that always overlap must not put it off for ever.
        let patience = || LULL + start.elapsed() / 100;
        loop {
            while !(self.engine.may_checkpoint() && self.engine.has_lull(patience())) {
                let next_try = Instant::now() + 5 * patience();
                while Instant::now() < next_try {
                    cancel.sleep(LULL)?;
                }
            }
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
            let mut sizes = None;
            let outcome = prepare().and_then(|()| {
                self.engine.replace_file(
                    patience(),
                    || sizes = guard.take().map(Writer::into_sizes),
                    || compaction.replace(),
                )
            });
            if !matches!(outcome, Ok(false)) {
                guard.take();
                // If this fails, the next write tries again, and says why.
                *guard = Writer::load(&self.engine).ok().map(|new| new.with_sizes(sizes.unwrap_or_default()));
            }
            guard.iter().for_each(|writer| self.announce_catalog(writer));
            if outcome? {
                return Ok(());
            }
        }
    }
}
