//! One column of a series: its samples and held values, summed up by bucket.

use std::ops::Range;

use model::words;

use super::Buckets;
use crate::readings::{BulkTrack, Content, Held, Points, Reading, Stretch, Summary, Track};

words!(Aggregate, "agg": Mean = "mean", Min = "min", Max = "max", First = "first", Last = "last", Sum = "sum", Count = "count", TimeMean = "time_mean");
words!(Fill, "fill": Previous = "previous", Linear = "linear");

impl Aggregate {
    pub fn needs_numbers(self) -> bool {
        !matches!(self, Self::First | Self::Last | Self::Count)
    }

    /// Whether it adds readings up, so that a filled one would count as one more.
    pub(super) fn adds_up(self) -> bool {
        matches!(self, Self::Sum | Self::Count)
    }

    fn needs_order(self) -> bool {
        matches!(self, Self::First | Self::Last | Self::TimeMean)
    }

    /// Whether it weighs each value by how long it held.
    pub(super) fn weighs_by_time(self) -> bool {
        self == Self::TimeMean
    }
}

/// A bucket's value if its column turns out to be of numbers, and if of text.
#[derive(Clone)]
struct Cell {
    bucket: i64,
    /// NaN for none.
    number: f64,
    text: Content,
    /// Numbers have held without a break from the sample before its first.
    is_joined: bool,
}

/// What the bucket that is being filled has had so far.
#[derive(Clone, Default)]
struct Tally {
    numbers: Option<Summary>,
    held: Option<Held>,
    is_joined: bool,
    /// Of samples of any kind.
    count: i64,
    text: Option<Content>,
    first_held_text: Option<Content>,
}

#[derive(Clone)]
pub struct Cells {
    /// Without them, each instant is a bucket.
    buckets: Option<Buckets>,
    aggregate: Aggregate,
    fill: Option<Fill>,
    current: Range<i64>,
    tally: Tally,
    /// How far numbers have held without a break since the last sample.
    unbroken_until: i64,
    cells: Vec<Cell>,
    /// What held throughout the buckets that have no cell.
    held_between: Vec<(Range<i64>, Content)>,
    /// If it is `unordered`, each bucket's numbers. They become cells at the end.
    unmerged: Option<Vec<(i64, Summary)>>,
}

impl Track for Cells {
    #[inline]
    fn sample(&mut self, reading: &Reading) {
        let time = reading.time();
        self.enter(time);
        reading
            .content
            .number()
            .into_iter()
            .for_each(|number| self.tally_numbers(Summary::of((time, number))));
        self.tally_samples(1, &reading.content);
    }

    #[inline]
    fn hold(&mut self, during: Range<i64>, reading: &Reading) {
        self.hold_content(during, &reading.content);
    }
}

impl BulkTrack for Cells {
    fn points(&mut self, points: Points, _: &Reading, holds: bool) {
        let mut rest = Some(points);
        while let Some(points) = rest {
            self.enter(points.times[0]);
            let (in_bucket, later) = points.split_before(self.current.end);
            self.stretch(&in_bucket.stretch(holds), holds);
            if let Some(later) = later.filter(|_| holds) {
                let (time, value) = in_bucket.last();
                self.hold_content(time..later.times[0], &Content::Float(value));
            }
            rest = later;
        }
    }

    fn takes(&mut self, Stretch { samples, .. }: &Stretch) -> bool {
        self.buckets
            .as_mut()
            .is_some_and(|buckets| buckets.containing(samples.first.0).contains(&samples.last.0))
    }

    #[inline]
    fn stretch(&mut self, stretch: &Stretch, holds: bool) {
        self.enter(stretch.samples.first.0);
        self.tally_numbers(stretch.samples);
        self.tally_samples(stretch.samples.count, &Content::Unknown);
        if let Some(held) = stretch.held().filter(|_| holds) {
            self.tally.held = Some(self.tally.held.map_or(held, |before| before.followed_by(held)));
        }
    }

