//! What waits for the next write to the journal.

use std::sync::Arc;
use std::time::Instant;

use model::forwarded;
use model::message::{Message, Record};

use super::origins::Origins;
use crate::clock_steps::StepWatch;
use crate::tables::Notes;
use journal::Event;
use journal::ForwardMark;
use journal::{NewEntry, Resend, Snapshot, UnreleasedChanges};

/// The number of a group commit.
pub type Commit = u64;

/// Connections stop reading their sockets while this much waits.
const MOST_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Queue {
    /// Commits begun so far.
    taken: Commit,
    entry: NewEntry,
    clock: StepWatch,
    origins: Origins,
    /// Someone waits for this group, so it must not wait for more.
    pub urgent: bool,
    /// Set while the journal has frames that are not synced.
    pub(super) sync_due: Option<Instant>,
    /// Set during `Owner::enqueue` by a caller that then calls `Owner::commit_or_hand_over`.
    pub is_committed_by_caller: bool,
}

impl Queue {
    pub(super) fn new(notes: &Notes) -> Self {
        Self { origins: Origins::load(notes), ..Self::default() }
    }

    /// For a forwarded message that is about to be pushed. The rest is as for `Origins::see`.
    pub fn may_be_resent(&mut self, message: &Message, ahead: i64) -> Option<i64> {
        forwarded::origin(message).and_then(|(stash, seq)| self.origins.see(stash, seq, ahead))
    }

    /// The commit after which everything pushed so far is durable.
    pub fn next_commit(&self) -> Commit {
        self.taken + u64::from(!self.is_empty())
    }

    /// Asks for all that is queued to be committed now.
    pub fn hurry(&mut self) -> Commit {
        self.note_clock_step();
        self.urgent = true;
        self.next_commit()
    }

    pub fn is_empty(&self) -> bool {
        self.entry.is_empty()
    }

    pub(super) fn needs_commit(&self) -> bool {
        !self.is_empty() || (self.urgent && self.sync_due.is_some())
    }

    /// Begins the next group.
    pub(super) fn take(&mut self) -> (Commit, NewEntry) {
        (self.taken, self.urgent, self.is_committed_by_caller) = (self.next_commit(), false, false);
        self.note_clock_step();
        self.entry.facts.notes.extend(self.origins.take_notes());
        (self.taken, std::mem::take(&mut self.entry))
    }

    fn note_clock_step(&mut self) {
        if let Some(step) = self.clock.look() {
            self.entry.event(step);
        }
    }

    pub fn is_full(&self) -> bool {
        self.entry.size() >= MOST_BYTES
    }

    pub(super) fn is_small(&self) -> bool {
        self.entry.size() < MOST_BYTES / 64
    }

    pub(super) fn is_worth_committing(&self) -> bool {
        self.urgent || self.is_large()
    }

    pub(super) fn is_large(&self) -> bool {
        self.entry.size() >= MOST_BYTES / 2
    }

    pub fn push(
        &mut self,
        stash: &Arc<str>,
        connection: &str,
        record: &Record,
        snapshot: Option<Snapshot>,
        resend: Option<Resend>,
    ) {
        self.entry.push(stash, connection, record, snapshot, resend);
    }

    pub fn note(&mut self, key: String, value: String) {
        self.entry.facts.notes.insert(key, value);
    }

    pub fn change_unreleased(&mut self, key: String, changes: UnreleasedChanges) {
        self.entry.facts.unreleased.entry(key).or_default().extend(changes);
    }

    pub(super) fn move_forward(&mut self, stash: &str, name: &str, mark: ForwardMark) {
        self.entry.facts.forwards.push((stash.into(), name.into(), mark));
    }

    pub fn event(&mut self, event: Event) {
        self.note_clock_step();
        self.clock.count(&event);
        self.entry.event(event);
    }
}
