//! Numbers summed up so that two neighbouring stretches of time merge into one.

use model::clock::HOUR;

/// A time and a value.
pub type Point = (i64, f64);

/// A sum that keeps what rounding takes from it, so that it comes out the same however its terms are grouped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sum {
    pub rounded: f64,
    pub error: f64,
}

impl Sum {
    #[inline]
    pub fn of(number: f64) -> Self {
        // Adding minus zero changes nothing, so the compiler leaves it out.
        Self { rounded: number, error: -0.0 }
    }

    /// Knuth's two-sum.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        let rounded = self.rounded + other.rounded;
        let taken = rounded - self.rounded;
        let lost = (self.rounded - (rounded - taken)) + (other.rounded - taken);
        Self { rounded, error: self.error + (lost + other.error) }
    }

    pub fn total(self) -> f64 {
        if self.rounded.is_finite() { self.rounded + self.error } else { self.rounded }
    }
}

/// What is kept of the lowest and the highest sample: its value, or for a plot its time too.
pub trait Extreme: Copy {
    fn of(point: Point) -> Self;
    fn value(self) -> f64;
}

impl Extreme for f64 {
    #[inline]
    fn of((_, value): Point) -> Self {
        value
    }

    #[inline]
    fn value(self) -> f64 {
        self
    }
}

impl Extreme for Point {
    #[inline]
    fn of(point: Point) -> Self {
        point
    }

    #[inline]
    fn value(self) -> f64 {
        self.1
    }
}

/// Of one or more samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary<E = f64> {
    pub count: u64,
    pub sum: Sum,
    pub first: Point,
    pub low: E,
    pub high: E,
    pub last: Point,
}

impl<E: Extreme> Summary<E> {
    #[inline]
    pub fn of(point: Point) -> Self {
        Self {
            count: 1,
            sum: Sum::of(point.1),
            first: point,
            low: E::of(point),
            high: E::of(point),
            last: point,
        }
    }

    #[inline]
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            sum: self.sum.plus(later.sum),
            first: self.first,
            low: if later.low.value() < self.low.value() { later.low } else { self.low },
            high: if later.high.value() > self.high.value() { later.high } else { self.high },
            last: later.last,
        }
    }
}

/// A power of two, so that it rounds nothing. It keeps a value times its microseconds from overflowing.
const WEIGHT_OF_MICROSECOND: f64 = 1.0 / (1u64 << 62) as f64;

#[inline]
fn weighted(value: f64, duration: i64) -> Sum {
    Sum::of(value * (duration as f64 * WEIGHT_OF_MICROSECOND))
}

/// Of one or more values that each held for some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    pub duration: i64,
    weighted: Sum,
    pub first: f64,
    pub low: f64,
    pub high: f64,
}

impl Held {
    #[inline]
    pub fn of(value: f64, duration: i64) -> Self {
        Self { duration, weighted: weighted(value, duration), first: value, low: value, high: value }
    }

    #[inline]
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            duration: self.duration + later.duration,
            weighted: self.weighted.plus(later.weighted),
            first: self.first,
            low: self.low.min(later.low),
            high: self.high.max(later.high),
        }
    }

    /// Value times hours.
    pub fn integral(self) -> f64 {
        self.weighted.total() / (HOUR as f64 * WEIGHT_OF_MICROSECOND)
    }

    /// That of a value that never changes is exactly that value.
    pub fn mean(self) -> f64 {
        (self.weighted.total() / (self.duration as f64 * WEIGHT_OF_MICROSECOND)).max(self.low).min(self.high)
    }
}

/// One or more samples, in the order of their times, and with no break between them.
#[derive(Clone, Copy)]
pub struct Points<'a> {
    pub times: &'a [i64],
    pub values: &'a [f64],
}

impl<'a> Points<'a> {
    #[inline]
    pub fn at(self, place: usize) -> Point {
        (self.times[place], self.values[place])
    }

    #[inline]
    pub fn last(self) -> Point {
        self.at(self.times.len() - 1)
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Point> + use<'a> {
        self.times.iter().copied().zip(self.values.iter().copied())
    }

    /// The first and those that follow it before `end`, and then the others if there are any.
    #[inline]
    pub fn split_before(self, end: i64) -> (Self, Option<Self>) {
        // The end is mostly near, so the search widens from the start.
        let mut reach = 2;
        while self.times.get(reach).is_some_and(|time| *time < end) {
            reach *= 4;
        }
        let count = self.times[..reach.min(self.times.len())].partition_point(|time| *time < end).max(1);
        let ((times, later_times), (values, later_values)) =
            (self.times.split_at(count), self.values.split_at(count));
        (
            Self { times, values },
            (!later_times.is_empty()).then_some(Self { times: later_times, values: later_values }),
        )
    }

    #[inline]
    pub fn summary<E: Extreme>(self) -> Summary<E> {
        self.iter().skip(1).fold(Summary::of(self.at(0)), |all, point| all.followed_by(Summary::of(point)))
    }

    #[inline]
    pub fn stretch(self, holds: bool) -> Stretch {
        let parts =
            self.times.windows(2).zip(self.values).map(|(pair, value)| weighted(*value, pair[1] - pair[0]));
        Stretch {
            samples: self.summary(),
            weighted: if holds { parts.fold(Sum::default(), Sum::plus) } else { Sum::default() },
            second_if_rising: None,
        }
    }

    /// As `stretch`, with only the count and the ends, for one who takes each value besides.
    pub fn counted(self) -> Stretch {
        let samples =
            Summary { count: self.times.len() as u64, last: self.last(), ..Summary::of(self.at(0)) };
        Stretch { samples, weighted: Sum::default(), second_if_rising: None }
    }

    /// As `Stretch` has it.
    pub fn second_if_rising(self) -> Option<f64> {
        let first = self.values[0];
        self.values
            .is_sorted()
            .then(|| self.values.iter().copied().find(|value| *value != first).unwrap_or(first))
    }
}

/// `Points` summed up. The index keeps these.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    pub samples: Summary,
    /// Of each value but the last, by the time until the next.
    pub weighted: Sum,
    /// If no value is below the one before, the first that differs from the first, or else that. A counter needs no others.
    pub second_if_rising: Option<f64>,
}

impl Stretch {
    /// From the first sample to the last.
    #[inline]
    pub fn held(&self) -> Option<Held> {
        let Summary { first, low, high, last, .. } = self.samples;
        let duration = last.0 - first.0;
        (duration > 0).then_some(Held { duration, weighted: self.weighted, first: first.1, low, high })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_does_not_depend_on_how_its_terms_are_grouped() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let values: Vec<_> = (0..1000).map(|_| f64::from(random.i32(-9000..90_000)) / 100.0).collect();
            let times: Vec<_> = (0..1000).collect();
            let all = Points { times: &times, values: &values };
            let (earlier, later) = all.split_before(random.i64(1..1000));
            let joined: Summary = earlier.summary().followed_by(later.unwrap().summary());
            assert_eq!(joined.sum.total(), all.summary::<f64>().sum.total());
        }
    }
}
