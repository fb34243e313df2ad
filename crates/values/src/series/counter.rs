//! What a counter rose by, through resets, wraps and dips.

use std::sync::Arc;

use foldhash::HashMap;

use crate::readings::{BulkTrack, ColumnKey, Point, Points, Reading, Stretch, Sum, Track};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Counter {
    /// The highest reading since the last reset.
    level: f64,
    /// A large fall. The next different reading tells whether it is a reset or a dip.
    fall: Option<Point>,
    wraps_at: Option<f64>,
    /// Until it has, `level` may itself lie in a dip.
    has_risen: bool,
}

/// Takes each rise, with the time of its later reading.
pub(super) trait Rises: FnMut(i64, Sum) {}
impl<F: FnMut(i64, Sum)> Rises for F {}

fn difference(to: f64, from: f64) -> Sum {
    Sum::of(to).plus(Sum::of(-from))
}

impl Counter {
    #[inline]
    fn is_far_below(&self, value: f64) -> bool {
        value < self.level && 10.0 * (self.level - value) >= self.level.abs()
    }

    fn take_fall_as_reset(&mut self, rises: &mut impl Rises) {
        if let Some((time, value)) = self.fall.take() {
            let to_top =
                self.wraps_at.map_or(Sum::default(), |top| difference(top.max(self.level), self.level));
            rises(time, to_top.plus(Sum::of(value.max(0.0))));
            self.level = value;
        }
    }

    #[inline]
    fn feed(&mut self, (time, value): Point, rises: &mut impl Rises) {
        match self.fall {
            None => {}
            Some((_, fallen_to)) if value == fallen_to => return,
            Some(_) if self.is_far_below(value) => self.take_fall_as_reset(rises),
            Some(_) => self.fall = None,
        }
        if value > self.level {
            rises(time, difference(value, self.level));
            // A leap may be the end of a dip.
            self.has_risen |= self.level > 0.0;
            self.level = value;
        } else if self.is_far_below(value) {
            self.fall = Some((time, value));
        }
    }
}

/// Those of one column, by their senders.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters(HashMap<u64, Counter>);

impl Counters {
    /// The points are in order, and of the sender of `last`.
    #[inline]
    pub(super) fn feed(
        &mut self,
        points: impl IntoIterator<Item = Point>,
        last: &Reading,
        mut rises: impl Rises,
    ) {
        let mut points = points.into_iter().peekable();
        let Some(&(_, level)) = points.peek() else { return };
        let wraps_at = last.field.as_ref().and_then(|field| Some(field.wraps_at?.0));
        let counter =
            self.0.entry(last.sender).or_insert(Counter { level, fall: None, wraps_at, has_risen: false });
        points.for_each(|point| counter.feed(point, &mut rises));
    }

    /// The points of a stretch that matter, if it rises.
    pub(super) fn points_of(
        Stretch { samples, second_if_rising, .. }: &Stretch,
    ) -> impl Iterator<Item = Point> {
        second_if_rising
            .map(|second| [samples.first, (samples.last.0, second), samples.last])
            .into_iter()
            .flatten()
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn ends_in_a_fall(&self) -> bool {
        self.0.values().any(|counter| counter.fall.is_some())
    }

    /// Whether `earlier`, of the time before these, has seen each of them rise.
    pub fn are_settled_by(&self, earlier: Option<&Self>) -> bool {
        self.0
            .keys()
            .all(|sender| earlier.and_then(|all| all.0.get(sender)).is_some_and(|counter| counter.has_risen))
    }

    /// To go on from them in a time whose rises are counted apart.
    pub(super) fn without_times(mut self) -> Self {
        self.0.values_mut().filter_map(|counter| counter.fall.as_mut()).for_each(|fall| fall.0 = i64::MIN);
        self
    }

    /// Ends the falls that `later` readings decide, and says whether any are left.
    pub(super) fn decide(&mut self, later: &NextValues, mut rises: impl Rises) -> bool {
        for (sender, counter) in &mut self.0 {
            let next =
                counter.fall.and_then(|(_, value)| later.0.get(sender)?.iter().find(|next| **next != value));
            match next {
                Some(next) if counter.is_far_below(*next) => counter.take_fall_as_reset(&mut rises),
                Some(_) => counter.fall = None,
                None => {}
            }
        }
        self.ends_in_a_fall()
    }

    /// A fall that nothing has undone is a reset.
    pub(super) fn finish(&mut self, mut rises: impl Rises) {
        self.0.values_mut().for_each(|counter| counter.take_fall_as_reset(&mut rises));
    }
}

/// Where the counters stand when a series begins.
pub type EarlierCounters = Arc<HashMap<ColumnKey, Counters>>;

impl Track for Counters {
    #[inline]
    fn sample(&mut self, reading: &Reading) {
        self.feed(reading.content.number().map(|value| (reading.time(), value)), reading, |_, _| {});
    }
}

impl BulkTrack for Counters {
    fn points(&mut self, points: Points, last: &Reading, _: bool) {
        self.feed(points.iter(), last, |_, _| {});
    }

    fn takes(&mut self, stretch: &Stretch) -> bool {
        stretch.second_if_rising.is_some()
    }

    fn stretch(&mut self, stretch: &Stretch, last: &Reading, _: bool) {
        self.feed(Self::points_of(stretch), last, |_, _| {});
    }
}

/// Each sender's first two different numbers after a series ends.
#[derive(Clone, Default)]
pub struct NextValues(HashMap<u64, Vec<f64>>);

impl NextValues {
    fn add(&mut self, values: impl IntoIterator<Item = f64>, sender: u64) {
        let known = self.0.entry(sender).or_default();
        for value in values {
            match known[..] {
                [_, _] => break,
                [first] if first == value => {}
                _ => known.push(value),
            }
        }
    }
}

impl Track for NextValues {
    fn sample(&mut self, reading: &Reading) {
        self.add(reading.content.number(), reading.sender);
    }
}

impl BulkTrack for NextValues {
    fn points(&mut self, points: Points, last: &Reading, _: bool) {
        self.add(points.values.iter().copied(), last.sender);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rises(values: &[f64], wraps_at: Option<f64>) -> Vec<f64> {
        let mut all = vec![0.0; values.len()];
        let mut add = |time: i64, rise: Sum| all[time as usize] += rise.total();
        let mut counter = Counter { level: values[0], fall: None, wraps_at, has_risen: false };
        values.iter().zip(0..).for_each(|(value, time)| counter.feed((time, *value), &mut add));
        counter.take_fall_as_reset(&mut add);
        all
    }

    #[test]
    fn a_reset_counts_from_zero_or_around_the_top() {
        assert_eq!(rises(&[100.0, 104.0, 0.5, 0.5, 2.0, 1.0], None), [0.0, 4.0, 0.5, 0.0, 1.5, 1.0]);
        assert_eq!(rises(&[250.0, 4.0, 9.0], Some(256.0)), [0.0, 10.0, 5.0]);
    }

    #[test]
    fn a_dip_counts_nothing() {
        assert_eq!(rises(&[500.0, 0.0, 0.0, 504.0, 503.0, 505.0], None), [0.0, 0.0, 0.0, 4.0, 0.0, 1.0]);
        assert_eq!(rises(&[500.0, 0.0, 499.0, 501.0], Some(1000.0)), [0.0, 0.0, 0.0, 1.0]);
    }
}
