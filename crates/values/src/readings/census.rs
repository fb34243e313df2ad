//! Whether a column is of numbers or of text, and in which unit. That is known only at its end.

use std::ops::Range;

use super::{Content, Reading, Track};

/// `OFF` is a number among numbers and a state among states, so it has no say.
#[derive(Clone, Copy, Default)]
struct Votes {
    numbers: u64,
    texts: u64,
}

#[derive(Clone, Default)]
pub struct Census {
    sampled: Votes,
    /// By time. They decide if the samples do not.
    held: Votes,
    /// The first two.
    pub units: Vec<String>,
    /// The times of the first and the last sample.
    pub span: Option<(i64, i64)>,
    has_hold: bool,
    /// Those that its readings came from, as `ValidityIntervals` numbers them.
    pub connections: Vec<u16>,
}

impl Votes {
    #[inline]
    fn add(&mut self, content: &Content, weight: u64) {
        match content.number() {
            None => self.texts += weight,
            Some(_) if !content.is_switch() => self.numbers += weight,
            Some(_) => {}
        }
    }

    fn is_for_numbers(self) -> Option<bool> {
        (self.numbers + self.texts > 0).then_some(self.numbers > self.texts)
    }
}

impl Census {
    #[inline]
    fn note(&mut self, Reading { content, connection, field, .. }: &Reading) {
        if !self.connections.contains(connection) {
            self.connections.push(*connection);
        }
        if let Some(unit) = content.unit().or_else(|| field.as_ref()?.unit.as_deref())
            && self.units.len() < 2
            && !self.units.iter().any(|known| known == unit)
        {
            self.units.push(unit.into());
        }
    }

    /// For numbers that go to the track at once. `last` is the reading of the last.
    pub(super) fn add_numbers(&mut self, count: u64, first_time: i64, last: &Reading) {
        self.sampled.numbers += count;
        self.note(last);
        self.span = Some((self.span.map_or(first_time, |(first, _)| first), last.time()));
    }

    /// For columns without holds.
    pub(super) fn merge(&mut self, other: Self) {
        self.sampled.numbers += other.sampled.numbers;
        self.sampled.texts += other.sampled.texts;
        let new_units: Vec<_> = other.units.into_iter().filter(|unit| !self.units.contains(unit)).collect();
        self.units.extend(new_units);
        self.units.truncate(2);
        self.span = self
            .span
            .into_iter()
            .chain(other.span)
            .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    }

    pub fn is_empty(&self) -> bool {
        self.span.is_none() && !self.has_hold
    }

    fn verdict(&self) -> Option<bool> {
        self.sampled.is_for_numbers().or(self.held.is_for_numbers())
    }

    pub fn is_numeric(&self) -> bool {
        self.verdict().unwrap_or(true)
    }

    pub fn is_only_switched(&self) -> bool {
        self.verdict().is_none()
    }

    /// How many samples are no number.
    pub fn texts(&self) -> u64 {
        self.sampled.texts
    }
}

/// Takes the census on the way to a track.
impl<T: Track> Track for (Census, T) {
    #[inline]
    fn sample(&mut self, reading: &Reading) {
        let (census, track) = self;
        census.sampled.add(&reading.content, 1);
        census.note(reading);
        census.span = Some((census.span.map_or(reading.time(), |(first, _)| first), reading.time()));
        track.sample(reading);
    }

    #[inline]
    fn hold(&mut self, during: Range<i64>, reading: &Reading) {
        let (census, track) = self;
        census.held.add(&reading.content, during.end.abs_diff(during.start));
        census.note(reading);
        census.has_hold = true;
        track.hold(during, reading);
    }

    #[inline]
    fn newest(&mut self, reading: &Reading) {
        self.1.newest(reading);
    }
}
