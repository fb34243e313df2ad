//! Episodes as they begin and end, for alarms.
//!
//! A group's track moves only with its readings. What the passing of time does to it is worked out on a copy, so that a
//! reading whose own clock is behind ours still finds it where the last one left it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::{Episode, EpisodeTrack, Moment, Outcome};
use crate::readings::{Column, Readings};

/// An episode's start and rank, which tell it from the others of its group.
pub type Start = (i64, u32);

/// An episode that has begun or ended, or has new values. The same may be told again.
pub struct Change {
    pub group: String,
    pub start: Start,
    /// With what ended it.
    pub end: Option<(i64, &'static str)>,
    /// At its start, and at its end or now.
    pub moments: [Moment; 2],
}

struct Open {
    /// As it was told.
    start: Start,
    /// As the track has it, which is later once retention has deleted its first readings.
    found_start: Start,
    told_at: i64,
}

/// What has been told of one alarm. It outlives the tracks, which are read anew whenever the past changes.
pub struct Announced {
    open: HashMap<String, Open>,
    /// An open episode's new values are told at most this often.
    refresh: Option<i64>,
    pub changes: Vec<Change>,
}

impl Announced {
    /// `open` has the start of each group's open episode.
    pub fn new(open: impl IntoIterator<Item = (String, Start)>, refresh: Option<i64>) -> Self {
        let open = open
            .into_iter()
            .map(|(group, start)| (group, Open { start, found_start: start, told_at: i64::MIN }));
        Self { open: open.collect(), refresh, changes: Vec::new() }
    }

    /// For an episode of which the readings no longer show an end.
    fn abandon(&mut self, group: &str, time: i64) {
        if let Some(Open { start, .. }) = self.open.remove(group) {
            let end = Some((time.max(start.0), "unknown"));
            self.changes.push(Change { group: group.into(), start, end, moments: Default::default() });
        }
    }

    /// The tracks have all episodes that lasted beyond `since`.
    fn compare(&mut self, group: &str, outcome: Outcome, since: i64, now: i64) {
        let mut is_found = outcome.cut_off_at.is_some();
        for Episode { start, rank, end, moments, .. } in outcome.episodes {
            let start = (start, rank);
            // The broker may yet turn out to have kept the messages of a gap that lasts.
            if end.is_some_and(|(time, cause)| cause == "gap" && Some(time) == outcome.cut_off_at) {
                continue;
            }
            let open = self.open.get(group);
            let is_same =
                |open: &&Open| open.found_start == start || (open.found_start..(since, 0)).contains(&start);
            let (same, is_superseded) =
                (open.filter(is_same), open.is_some_and(|open| end.is_none() || open.start < start));
            let is_fresh =
                |open: &Open| self.refresh.is_none_or(|every| now.saturating_sub(open.told_at) < every);
            is_found |= end.is_none();
            if end.is_none() && same.is_some_and(is_fresh) {
                continue;
            }
            let told_start = same.map_or(start, |open| open.start);
            match same {
                Some(_) => drop(self.open.remove(group)),
                None if is_superseded => self.abandon(group, start.0),
                None => {}
            }
            if end.is_none() {
                self.open.insert(group.into(), Open { start: told_start, found_start: start, told_at: now });
            }
            let moments = moments.map_or_else(Default::default, |both| *both);
            self.changes.push(Change { group: group.into(), start: told_start, end, moments });
        }
        if !is_found {
            self.abandon(group, now);
        }
    }
}

pub trait LiveEpisodes: Send {
    /// False if a reading belongs before others that it has had. The tracks must then be read anew.
    fn add(&mut self, page: &Readings, announced: &mut Announced) -> bool;

    /// When time alone may next change something. It looks closely only at what may be due by `now`.
    fn due(&mut self, now: i64) -> Option<i64>;

