//! Columns aligned into rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::Table;
use foldhash::HashSet;
use jiff::tz::TimeZone;
use model::clock;
use model::error::{Error, Result, bail, error, quoted};
use process::parallel;

use super::{Aggregate, Buckets, Cells, Fill};
use crate::Skipped;
use crate::readings::{Column, Columns, Content, ReadingRules, Readings};
use crate::unpack::check_size;

pub const MOST_CELLS: i64 = 25_000_000;
/// What a thread turns into Arrow at a time, where an array itself takes as long as so many cells.
const TASK_CELLS: usize = 1 << 15;
const CELLS_FOR_A_COLUMN: usize = 50;
const ROUND_WIDTHS: [&str; 19] = [
    "1ms", "10ms", "100ms", "1s", "5s", "10s", "30s", "1m", "5m", "15m", "30m", "1h", "6h", "12h", "1d",
    "1w", "1mo", "1y", "100y",
];

/// The first and the last time.
type Span = Option<(i64, i64)>;

fn hull(one: Span, other: Span) -> Span {
    one.into_iter().chain(other).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}

pub struct Frame {
    buckets: Option<Buckets>,
    /// By default the mean of numbers and the last of texts.
    aggregate: Option<Aggregate>,
    fill: Option<Fill>,
    zone: TimeZone,
    /// The times that need a row even without a sample.
    bounds: Span,
    /// Of the readings so far, to refuse too many rows early.
    expected: Span,
    /// Without buckets there are at least this many rows, up to this time.
    rising_times: (i64, i64),
}

impl Frame {
    pub fn new(
        every: Option<&str>,
        aggregate: Option<Aggregate>,
        fill: Option<Fill>,
        zone: TimeZone,
    ) -> Result<Self> {
        if let Some(aggregate) = aggregate.filter(|aggregate| fill.is_some() && aggregate.adds_up()) {
            bail!(
                InvalidInput,
                "fill would invent readings for agg='{}' to add up; leave it out",
                aggregate.as_str()
            );
        } else if let Some(aggregate) =
            aggregate.filter(|aggregate| every.is_none() && aggregate.weighs_by_time())
        {
            bail!(InvalidInput, "agg='{}' needs every, as in every='1m'", aggregate.as_str());
        }
        let buckets = every.map(|every| Buckets::parse(every, zone.clone())).transpose()?;
        Ok(Self { buckets, aggregate, fill, zone, bounds: None, expected: None, rising_times: (0, i64::MIN) })
    }

    /// Whether it matters for how long a value holds.
    pub fn needs_holds(&self) -> bool {
        self.fill.is_some() || self.aggregate.is_some_and(Aggregate::weighs_by_time)
    }

    /// The least time between two rows.
    pub fn resolution(&self) -> i64 {
        self.buckets.as_ref().map_or(1, |buckets| buckets.width)
    }

    pub fn blank_column(&self) -> Cells {
        Cells::new(self.buckets.clone(), self.aggregate.unwrap_or(Aggregate::Mean), self.fill)
    }

    /// With buckets, makes the rows reach this time.
    pub fn cover(&mut self, time: i64) {
        self.bounds = hull(self.bounds, Some((time, time)));
    }

    pub fn expect_span(&mut self, page: &Readings) {
        self.expected = hull(self.expected, page.sample_times.ends());
    }

    pub fn expect_rows(&mut self, page: &Readings) {
        self.expect_span(page);
        if let Some((_, last)) = page.sample_times.ends().filter(|(first, _)| *first >= self.rising_times.1) {
            self.rising_times = (self.rising_times.0 + page.rising_times - 1, last);
        }
    }

    fn rows_of(&self, buckets: &Buckets) -> i64 {
        hull(self.bounds, self.expected).map_or(0, |(first, last)| (last - first) / buckets.width + 1)
    }

    pub fn is_too_large(&self, columns: usize) -> bool {
        let rows = self.buckets.as_ref().map_or(self.rising_times.0, |buckets| self.rows_of(buckets));
        rows.saturating_mul(columns as i64) > MOST_CELLS
    }

