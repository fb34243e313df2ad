//! A condition on the values that hold, followed through time.

use std::ops::Range;
use std::sync::Arc;

use decode::Value;
use model::error::{Result, bail, quoted};

use super::machine::{Machine, Phase, Truths};
use super::{Episode, EpisodeTrack, Extremes, Moment, Outcome};
use crate::ValueFilter;
use crate::condition::Condition;
use crate::readings::{
    BulkTrack, ColumnKey, Content, Hold, Point, Points, Reading, Stretch, Summary, Track, ValidityIntervals,
};

/// So few points are tested one by one.
const FEW_POINTS: usize = 16;

pub struct Conditions {
    condition: Arc<Condition>,
    /// By default the opposite of `condition`.
    clear: Option<Arc<Condition>>,
    hold: i64,
    /// What they call each entry.
    pub names: Vec<String>,
    keeps_moments: bool,
}

impl Conditions {
    /// `labels` are the names that the user has given to fields. Without them, the conditions name fields themselves.
    pub fn new(
        condition: &ValueFilter,
        clear: &ValueFilter,
        hold: i64,
        labels: Option<Vec<String>>,
    ) -> Result<Self> {
        let (Some(condition), clear) = (condition.condition.clone(), clear.condition.clone()) else {
            bail!(InvalidInput, "episodes needs where=, as in where='celsius > 250', or silent=");
        };
        let both = || [&condition].into_iter().chain(&clear);
        if let Some(column) = both().flat_map(|one| &one.columns).next() {
            bail!(
                InvalidInput,
                "an episode's condition is on values that hold, and {} is a column of single messages; \
                 for a field of that name write \"payload.{column}\", and to choose topics use a filter",
                quoted(column)
            );
        }
        let (are_labelled, mut names) = (labels.is_some(), labels.unwrap_or_default());
        for field in both().flat_map(|one| &one.fields) {
            if names.contains(field) {
                continue;
            } else if are_labelled {
                let known = Vec::from_iter(names.iter().map(|name| quoted(name))).join(", ");
                bail!(NotFound, "the condition names {}, and the dict has only {known}", quoted(field));
            }
            names.push(field.clone());
        }
        if names.is_empty() {
            bail!(InvalidInput, "an episode's condition must name a field, as in where='celsius > 250'");
        }
        Ok(Self { condition, clear, hold, names, keeps_moments: false })
    }

    /// For an alarm, which also tells the values of these fields.
    pub fn with_moments(mut self, fields: &[String]) -> Self {
        let others = Vec::from_iter(fields.iter().filter(|field| !self.names.contains(field)).cloned());
        self.names.extend(others);
        Self { keeps_moments: true, ..self }
    }

    fn truths(&self, mut test: impl FnMut(&Condition) -> Option<bool>) -> Truths {
        let condition = test(&self.condition);
        Truths { condition, clear: self.clear.as_deref().map_or(condition.map(|holds| !holds), test) }
    }

    /// For one field, if they are the same for all its numbers in this range.
    fn truths_between(&self, low: f64, high: f64) -> Option<Truths> {
        Some(self.truths(|one| one.truth_between(low, high)))
            .filter(|both| both.condition.and(both.clear).is_some())
    }
}

/// One field's newest reading.
#[derive(Clone)]
struct Slot {
    content: Content,
    hold: Hold,
    connection: u16,
    /// The conditions have not been tested since it came.
    is_new: bool,
    is_late: bool,
}

impl Slot {
    fn new(content: Content, hold: Hold, like: &Reading) -> Self {
        Self { content, hold, connection: like.connection, is_new: true, is_late: !like.delivery.is_dated() }
    }
}

#[derive(Clone)]
pub struct Watch {
    conditions: Arc<Conditions>,
    holds: Arc<ValidityIntervals>,
    /// From the start of the time that is read, to `since`. Episodes that end within it are left out.
    lead_in: Range<i64>,
    group: String,
    slots: Vec<Slot>,
    /// The recorder and the `seq` of the last reading, and the slots that its message has replaced at this time.
    message: (u32, i64),
    replaced: Vec<(usize, Slot)>,
    /// The conditions have yet to be tested at this time.
    time: i64,
    machine: Machine,
    /// Of the episode under way.
    extremes: Vec<Extremes>,
    opening: Option<Moment>,
    /// The start of the last episode that has ended, and how many had that start.
    ended: (i64, u32),
    outcome: Outcome,
}

fn widen(extremes: &mut Extremes, low: f64, high: f64) {
    *extremes = Some(extremes.map_or((low, high), |(least, greatest)| (least.min(low), greatest.max(high))));
}

