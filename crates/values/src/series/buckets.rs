//! `every`: buckets that are aligned to the clock of a time zone.

use std::ops::Range;

use jiff::Span;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use model::clock::{self, DAY, SECOND};
use model::error::{Result, bail, quoted};

const HOUR: i64 = 3600 * SECOND;
/// 5 January 1970.
const FIRST_MONDAY: i64 = 4 * DAY;
const LONGEST: i64 = 100 * 366 * DAY;

#[derive(Clone)]
pub struct Buckets {
    /// Set for calendar months, whose `width` is then their least.
    months: Option<i32>,
    pub width: i64,
    zone: TimeZone,
    /// A time in which the clock does not change, and the start of one of its buckets. The others follow by arithmetic.
    steady: (Range<i64>, i64),
}

impl Buckets {
    pub fn parse(every: &str, zone: TimeZone) -> Result<Self> {
        let span = every.trim().parse::<Span>().unwrap_or_default();
        let months = i32::from(span.get_years()) * 12 + span.get_months();
        let buckets = if months > 0 && span.years(0).months(0).is_zero() {
            Self { months: Some(months), width: i64::from(months) * 28 * DAY, zone, steady: (0..0, 0) }
        } else {
            Self {
                months: None,
                width: clock::duration(every)?.as_micros().try_into().unwrap_or(i64::MAX),
                zone,
                steady: (0..0, 0),
            }
        };
        if !(1..=LONGEST).contains(&buckets.width) {
            bail!(InvalidInput, "every must be from a microsecond to 100 years, not {}", quoted(every));
        }
        Ok(buckets)
    }

    fn offset(&self, time: i64) -> i64 {
        i64::from(self.zone.to_offset(clock::timestamp(time)).seconds()) * SECOND
    }

    /// The bucket that `time` lies in.
    #[inline]
    pub fn containing(&mut self, time: i64) -> Range<i64> {
        if let (steady, known_start) = &self.steady
            && steady.contains(&time)
        {
            let start = time - (time - known_start).rem_euclid(self.width);
            return start..start + self.width;
        }
        let (start, moment) = (self.start(time), clock::timestamp(time));
        let margin = 2 * self.width + if self.width > HOUR { DAY } else { 0 };
        let changes =
            [self.zone.preceding(clock::timestamp(time + 1)).next(), self.zone.following(moment).next()];
        let [last, next] = changes.map(|change| change.map(|change| change.timestamp().as_microsecond()));
        let steady = last.map_or(i64::MIN, |last| last + margin)..next.map_or(i64::MAX, |next| next - margin);
        if self.months.is_none() && steady.contains(&time) {
            self.steady = (steady, start);
        }
        start..self.next(start)
    }

    fn start(&self, time: i64) -> i64 {
        let offset = self.offset(time);
        let origin = if self.width % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 };
        let past_start = (time + offset - origin).rem_euclid(self.width);
        let civil = |local: i64| Offset::UTC.to_datetime(clock::timestamp(local));
        let start = match self.months {
            Some(months) => {
                let date = civil(time + offset);
                let month =
                    (i32::from(date.year()) * 12 + i32::from(date.month()) - 1).div_euclid(months) * months;
                let first = Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1);
                first.ok().and_then(|first| self.first_instant(first.into()))
            }
            // These follow the wall clock, and so have an hour more or less when that changes.
            None if self.width > HOUR && self.width % HOUR == 0 => {
                self.first_instant(civil(time + offset - past_start))
            }
            None => Some(time - past_start).filter(|start| (self.offset(*start) - offset) % self.width == 0),
        };
        // Failing that, the clock has changed since the bucket would have begun.
        let last_change =
            || Some(self.zone.preceding(clock::timestamp(time + 1)).next()?.timestamp().as_microsecond());
        start.filter(|start| *start <= time).or_else(last_change).unwrap_or(time)
    }

    fn first_instant(&self, local: DateTime) -> Option<i64> {
        Some(self.zone.to_ambiguous_timestamp(local).compatible().ok()?.as_microsecond())
    }

    /// The start of the bucket after the one that begins at `start`.
    fn next(&self, start: i64) -> i64 {
        let probes = (0..).map(|step| start + self.width + step * (self.width / 8).max(1));
        let mut next = probes
            .take(100_000)
            .map(|probe| self.start(probe))
            .find(|next| *next > start)
            .unwrap_or(start + self.width);
        while let Some(earlier) = Some(self.start(next - 1)).filter(|earlier| *earlier > start) {
            next = earlier;
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_cover_all_time_once_across_clock_changes() {
        let mut random = fastrand::Rng::with_seed(1);
        for zone in ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC"] {
            for every in ["1s", "7m", "15m", "45m", "1h", "90m", "2h", "6h", "1d", "1w", "1mo", "3mo", "1y"] {
                let zone = TimeZone::get(zone).unwrap();
                let change = zone
                    .following(clock::timestamp(1_767_225_600 * SECOND))
                    .take(2)
                    .map(|change| change.timestamp().as_microsecond());
                let mut buckets = Buckets::parse(every, zone.clone()).unwrap();
                for change in change.chain([1_767_225_600 * SECOND]) {
                    let mut start = buckets.start(change - 30 * buckets.width);
                    for _ in 0..60 {
                        let next = buckets.next(start);
                        for time in [start, random.i64(start..next), next - 1] {
                            let found = (buckets.start(time), buckets.containing(time));
                            assert_eq!(found, (start, start..next), "{zone:?} {every} {}", clock::iso(time));
                        }
                        start = next;
                    }
                }
            }
        }
    }
}
