//! `agg`: what a bucket's readings come to.

use std::cmp::Ordering;
use std::fmt;

use model::error::{Result, bail, quoted};
use model::words;

use crate::readings::{Held, Summary};

words!(Fill, "fill": Previous = "previous", Linear = "linear");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aggregate {
    Mean,
    Min,
    Max,
    First,
    Last,
    Sum,
    Count,
    TimeMean,
    Increase,
    Integral,
    Coverage,
    Median,
    /// From 0 to 100.
    Percentile(f64),
    Std,
    CircularMean,
}

const NAMES: [(&str, Aggregate); 14] = [
    ("mean", Aggregate::Mean),
    ("min", Aggregate::Min),
    ("max", Aggregate::Max),
    ("first", Aggregate::First),
    ("last", Aggregate::Last),
    ("sum", Aggregate::Sum),
    ("count", Aggregate::Count),
    ("time_mean", Aggregate::TimeMean),
    ("increase", Aggregate::Increase),
    ("integral", Aggregate::Integral),
    ("coverage", Aggregate::Coverage),
    ("median", Aggregate::Median),
    ("std", Aggregate::Std),
    ("circular_mean", Aggregate::CircularMean),
];

impl fmt::Display for Aggregate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Percentile(percent) => write!(out, "p{percent}"),
            _ => out.write_str(NAMES.iter().find(|(_, named)| named == self).map_or("", |(name, _)| name)),
        }
    }
}

impl Aggregate {
    /// For people to read.
    pub fn choices() -> String {
        format!("{}, or a percentile such as p95", NAMES.map(|(name, _)| name).join(", "))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase();
        let percent = name.strip_prefix('p').and_then(|digits| digits.parse().ok());
        let percentile = percent.filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percentile);
        match NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, named)| named).or(percentile) {
            Some(aggregate) => Ok(aggregate),
            None => bail!(InvalidInput, "agg must be one of {}, not {}", Self::choices(), quoted(text)),
        }
    }

    pub(super) fn check(self, fill: Option<Fill>, has_buckets: bool) -> Result<()> {
        if fill.is_some() && matches!(self, Self::Sum | Self::Count | Self::Increase | Self::Std) {
            bail!(InvalidInput, "fill would invent readings for agg='{self}' to add up; leave it out");
        } else if fill == Some(Fill::Linear) && self == Self::CircularMean {
            bail!(
                InvalidInput,
                "a linear fill would take the long way from 350° to 10°; use fill='previous'"
            );
        } else if !has_buckets && self.weighs_by_time() {
            bail!(InvalidInput, "agg='{self}' needs every, as in every='1m' or every='all'");
        }
        Ok(())
    }

    pub(super) fn needs_numbers(self) -> bool {
        !matches!(self, Self::First | Self::Last | Self::Count | Self::Coverage)
    }

    /// Whether it weighs each value by how long it held. It then needs no fill.
    pub(super) fn weighs_by_time(self) -> bool {
        matches!(self, Self::TimeMean | Self::Integral | Self::Coverage)
    }

    /// Whether a summary of the samples is not enough.
    pub(super) fn needs_each_sample(self) -> bool {
        matches!(self, Self::Median | Self::Percentile(_) | Self::Std | Self::CircularMean)
    }

    /// Whether the summaries of several topics can be merged in any order.
    pub(super) fn merges(self) -> bool {
        matches!(self, Self::Mean | Self::Min | Self::Max | Self::Sum | Self::Count | Self::Increase)
    }

    /// `each` has the samples if it `needs_each_sample`. A counter's `sum` is that of its rises.
    #[inline]
    pub(super) fn of(
        self,
        samples: Option<Summary>,
        each: &mut [f64],
        held: Option<Held>,
        fill: Option<Fill>,
    ) -> Option<f64> {
        let filled = held.filter(|_| fill == Some(Fill::Previous) && !self.weighs_by_time());
        let number = match self {
            Self::Mean => samples.map(|all| all.sum.total() / all.count as f64),
            Self::Min => {
                samples.map(|all| all.low).into_iter().chain(filled.map(|held| held.low)).reduce(f64::min)
            }
            Self::Max => {
                samples.map(|all| all.high).into_iter().chain(filled.map(|held| held.high)).reduce(f64::max)
            }
            Self::First => samples.map(|all| all.first.1),
            Self::Last => samples.map(|all| all.last.1),
            Self::Sum | Self::Increase => samples.map(|all| all.sum.total()),
            Self::Count => samples.map(|all| all.count as f64),
            Self::TimeMean => held.map(Held::mean).or(samples.map(|all| all.last.1)),
            Self::Integral => held.map(Held::integral).or(samples.map(|_| 0.0)),
            // It needs the length of the bucket.
            Self::Coverage => None,
            Self::Median => percentile(each, 50.0),
            Self::Percentile(percent) => percentile(each, percent),
            Self::Std => (each.len() > 1).then(|| {
                let mean = each.iter().sum::<f64>() / each.len() as f64;
                let squares: f64 = each.iter().map(|value| (value - mean).powi(2)).sum();
                (squares / (each.len() - 1) as f64).sqrt()
            }),
            Self::CircularMean if !each.is_empty() => return circular_mean(each),
            Self::CircularMean => None,
        };
        number.or(filled.map(|held| held.first))
    }
}

/// Between the two nearest samples it is interpolated, as numpy and SQL's `percentile_cont` do.
fn percentile(values: &mut [f64], percent: f64) -> Option<f64> {
    let place = values.len().checked_sub(1)? as f64 * percent / 100.0;
    // They are finite, and this is quicker than `total_cmp`.
    let (_, &mut below, later) = values.select_nth_unstable_by(place as usize, |one, other| {
        if one < other {
            Ordering::Less
        } else if one > other {
            Ordering::Greater
        } else {
            Ordering::Equal
        }
    });
    let above = later.iter().copied().reduce(f64::min).filter(|_| place.fract() > 0.0);
    Some(above.map_or(below, |above| below + (above - below) * place.fract()))
}

/// `None` where the directions cancel out.
fn circular_mean(degrees: &[f64]) -> Option<f64> {
    let parts = degrees.iter().map(|angle| angle.to_radians().sin_cos());
    let (east, north) = parts.fold((0.0, 0.0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    // Without rounding, north may come out as 359.99999999999994.
    let rounded = (f64::atan2(east, north).to_degrees().rem_euclid(360.0) * 1e10).round() / 1e10;
    (east.hypot(north) > 1e-9 * degrees.len() as f64).then_some(rounded % 360.0)
}
