//! Columns aligned into rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::Table;
use foldhash::HashSet;
use jiff::tz::TimeZone;
use model::clock;
use model::error::{Error, Result, bail, error};
use model::words;

use super::cells::{Cell, Cells, EARLIER};
use super::columns::Columns;
use super::{Aggregate, Buckets, ReadingRules, Readings};
use crate::Skipped;
use crate::unpack::check_size;

const MOST_CELLS: i64 = 25_000_000;
const ROUND_WIDTHS: [&str; 19] = [
    "1ms", "10ms", "100ms", "1s", "5s", "10s", "30s", "1m", "5m", "15m", "30m", "1h", "6h", "12h", "1d",
    "1w", "1mo", "1y", "100y",
];

words!(Fill, "fill": Previous = "previous", Linear = "linear");

pub struct Frame {
    columns: Columns<Cells>,
    buckets: Option<Buckets>,
    aggregate: Aggregate,
    fill: Option<Fill>,
    zone: TimeZone,
    /// The first and the last time that needs a row.
    span: Option<(i64, i64)>,
    /// Without buckets there are at least this many rows: one for each reading that was later than all before it.
    rising_times: (i64, i64),
    /// The bucket of the last reading, which most likely is that of the next.
    current: Range<i64>,
}

fn bucket_of(time: i64, rules: &ReadingRules, buckets: &Option<Buckets>, current: &mut Range<i64>) -> i64 {
    match buckets {
        _ if time < rules.range.start => return EARLIER,
        None => return time,
        Some(buckets) if !current.contains(&time) => {
            let start = buckets.start(time);
            *current = start..buckets.next(start);
        }
        Some(_) => {}
    }
    current.start
}

impl Frame {
    pub fn new(
        rules: &mut ReadingRules,
        every: Option<&str>,
        aggregate: Aggregate,
        fill: Option<Fill>,
        zone: TimeZone,
    ) -> Result<Self> {
        if fill.is_some() && matches!(aggregate, Aggregate::Sum | Aggregate::Count) {
            bail!(
                InvalidInput,
                "fill would invent readings for agg='{}' to add up; leave it out",
                aggregate.as_str()
            );
        } else if every.is_none() && aggregate == Aggregate::TimeMean {
            bail!(InvalidInput, "agg='time_mean' needs every, as in every='1m'");
        }
        rules.takes_earlier = fill == Some(Fill::Previous) || aggregate == Aggregate::TimeMean;
        let buckets = every.map(|every| Buckets::parse(every, zone.clone())).transpose()?;
        Ok(Self {
            columns: Columns::new(rules),
            buckets,
            aggregate,
            fill,
            zone,
            span: None,
            rising_times: (0, i64::MIN),
            current: 0..0,
        })
    }

    /// Whether it matters for how long a value holds.
    pub fn needs_holds(&self) -> bool {
        self.fill.is_some() || self.aggregate == Aggregate::TimeMean
    }

    /// With buckets, makes the rows reach this time.
    pub fn cover(&mut self, time: i64) {
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
    }

    /// Makes room for these readings without adding them, which shows early if there will be too many rows.
    pub fn cover_all(&mut self, rules: &ReadingRules, page: &Readings) {
        page.readings
            .iter()
            .filter(|reading| rules.range.contains(&reading.time))
            .for_each(|reading| self.cover(reading.time));
    }

    pub fn add(&mut self, rules: &ReadingRules, page: Readings) {
        self.cover_all(rules, &page);
        let Self { columns, buckets, aggregate, current, rising_times, .. } = self;
        columns.add(rules, page, |cells, reading, text| {
            let bucket = bucket_of(reading.time, rules, buckets, current);
            if bucket > rising_times.1 {
                *rising_times = (rising_times.0 + 1, bucket);
            }
            cells.add(bucket, reading, text, *aggregate);
        });
    }

    /// Whether all readings must be passed to `add_again`.
    pub fn needs_second_scan(&self) -> bool {
        self.columns.all.iter().any(|column| !column.numbers.unordered.is_empty())
    }

