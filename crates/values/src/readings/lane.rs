//! Columns that are filled apart from all others, by a source that can hand out each topic's readings by themselves.
//!
//! A lane is the topics and columns that depend on each other: mostly one topic, with a column for each field.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::sync::Arc;

use decode::Field;
use decode::sparkplug::{Births, MessageType, Topic};
use foldhash::HashMap;
use model::message::Delivery;
use model::newest::Stamp;

use super::rules::sender_of;
use super::{
    BulkTrack, Clock, ColumnKey, Columns, Content, Hold, Points, Reading, ReadingRules, Readings, Role,
    Stretch,
};
use crate::condition::Operand;

/// A group, and without groups the first of the entries that share a topic. Or a sender.
pub type LaneKey = (String, u64);

/// Tells each topic's and each reading's lane.
pub struct Lanes<'r> {
    rules: &'r ReadingRules,
    /// For each entry, the first of its lane. `None` if each sender has a lane of its own.
    leaders: Option<Vec<usize>>,
}

impl ReadingRules {
    /// That of a Sparkplug birth is the topic of its sender's data.
    fn data_topic(topic: &str, has_metrics: bool) -> Option<String> {
        let sender =
            has_metrics.then(|| Topic::of_certificate(topic).or_else(|| Topic::parse(topic))).flatten();
        sender.filter(|sender| sender.kind == MessageType::Birth).map(|birth| birth.of_data())
    }

    pub fn entries_of(&self, topic: &str, has_metrics: bool) -> Vec<usize> {
        let data_topic = Self::data_topic(topic, has_metrics);
        self.entries_for(topic, data_topic.as_deref().unwrap_or(topic)).map(|(entry, _)| entry).collect()
    }

    /// `None` unless the topic alone decides it.
    pub fn group_of(&self, topic: &str, has_metrics: bool) -> Option<String> {
        match self.by {
            None => Some(String::new()),
            Some(Operand::Level(place)) => topic.split('/').nth(place).map(Into::into),
            _ if self.is_by_topic() => Self::data_topic(topic, has_metrics).or_else(|| Some(topic.into())),
            _ => None,
        }
    }
}

impl<'r> Lanes<'r> {
    /// Each topic comes with whether it has metrics.
    pub fn new<'t>(rules: &'r ReadingRules, topics: impl Iterator<Item = (&'t str, bool)>) -> Self {
        let mut leaders: Vec<_> = (0..rules.entries.len()).map(|entry| rules.column_entry(entry)).collect();
        for (topic, has_metrics) in topics.take_while(|_| !rules.has_groups() && rules.entries.len() > 1) {
            let linked: Vec<_> =
                rules.entries_of(topic, has_metrics).iter().map(|entry| leaders[*entry]).collect();
            let first = linked.iter().min().copied().unwrap_or(0);
            leaders.iter_mut().filter(|leader| linked.contains(leader)).for_each(|leader| *leader = first);
        }
        Self { rules, leaders: Some(leaders) }
    }

    /// For tracks that take readings in any order. Several lanes may then have a part of one column.
    pub fn by_sender(rules: &'r ReadingRules) -> Self {
        Self { rules, leaders: None }
    }

    pub fn are_by_sender(&self) -> bool {
        self.leaders.is_none()
    }

    fn key(&self, group: String, entry: usize, sender: u64) -> LaneKey {
        match &self.leaders {
            None => (group, sender),
            Some(_) if self.rules.has_groups() => (group, 0),
            Some(leaders) => (group, leaders[entry] as u64),
        }
    }

    pub fn of_topic(&self, topic: &str, has_metrics: bool) -> LaneKey {
        let entries = (!self.rules.has_groups()).then(|| self.rules.entries_of(topic, has_metrics));
        let sender = sender_of(ReadingRules::data_topic(topic, has_metrics).as_deref().unwrap_or(topic));
        let group = self.rules.group_of(topic, has_metrics).unwrap_or_default();
        self.key(group, entries.and_then(|all| all.first().copied()).unwrap_or(0), sender)
    }

