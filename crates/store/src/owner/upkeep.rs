//! The thread that moves the journal, applies retention, and keeps the main file current.
//! Whatever fails here is tried again, while recording goes on.

use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::clock;
use model::error::Result;
use process::log::{Level, log};

use super::Owner;
use crate::vacuum;

const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_millis(2500);
/// A backlog that is too small for a whole batch is moved after this long.
const LONGEST_BACKLOG: Duration = Duration::from_secs(5);
/// Bounds how far the main file alone is behind.
const CHECKPOINTS: Duration = Duration::from_secs(120);

struct Schedule {
    tick_at: Instant,
    moved_at: Instant,
    checkpointed_at: Instant,
    rows_at_last_tick: u64,
}

impl Owner {
    pub(super) fn keep_up(&self) -> Result<()> {
        let (now, mut last_error) = (Instant::now(), None);
        let mut schedule =
            Schedule { tick_at: now + TICK, moved_at: now, checkpointed_at: now, rows_at_last_tick: 0 };
        loop {
            let mut progress = self.progress.lock();
            let may_rest = |progress: &mut super::Progress| {
                (last_error.is_some() || !progress.backlog.is_worth_moving()) && !self.is_stopping()
            };
            self.upkeep_due.wait_while_until(&mut progress, may_rest, schedule.tick_at);
            drop(progress);
            if self.is_stopping() {
                return Ok(());
            }
            let error = self.do_what_is_due(&mut schedule).err();
            if let Some(error) = &error {
                schedule.tick_at = Instant::now() + TICK;
                self.announce(|progress| progress.is_move_failing = !progress.backlog.is_empty());
                if last_error.is_none() {
                    log(
                        Level::Warning,
                        format!("DuckDB has failed; recording goes on into the journal: {error}"),
                    );
                }
            }
            last_error = error;
        }
    }

    fn is_move_due(&self) -> bool {
        self.progress.lock().backlog.is_worth_moving()
    }

    fn do_what_is_due(&self, schedule: &mut Schedule) -> Result<()> {
        let (never, end) = (&Cancel::default(), self.progress.lock().backlog.end);
        if self.is_move_due() || schedule.moved_at.elapsed() >= LONGEST_BACKLOG {
            self.with_writer(never, |writer| self.move_batch(writer, end.offset))?;
            schedule.moved_at = Instant::now();
        }
        if Instant::now() < schedule.tick_at {
            return Ok(());
        }
        // With nothing coming in, only ages pass, and a read applies them anyway.
        let is_idle = std::mem::replace(&mut schedule.rows_at_last_tick, end.rows) == end.rows;
        schedule.tick_at = Instant::now() + if is_idle { IDLE_TICK } else { TICK };
        self.apply_retention(never)?;
        self.extend_totals(never, || !self.is_move_due() && !self.is_stopping())?;
        self.with_writer(never, |writer| {
            writer.transact(&self.engine, |transaction| transaction.compact_events())?;
            writer.clean_up(&self.engine)
        })?;
        if self.journal.is_some() && schedule.checkpointed_at.elapsed() >= CHECKPOINTS {
            self.checkpoint(never)?;
            schedule.checkpointed_at = Instant::now();
        }
        self.engine.fit_memory(self.catalog().sizes)
    }

    fn checkpoint(&self, cancel: &Cancel) -> Result<()> {
        self.with_writer(cancel, |writer| {
            if !writer.has_changes_since_checkpoint {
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