    /// No message from before `now` is still to come.
    fn reach(&mut self, now: i64, announced: &mut Announced);
}

struct Group<T> {
    name: String,
    track: T,
    /// Its entry among the timers. Others are obsolete.
    timer: i64,
    is_touched: bool,
}

pub struct Live<T> {
    blank: T,
    groups: Vec<Group<T>>,
    places: HashMap<String, usize>,
    timers: BinaryHeap<Reverse<(i64, usize)>>,
    since: i64,
    now: i64,
}

impl<T: EpisodeTrack> Live<T> {
    /// The columns have had their readings up to `now`, for the episodes that lasted beyond `since`.
    pub fn new(blank: T, columns: Vec<Column<T>>, since: i64, now: i64, announced: &mut Announced) -> Self {
        let (groups, places, timers) = Default::default();
        let mut live = Self { blank, groups, places, timers, since, now };
        for Column { key, track, .. } in columns {
            let place = live.insert(key.group, track);
            live.review(place, announced);
        }
        let lost =
            Vec::from_iter(announced.open.keys().filter(|group| !live.places.contains_key(*group)).cloned());
        lost.iter().for_each(|group| announced.abandon(group, now));
        live
    }

    fn insert(&mut self, name: String, track: T) -> usize {
        self.places.insert(name.clone(), self.groups.len());
        self.groups.push(Group { name, track, timer: i64::MAX, is_touched: false });
        self.groups.len() - 1
    }

    fn set_timer(&mut self, place: usize, due: i64) {
        if due < self.groups[place].timer {
            self.groups[place].timer = due;
            self.timers.push(Reverse((due, place)));
        }
    }

    fn review(&mut self, place: usize, announced: &mut Announced) {
        let Group { name, track, .. } = &mut self.groups[place];
        let now = self.now.max(track.time().saturating_add(1));
        let due = track.quiet_until().filter(|until| *until > now && !announced.open.contains_key(name));
        let due = due.or_else(|| {
            let outcome = track.clone().finish(now);
            track.forget_ended();
            let due = outcome.due;
            announced.compare(name, outcome, self.since, now);
            due
        });
        self.set_timer(place, due.unwrap_or(i64::MAX));
    }

    /// The group whose timer comes next, if that is due by `now`.
    fn take_due(&mut self, now: i64) -> Option<usize> {
        while self.timers.peek().is_some_and(|Reverse((due, _))| *due <= now) {
            let Reverse((due, place)) = self.timers.pop()?;
            if self.groups[place].timer == due {
                self.groups[place].timer = i64::MAX;
                return Some(place);
            }
        }
        None
    }
}

impl<T: EpisodeTrack> LiveEpisodes for Live<T> {
    fn add(&mut self, page: &Readings, announced: &mut Announced) -> bool {
        let mut touched = Vec::new();
        for (key, reading) in page.holding() {
            let known = self.places.get(&key.group).copied();
            let place = known.unwrap_or_else(|| self.insert(key.group.clone(), self.blank.clone()));
            let group = &mut self.groups[place];
            if reading.time() < group.track.time() || reading.time() <= self.since {
                return false;
            }
            group.track.newest(reading);
            touched.extend((!std::mem::replace(&mut group.is_touched, true)).then_some(place));
        }
        for place in touched {
            self.groups[place].is_touched = false;
            self.review(place, announced);
        }
        true
    }

    fn due(&mut self, now: i64) -> Option<i64> {
        // Mostly the group has had readings since its timer was set.
        while let Some(&Reverse((due, _))) = self.timers.peek()
            && let Some(place) = self.take_due(now)
        {
            let later = self.groups[place].track.quiet_until().filter(|until| *until > now);
            self.set_timer(place, later.unwrap_or(due));
            if later.is_none() {
                break;
            }
        }
        self.timers.peek().map(|Reverse((due, _))| *due)
    }

    fn reach(&mut self, now: i64, announced: &mut Announced) {
        self.now = now;
        let due = Vec::from_iter(std::iter::from_fn(|| self.take_due(now)));
        due.into_iter().for_each(|place| self.review(place, announced));
    }
}
