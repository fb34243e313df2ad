//! The rows of a result by time: which there are, and whether they are too many.

use std::ops::Range;

use arrow_array::TimestampMicrosecondArray;
use jiff::tz::TimeZone;
use model::clock;
use model::error::{Error, Result, bail, error};

use super::Buckets;
use crate::readings::{BulkTrack, Columns, Readings};

pub const MOST_CELLS: i64 = 25_000_000;
const ROUND_WIDTHS: [&str; 19] = [
    "1ms", "10ms", "100ms", "1s", "5s", "10s", "30s", "1m", "5m", "15m", "30m", "1h", "6h", "12h", "1d",
    "1w", "1mo", "1y", "100y",
];

/// The first and the last time.
type Span = Option<(i64, i64)>;

fn hull(one: Span, other: Span) -> Span {
    one.into_iter().chain(other).reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}

#[derive(Clone)]
pub struct Axis {
    /// Without them, each instant is a row.
    pub(super) buckets: Option<Buckets>,
    zone: TimeZone,
    range: Range<i64>,
    /// The times that need a row even without a sample.
    bounds: Span,
    /// Of the readings so far, to refuse too many rows early.
    expected: Span,
    /// Without buckets there are at least this many rows, up to this time.
    rising_times: (i64, i64),
    reaches_now: bool,
    pub most_cells: i64,
}

pub struct Rows {
    /// Each row's start.
    pub starts: Vec<i64>,
    /// That of the last bucket.
    end: i64,
    /// What the rows have of the range, up to the present.
    pub covered: Range<i64>,
    is_one_bucket: bool,
}

impl Rows {
    /// The part of a bucket that is `covered`.
    pub fn during(&self, row: usize) -> Range<i64> {
        let end = self.starts.get(row + 1).copied().unwrap_or(self.end);
        self.starts[row].max(self.covered.start)..end.min(self.covered.end)
    }

    pub fn length(&self, row: usize) -> i64 {
        let during = self.during(row);
        (during.end - during.start).max(0)
    }

    pub fn label(&self, row: usize) -> i64 {
        if self.is_one_bucket { self.covered.start } else { self.starts[row] }
    }
}

impl Axis {
    /// `range` is from `since` to `until`.
    pub fn new(every: Option<&str>, offset: Option<&str>, zone: TimeZone, range: Range<i64>) -> Result<Self> {
        let buckets = every.map(|every| Buckets::parse(every, offset, zone.clone())).transpose()?;
        if offset.is_some() && buckets.as_ref().is_none_or(Buckets::is_all) {
            bail!(InvalidInput, "offset moves buckets, so it needs their width, as in every='8h'");
        }
        let mut axis = Self {
            buckets,
            zone,
            range,
            bounds: None,
            expected: None,
            rising_times: (0, i64::MIN),
            reaches_now: false,
            most_cells: MOST_CELLS,
        };
        let ends = [axis.range.start, axis.range.end - 1];
        ends.into_iter()
            .filter(|end| ![i64::MIN, i64::MAX - 1].contains(end))
            .for_each(|end| axis.cover(end));
        Ok(axis)
    }

    /// The least time between two rows.
    pub fn resolution(&self) -> i64 {
        self.buckets.as_ref().map_or(1, |buckets| buckets.width)
    }

    pub fn is_one_bucket(&self) -> bool {
        self.buckets.as_ref().is_some_and(Buckets::is_all)
    }

    fn cover(&mut self, time: i64) {
        self.bounds = hull(self.bounds, self.range.contains(&time).then_some((time, time)));
    }

    /// With buckets and without `until`, makes the rows reach the present even if the readings do not.
    pub fn reach_now(&mut self) {
        self.reaches_now = true;
        if self.range.end == i64::MAX {
            self.cover(clock::now());
        }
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
        rows.saturating_mul(columns as i64) > self.most_cells
    }

    /// `columns` is how many there may be in the end.
    pub fn refusal(&self, columns: usize) -> Error {
        let fits = |every: &&str| {
            Buckets::parse(every, None, TimeZone::UTC).is_ok_and(|buckets| {
                (self.rows_of(&buckets) + 1).saturating_mul(columns as i64) <= self.most_cells
            })
        };
        let (first, last) = hull(self.bounds, self.expected).unwrap_or_default();
        let [first, last] =
            [first, last].map(|time| clock::timestamp(time).to_zoned(self.zone.clone()).strftime("%F %T"));
        error!(
            InvalidInput,
            "this series would have more than {},000,000 cells, with up to {columns} columns from {first} to {last}; \
             every='{}' would fit, or select fewer topics or a shorter time",
            self.most_cells / 1_000_000,
            ROUND_WIDTHS.into_iter().find(fits).unwrap_or("100y")
        )
    }

    /// Once `columns` has had all readings. Returns until when their last values hold.
    pub(super) fn settle<T: BulkTrack>(&mut self, columns: &Columns<T>, present: i64) -> i64 {
        let (first, last) = columns.span().unzip();
        // One bucket would otherwise leave out the time until a last reading that says "unknown".
        let last = if self.is_one_bucket() { last.max(columns.last_time()) } else { last };
        self.expected =
            first.zip(last).map(|(first, last)| (first.max(self.range.start), last.max(self.range.start)));
        let last = hull(self.bounds, self.expected).map(|(_, last)| last);
        let end = match (&mut self.buckets, last) {
            (Some(buckets), Some(last)) if !buckets.is_all() => buckets.containing(last).end,
            (Some(_), Some(last)) if self.range.end == i64::MAX && !self.reaches_now => last,
            _ => i64::MAX,
        };
        end.min(present).min(self.range.end)
    }

    /// `end` is what `settle` has returned. `instants` are the rows if there are no buckets.
    pub(super) fn rows(
        &mut self,
        columns: usize,
        end: i64,
        instants: impl Iterator<Item = i64>,
    ) -> Result<Rows> {
        let mut rows = Rows {
            starts: Vec::new(),
            end,
            covered: self.range.start..end,
            is_one_bucket: self.is_one_bucket(),
        };
        if self.buckets.is_none() {
            rows.starts.extend(instants);
            rows.starts.sort();
            rows.starts.dedup();
            self.rising_times.0 = rows.starts.len() as i64;
        }
        if self.is_too_large(columns) {
            return Err(self.refusal(columns));
        }
        let span = hull(self.bounds, self.expected).filter(|_| columns > 0);
        if let (Some(buckets), Some((first, last))) = (&mut self.buckets, span) {
            rows.end = buckets.containing(first).start;
            rows.covered.start = if buckets.is_all() { first } else { rows.end.max(self.range.start) };
            while rows.end <= last {
                rows.starts.push(rows.end);
                rows.end = buckets.containing(rows.end).end;
            }
        }
        Ok(rows)
    }

    pub(super) fn time_column(&self, times: impl IntoIterator<Item = i64>) -> TimestampMicrosecondArray {
        TimestampMicrosecondArray::from_iter_values(times).with_timezone(clock::arrow_zone(&self.zone))
    }
}
