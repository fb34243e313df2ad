//! One column of a series: its samples and held values, summed up by bucket.

use std::ops::Range;
use std::sync::Arc;

use model::clock::HOUR;

use super::axis::Rows;
use super::{Aggregate, Buckets, Counters, EarlierCounters, Fill, NextValues};
use crate::readings::{
    BulkTrack, ColumnKey, Content, Held, Point, Points, Reading, Stretch, Sum, Summary, Track,
};

/// A bucket's value if its column turns out to be of numbers, and if of text.
#[derive(Clone)]
struct Cell {
    bucket: i64,
    /// NaN for none.
    number: f64,
    /// Then it has a row even if they come to none, as one does for `std`.
    has_numbers: bool,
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
    /// For how long anything held.
    known: i64,
    /// What its counters rose by.
    rise: Sum,
}

#[derive(Clone)]
pub struct Cells {
    /// Without them, each instant is a bucket.
    buckets: Option<Buckets>,
    aggregate: Aggregate,
    /// What `begin` chooses from: each entry's aggregate, and each column's counters.
    choices: Option<(Arc<[Aggregate]>, EarlierCounters)>,
    fill: Option<Fill>,
    current: Range<i64>,
    tally: Tally,
    /// How far numbers have held without a break since the last sample.
    unbroken_until: i64,
    /// The current bucket's numbers, if the aggregate needs each.
    each: Vec<f64>,
    pub counters: Counters,
    cells: Vec<Cell>,
    /// If the aggregate weighs by time, for how long anything and a number held in each cell.
    known: Vec<[i64; 2]>,
    /// What held throughout the buckets that have no cell.
    held_between: Vec<(Range<i64>, Content)>,
    /// If it is `unordered` or of counters, each bucket's numbers. They become cells at the end.
    unmerged: Option<Vec<(i64, Summary)>>,
}

/// Adds a rise to the bucket that is being filled, or for a reset that shows only later to an earlier one.
fn add_rise(
    current: &Range<i64>,
    tally: &mut Tally,
    closed: &mut Option<Vec<(i64, Summary)>>,
    time: i64,
    rise: Sum,
) {
    let sum = match closed.as_deref_mut().unwrap_or_default() {
        _ if current.contains(&time) => Some(&mut tally.rise),
        closed => {
            let count = closed.partition_point(|(bucket, _)| *bucket <= time);
            closed[..count].last_mut().map(|(_, numbers)| &mut numbers.sum)
        }
    };
    sum.into_iter().for_each(|sum| *sum = sum.plus(rise));
}

impl Track for Cells {
    fn begin(&mut self, key: &ColumnKey) {
        let Some((aggregates, earlier)) = self.choices.take() else { return };
        self.aggregate = aggregates[key.entry];
        if self.aggregate == Aggregate::Increase {
            self.counters = earlier.get(key).cloned().unwrap_or_default().without_times();
            self.unmerged.get_or_insert_default();
        }
    }

    #[inline]
    fn sample(&mut self, reading: &Reading) {
        let time = reading.time();
        self.enter(time);
        if let Some(number) = reading.content.number() {
            self.tally_numbers(Summary::of((time, number)));
            self.tally_each([(time, number)], reading);
        }
        self.tally_samples(1, &reading.content);
    }

    #[inline]
    fn hold(&mut self, during: Range<i64>, reading: &Reading) {
        self.hold_content(during, &reading.content);
    }
}

impl BulkTrack for Cells {
    fn points(&mut self, points: Points, last: &Reading, holds: bool) {
        let mut rest = Some(points);
        while let Some(points) = rest {
            self.enter(points.times[0]);
            let (in_bucket, later) = points.split_before(self.current.end);
            let stretch = if self.aggregate.needs_each_sample() && !holds {
                in_bucket.counted()
            } else {
                in_bucket.stretch(holds)
            };
            self.stretch(&stretch, last, holds);
            self.tally_each(in_bucket.iter(), last);
            if let Some(later) = later.filter(|_| holds) {
                let (time, value) = in_bucket.last();
                self.hold_content(time..later.times[0], &Content::Float(value));
            }
            rest = later;
        }
    }

