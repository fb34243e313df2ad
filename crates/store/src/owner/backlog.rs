//! What the journal has and the tables do not have yet.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::Commit;
use crate::moving::{BATCH_BYTES, BATCH_ROWS};
use journal::{Frame, JournalPosition, Route};

/// Beyond this, acknowledgements wait for DuckDB.
const MOST_ON_DISK: u64 = 8 << 30;
const MOST_IN_MEMORY: u64 = 48 << 20;
/// Of a journal on disk, so much is also kept in memory for followers.
const RECENT_BYTES: u64 = 2 << 20;

#[derive(Default)]
pub struct Backlog {
    pub start: JournalPosition,
    pub end: JournalPosition,
    /// Only heartbeats follow this offset, which are not worth a write to the tables.
    pub content_end: u64,
    is_in_memory: bool,
    /// The last frames, and for a store in memory all.
    recent: VecDeque<(Frame, Vec<Route>)>,
    /// The offset at which each stash's last frame ends.
    stash_ends: HashMap<Arc<str>, u64>,
    /// The commit and the end of each frame with snapshots or resends. Only the tables can tell which of those are repeats.
    snapshots: VecDeque<(Commit, u64)>,
    /// The end of the last frame that begins or ends a gap. Alarms must learn of that before they see later rows.
    gap_change: u64,
    /// Readers would like it moved now.
    pub is_hurried: bool,
}

impl Backlog {
    pub fn new(is_in_memory: bool) -> Self {
        Self { is_in_memory, ..Self::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.end.offset.saturating_sub(self.start.offset)
    }

    pub fn is_empty(&self) -> bool {
        self.start.offset >= self.content_end
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= if self.is_in_memory { MOST_IN_MEMORY } else { MOST_ON_DISK }
    }

    pub fn is_worth_moving(&self) -> bool {
        self.end.rows.saturating_sub(self.start.rows) >= BATCH_ROWS as u64
            || self.bytes() >= BATCH_BYTES as u64
            || self.needs_tables()
            || self.is_hurried
    }

    fn needs_tables(&self) -> bool {
        !self.snapshots.is_empty() || self.gap_change > self.start.offset
    }

    /// For the frame that was pushed last.
    pub fn note_gap_change(&mut self) {
        self.gap_change = self.end.offset;
    }

    pub fn push(
        &mut self,
        frame: Frame,
        routes: Vec<Route>,
        snapshot_commit: Option<Commit>,
        has_content: bool,
    ) {
        self.end = frame.end();
        if has_content {
            self.content_end = self.end.offset;
        }
        self.stash_ends.extend(routes.iter().map(|route| (route.stash.clone(), self.end.offset)));
        self.snapshots.extend(snapshot_commit.map(|commit| (commit, self.end.offset)));
        self.recent.push_back((frame, routes));
        let oldest = if self.is_in_memory { 0 } else { self.end.offset.saturating_sub(RECENT_BYTES) };
        while self.recent.pop_front_if(|(frame, _)| frame.start.offset < oldest).is_some() {}
    }

    pub fn moved_to(&mut self, position: JournalPosition) {
        (self.start, self.is_hurried) = (position, false);
        while self.recent.pop_front_if(|(frame, _)| frame.end().offset <= position.offset).is_some() {}
        while self.snapshots.pop_front_if(|(_, end)| *end <= position.offset).is_some() {}
    }

    /// The first commit whose rows may yet turn out to be repeats.
    pub fn first_undecided(&self) -> Option<Commit> {
        self.snapshots.front().map(|(commit, _)| *commit)
    }

    pub fn frame_at(&self, offset: u64) -> Option<Frame> {
        let index = self.recent.binary_search_by_key(&offset, |(frame, _)| frame.start.offset).ok()?;
        Some(self.recent[index].0.clone())
    }

    /// The frames with the rows of `stash` after its first `passed` ones here, and how many rows precede those
    /// frames. `None` if only moving them can tell.
    pub fn frames_after(&self, stash: &str, passed: i64) -> Option<(Vec<Frame>, i64)> {
        if self.stash_ends.get(stash).is_none_or(|end| *end <= self.start.offset) {
            return Some((Vec::new(), 0));
        }
        if self.recent.front()?.0.start != self.start || self.needs_tables() {
            return None;
        }
        let (mut frames, mut before) = (Vec::new(), 0);
        for (frame, routes) in &self.recent {
            let rows: i64 =
                routes.iter().filter(|route| *route.stash == *stash).map(|route| i64::from(route.rows)).sum();
            if frames.is_empty() && before + rows <= passed {
                before += rows;
            } else if rows > 0 {
                frames.push(frame.clone());
            }
        }
        Some((frames, before))
    }
}
