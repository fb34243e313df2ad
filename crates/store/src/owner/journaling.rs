//! Turning the queue into group commits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::error::{Result, bail};

use super::Owner;
use journal::Event;
use journal::{Appender, JournalPosition};

/// How long rows that nobody waits for may gather.
const LINGER: Duration = Duration::from_millis(20);
/// An empty frame after so long without one bounds how well a kill can be dated.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// Where syncs take longer, the time to wake a thread does not matter, and no connection may be held up by one.
const QUICK_SYNC: Duration = Duration::from_millis(1);

/// Whoever holds this writes the next frame.
pub(super) struct Committer {
    /// `None` for a store in memory.
    appender: Option<Appender>,
    end: JournalPosition,
    last_sync: Duration,
}

impl Committer {
    pub fn new(appender: Option<Appender>) -> Self {
        Self { appender, end: JournalPosition::default(), last_sync: Duration::MAX }
    }
}

impl Owner {
    pub(super) fn write_journal(&self) -> Result<()> {
        loop {
            let mut progress = self.progress.lock();
            self.progressed
                .wait_while(&mut progress, |progress| progress.backlog.is_full() && !self.is_stopping());
            let has_begun = progress.backlog.end.offset > 0;
            drop(progress);
            let mut queue = self.queue.lock();
            let beat_at = Instant::now() + HEARTBEAT;
            self.queued.wait_while_until(
                &mut queue,
                |queue| queue.is_empty() && !self.is_stopping(),
                beat_at,
            );
            let is_awaited = || self.followers.load(Ordering::SeqCst) > 0 || self.is_stopping();
            self.queued.wait_while_for(
                &mut queue,
                |queue| !queue.is_empty() && !queue.is_worth_committing() && !is_awaited(),
                LINGER,
            );
            let is_empty = queue.is_empty();
            drop(queue);
            if is_empty && self.is_stopping() {
                self.committer.lock().take();
                return Ok(());
            }
            if !is_empty || (has_begun && Instant::now() >= beat_at) {
                self.commit(&mut self.committer.lock())?;
            }
        }
    }

    /// Follows a step that set `Queue::is_committed_by_caller`. A small group that is waited for is committed on
    /// this thread: handing it over and back takes as long as the sync, and a 3.1.1 broker sends nothing meanwhile.
    pub fn commit_or_hand_over(&self) {
        let queue = self.queue.lock();
        let (is_empty, is_small_and_urgent) = (queue.is_empty(), queue.urgent && queue.is_small());
        drop(queue);
        if is_empty {
            return;
        }
        let is_quick = |committer: &Option<Committer>| {
            committer.as_ref().is_some_and(|committer| committer.last_sync < QUICK_SYNC)
        };
        let may_commit = is_small_and_urgent && !self.progress.lock().backlog.is_full();
        match may_commit.then(|| self.committer.try_lock()).flatten().filter(|committer| is_quick(committer))
        {
            Some(mut committer) => self.commit(&mut committer).unwrap_or_else(|error| self.fail(error)),
            None => _ = self.queued.notify_one(),
        }
    }

    /// After a failure there is no committer, so nothing more is written.
    fn commit(&self, slot: &mut Option<Committer>) -> Result<()> {
        let Some(mut committer) = slot.take() else {
            bail!(StoreError, "an earlier write to the journal failed")
        };
        let mut queue = self.queue.lock();
        let (was_full, commit, entry) = (queue.is_full(), queue.next_commit(), queue.take());
        drop(queue);
        if was_full {
            self.state.send_modify(|_| {});
        }
        let (snapshot_commit, started) = (entry.may_repeat.then_some(commit), Instant::now());
        let changes_gaps = entry.facts.events.iter().any(Event::bears_on_gaps);
        let (frame, routes) = entry.seal(self.journal_id, committer.end)?;
        committer.appender.as_mut().map_or(Ok(()), |appender| appender.append(&frame))?;
        *slot = Some(Committer { end: frame.end(), last_sync: started.elapsed(), ..committer });
        self.announce(|progress| {
            progress.backlog.push(frame, routes, snapshot_commit);
            if changes_gaps {
                progress.backlog.note_gap_change();
            }
            progress.state.durable = commit;
        });
        Ok(())
    }
}