    pub fn add_again(&mut self, rules: &ReadingRules, page: Readings) {
        let places: Vec<_> = page
            .columns
            .into_iter()
            .map(|(key, topic, is_sparkplug)| self.columns.place(key, topic, is_sparkplug))
            .collect();
        for reading in page.readings.into_iter().filter(|reading| !reading.number.is_nan()) {
            let bucket = bucket_of(reading.time, rules, &self.buckets, &mut self.current);
            let unordered = &mut self.columns.all[places[reading.column as usize]].numbers.unordered;
            unordered.entry(bucket).and_modify(|all| all.push(reading));
        }
    }

    fn rows_of(&self, buckets: &Buckets) -> i64 {
        self.span.map_or(0, |(first, last)| (last - first) / buckets.width + 1)
    }

    pub fn is_too_large(&self) -> bool {
        let rows = self.buckets.as_ref().map_or(self.rising_times.0, |buckets| self.rows_of(buckets));
        rows.saturating_mul(self.columns.all.len() as i64) > MOST_CELLS
    }

    /// `columns` is how many there may be in the end.
    pub fn refusal(&self, columns: usize) -> Error {
        let columns = columns.max(self.columns.all.len()) as i64;
        let fits = |every: &&str| {
            Buckets::parse(every, TimeZone::UTC)
                .is_ok_and(|buckets| (self.rows_of(&buckets) + 1).saturating_mul(columns) <= MOST_CELLS)
        };
        let (first, last) = self.span.unwrap_or_default();
        let [first, last] =
            [first, last].map(|time| clock::timestamp(time).to_zoned(self.zone.clone()).strftime("%F %T"));
        error!(
            InvalidInput,
            "this series would have more than 25,000,000 cells, with up to {columns} columns from {first} to {last}; \
             every='{}' would fit, or select fewer topics or a shorter time",
            ROUND_WIDTHS.into_iter().find(fits).unwrap_or("100y")
        )
    }

    fn row_times(&mut self) -> Vec<i64> {
        let Some(buckets) = &self.buckets else {
            let mut times = Vec::new();
            for column in &mut self.columns.all {
                let is_numeric = column.is_numeric();
                let cells = column.texts.as_mut().filter(|_| !is_numeric).unwrap_or(&mut column.numbers);
                times.extend(
                    cells.sorted().iter().map(|cell| cell.bucket).filter(|bucket| *bucket != EARLIER),
                );
            }
            times.sort();
            times.dedup();
            self.rising_times.0 = times.len() as i64;
            return times;
        };
        let Some((first, last)) = self.span.filter(|_| !self.columns.all.is_empty() && !self.is_too_large())
        else {
            return Vec::new();
        };
        std::iter::successors(Some(buckets.start(first)), |start| Some(buckets.next(*start)))
            .take_while(|start| *start <= last)
            .collect()
    }

    pub fn finish(mut self, rules: &ReadingRules) -> Result<(Table, Skipped)> {
        let times = self.row_times();
        if self.is_too_large() {
            return Err(self.refusal(0));
        }
        let end =
            self.buckets.as_ref().zip(times.last()).map_or(i64::MAX, |(buckets, last)| buckets.next(*last));
        // What has not happened yet has no weight.
        let known_until = self.span.map_or(0, |(_, last)| last).max(clock::now());
        let rows = Rows {
            times: &times,
            range: rules.range.start..rules.range.end.min(end).min(known_until),
            aggregate: self.aggregate,
            fill: self.fill,
        };
        let (columns, skipped) = self.columns.finish(rules);
        let (mut named, mut taken) = (Vec::new(), HashSet::from_iter(["time".to_owned()]));
        for mut column in columns {
            let (mut name, is_numeric) =
                (rules.name(&column.key).replace('\0', "\u{fffd}"), column.is_numeric());
            while !taken.insert(name.clone()) {
                name = format!("value.{name}");
            }
            let values = match column.texts.filter(|_| !is_numeric) {
                Some(mut texts) if self.aggregate == Aggregate::Count => rows.numbers(texts.sorted()),
                Some(texts) => rows.texts(texts)?,
                None => rows.numbers(column.numbers.sorted()),
            };
            named.push((name, values, true));
        }
        let times =
            TimestampMicrosecondArray::from(times).with_timezone(self.zone.iana_name().unwrap_or("UTC"));
        named.insert(0, ("time".into(), Arc::new(times), false));
        Ok((Table::of(RecordBatch::try_from_iter_with_nullable(named)?), skipped))
    }
}

