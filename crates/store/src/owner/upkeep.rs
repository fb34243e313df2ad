//! The thread that moves the journal, applies retention, and keeps the main file current.
//! Whatever fails here is tried again, while recording goes on, and shows in the status.

use std::time::{Duration, Instant};

use journal::JournalPosition;
use model::cancel::Cancel;
use model::clock;
use model::error::Result;

use super::Owner;
use crate::tables::engine::health::Job;
use crate::vacuum;

const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_millis(2500);
/// A backlog that is too small for a whole batch is moved after this long.
const LONGEST_BACKLOG: Duration = Duration::from_secs(5);
/// Bounds how far the main file alone is behind.
const CHECKPOINTS: Duration = Duration::from_secs(600);
/// A checkpoint writes about this much itself, so they come sooner only once the journal has had as much.
const BUSY_BYTES: u64 = 1 << 20;
const BUSY_CHECKPOINTS: Duration = Duration::from_secs(120);
/// A failed checkpoint is tried again after a tick, and then ever less often: each failure makes DuckDB reopen.
const LONGEST_CHECKPOINT_RETRY: Duration = Duration::from_secs(30);

struct Schedule {
    tick_at: Instant,
    moved_at: Instant,
    checkpointed_at: Instant,
    checkpointed_offset: u64,
    checkpoint_retry: Duration,
    rows_at_last_tick: u64,
}

impl Owner {
    pub(super) fn keep_up(&self) -> Result<()> {
        let (now, mut can_move) = (Instant::now(), true);
        let mut schedule = Schedule {
            tick_at: now + TICK,
            moved_at: now,
            checkpointed_at: now,
            checkpointed_offset: 0,
            checkpoint_retry: TICK,
            rows_at_last_tick: 0,
        };
        loop {
            let mut progress = self.progress.lock();
            let may_rest = |progress: &mut super::Progress| {
                !(self.is_stopping() || (can_move && progress.backlog.is_worth_moving()))
            };
            self.upkeep_due.wait_while_until(&mut progress, may_rest, schedule.tick_at);
            drop(progress);
            if self.is_stopping() {
                return Ok(());
            }
            can_move = self.move_if_due(&mut schedule);
            if Instant::now() >= schedule.tick_at {
                self.tick(&mut schedule);
            }
        }
    }

    fn is_move_due(&self) -> bool {
        self.progress.lock().backlog.is_worth_moving()
    }

    /// Says whether moving works.
    fn move_if_due(&self, schedule: &mut Schedule) -> bool {
        let (health, end) = (&self.engine.health, self.progress.lock().backlog.content_end);
        if !self.is_move_due()
            && schedule.moved_at.elapsed() < LONGEST_BACKLOG
            && !health.is_failing(Job::Move)
        {
            return true;
        }
        let moved = self.with_writer(&Cancel::default(), |writer| self.move_batch(writer, end));
        schedule.moved_at = Instant::now();
        let works = health.note(Job::Move, moved.map(drop));
        self.announce(|progress| progress.is_move_failing = !works && !progress.backlog.is_empty());
        works
    }

    /// No job waits for another to work.
    fn tick(&self, schedule: &mut Schedule) {
        let (never, health) = (&Cancel::default(), &self.engine.health);
        let JournalPosition { offset, rows } = self.progress.lock().backlog.end;
        // With nothing coming in, only ages pass, and a read applies them anyway.
        let is_idle = std::mem::replace(&mut schedule.rows_at_last_tick, rows) == rows;
        schedule.tick_at = Instant::now() + if is_idle { IDLE_TICK } else { TICK };
        let between_steps = || {
            self.move_if_due(schedule);
            !self.is_stopping()
        };
        health.note(Job::Retention, self.try_retention(never, between_steps));
        health.note(Job::Totals, self.extend_totals(never, || !self.is_move_due() && !self.is_stopping()));
        let cleaned = self.try_changing_rows().map_or(Ok(()), |_turn| {
            self.with_writer(never, |writer| {
                writer.transact(&self.engine, |transaction| transaction.compact_events())?;
                writer.clean_up(&self.engine)
            })
        });
        health.note(Job::CleanUp, cleaned.and_then(|()| self.engine.fit_memory(self.catalog().sizes)));
        let is_retry = health.is_failing(Job::Checkpoint);
        let usual =
            if offset >= schedule.checkpointed_offset + BUSY_BYTES { BUSY_CHECKPOINTS } else { CHECKPOINTS };
        let pause = if is_retry { schedule.checkpoint_retry } else { usual };
        if self.journal.is_some()
            && schedule.checkpointed_at.elapsed() >= pause
            && self.engine.may_checkpoint()
        {
            let works = health.note(Job::Checkpoint, self.checkpoint(is_retry, never));
            schedule.checkpoint_retry =
                if works { TICK } else { LONGEST_CHECKPOINT_RETRY.min(2 * schedule.checkpoint_retry) };
            (schedule.checkpointed_at, schedule.checkpointed_offset) = (Instant::now(), offset);
        }
    }

    fn checkpoint(&self, is_retry: bool, cancel: &Cancel) -> Result<()> {
        self.with_writer(cancel, |writer| {
            if !(writer.has_changes_since_checkpoint || is_retry) || !self.engine.may_checkpoint() {
                return Ok(());
            }
            let is_complete = self.progress.lock().backlog.is_empty();
            writer.transact(&self.engine, |transaction| {
                let catalog = transaction.edit();
                catalog
                    .journal
                    .iter_mut()
                    .filter(|_| is_complete)
                    .for_each(|mark| mark.complete_until = clock::now());
                catalog.vacuum.wasted(vacuum::WASTE_PER_CHECKPOINT);
                Ok(())
            })?;
            writer.checkpoint(&self.engine)
        })
    }
}
