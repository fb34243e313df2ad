//! When a connection was not recording, worked out from the store's events.
//!
//! Their order is sure, and their times are not. Where a time is in doubt, the gap grows.

use std::collections::BTreeMap;

use model::clock::SECOND;

use crate::clock_steps::corrected_times;
use journal::{BACKUP_ENDS, Event, EventKind};
use model::clock::EARLIEST_SET_CLOCK;

const NOT_YET: &str = "not yet recording";
pub const KILLED: &str = "killed";
/// A broker's count of what it has dropped during a gap reaches us this soon after it.
const DROPS_KNOWN_AFTER: i64 = 30 * SECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub connection: Option<String>,
    /// `None` for the time before the first connection.
    pub start: Option<i64>,
    /// `None` while it lasts, or while only a clock that is behind has seen it end.
    pub end: Option<i64>,
    pub cause: String,
    /// The session was resumed after it, and nothing shows that messages were lost.
    pub kept: bool,
}

impl Gap {
    fn open(connection: Option<&str>, start: Option<i64>, cause: &str) -> Self {
        Self { connection: connection.map(Into::into), start, end: None, cause: cause.into(), kept: false }
    }

    pub fn before_any_connection() -> Self {
        Self::open(None, None, NOT_YET)
    }
}

/// The gaps of one connection.
struct Timeline {
    ended: Vec<Gap>,
    open: Option<Gap>,
    /// The broker has delivered messages of the open gap to a store that is lost.
    is_open_gap_lost: bool,
    /// Each gap of `ended` whose end is unknown, with what the clock then showed.
    undated: Vec<(usize, i64)>,
    /// The latest time of any event so far.
    latest: i64,
    /// The time of each event that began a gap or found it open, with the gap's place among all.
    beginnings: Vec<(i64, usize)>,
}

impl Timeline {
    fn new(connection: &str) -> Self {
        let open = Some(Gap::open(Some(connection), None, NOT_YET));
        Self {
            ended: Vec::new(),
            open,
            is_open_gap_lost: false,
            undated: Vec::new(),
            latest: i64::MIN,
            beginnings: Vec::new(),
        }
    }

    fn take(&mut self, event: &Event, corrected: i64) {
        let time = if corrected < event.time && corrected < self.latest { event.time } else { corrected };
        let cause = match event.kind {
            EventKind::Connected | EventKind::Resumed | EventKind::JournalIntact => {
                return self.end_gap(time, event.kind == EventKind::Resumed);
            }
            EventKind::BrokerDropped => {
                let is_recent = |gap: &&mut Gap| gap.end.is_none_or(|end| time - end < DROPS_KNOWN_AFTER);
                return self.ended.last_mut().filter(is_recent).into_iter().for_each(|gap| gap.kept = false);
            }
            EventKind::Disconnected | EventKind::Incomplete => &event.detail,
            EventKind::Killed => KILLED,
            EventKind::JournalDamaged => "the journal is damaged",
            _ => return,
        };
        // A clock that was set ahead may well have been right at this event.
        let was_behind = event.time < self.latest.max(EARLIEST_SET_CLOCK);
        let start = if was_behind { time } else { time.min(event.time) };
        self.was_recording_at(start);
        self.open.get_or_insert_with(|| Gap::open(event.connection.as_deref(), Some(start), cause));
        self.beginnings.push((event.time, self.ended.len()));
        self.is_open_gap_lost |= event.kind == EventKind::Incomplete || cause == BACKUP_ENDS;
        self.latest = self.latest.max(start);
    }

    /// A gap that lasts beyond the latest event cannot have begun before it.
    fn take_open_gap(&mut self, until: i64) -> Option<Gap> {
        let gap = self.open.take()?;
        let earliest = if until >= self.latest { self.latest } else { i64::MIN };
        Some(Gap { start: gap.start.map(|start| start.max(earliest)), ..gap })
    }

    fn end_gap(&mut self, time: i64, is_resumed: bool) {
        let Some(gap) = self.take_open_gap(time) else { return };
        let kept = !std::mem::take(&mut self.is_open_gap_lost) && is_resumed && gap.start.is_some();
        // Whatever a wrong clock has dated may lie within the gaps that have no end yet.
        self.undated.retain(|&(index, _)| {
            let earlier = &mut self.ended[index];
            earlier.kept &= kept;
            earlier.end = Some(time).filter(|_| earlier.start <= Some(time));
            earlier.end.is_none()
        });
        let end = Some(time).filter(|_| gap.start <= Some(time));
        self.undated.extend(end.is_none().then_some((self.ended.len(), time)));
        self.ended.push(Gap { end, kept, ..gap });
        self.latest = self.latest.max(time);
    }

    /// A clock that was behind has run on, and may have passed the start of gaps that have no end yet.
    fn was_recording_at(&mut self, time: i64) {
        self.undated.retain(|&(index, shown)| {
            let gap = &mut self.ended[index];
            // Earlier versions left no event when the clock was set.
            let was_set = shown < EARLIEST_SET_CLOCK && time >= EARLIEST_SET_CLOCK;
            gap.end =
                gap.start.filter(|start| *start <= time).map(|start| if was_set { time } else { start });
            gap.end.is_none()
        });
    }

    fn lose_all_after(&mut self, time: i64) {
        self.is_open_gap_lost = self.open.is_some();
        let later = self.ended.iter_mut().filter(|gap| gap.end.is_none_or(|end| end > time));
        later.for_each(|gap| gap.kept = false);
    }
}

/// `alive` says when each open connection was last known to be recording.
pub fn find(events: &[Event], alive: &BTreeMap<String, i64>, now: i64) -> Vec<Gap> {
    timelines(events, alive, now).into_values().flat_map(|timeline| timeline.ended).collect()
}

/// By connection, and then by the time of the event that began the gap.
pub type GapStarts<'a> = BTreeMap<&'a str, BTreeMap<i64, i64>>;

/// The starts of the gaps that `find` gives.
pub fn starts<'a>(events: &'a [Event], alive: &BTreeMap<String, i64>, now: i64) -> GapStarts<'a> {
    let starts = |Timeline { beginnings, ended, .. }| {
        beginnings.into_iter().filter_map(|(time, gap)| Some((time, ended.get(gap)?.start?))).collect()
    };
    timelines(events, alive, now).into_iter().map(|(name, timeline)| (name, starts(timeline))).collect()
}

/// Each has all its gaps in `ended`, even one that lasts.
fn timelines<'a>(
    events: &'a [Event],
    alive: &BTreeMap<String, i64>,
    now: i64,
) -> BTreeMap<&'a str, Timeline> {
    let mut timelines = BTreeMap::new();
    for (event, time) in events.iter().zip(corrected_times(events)) {
        match event.connection.as_deref() {
            Some(name) => timelines.entry(name).or_insert_with(|| Timeline::new(name)).take(event, time),
            None if event.kind == EventKind::Restored => {
                timelines.values_mut().for_each(|timeline| timeline.lose_all_after(time));
            }
            None => {}
        }
    }
    for (name, timeline) in &mut timelines {
        alive.get(*name).into_iter().for_each(|time| timeline.was_recording_at(*time));
        let open = timeline.take_open_gap(now);
        timeline.ended.extend(open);
    }
    timelines
}
