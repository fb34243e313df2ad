//! Waiting for a stash's next messages. Those that have only just arrived come straight from the journal.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use arrow_array::StringArray;
use columns::{Builder, Table};
use model::cancel::{Cancel, POLL};
use model::error::Result;

use super::Owner;
use crate::catalog::Catalog;
use journal::{Entry, Frame};

pub enum Arrival {
    /// The tables have whatever there is.
    Stored(Arc<Catalog>),
    /// Every row that follows, up to the last of these.
    Journaled(Table),
}

impl Owner {
    /// Returns as soon as `stash` has passed `after`, and at the latest after `timeout`.
    pub(crate) fn await_seq(
        &self,
        stash: &str,
        after: i64,
        timeout: Duration,
        from_journal: bool,
        takes_unsynced: bool,
        cancel: &Cancel,
    ) -> Result<Arrival> {
        let counts = [(&self.followers, 1), (&self.followers_of_synced, usize::from(!takes_unsynced))];
        counts.iter().for_each(|(count, step)| _ = count.fetch_add(*step, Ordering::SeqCst));
        let wait = || {
            if !takes_unsynced && self.queue.lock().sync_due.is_some() {
                self.await_journal(cancel)?;
            }
            self.await_arrival(stash, after, Instant::now() + timeout, from_journal, cancel)
        };
        let arrival = wait();
        counts.iter().for_each(|(count, step)| _ = count.fetch_sub(*step, Ordering::SeqCst));
        arrival
    }

    fn await_arrival(
        &self,
        stash: &str,
        after: i64,
        deadline: Instant,
        from_journal: bool,
        cancel: &Cancel,
    ) -> Result<Arrival> {
        let (commit, mut is_last_look) = (self.queue.lock().next_commit(), false);
        // It need not wait for more, now that there is a follower.
        self.queued.notify_one();
        let mut progress = self.progress.lock();
        loop {
            progress.state.failure.clone().map_or(Ok(()), Err)?;
            let stored = progress.catalog.stashes.get(stash).map(|stash| stash.last_seq);
            let Some(stored) = stored.filter(|stored| *stored <= after && !is_last_look) else {
                return Ok(Arrival::Stored(progress.catalog.clone()));
            };
            cancel.check()?;
            let is_all_journaled = progress.written >= commit || progress.backlog.is_full();
            is_last_look = is_all_journaled && Instant::now() >= deadline;
            let is_numbered = progress.importing.as_deref() != Some(stash);
            match progress.backlog.frames_after(stash, after - stored).filter(|_| is_numbered) {
                Some((frames, _)) if frames.is_empty() => {}
                Some((frames, before)) if from_journal => {
                    drop(progress);
                    return rows(stash, &frames, stored + before, after).map(Arrival::Journaled);
                }
                // An import is being committed.
                _ if progress.importing.is_some() => {}
                _ => {
                    parking_lot::MutexGuard::unlocked(&mut progress, || self.catch_up(cancel))?;
                    continue;
                }
            }
            if !is_last_look {
                let step = Instant::now() + POLL;
                self.progressed
                    .wait_until(&mut progress, if is_all_journaled { deadline.min(step) } else { step });
            }
        }
    }
}

/// The rows of `stash` in `frames` that come after `after`. The first of its rows there follows `seq`.
fn rows(stash: &str, frames: &[Frame], mut seq: i64, after: i64) -> Result<Table> {
    let mut rows = Builder::default();
    for frame in frames {
        let mut entry = Entry::of(frame)?;
        while let Some(row) = entry.next_row()? {
            if *row.route.stash == *stash {
                seq += 1;
                if seq > after {
                    rows.push_with(&row.route.connection, row.topic, row.payload, row.rest);
                }
            }
        }
    }
    let names = StringArray::new_repeated(stash, rows.len());
    columns::numbered(names, (after + 1..=seq).collect(), &rows.finish()?).map(Table::of)
}