    fn unordered(&self) -> Option<Self> {
        let may_merge = self.buckets.is_some() && self.fill.is_none() && !self.aggregate.needs_order();
        may_merge.then(|| Self { unmerged: Some(Vec::new()), ..self.clone() })
    }

    fn merge(&mut self, mut other: Self) {
        self.close();
        other.close();
        let (Some(ours), Some(theirs)) = (&mut self.unmerged, other.unmerged) else { return };
        let known = ours.len();
        for (bucket, numbers) in theirs {
            match ours[..known].binary_search_by_key(&bucket, |(own, _)| *own) {
                Ok(place) => ours[place].1 = ours[place].1.followed_by(numbers),
                Err(_) => ours.push((bucket, numbers)),
            }
        }
        if ours.len() > known {
            ours.sort_by_key(|(bucket, _)| *bucket);
        }
    }
}

impl Cells {
    pub(super) fn new(buckets: Option<Buckets>, aggregate: Aggregate, fill: Option<Fill>) -> Self {
        Self {
            buckets,
            aggregate,
            fill,
            current: 0..0,
            tally: Tally::default(),
            unbroken_until: i64::MIN,
            cells: Vec::new(),
            held_between: Vec::new(),
            unmerged: None,
        }
    }

    #[inline]
    fn enter(&mut self, time: i64) {
        if !self.current.contains(&time) {
            self.close();
            self.current = self.buckets.as_mut().map_or(time..time + 1, |buckets| buckets.containing(time));
        }
    }

    #[inline]
    fn tally_numbers(&mut self, samples: Summary) {
        let tally = &mut self.tally;
        tally.is_joined |= tally.numbers.is_none() && self.unbroken_until >= samples.first.0;
        tally.numbers = Some(tally.numbers.map_or(samples, |before| before.followed_by(samples)));
        self.unbroken_until = samples.last.0;
    }

    #[inline]
    fn tally_samples(&mut self, count: u64, as_text: &Content) {
        if self.tally.count == 0 || self.aggregate != Aggregate::First {
            self.tally.text = Some(as_text.clone());
        }
        self.tally.count += count as i64;
    }

    #[inline]
    fn hold_content(&mut self, during: Range<i64>, content: &Content) {
        if during.start <= self.unbroken_until && content.number().is_some() {
            self.unbroken_until = during.end;
        }
        if self.buckets.is_none() {
            return self.held_between.push((during, content.clone()));
        }
        self.enter(during.start);
        let first_end = self.current.end.min(during.end);
        self.tally_held(first_end - during.start, content);
        if first_end < during.end {
            self.enter(during.end - 1);
            let whole_buckets = first_end..self.current.start;
            self.held_between.extend((!whole_buckets.is_empty()).then(|| (whole_buckets, content.clone())));
            self.tally_held(during.end - self.current.start, content);
        }
    }

    #[inline]
    fn tally_held(&mut self, duration: i64, content: &Content) {
        let tally = &mut self.tally;
        tally.first_held_text.get_or_insert_with(|| content.clone());
        if let Some(held) = content.number().map(|number| Held::of(number, duration)) {
            tally.held = Some(tally.held.map_or(held, |before| before.followed_by(held)));
        }
    }

    /// Once it has had all readings.
    pub(super) fn finish(&mut self) {
        self.close();
        for (bucket, numbers) in self.unmerged.take().unwrap_or_default() {
            self.current.start = bucket;
            self.tally_numbers(numbers);
            self.tally_samples(numbers.count, &Content::Unknown);
            self.close();
        }
    }