    /// `columns` is how many there may be in the end.
    pub fn refusal(&self, columns: usize) -> Error {
        let fits = |every: &&str| {
            Buckets::parse(every, TimeZone::UTC).is_ok_and(|buckets| {
                (self.rows_of(&buckets) + 1).saturating_mul(columns as i64) <= MOST_CELLS
            })
        };
        let (first, last) = hull(self.bounds, self.expected).unwrap_or_default();
        let [first, last] =
            [first, last].map(|time| clock::timestamp(time).to_zoned(self.zone.clone()).strftime("%F %T"));
        error!(
            InvalidInput,
            "this series would have more than 25,000,000 cells, with up to {columns} columns from {first} to {last}; \
             every='{}' would fit, or select fewer topics or a shorter time",
            ROUND_WIDTHS.into_iter().find(fits).unwrap_or("100y")
        )
    }

    fn row_times(&mut self, columns: &[Column<Cells>]) -> Result<Vec<i64>> {
        let mut times = Vec::new();
        if self.buckets.is_none() {
            times.extend(columns.iter().flat_map(|column| column.track.instants(column.census.is_numeric())));
            times.sort();
            times.dedup();
            self.rising_times.0 = times.len() as i64;
        }
        if self.is_too_large(columns.len()) {
            return Err(self.refusal(columns.len()));
        }
        let span = hull(self.bounds, self.expected).filter(|_| !columns.is_empty());
        if let (Some(buckets), Some((first, last))) = (&mut self.buckets, span) {
            let start = buckets.containing(first).start;
            let starts = std::iter::successors(Some(start), |start| Some(buckets.containing(*start).end));
            times.extend(starts.take_while(|start| *start <= last));
        }
        Ok(times)
    }

    fn refuse_arithmetic_on_text(&self, columns: &[Column<Cells>], rules: &ReadingRules) -> Result<()> {
        let mut with_values = columns.iter().filter(|column| !column.census.is_empty());
        if let Some(aggregate) = self.aggregate.filter(|aggregate| aggregate.needs_numbers())
            && with_values.clone().all(|column| !column.census.is_numeric())
            && let Some(column) = with_values.next()
        {
            bail!(
                InvalidInput,
                "agg='{}' needs numbers, and the column {} is text; use agg='last', 'first' or 'count'",
                aggregate.as_str(),
                quoted(&rules.name(&column.key))
            );
        }
        Ok(())
    }

    fn values(&self, Column { census, track, .. }: Column<Cells>, times: &[i64]) -> Result<ArrayRef> {
        let counts = |counts: Vec<Option<f64>>| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                counts.into_iter().map(|count| count.unwrap_or(0.0) as i64),
            ))
        };
        Ok(match (census.is_numeric(), self.aggregate == Some(Aggregate::Count)) {
            (true, true) => counts(track.numbers(times)),
            (true, false) => Arc::new(Float64Array::from(track.numbers(times))),
            (false, true) => counts(track.texts(times).map(|count| count?.number()).collect()),
            (false, false) => {
                let texts: Vec<_> =
                    track.texts(times).map(|content| content.and_then(Content::text)).collect();
                check_size(texts.iter().flatten().map(|text| text.len()).sum())?;
                Arc::new(StringArray::from_iter(texts))
            }
        })
    }

    pub fn finish(mut self, columns: Columns<Cells>, rules: &ReadingRules) -> Result<(Table, Skipped)> {
        self.expected = columns.span();
        let present = columns.present();
        let (mut columns, skipped) = columns.finish(rules, present)?;
        self.refuse_arithmetic_on_text(&columns, rules)?;
        columns.iter_mut().for_each(|column| column.track.finish());
        let times = self.row_times(&columns)?;
        let (mut names, mut taken) = (Vec::new(), HashSet::from_iter(["time".to_owned()]));
        for column in &columns {
            let mut name = rules.name(&column.key).replace('\0', "\u{fffd}");
            while !taken.insert(name.clone()) {
                name = format!("value.{name}");
            }
            names.push(name);
        }
        let per_task = TASK_CELLS.div_ceil(times.len() + CELLS_FOR_A_COLUMN);
        let arrays = parallel::map_each(columns, per_task, |column| self.values(column, &times));
        let mut named = names
            .into_iter()
            .zip(arrays?)
            .map(|(name, array)| Ok((name, array?, true)))
            .collect::<Result<Vec<_>>>()?;
        let times = TimestampMicrosecondArray::from(times).with_timezone(clock::arrow_zone(&self.zone));
        named.insert(0, ("time".into(), Arc::new(times), false));
        Ok((Table::of(RecordBatch::try_from_iter_with_nullable(named)?), skipped))
    }
}
