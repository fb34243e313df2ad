//! What waits for the next group commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ledger::{Event, Transaction};
use super::{held, retained};
use crate::columns::Builder;
use crate::error::Result;
use crate::message::Record;

/// The number of a group commit.
pub type Ticket = u64;

/// Connections stop reading their sockets while this much waits.
const MOST_BYTES: usize = 32 << 20;
/// Or this many rows: one of DuckDB's row groups, which it compresses once and keeps out of its log.
const MOST_ROWS: usize = 122_880;

#[derive(Default)]
pub struct Queue {
    /// Commits begun so far.
    pub(super) taken: Ticket,
    pub(super) group: Group,
    /// Someone waits for this group, so the writer must not wait for more.
    pub urgent: bool,
}

#[derive(Default)]
pub(super) struct Group {
    rows: Builder,
    runs: Vec<(Arc<str>, usize)>,
    snapshots: Vec<retained::Snapshot>,
    events: Vec<Event>,
    notes: BTreeMap<String, String>,
    held: BTreeMap<String, held::Changes>,
}

impl Queue {
    /// The commit after which everything pushed so far is durable.
    pub fn ticket(&self) -> Ticket {
        self.taken + u64::from(!self.is_empty())
    }

    /// Asks for all that is queued to be committed now.
    pub fn hurry(&mut self) -> Ticket {
        self.urgent = true;
        self.ticket()
    }

    pub fn is_empty(&self) -> bool {
        let Group { runs, events, notes, held, .. } = &self.group;
        runs.is_empty() && events.is_empty() && notes.is_empty() && held.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.group.rows.bytes >= MOST_BYTES || self.group.rows.len() >= MOST_ROWS
    }

    /// Worth committing without waiting for more.
    pub(super) fn is_ripe(&self) -> bool {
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
    pub fn skip_last_if_unchanged(&mut self, flags_kept: bool, repeats: &retained::Repeats) {
        let row = self.group.rows.len() - 1;
        self.group.snapshots.push(retained::Snapshot { row, flags_kept, repeats: repeats.clone() });
    }

    pub fn note(&mut self, key: String, value: String) {
        self.group.notes.insert(key, value);
    }

    pub fn hold(&mut self, key: String, changes: held::Changes) {
        self.group.held.entry(key).or_default().extend(changes);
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
                retained::append_changed(transaction, runs, &rows, &self.snapshots)?;
            }
        }
        self.notes.into_iter().for_each(|(key, value)| transaction.note(key, value));
        self.held.into_iter().try_for_each(|(key, changes)| held::apply(transaction, key, changes))?;
        transaction.add_events(&self.events)
    }
}