    fn takes(&mut self, Stretch { samples, second_if_rising, .. }: &Stretch) -> bool {
        let is_enough = !self.aggregate.needs_each_sample()
            && (self.aggregate != Aggregate::Increase || second_if_rising.is_some());
        is_enough
            && self
                .buckets
                .as_mut()
                .is_some_and(|buckets| buckets.containing(samples.first.0).contains(&samples.last.0))
    }

    #[inline]
    fn stretch(&mut self, stretch: &Stretch, last: &Reading, holds: bool) {
        self.enter(stretch.samples.first.0);
        self.tally_numbers(stretch.samples);
        self.tally_samples(stretch.samples.count, &Content::Unknown);
        self.tally_each(Counters::points_of(stretch), last);
        if let Some(held) = stretch.held().filter(|_| holds) {
            self.tally.known += held.duration;
            self.tally.held = Some(self.tally.held.map_or(held, |before| before.followed_by(held)));
        }
    }

    fn unordered(&self) -> Option<Self> {
        let (aggregates, earlier) = self.choices.as_ref()?;
        // Each lane would begin with the counters of all senders.
        let may_merge = self.buckets.is_some()
            && self.fill.is_none()
            && earlier.is_empty()
            && aggregates.iter().all(|aggregate| aggregate.merges());
        may_merge.then(|| Self { unmerged: Some(Vec::new()), ..self.clone() })
    }

    fn merge(&mut self, mut other: Self) {
        self.close();
        other.close();
        self.counters.merge(other.counters);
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
    pub(super) fn new(
        buckets: Option<Buckets>,
        aggregates: Arc<[Aggregate]>,
        fill: Option<Fill>,
        earlier: EarlierCounters,
    ) -> Self {
        Self {
            buckets,
            aggregate: Aggregate::Mean,
            choices: Some((aggregates, earlier)),
            fill,
            current: 0..0,
            tally: Tally::default(),
            unbroken_until: i64::MIN,
            each: Vec::new(),
            counters: Counters::default(),
            cells: Vec::new(),
            known: Vec::new(),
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

    /// For the aggregates that a summary is not enough for. The points lie in the current bucket.
    #[inline]
    fn tally_each(&mut self, points: impl IntoIterator<Item = Point>, last: &Reading) {
        let Self { aggregate, each, counters, current, tally, unmerged, .. } = self;
        if *aggregate == Aggregate::Increase {
            counters.feed(points, last, |time, rise| add_rise(current, tally, unmerged, time, rise));
        } else if aggregate.needs_each_sample() {
            each.extend(points.into_iter().map(|(_, value)| value));
        }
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
        tally.known += duration;
        tally.first_held_text.get_or_insert_with(|| content.clone());
        if let Some(held) = content.number().map(|number| Held::of(number, duration)) {
            tally.held = Some(tally.held.map_or(held, |before| before.followed_by(held)));
        }
    }

    /// Lets readings from after the range decide its counters' last falls, and says whether any are left.
    pub fn decide_falls(&mut self, later: &NextValues) -> bool {
        self.close();
        self.counters
            .decide(later, |time, rise| add_rise(&(0..0), &mut self.tally, &mut self.unmerged, time, rise))
    }

    /// Once it has had all readings.
    pub(super) fn finish(&mut self) {
        self.close();
        self.counters.finish(|time, rise| add_rise(&(0..0), &mut self.tally, &mut self.unmerged, time, rise));
        for (bucket, numbers) in self.unmerged.take().unwrap_or_default() {
            self.current.start = bucket;
            self.tally_numbers(numbers);
            self.tally_samples(numbers.count, &Content::Unknown);
            self.close();
        }
    }

    /// Makes a cell of the current bucket.
    fn close(&mut self) {
        let Tally { numbers, held, is_joined, count, text, first_held_text, known, rise } =
            std::mem::take(&mut self.tally);
        if let Some(unmerged) = &mut self.unmerged {
            let sum = |all: Summary| if self.aggregate == Aggregate::Increase { rise } else { all.sum };
            return unmerged
                .extend(numbers.map(|all| (self.current.start, Summary { sum: sum(all), ..all })));
        } else if text.is_none() && first_held_text.is_none() {
            return;
        }
        let number = self.aggregate.of(numbers, &mut self.each, held, self.fill);
        self.each.clear();
        self.known
            .extend(self.aggregate.weighs_by_time().then(|| [known, held.map_or(0, |held| held.duration)]));
        let text = match self.aggregate {
            Aggregate::Count => Some(Content::Integer(count)),
            _ => text.or(first_held_text.filter(|_| self.fill.is_some())),
        };
        self.cells.push(Cell {
            bucket: self.current.start,
            number: number.unwrap_or(f64::NAN),
            has_numbers: numbers.is_some(),
            text: text.unwrap_or(Content::Unknown),
            is_joined,
        });
    }

    /// Without buckets, the times at which it has a value.
    pub(super) fn instants(&self, is_numeric: bool) -> impl Iterator<Item = i64> {
        self.cells
            .iter()
            .filter(move |cell| !is_numeric || cell.has_numbers || !cell.number.is_nan())
            .map(|cell| cell.bucket)
    }

    /// For each row the place of its own cell, and the value that holds throughout it.
    fn by_row<'c>(&'c self, rows: &Rows) -> impl Iterator<Item = (Option<usize>, Option<&'c Content>)> {
        let (mut cells, mut held) =
            (self.cells.iter().enumerate().peekable(), self.held_between.iter().peekable());
        rows.starts.iter().map(move |time| {
            while cells.next_if(|(_, cell)| cell.bucket < *time).is_some() {}
            while held.next_if(|(during, _)| during.end <= *time).is_some() {}
            let held = held.peek().copied().filter(|(during, _)| during.start <= *time);
            (
                cells.next_if(|(_, cell)| cell.bucket == *time).map(|(place, _)| place),
                held.map(|(_, content)| content),
            )
        })
    }

    pub(super) fn texts<'c>(&'c self, rows: &Rows) -> impl Iterator<Item = Option<&'c Content>> {
        self.by_row(rows).map(|(own, held)| {
            own.map(|place| &self.cells[place].text).or(held.filter(|_| self.fill.is_some()))
        })
    }

