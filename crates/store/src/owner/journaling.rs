//! The thread that turns the queue into group commits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use model::error::Result;

use super::Owner;
use crate::journal::{Appender, JournalPosition};

/// How long rows that nobody waits for may gather.
const LINGER: Duration = Duration::from_millis(20);
/// An empty frame after so long without one bounds how well a kill can be dated.
const HEARTBEAT: Duration = Duration::from_secs(5);

impl Owner {
    pub(super) fn write_journal(&self, mut appender: Option<Appender>) -> Result<()> {
        let mut end = JournalPosition::default();
        loop {
            let mut progress = self.progress.lock();
            self.progressed
                .wait_while(&mut progress, |progress| progress.backlog.is_full() && !self.is_stopping());
            drop(progress);
            let mut queue = self.queue.lock();
            let beat_at = Instant::now() + HEARTBEAT;
            self.queued.wait_while_until(
                &mut queue,
                |queue| queue.is_empty() && !self.is_stopping(),
                beat_at,
            );
            if !queue.is_empty() {
                let is_awaited = || self.followers.load(Ordering::SeqCst) > 0 || self.is_stopping();
                self.queued.wait_while_for(
                    &mut queue,
                    |queue| !queue.is_worth_committing() && !is_awaited(),
                    LINGER,
                );
            } else if self.is_stopping() {
                return Ok(());
            } else if end.offset == 0 {
                // Nothing has ever connected.
                continue;
            }
            let (was_full, commit) = (queue.is_full(), queue.next_commit());
            let entry = queue.take();
            drop(queue);
            if was_full {
                self.state.send_modify(|_| {});
            }
            let snapshot_commit = entry.has_snapshots.then_some(commit);
            let (frame, routes) = entry.seal(self.journal_id, end)?;
            appender.as_mut().map_or(Ok(()), |appender| appender.append(&frame))?;
            end = frame.end();
            self.announce(|progress| {
                progress.backlog.push(frame, routes, snapshot_commit);
                progress.state.durable = commit;
            });
        }
    }
}
