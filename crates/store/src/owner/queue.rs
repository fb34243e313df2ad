//! What waits for the next group commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::tables::{Event, Transaction};
use crate::tables::{snapshots, unreleased};
use columns::Builder;
use model::error::Result;
use model::message::Record;

/// The number of a group commit.
pub type Commit = u64;

/// Connections stop reading their sockets while this much waits.
const MOST_BYTES: usize = 32 << 20;
/// Or this many rows: one of DuckDB's row groups, which it compresses once and keeps out of its log.
const MOST_ROWS: usize = 122_880;

#[derive(Default)]
pub struct Queue {
    /// Commits begun so far.
    pub(super) taken: Commit,
    pub(super) group: Group,
    /// Someone waits for this group, so the writer must not wait for more.
    pub urgent: bool,
}

#[derive(Default)]
pub(super) struct Group {
    rows: Builder,
    runs: Vec<(Arc<str>, usize)>,
    snapshots: Vec<snapshots::SnapshotRow>,
    events: Vec<Event>,
    notes: BTreeMap<String, String>,
    unreleased: BTreeMap<String, unreleased::Changes>,
}

impl Queue {
    /// The commit after which everything pushed so far is durable.
    pub fn next_commit(&self) -> Commit {
        self.taken + u64::from(!self.is_empty())
    }

    /// Asks for all that is queued to be committed now.
    pub fn hurry(&mut self) -> Commit {
        self.urgent = true;
        self.next_commit()
    }

    pub fn is_empty(&self) -> bool {
        let Group { runs, events, notes, unreleased, .. } = &self.group;
        runs.is_empty() && events.is_empty() && notes.is_empty() && unreleased.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.group.rows.bytes >= MOST_BYTES || self.group.rows.len() >= MOST_ROWS
    }

    pub(super) fn is_worth_committing(&self) -> bool {
        self.urgent || self.group.rows.bytes >= MOST_BYTES / 8
    }

    pub fn push(&mut self, stash: &Arc<str>, connection: &str, record: &Record) {
        self.group.rows.push(connection, record);
        match self.group.runs.last_mut() {
            Some((last, count)) if Arc::ptr_eq(last, stash) => *count += 1,
            _ => self.group.runs.push((stash.clone(), 1)),
        }
    }

    /// Skips the retained message that was just pushed if it equals the last one stored for its topic.
    pub fn skip_last_if_unchanged(&mut self, flags_kept: bool, repeats: &snapshots::SkipCount) {
        let row = self.group.rows.len() - 1;
        self.group.snapshots.push(snapshots::SnapshotRow { row, flags_kept, repeats: repeats.clone() });
    }

    pub fn note(&mut self, key: String, value: String) {
        self.group.notes.insert(key, value);
    }

    pub fn change_unreleased(&mut self, key: String, changes: unreleased::Changes) {
        self.group.unreleased.entry(key).or_default().extend(changes);
    }

    pub fn event(&mut self, event: Event) {
        self.group.events.push(event);
    }
}

impl Group {
    pub fn write(self, transaction: &mut Transaction) -> Result<()> {
        if !self.runs.is_empty() {
            let runs = self.runs.iter().map(|(stash, count)| (&**stash, *count));
            let rows = self.rows.finish()?;
            if self.snapshots.is_empty() {
                transaction.append(runs, &rows)?;
            } else {
                snapshots::append_changed(transaction, runs, &rows, &self.snapshots)?;
            }
        }
        self.notes.into_iter().for_each(|(key, value)| transaction.note(key, value));
        self.unreleased
            .into_iter()
            .try_for_each(|(key, changes)| unreleased::apply(transaction, key, changes))?;
        transaction.add_events(&self.events)
    }
}