    /// Makes a cell of the current bucket.
    fn close(&mut self) {
        let Tally { numbers, held, is_joined, count, text, first_held_text } =
            std::mem::take(&mut self.tally);
        if let Some(unmerged) = &mut self.unmerged {
            return unmerged.extend(numbers.map(|numbers| (self.current.start, numbers)));
        } else if text.is_none() && first_held_text.is_none() {
            return;
        }
        let filled = held.filter(|_| self.fill == Some(Fill::Previous));
        let sampled = |read: fn(Summary) -> f64| numbers.map(read);
        let extreme =
            |sampled: Option<f64>, held: Option<f64>, pick| sampled.into_iter().chain(held).reduce(pick);
        let number = match self.aggregate {
            Aggregate::Mean => sampled(|all| all.sum.total() / all.count as f64),
            Aggregate::Min => {
                extreme(sampled(|all| all.low), filled.map(|held| held.low), f64::min as fn(_, _) -> _)
            }
            Aggregate::Max => extreme(sampled(|all| all.high), filled.map(|held| held.high), f64::max),
            Aggregate::First => sampled(|all| all.first.1),
            Aggregate::Last => sampled(|all| all.last.1),
            Aggregate::Sum => sampled(|all| all.sum.total()),
            Aggregate::Count => sampled(|all| all.count as f64),
            Aggregate::TimeMean => held.map(Held::mean).or(sampled(|all| all.last.1)),
        };
        let text = match self.aggregate {
            Aggregate::Count => Some(Content::Integer(count)),
            _ => text.or(first_held_text.filter(|_| self.fill.is_some())),
        };
        self.cells.push(Cell {
            bucket: self.current.start,
            number: number.or(filled.map(|held| held.first)).unwrap_or(f64::NAN),
            text: text.unwrap_or(Content::Unknown),
            is_joined,
        });
    }

    /// Without buckets, the times at which it has a value.
    pub(super) fn instants(&self, is_numeric: bool) -> impl Iterator<Item = i64> {
        self.cells.iter().filter(move |cell| !is_numeric || !cell.number.is_nan()).map(|cell| cell.bucket)
    }

    /// For each row its own cell, and the value that holds throughout it.
    fn by_row<'c>(&'c self, times: &[i64]) -> impl Iterator<Item = (Option<&'c Cell>, Option<&'c Content>)> {
        let (mut cells, mut held) = (self.cells.iter().peekable(), self.held_between.iter().peekable());
        times.iter().map(move |time| {
            while cells.next_if(|cell| cell.bucket < *time).is_some() {}
            while held.next_if(|(during, _)| during.end <= *time).is_some() {}
            let held = held.peek().copied().filter(|(during, _)| during.start <= *time);
            (cells.next_if(|cell| cell.bucket == *time), held.map(|(_, content)| content))
        })
    }

    pub(super) fn texts<'c>(&'c self, times: &[i64]) -> impl Iterator<Item = Option<&'c Content>> {
        self.by_row(times)
            .map(|(own, held)| own.map(|cell| &cell.text).or(held.filter(|_| self.fill.is_some())))
    }

    pub(super) fn numbers(&self, times: &[i64]) -> Vec<Option<f64>> {
        let number = |own: Option<&Cell>| Some(own?.number).filter(|number| !number.is_nan());
        let takes_held = self.fill == Some(Fill::Previous) || self.aggregate.weighs_by_time();
        let rows = self
            .by_row(times)
            .map(|(own, held)| number(own).or_else(|| held.filter(|_| takes_held)?.number()));
        let mut values: Vec<_> = rows.collect();
        if self.fill == Some(Fill::Linear) && !takes_held {
            let mut last_known = None;
            for (end, (own, _)) in self.by_row(times).enumerate() {
                let Some(to) = number(own) else { continue };
                let before = last_known.replace((end, to)).filter(|_| own.is_some_and(|cell| cell.is_joined));
                let Some((start, from)) = before else { continue };
                let share =
                    |row: usize| (times[row] - times[start]) as f64 / (times[end] - times[start]) as f64;
                (start + 1..end).for_each(|row| values[row] = Some(from + (to - from) * share(row)));
            }
        }
        values
    }
}