impl Watch {
    pub fn new(conditions: Arc<Conditions>, holds: Arc<ValidityIntervals>, lead_in: Range<i64>) -> Self {
        let (count, unknown) = (
            conditions.names.len(),
            Slot {
                content: Content::Unknown,
                hold: Hold::OPEN,
                connection: 0,
                is_new: false,
                is_late: false,
            },
        );
        Self {
            machine: Machine::new(conditions.hold),
            time: i64::MIN,
            slots: vec![unknown; count],
            message: (0, 0),
            replaced: Vec::new(),
            extremes: vec![None; count],
            opening: None,
            ended: (i64::MIN, 0),
            outcome: Outcome { votes: vec![0; count], ..Outcome::default() },
            group: String::new(),
            conditions,
            holds,
            lead_in,
        }
    }

    /// Tests the values that hold at `self.time`.
    fn test(&mut self) {
        let Self { conditions, slots, time, outcome, group, .. } = self;
        let held = conditions.names.iter().zip(&*slots).filter(|(_, slot)| slot.hold.includes(*time));
        let values = Value::Map(held.map(|(name, slot)| (name.into(), slot.content.value())).collect());
        let mut unusable = None;
        let truths = conditions
            .truths(|one| one.test_values(&values).map_err(|name| unusable = Some(name.to_owned())).ok()?);
        let is_new = |name: &String| {
            conditions.names.iter().zip(&*slots).any(|(own, slot)| own == name && slot.is_new)
        };
        if let Some(name) = unusable.filter(is_new) {
            outcome.skipped.value(&name, "of no type that the condition can compare", group);
        }
        drop(values);
        self.step(truths);
    }

    fn moment(&self) -> Moment {
        let value =
            |slot: &Slot| if slot.hold.includes(self.time) { slot.content.clone() } else { Content::Unknown };
        Moment {
            values: self.slots.iter().map(value).collect(),
            is_late: self.slots.iter().any(|slot| slot.is_new && slot.is_late),
        }
    }

    fn episode(&self, start: i64, end: Option<(i64, &'static str)>) -> Episode {
        let moments = self.opening.clone().map(|opening| Box::new([opening, self.moment()]));
        Episode { start, rank: self.rank(start), end, extremes: self.extremes.clone(), moments }
    }

    fn rank(&self, start: i64) -> u32 {
        if self.ended.0 == start { self.ended.1 } else { 0 }
    }

    fn step(&mut self, truths: Truths) {
        let (time, lead_in) = (self.time, &self.lead_in);
        if time <= lead_in.end {
            self.outcome.needs_earlier =
                !truths.end_any() && (self.outcome.needs_earlier || time == lead_in.start);
        }
        let is_in_range = time > lead_in.end || lead_in.end == i64::MIN;
        let ended = self.machine.step(time, truths);
        if let Some(start) = ended.filter(|start| is_in_range || *start >= lead_in.end) {
            let is_in_gap = |slot: &Slot| {
                let gaps = self.holds.gaps_of(slot.connection);
                let last = gaps[..gaps.partition_point(|gap| gap.start <= time)].last();
                !slot.hold.includes(time) && last.is_some_and(|gap| gap.start == time)
            };
            let cause = match truths.clear {
                Some(_) => "clear",
                None if self.slots.iter().any(is_in_gap) => "gap",
                None => "unknown",
            };
            self.outcome.episodes.push(self.episode(start, Some((time, cause))));
        }
        self.ended = ended.map_or(self.ended, |start| (start, self.rank(start) + 1));
        if self.machine.phase == Phase::Idle {
            self.opening = None;
        } else if self.conditions.keeps_moments && self.opening.is_none() {
            self.opening = Some(self.moment());
        }
        for (slot, extremes) in self.slots.iter_mut().zip(&mut self.extremes) {
            slot.is_new = false;
            match slot.content.number() {
                _ if self.machine.phase == Phase::Idle => *extremes = None,
                Some(number) if slot.hold.includes(time) => widen(extremes, number, number),
                _ => {}
            }
        }
    }

    /// Tests the conditions wherever a value begins or ceases to hold before `time`.
    fn advance(&mut self, time: i64) {
        while self.time < time && self.time > i64::MIN {
            self.test();
            let changes = self.slots.iter().filter_map(|slot| slot.hold.next_change(self.time));
            self.time = changes.fold(time, i64::min);
        }
        self.time = time;
    }

    fn put(&mut self, time: i64, entry: usize, slot: Slot, reading: &Reading) {
        let (is_earlier, message) = (time < self.lead_in.start, (reading.stamp.recorder, reading.stamp.seq));
        let is_same_message = std::mem::replace(&mut self.message, message) == message && time == self.time;
        if !is_same_message || self.replaced.iter().any(|(own, _)| *own == entry) {
            self.replaced.clear();
        }
        self.advance(time.max(self.lead_in.start));
        // Different fields' readings of one instant count together, and one field's in turn. The earlier turn
        // has none of this message's fields, so that their order within it does not matter.
        if self.slots[entry].is_new {
            self.swap_replaced();
            self.test();
            self.swap_replaced();
        }
        let before = std::mem::replace(&mut self.slots[entry], Slot { is_new: !is_earlier, ..slot });
        self.replaced.extend((self.slots.len() > 1).then_some((entry, before)));
    }

    fn swap_replaced(&mut self) {
        self.replaced.iter_mut().for_each(|(entry, slot)| std::mem::swap(&mut self.slots[*entry], slot));
    }

    fn put_number(&mut self, (time, value): Point, last: &Reading) {
        // The numbers before the last hold until the next.
        let hold = if time == last.time() { last.hold.clone() } else { Hold::OPEN };
        self.put(time, 0, Slot::new(Content::Float(value), hold, last), last);
    }

    /// For numbers that all give these truths.
    fn put_alike(&mut self, samples: Summary, truths: Truths, last: &Reading) {
        self.put_number(samples.first, last);
        self.step(truths);
        if self.machine.phase != Phase::Idle {
            widen(&mut self.extremes[0], samples.low, samples.high);
        }
        self.time = samples.last.0;
        self.put_number(samples.last, last);
    }

    fn put_points(&mut self, points: Points, last: &Reading) {
        let (count, ends) = (points.values.len(), (f64::INFINITY, f64::NEG_INFINITY));
        if count <= FEW_POINTS {
            return points.iter().for_each(|point| self.put_number(point, last));
        }
        let (low, high) =
            points.values.iter().fold(ends, |(low, high), value| (value.min(low), value.max(high)));
        if let Some(truths) = self.conditions.truths_between(low, high) {
            return self.put_alike(
                Summary { low, high, last: points.last(), ..Summary::of(points.at(0)) },
                truths,
                last,
            );
        }
        for part in [0..count / 2, count / 2..count] {
            self.put_points(
                Points { times: &points.times[part.clone()], values: &points.values[part] },
                last,
            );
        }
    }
}

impl Track for Watch {
    fn begin(&mut self, key: &ColumnKey) {
        self.group.clone_from(&key.group);
    }

