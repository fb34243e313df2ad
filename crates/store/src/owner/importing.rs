//! Imports. The writer is not held while the input is read, so the journal moves and reads go on.

use arrow_array::RecordBatch;
use model::cancel::Cancel;
use model::error::Result;
use parking_lot::MutexGuard;
use process::log::{Level, log};

use super::Owner;
use super::turns::wait_for;
use crate::moving::{BATCH_BYTES, BATCH_ROWS};
use crate::tables::engine::StagingConnection;
use crate::tables::staging::{self, Rewritten, StagedRows};
use crate::tables::{Transaction, Writer};
use process::space::sparing_space;

/// An import that is too large for one turn at the writer.
struct LargeImport<'a> {
    rows: StagedRows,
    staging: StagingConnection<'a>,
    turn: MutexGuard<'a, ()>,
}

impl Owner {
    /// Appends all that `read` hands over, or nothing. The rows follow all that was received before the last of them.
    pub(crate) fn import<T>(
        &self,
        stash: &str,
        cancel: &Cancel,
        read: impl FnOnce(&mut dyn FnMut(&RecordBatch) -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        if self.catalog().stash(stash).is_err() {
            self.sync(cancel)?;
            self.catalog().stash(stash)?;
        }
        let (mut waiting, mut rows, mut bytes, mut large) = (Vec::new(), 0, 0, None);
        let value = read(&mut |batch| {
            waiting.extend((batch.num_rows() > 0).then(|| batch.clone()));
            if large.is_none() {
                (rows, bytes) =
                    (rows + batch.num_rows(), bytes + columns::row_sizes(batch).iter().sum::<usize>());
                if rows > BATCH_ROWS || bytes > BATCH_BYTES {
                    large = Some(self.begin_large_import(stash, cancel)?);
                }
            }
            let Some(LargeImport { rows, staging, .. }) = &mut large else { return Ok(()) };
            waiting.drain(..).try_for_each(|batch| rows.append(staging, &batch))
        })?;
        match large {
            Some(large) => self.end_large_import(stash, large, cancel)?,
            None => self.renumber(stash, cancel, |transaction| {
                waiting
                    .iter()
                    .try_for_each(|rows| transaction.append([(stash, rows.num_rows())].into_iter(), rows))
            })?,
        }
        // The rows are committed, and totals only save time.
        self.extend_totals(cancel, || true).ok();
        Ok(value)
    }

    fn begin_large_import(&self, stash: &str, cancel: &Cancel) -> Result<LargeImport<'_>> {
        let turn = wait_for(cancel, |pause| self.long_job.try_lock_for(pause))?;
        self.sync(cancel)?;
        let staging = self.begin_staging(cancel)?;
        Ok(LargeImport { rows: StagedRows::new(stash, self.catalog().stash(stash)?), staging, turn })
    }

    fn begin_staging(&self, cancel: &Cancel) -> Result<StagingConnection<'_>> {
        self.with_writer(cancel, |writer| {
            writer.transact(&self.engine, |transaction| transaction.drop_abandoned_tables())?;
            self.engine.begin_staging()
        })
    }

    fn end_large_import(&self, stash: &str, import: LargeImport, cancel: &Cancel) -> Result<()> {
        let LargeImport { rows, staging, turn } = import;
        staging.sync_file();
        self.with_next_seqs(stash, cancel, |writer| {
            rows.check_stash(&writer.catalog)?;
            staging.commit()?;
            writer.transact(&self.engine, |transaction| transaction.add_staged(&rows))
        })?;
        drop(staging);
        // The rows are committed, so nothing from here on fails the import.
        self.rewrite_parts(cancel);
        drop(turn);
        // It is more than a read would apply.
        self.apply_retention(cancel).ok();
        Ok(())
    }

    /// Runs a transaction that gives out or skips `seq`s of `stash`, after all that was received before it.
    pub(crate) fn renumber(
        &self,
        stash: &str,
        cancel: &Cancel,
        work: impl FnOnce(&mut Transaction) -> Result<()>,
    ) -> Result<()> {
        let _turn = self.changing_rows(cancel)?;
        self.with_next_seqs(stash, cancel, |writer| writer.transact(&self.engine, work))
    }

    fn with_next_seqs(
        &self,
        stash: &str,
        cancel: &Cancel,
        work: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        self.sync(cancel)?;
        self.with_writer(cancel, |writer| {
            // Followers may have seen the rows up to here, with the `seq` that they get if they go first.
            let mut progress = self.progress.lock();
            progress.importing = Some(stash.to_owned());
            let end = progress.backlog.end.offset;
            drop(progress);
            let import = || {
                while self.move_batch(writer, end)? {}
                work(writer)
            };
            let outcome = import();
            self.announce_catalog(writer);
            self.announce(|progress| progress.importing = None);
            outcome
        })
    }

    /// Keeps the tables few and their `seq` plain, which only saves time. The caller holds `long_job`.
    pub(super) fn rewrite_parts(&self, cancel: &Cancel) {
        let rewrite = |cancel: &Cancel| {
            let _frozen = self.freezing_rows(cancel)?;
            loop {
                let staging = self.begin_staging(cancel)?;
                let Some(rewritten) = Rewritten::next(&staging, &self.catalog().parts, cancel)? else {
                    return Ok(());
                };
                staging.sync_file();
                self.with_writer(cancel, |writer| {
                    staging.commit()?;
                    writer.transact(&self.engine, |transaction| transaction.put_in_place(rewritten))
                })?;
            }
        };
        let outcome = match &self.engine.path {
            _ if !staging::may_need_rewriting(&self.catalog().parts) => Ok(()),
            Some(path) => sparing_space(process::files::folder_of(path), "a copy", cancel, rewrite),
            None => rewrite(cancel),
        };
        if let Some(error) = outcome.err().filter(|_| !cancel.is_cancelled()) {
            log(Level::Warning, format!("reads may be slower until the next compaction: {error}"));
        }
    }
}
