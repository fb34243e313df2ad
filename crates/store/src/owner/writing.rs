//! Everything that commits to DuckDB takes short turns at the one writer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::cancel::{Cancel, POLL};
use model::clock;
use model::error::{Kind, Result};
use parking_lot::MutexGuard;
use process::log::{Level, log};

use super::Owner;
use super::turns::wait_for;
use crate::locks::claim::index_folder;
use crate::moving;
use crate::tables::engine::{Engine, closed};
use crate::tables::snapshots::Repeats;
use crate::tables::{Notes, Transaction, Writer, retention, totals};
use journal::ForwardStep;
use journal::{Frame, JournalPosition, JournalReader};

/// For how long a reader tries to move the journal before it reports why that fails.
const MOVE_PATIENCE: Duration = Duration::from_secs(3);
const MOVE_RETRY: Duration = Duration::from_millis(200);

impl Owner {
    pub(super) fn lock_writer(&self, cancel: &Cancel) -> Result<MutexGuard<'_, Option<Writer>>> {
        let guard = wait_for(cancel, |pause| self.writer.try_lock_for(pause))?;
        if self.engine.is_closing() { Err(closed()) } else { Ok(guard) }
    }

    /// Reopens DuckDB first, if it has failed.
    pub(super) fn with_writer<T>(
        &self,
        cancel: &Cancel,
        work: impl FnOnce(&mut Writer) -> Result<T>,
    ) -> Result<T> {
        let mut guard = self.lock_writer(cancel)?;
        let mut writer = guard
            .take()
            .map_or_else(|| self.engine.recover().and_then(|()| Writer::load(&self.engine)), Ok)?;
        *self.writer_taken_at.lock() = Some(Instant::now());
        let outcome = work(&mut writer);
        self.writer_taken_at.lock().take();
        self.announce_catalog(&writer);
        // A commit that reports a failure may still have happened, so the writer's state is read again.
        *guard =
            Some(writer).filter(|_| !outcome.as_ref().is_err_and(|error| error.kind == Kind::StoreError));
        // A thread that waits goes first.
        MutexGuard::unlock_fair(guard);
        outcome
    }

    pub(super) fn announce_catalog(&self, writer: &Writer) {
        let moved = writer.catalog.journal.map(|mark| mark.moved);
        let (mut has_moved, earlier) = (false, self.catalog());
        self.announce(|progress| {
            progress.catalog = writer.catalog.clone();
            if let Some(moved) = moved.filter(|moved| *moved != progress.backlog.start) {
                progress.backlog.moved_to(moved);
                has_moved = true;
            }
        });
        if let Some(mut tail) = has_moved.then(|| self.tail.try_lock()).flatten() {
            *tail = moving::Tail::default();
        }
        if let Some(journal) =
            self.journal.as_ref().filter(|_| has_moved && !self.keeps_journal.load(Ordering::SeqCst))
        {
            journal.trim(writer.catalog.moved().offset);
        }
        // What a user deletes must not stay on the disk in the index.
        for (name, stash) in earlier.stashes.iter().filter(|_| !Arc::ptr_eq(&earlier, &writer.catalog)) {
            let is_kept = |id| writer.catalog.stashes.get(name).is_some_and(|now| now.index.has(id));
            for entry in stash.index.0.iter().filter(|entry| !is_kept(entry.id)) {
                self.engine.path.iter().for_each(|store| index_folder(store).remove(entry.id));
            }
        }
    }

    pub(crate) fn transact<T>(
        &self,
        cancel: &Cancel,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.with_writer(cancel, |writer| writer.transact(&self.engine, work))
    }

    /// Reopens DuckDB if it has failed, and says whether it had.
    pub(crate) fn revive(&self, cancel: &Cancel) -> Result<bool> {
        if self.engine.is_closing() || self.engine.is_usable() {
            return Ok(false);
        }
        self.writer.lock().take();
        self.with_writer(cancel, |_| Ok(true))
    }

    /// Moves one batch, unless the tables have reached `offset`. Says whether it did.
    pub(super) fn move_batch(&self, writer: &mut Writer, offset: u64) -> Result<bool> {
        if writer.catalog.moved().offset >= offset {
            return Ok(false);
        }
        let end = self.progress.lock().backlog.end;
        self.move_into_store(writer, end).map(|()| true)
    }

    /// Gives the first intact frame from an offset on. What lies beyond `end` may be written but not yet synced.
    pub(super) fn frames_before(
        &self,
        end: JournalPosition,
    ) -> impl FnMut(u64) -> Result<Option<Frame>> + Send {
        let mut reader = self.journal.clone().map(JournalReader::new);
        move |offset| {
            let recent = self.progress.lock().backlog.frame_at(offset);
            let frame = match &mut reader {
                Some(reader) if recent.is_none() && offset < end.offset => reader.next_from(offset)?,
                _ => recent,
            };
            Ok(frame.filter(|frame| frame.start.offset < end.offset))
        }
    }

    /// Moves one batch, which does not reach beyond `end`, into the store or a copy of it.
    pub(super) fn move_toward(
        &self,
        engine: &Engine,
        writer: &mut Writer,
        end: JournalPosition,
    ) -> Result<Repeats> {
        let next_from = self.frames_before(end);
        writer.transact(engine, |transaction| match moving::move_batch(transaction, next_from)? {
            Some(repeats) => Ok(repeats),
            None => moving::skip_to(transaction, end, clock::now()).map(|()| Default::default()),
        })
    }

    pub(super) fn move_into_store(&self, writer: &mut Writer, end: JournalPosition) -> Result<()> {
        let repeats = self.move_toward(&self.engine, writer, end)?;
        let mut progress = self.progress.lock();
        repeats
            .into_iter()
            .for_each(|(counter, count)| *progress.repeats.entry(counter).or_default() += count);
        if std::mem::take(&mut progress.is_move_failing) {
            log(Level::Info, "DuckDB takes messages again".into());
        }
        Ok(())
    }

    /// Moves all that the journal has now.
    pub(super) fn catch_up(&self, cancel: &Cancel) -> Result<()> {
        let (end, mut failing_since) = (self.progress.lock().backlog.content_end, None);
        while self.progress.lock().backlog.start.offset < end {
            cancel.check()?;
            let mut progress = self.progress.lock();
            // Whole batches are left to the one thread, as each that moves them keeps their memory.
            if progress.backlog.is_worth_moving() && !progress.is_move_failing && !self.is_stopping() {
                progress.state.failure.clone().map_or(Ok(()), Err)?;
                self.progressed.wait_for(&mut progress, POLL);
                continue;
            }
            drop(progress);
            match self.with_writer(cancel, |writer| self.move_batch(writer, end)) {
                Ok(_) => failing_since = None,
                Err(error) if error.kind != Kind::StoreError => return Err(error),
                Err(error) if failing_since.get_or_insert_with(Instant::now).elapsed() > MOVE_PATIENCE => {
                    return Err(error.context(
                        "the newest messages are safe in the journal, but DuckDB cannot take them",
                    ));
                }
                Err(_) => cancel.sleep(MOVE_RETRY)?,
            }
        }
        Ok(())
    }

    /// Does nothing while tables are copied.
    pub(super) fn extend_totals(&self, cancel: &Cancel, may_go_on: impl Fn() -> bool) -> Result<()> {
        while totals::next_step(&self.catalog()).is_some() && may_go_on() {
            cancel.check()?;
            let Some(_turn) = self.try_changing_rows() else { break };
            let _step = self.taking_a_step();
            self.transact(cancel, totals::step)?;
        }
        Ok(())
    }

    /// Applies all that is due, however long that takes.
    pub(crate) fn apply_retention(&self, cancel: &Cancel) -> Result<()> {
        let _turn = self.changing_rows(cancel)?;
        self.trim(cancel, || true)
    }

    /// Applies one step, and more for as long as `may_go_on`. It does nothing beside a longer trim, or while tables are copied.
    pub(super) fn try_retention(&self, cancel: &Cancel, may_go_on: impl FnMut() -> bool) -> Result<()> {
        match self.try_changing_rows() {
            Some(_turn) if !self.long_trims.is_locked() => self.trim(cancel, may_go_on),
            _ => Ok(()),
        }
    }

    fn trim(&self, cancel: &Cancel, mut may_go_on: impl FnMut() -> bool) -> Result<()> {
        let is_limited = self.catalog().stashes.values().any(|stash| stash.has_retention());
        if !is_limited || !self.transact(cancel, retention::apply)? {
            return Ok(());
        }
        let _long = self.long_trims.read();
        while may_go_on() {
            cancel.check()?;
            let _step = self.taking_a_step();
            if !self.transact(cancel, retention::apply)? {
                break;
            }
        }
        Ok(())
    }

    /// A move goes into the journal, as there is one for each round trip.
    pub(crate) fn step_forward(
        &self,
        stash: &str,
        name: &str,
        step: ForwardStep,
        cancel: &Cancel,
    ) -> Result<()> {
        if let ForwardStep::Move(mark) = step {
            self.enqueue(|queue| queue.move_forward(stash, name, mark));
            return self.await_journal(cancel);
        }
        self.sync(cancel)?;
        self.transact(cancel, |transaction| transaction.edit().step_forward(stash, name, step))
    }

    pub fn save_note(&self, key: String, value: String, cancel: &Cancel) -> Result<()> {
        self.transact(cancel, |transaction| {
            transaction.note(key, value);
            Ok(())
        })
    }

    /// The notes, with all that was queued for them.
    pub fn notes(&self, cancel: &Cancel) -> Result<Notes> {
        self.sync(cancel)?;
        self.with_writer(cancel, |writer| Ok(writer.notes.clone()))
    }
}