    /// Sorts a page's readings by their lanes. What was of no use in it is noted in `all`.
    pub fn divide<T: BulkTrack>(&self, mut page: Readings, all: &mut Columns<T>) -> Vec<(LaneKey, Readings)> {
        all.add_faults(&mut page);
        let (mut parts, mut known) = (Vec::<(LaneKey, Readings)>::new(), HashMap::default());
        let mut places = HashMap::default();
        for reading in page.run.into_readings() {
            let (part, column) = *places.entry((reading.column, reading.sender)).or_insert_with(|| {
                let column = &page.columns[reading.column as usize];
                let group = if self.rules.has_one_column_per_topic() { &*column.key.group } else { "" };
                let key = self.key(group.into(), column.key.entry, reading.sender);
                let part = *known.entry(key.clone()).or_insert(parts.len());
                parts.extend((part == parts.len()).then(|| (key, Readings::default())));
                parts[part].1.columns.push(column.clone());
                (part, parts[part].1.columns.len() as u32 - 1)
            });
            parts[part].1.run.readings.push(Reading { column, ..reading });
        }
        parts
    }
}

/// One or more readings in order. It compares by its first.
struct Unreleased(std::vec::IntoIter<Reading>);

impl Unreleased {
    #[inline]
    fn stamp(&self) -> Option<Stamp> {
        self.0.as_slice().first().map(|reading| reading.stamp)
    }
}

impl Ord for Unreleased {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.stamp().cmp(&other.stamp())
    }
}

impl PartialOrd for Unreleased {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Unreleased {
    fn eq(&self, other: &Self) -> bool {
        self.stamp() == other.stamp()
    }
}

impl Eq for Unreleased {}

/// Its readings must be released, or fed, in the order of their times.
pub struct Lane<'r, T> {
    rules: &'r ReadingRules,
    columns: Columns<T>,
    waiting: BinaryHeap<Reverse<Unreleased>>,
    waiting_count: usize,
}

/// What some messages have in common, whose fields `ReadingRules::takes_fields_as_they_are`. None is a retained
/// snapshot, and if they are Sparkplug's they are data with current values.
#[derive(Clone, Copy)]
pub struct Alike<'a> {
    pub topic: &'a str,
    pub connection: &'a str,
    pub qos: u8,
    pub delivery: Delivery,
    pub is_live: bool,
    pub clock: Clock,
    pub sparkplug: Option<(&'a Topic<'a>, &'a Births)>,
}

impl<'r, T: BulkTrack> Lane<'r, T> {
    pub fn new(rules: &'r ReadingRules, blank: T) -> Self {
        let columns = Columns::without_fixed(rules, blank);
        Self { rules, columns, waiting: BinaryHeap::new(), waiting_count: 0 }
    }

    pub fn add(&mut self, mut page: Readings) {
        self.columns.add_faults(&mut page);
        self.columns.place_all(&mut page);
        self.waiting_count += page.run.len();
        let readings = page.run.into_readings();
        self.waiting.extend((!readings.is_empty()).then(|| Reverse(Unreleased(readings.into_iter()))));
    }

    pub fn waiting_count(&self) -> usize {
        self.waiting_count
    }

    pub fn has_waiting_through(&self, time: i64) -> bool {
        self.waiting.peek().and_then(|run| run.0.stamp()).is_some_and(|first| first.time <= time)
    }

    pub fn release_before(&mut self, time: i64) {
        while let Some(mut run) =
            self.waiting.peek_mut().filter(|run| run.0.stamp().is_some_and(|first| first.time < time))
        {
            if let Some(reading) = run.0.0.next() {
                self.waiting_count -= 1;
                self.columns.all[reading.column as usize].push(reading);
            }
            if run.0.0.len() == 0 {
                PeekMut::pop(run);
            }
        }
    }

    /// Whether readings from `seq` on can be fed: no live one that was stored later has come already.
    pub fn takes_from(&self, seq: i64) -> bool {
        !self.columns.all.iter().any(|column| column.timeline.overrules(seq))
    }

    /// A message within the range had a good time in the field `time=`.
    pub fn note_good_time(&mut self) {
        self.columns.time_faults.has_good_time = true;
    }