    /// For an aggregate that weighs by time, for how long in each row the value was known.
    pub(super) fn known(&self, rows: &Rows, is_numeric: bool) -> impl Iterator<Item = i64> {
        self.by_row(rows).enumerate().map(move |(row, found)| match found {
            (Some(own), _) => self.known[own][usize::from(is_numeric)],
            (_, Some(held)) if !is_numeric || held.number().is_some() => rows.length(row),
            _ => 0,
        })
    }

    pub(super) fn numbers(&self, rows: &Rows) -> Vec<Option<f64>> {
        let number = |own: Option<usize>| Some(self.cells[own?].number).filter(|number| !number.is_nan());
        let takes_held = self.fill == Some(Fill::Previous) || self.aggregate.weighs_by_time();
        let throughout = |row: usize, value: f64| match self.aggregate {
            Aggregate::Integral => value * (rows.length(row) as f64 / HOUR as f64),
            _ => value,
        };
        let of_row = |(row, (own, held)): (usize, (_, Option<&Content>))| {
            number(own).or_else(|| Some(throughout(row, held.filter(|_| takes_held)?.number()?)))
        };
        let times = &rows.starts;
        let mut values: Vec<_> = self.by_row(rows).enumerate().map(of_row).collect();
        if self.fill == Some(Fill::Linear) && !takes_held {
            let mut last_known = None;
            for (end, (own, _)) in self.by_row(rows).enumerate() {
                let Some(to) = number(own) else { continue };
                let before = last_known
                    .replace((end, to))
                    .filter(|_| own.is_some_and(|place| self.cells[place].is_joined));
                let Some((start, from)) = before else { continue };
                let share =
                    |row: usize| (times[row] - times[start]) as f64 / (times[end] - times[start]) as f64;
                (start + 1..end).for_each(|row| values[row] = Some(from + (to - from) * share(row)));
            }
        }
        values
    }
}