    fn newest(&mut self, reading: &Reading) {
        let Reading { content, hold, entry, .. } = reading.clone();
        if content.is_known() && reading.time() >= self.lead_in.start {
            self.outcome.votes[entry as usize] +=
                if content.number().is_some() && !content.is_switch() { 1 } else { -1 };
        }
        self.put(reading.time(), entry as usize, Slot::new(content, hold, reading), reading);
    }
}

/// Only a condition on one field gets its numbers in bulk.
impl BulkTrack for Watch {
    fn points(&mut self, points: Points, last: &Reading, _: bool) {
        self.outcome.votes[0] += points.values.len() as i64;
        self.put_points(points, last);
    }

    fn takes(&mut self, Stretch { samples, .. }: &Stretch) -> bool {
        self.conditions.truths_between(samples.low, samples.high).is_some()
    }

    fn stretch(&mut self, Stretch { samples, .. }: &Stretch, last: &Reading, _: bool) {
        self.outcome.votes[0] += samples.count as i64;
        if let Some(truths) = self.conditions.truths_between(samples.low, samples.high) {
            self.put_alike(*samples, truths, last);
        }
    }
}

impl EpisodeTrack for Watch {
    fn finish(mut self, end: i64) -> Outcome {
        self.advance(end);
        self.machine.advance(end);
        if let Phase::Active(start) = self.machine.phase {
            self.outcome.episodes.push(self.episode(start, None));
        }
        let changes =
            self.slots.iter().filter_map(|slot| slot.hold.next_change(end.saturating_sub(1))?.checked_add(1));
        let known = self.slots.iter().filter(|slot| slot.content.is_known());
        Outcome {
            due: changes.chain(self.machine.due()).min(),
            cut_off_at: known.filter_map(|slot| self.holds.open_gap(slot.connection)).min(),
            ..self.outcome
        }
    }

    fn time(&self) -> i64 {
        self.time
    }

    fn quiet_until(&mut self) -> Option<i64> {
        if self.slots.iter().any(|slot| slot.is_new) {
            self.test();
        }
        let changes = self.slots.iter().filter_map(|slot| slot.hold.next_change(self.time));
        let is_quiet = self.machine.phase == Phase::Idle && self.outcome.episodes.is_empty();
        is_quiet.then(|| changes.fold(i64::MAX, i64::min))
    }

    fn forget_ended(&mut self) {
        self.outcome.episodes.clear();
    }
}