struct Rows<'a> {
    times: &'a [i64],
    /// The time that a mean may cover.
    range: Range<i64>,
    aggregate: Aggregate,
    fill: Option<Fill>,
}

/// A row's own cell if it has one, and the nearest before it.
struct Neighbours<'c> {
    row: Range<i64>,
    before: Option<&'c Cell>,
    own: Option<&'c Cell>,
}

impl Neighbours<'_> {
    /// The cell before, if its last reading still holds when the row begins.
    fn held(&self) -> Option<&Cell> {
        self.before.filter(|before| before.holds_until > self.row.start)
    }
}

impl Rows<'_> {
    fn walk<'c>(&self, cells: &'c [Cell]) -> impl Iterator<Item = Neighbours<'c>> {
        let mut next = 0;
        self.times.iter().enumerate().map(move |(row, time)| {
            next += cells[next..].iter().take_while(|cell| cell.bucket < *time).count();
            let own = cells.get(next).filter(|cell| cell.bucket == *time);
            Neighbours {
                row: *time.max(&self.range.start)
                    ..self.times.get(row + 1).map_or(self.range.end, |end| self.range.end.min(*end)),
                before: cells[..next].last(),
                own,
            }
        })
    }

    fn texts(&self, mut cells: Cells) -> Result<ArrayRef> {
        let texts = std::mem::take(&mut cells.texts);
        let text = |near: Neighbours| {
            texts.get(&near.own.or(near.held().filter(|_| self.fill.is_some()))?.bucket).map(String::as_str)
        };
        let column: Vec<_> = self.walk(cells.sorted()).map(text).collect();
        check_size(column.iter().flatten().map(|text| text.len()).sum())?;
        Ok(Arc::new(StringArray::from(column)))
    }

    fn numbers(&self, cells: &[Cell]) -> ArrayRef {
        if self.aggregate == Aggregate::Count {
            return Arc::new(Int64Array::from_iter_values(
                self.walk(cells).map(|near| near.own.map_or(0, |cell| cell.weight as i64)),
            ));
        }
        let held = |near: &Neighbours| Some(near.held().filter(|_| self.fill == Some(Fill::Previous))?.last);
        let mut values: Vec<_> = self
            .walk(cells)
            .map(|near| near.own.map(|cell| self.aggregated(cell, &near)).or_else(|| held(&near)))
            .collect();
        if self.fill == Some(Fill::Linear) {
            let mut last_known = None;
            for (row, near) in self.walk(cells).enumerate().filter(|(_, near)| near.own.is_some()) {
                let is_unbroken = near
                    .before
                    .zip(near.own)
                    .is_some_and(|(before, own)| before.holds_until >= own.first_time);
                if let Some(start) = last_known.replace(row).filter(|_| is_unbroken) {
                    self.interpolate(&mut values, start, row);
                }
            }
        }
        Arc::new(Float64Array::from(values))
    }

    fn interpolate(&self, values: &mut [Option<f64>], start: usize, end: usize) {
        let Some((from, to)) = values[start].zip(values[end]) else { return };
        let since_start = |row: usize| (self.times[row] - self.times[start]) as f64;
        (start + 1..end)
            .for_each(|row| values[row] = Some(from + (to - from) * since_start(row) / since_start(end)));
    }

    fn aggregated(&self, cell: &Cell, near: &Neighbours) -> f64 {
        match self.aggregate {
            Aggregate::Mean => cell.total / cell.weight,
            Aggregate::Last => cell.last,
            Aggregate::TimeMean => {
                let carried = near
                    .held()
                    .map(|before| (before.last, before.holds_until.min(cell.first_time) - near.row.start));
                let last = (cell.last, cell.holds_until.min(near.row.end) - cell.last_time);
                let parts =
                    carried.into_iter().chain([last]).map(|(value, held)| (value, held.max(0) as f64));
                let (total, weight) = parts
                    .fold((cell.total, cell.weight), |(total, weight), (value, held)| {
                        (total + value * held, weight + held)
                    });
                if weight > 0.0 { total / weight } else { cell.last }
            }
            _ => cell.total,
        }
    }
}