    /// For readings that no other comes between. `group` is that of the lane.
    pub fn feed<'f>(
        &'f mut self,
        group: &str,
        entry: usize,
        field: Option<Arc<Field>>,
        messages: Alike<'f>,
    ) -> Feed<'f, 'r, T> {
        let like = Reading {
            stamp: Stamp { live: messages.is_live && messages.clock == Clock::Message, ..Stamp::default() },
            clock: messages.clock,
            content: Content::Unknown,
            role: Role::Both,
            hold: Hold::OPEN,
            field,
            entry: entry as u32,
            sender: sender_of(messages.topic),
            delivery: messages.delivery,
            connection: self.rules.holds.as_ref().map_or(0, |holds| holds.connection(messages.connection)),
            column: 0,
        };
        let known =
            self.columns.all.iter().position(|column| column.key.entry == entry && column.key.group == group);
        let new = || self.columns.place(ColumnKey { group: group.into(), entry }, messages.topic.into());
        Feed { entry, place: known.unwrap_or_else(new), lane: self, messages, like }
    }

    /// Hands its columns over, and is then ready for the next lane. `is_unordered` is as for `Columns::absorb`.
    /// It drops them, and says false, if one needs a second pass.
    pub fn finish(&mut self, into: &mut Columns<T>, is_unordered: bool) -> bool {
        self.release_before(i64::MAX);
        let is_right = !self.columns.all.iter().any(|column| column.needs_second_pass());
        if is_right {
            into.absorb(&mut self.columns, is_unordered);
        } else {
            self.columns = Columns::without_fixed(self.rules, self.columns.blank.clone());
        }
        is_right
    }
}

/// Passes the readings of messages that are alike straight to their column.
pub struct Feed<'f, 'r, T> {
    lane: &'f mut Lane<'r, T>,
    messages: Alike<'f>,
    entry: usize,
    place: usize,
    like: Reading,
}

impl<T: BulkTrack> Feed<'_, '_, T> {
    /// Of the message that arrived then.
    #[inline]
    pub fn hold(&self, arrival: i64, seq: i64) -> Hold {
        let (stamp, Alike { qos, sparkplug, .. }) =
            (Stamp { time: arrival, seq, ..self.like.stamp }, self.messages);
        let holds = self.lane.rules.holds.as_ref();
        holds.map_or(Hold::OPEN, |holds| holds.after(stamp, qos, self.like.connection, sparkplug))
    }

    #[inline]
    fn reading(&self, time: i64, seq: i64, content: Content, hold: Hold) -> Reading {
        let field = self.like.field.as_deref();
        let (content, hold) = (content.typed_by(field), hold.limited_by(field, time, false));
        Reading { stamp: Stamp { time, seq, ..self.like.stamp }, content, hold, ..self.like.clone() }
    }

    fn max_hold(&self) -> Option<i64> {
        self.like.field.as_ref().filter(|_| self.lane.rules.holds.is_some())?.max_hold
    }

    /// How many of the readings at these times, one at least, each hold until the next as far as their `Field` says.
    pub fn unbroken(&self, times: &[i64]) -> usize {
        let is_break = |longest| times.windows(2).position(|pair| pair[1] - pair[0] > longest);
        self.max_hold().and_then(is_break).map_or(times.len(), |last| last + 1)
    }

    /// `content` is as `Content::of` gives it.
    #[inline]
    pub fn one(&mut self, time: i64, seq: i64, content: Result<Content, &'static str>, hold: Hold) {
        let (rules, columns) = (self.lane.rules, &mut self.lane.columns);
        if let (Err(reason), true) = (&content, time >= rules.range.start && rules.counts_faults(self.entry))
        {
            columns.skipped.value(&rules.entries[self.entry].field, reason, self.messages.topic);
        }
        let reading = self.reading(time, seq, content.unwrap_or(Content::Unknown), hold);
        self.lane.columns.all[self.place].push(reading);
    }

    /// They lie within the range. `seq` and `hold` are those of the last.
    pub fn points(&mut self, points: Points, seq: i64, hold: Hold) {
        let (time, value) = points.last();
        let last = self.reading(time, seq, Content::Float(value), hold);
        self.lane.columns.all[self.place].push_points(points, last);
    }

    pub fn takes(&mut self, stretch: &Stretch) -> bool {
        let duration = stretch.samples.last.0 - stretch.samples.first.0;
        self.max_hold().is_none_or(|longest| duration <= longest)
            && self.lane.columns.all[self.place].tracks.1.takes(stretch)
    }

    /// As `points`, for a stretch that it `takes`.
    pub fn stretch(&mut self, stretch: &Stretch, seq: i64, hold: Hold) {
        let (time, value) = stretch.samples.last;
        let last = self.reading(time, seq, Content::Float(value), hold);
        let pass = |track: &mut T, last: &Reading, holds| track.stretch(stretch, last, holds);
        self.lane.columns.all[self.place].push_in_bulk(
            stretch.samples.count,
            stretch.samples.first.0,
            last,
            pass,
        );
    }
}
