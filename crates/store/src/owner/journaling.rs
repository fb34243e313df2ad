//! Turning the queue into group commits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::error::{Result, bail};

use super::Owner;
use journal::Event;
use journal::{Appender, JournalPosition};

/// How long rows that nobody waits for may gather.
const LINGER: Duration = Duration::from_millis(20);
/// What nobody waits for is written at once, which outlasts a kill, and synced at most so often.
const UNHURRIED_SYNCS: Duration = Duration::from_secs(1);
/// An empty frame after so long without one bounds how well a kill can be dated. The time doubles while nothing comes.
const HEARTBEAT: Duration = Duration::from_secs(5);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(60);
/// After a sync this slow, the next waits for a tenth of its time. So it also takes what a broker sends in answer to
/// the acknowledgements, which would otherwise split the broker's window between two syncs.
const SLOW_SYNC: Duration = Duration::from_millis(5);
/// Where syncs take longer, the time to wake a thread does not matter, and no connection may be held up by one.
const QUICK_SYNC: Duration = Duration::from_millis(1);

#[derive(PartialEq)]
enum Occasion {
    Queued,
    Awaited,
    Heartbeat,
}

/// Whoever holds this writes the next frame.
pub(super) struct Committer {
    /// `None` for a store in memory.
    appender: Option<Appender>,
    end: JournalPosition,
    last_sync: Duration,
    synced_at: Instant,
}

impl Committer {
    pub fn new(appender: Option<Appender>) -> Self {
        Self {
            appender,
            end: JournalPosition::default(),
            last_sync: Duration::MAX,
            synced_at: Instant::now(),
        }
    }
}

impl Owner {
    pub(super) fn write_journal(&self) -> Result<()> {
        let (mut heartbeat, mut gather_until) = (HEARTBEAT, Instant::now());
        loop {
            let mut progress = self.progress.lock();
            self.progressed
                .wait_while(&mut progress, |progress| progress.backlog.is_full() && !self.is_stopping());
            let has_begun = progress.backlog.end.offset > 0;
            drop(progress);
            let mut queue = self.queue.lock();
            let due_at = queue.sync_due.unwrap_or(Instant::now() + heartbeat);
            self.queued.wait_while_until(
                &mut queue,
                |queue| !queue.needs_commit() && !self.is_stopping(),
                due_at,
            );
            let is_awaited = || self.followers.load(Ordering::SeqCst) > 0 || self.is_stopping();
            self.queued.wait_while_for(
                &mut queue,
                |queue| !queue.is_empty() && !queue.is_worth_committing() && !is_awaited(),
                LINGER,
            );
            self.queued.wait_while_until(&mut queue, |queue| !queue.is_large(), gather_until);
            let is_idle = queue.is_empty() && queue.sync_due.is_none();
            drop(queue);
            if is_idle && self.is_stopping() {
                self.committer.lock().take();
                return Ok(());
            }
            if !is_idle || (has_begun && Instant::now() >= due_at) {
                let started = Instant::now();
                self.commit(
                    &mut self.committer.lock(),
                    if is_idle { Occasion::Heartbeat } else { Occasion::Queued },
                )?;
                let taken = started.elapsed();
                gather_until =
                    Instant::now() + if taken < SLOW_SYNC { Duration::ZERO } else { LINGER.min(taken / 10) };
                heartbeat = if is_idle { SLOWEST_HEARTBEAT.min(2 * heartbeat) } else { HEARTBEAT };
            }
        }
    }

    /// Follows a step that set `Queue::is_committed_by_caller`. A small group that is waited for is committed on
    /// this thread: handing it over and back takes as long as the sync, and a 3.1.1 broker sends nothing meanwhile.
    pub fn commit_or_hand_over(&self) {
        let queue = self.queue.lock();
        let (is_needed, is_small_and_urgent) = (queue.needs_commit(), queue.urgent && queue.is_small());
        drop(queue);
        if !is_needed {
            return;
        }
        let is_quick = |committer: &Option<Committer>| {
            committer.as_ref().is_some_and(|committer| committer.last_sync < QUICK_SYNC)
        };
        let may_commit = is_small_and_urgent && !self.progress.lock().backlog.is_full();
        match may_commit.then(|| self.committer.try_lock()).flatten().filter(|committer| is_quick(committer))
        {
            Some(mut committer) => {
                self.commit(&mut committer, Occasion::Awaited).unwrap_or_else(|error| self.fail(error))
            }
            None => _ = self.queued.notify_one(),
        }
    }

    /// After a failure there is no committer, so nothing more is written.
    fn commit(&self, slot: &mut Option<Committer>, occasion: Occasion) -> Result<()> {
        let Some(mut committer) = slot.take() else {
            bail!(StoreError, "an earlier write to the journal failed")
        };
        let mut queue = self.queue.lock();
        let sync_due = committer.synced_at + UNHURRIED_SYNCS;
        let is_due = Instant::now() >= sync_due || self.is_stopping() || committer.appender.is_none();
        let must_sync = is_due
            || occasion != Occasion::Queued
            || queue.is_worth_committing()
            || self.followers_of_synced.load(Ordering::SeqCst) > 0;
        let (was_full, (commit, entry)) = (queue.is_full(), queue.take());
        queue.sync_due = (!must_sync).then_some(sync_due);
        drop(queue);
        if was_full {
            self.state.send_modify(|_| {});
        }
        let (snapshot_commit, started) = (entry.may_repeat.then_some(commit), Instant::now());
        let (has_content, changes_gaps) =
            (!entry.is_empty(), entry.facts.events.iter().any(Event::bears_on_gaps));
        let sealed = (has_content || occasion == Occasion::Heartbeat)
            .then(|| entry.seal(self.journal_id, committer.end))
            .transpose()?;
        if let Some((frame, _)) = &sealed {
            committer.appender.as_mut().map_or(Ok(()), |appender| appender.append(frame))?;
            committer.end = frame.end();
        }
        if must_sync {
            committer.appender.as_mut().map_or(Ok(()), Appender::sync)?;
            (committer.last_sync, committer.synced_at) = (started.elapsed(), Instant::now());
        }
        *slot = Some(committer);
        self.announce(|progress| {
            if let Some((frame, routes)) = sealed {
                progress.backlog.push(frame, routes, snapshot_commit, has_content);
            }
            if changes_gaps {
                progress.backlog.note_gap_change();
            }
            progress.written = commit;
            if must_sync {
                progress.state.durable = commit;
            }
        });
        Ok(())
    }
}
