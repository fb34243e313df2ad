//! `every`: buckets that are aligned to the clock of a time zone.

use std::ops::Range;

use jiff::Span;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use model::clock::{self, DAY, HOUR, SECOND};
use model::error::{Result, bail, quoted};

/// 5 January 1970.
const FIRST_MONDAY: i64 = 4 * DAY;
const LONGEST: i64 = 100 * 366 * DAY;
/// The one bucket of `every="all"`. Its length is still a number.
const ALL_TIME: Range<i64> = i64::MIN / 4..i64::MAX / 4;

#[derive(Clone)]
pub struct Buckets {
    /// Set for calendar months, whose `width` is then their least.
    months: Option<i32>,
    pub width: i64,
    /// `offset`: how far the buckets are moved on the wall clock.
    shift: i64,
    zone: TimeZone,
    /// A time in which the clock does not change, and the start of one of its buckets. The others follow by arithmetic.
    steady: (Range<i64>, i64),
}

fn civil(local: i64) -> DateTime {
    Offset::UTC.to_datetime(clock::timestamp(local))
}

impl Buckets {
    pub fn parse(every: &str, offset: Option<&str>, zone: TimeZone) -> Result<Self> {
        let micros =
            |text| clock::duration(text).map(|length| length.as_micros().try_into().unwrap_or(i64::MAX));
        let shift = match offset.map(str::trim) {
            Some(offset) if let Some(back) = offset.strip_prefix('-') => -micros(back)?,
            offset => offset.map_or(Ok(0), micros)?,
        };
        let span = every.trim().parse::<Span>().unwrap_or_default();
        let months = i32::from(span.get_years()) * 12 + span.get_months();
        let months = (months > 0 && span.years(0).months(0).is_zero()).then_some(months);
        let (width, steady) = match months {
            Some(months) => (i64::from(months) * 28 * DAY, (0..0, 0)),
            None if every.trim().eq_ignore_ascii_case("all") => {
                (ALL_TIME.end - ALL_TIME.start, (ALL_TIME, ALL_TIME.start))
            }
            None => (micros(every)?, (0..0, 0)),
        };
        let buckets = Self { months, width, shift, zone, steady };
        if !(1..=LONGEST).contains(&width) && !buckets.is_all() {
            bail!(
                InvalidInput,
                "every must be from a microsecond to 100 years, or 'all', not {}",
                quoted(every)
            );
        } else if shift.abs() > LONGEST {
            bail!(InvalidInput, "offset must be within 100 years");
        }
        Ok(buckets)
    }

    pub fn is_all(&self) -> bool {
        self.steady.0 == ALL_TIME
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
        let next = self.zone.following(moment).next().map(|change| change.timestamp().as_microsecond());
        let last = self.last_change(time);
        let steady = last.map_or(i64::MIN, |last| last + margin)..next.map_or(i64::MAX, |next| next - margin);
        if self.months.is_none() && steady.contains(&time) {
            self.steady = (steady, start);
        }
        start..self.next(start)
    }

    fn start(&self, time: i64) -> i64 {
        let origin = if self.width % (7 * DAY) == 0 { FIRST_MONDAY } else { 0 } + self.shift;
        let past_start = |offset: i64| (time + offset - origin).rem_euclid(self.width);
        let on_wall_clock = |offset: i64| match self.months {
            Some(months) => {
                let date = civil(time + offset - self.shift);
                let month =
                    (i32::from(date.year()) * 12 + i32::from(date.month()) - 1).div_euclid(months) * months;
                let first = Date::new(month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1).ok()?;
                self.first_instant(Offset::UTC.to_timestamp(first.into()).ok()?.as_microsecond() + self.shift)
            }
            None => self.first_instant(time + offset - past_start(offset)),
        };
        let offset = self.offset(time);
        // These follow the wall clock, and so have an hour more or less when that changes.
        let start = if self.months.is_some() || (self.width > HOUR && self.width % HOUR == 0) {
            // In a repeated hour, a bucket may have begun the first time round.
            let offsets =
                [Some(offset), Some(self.offset(time - 2 * HOUR)).filter(|before| *before != offset)];
            offsets.into_iter().flatten().filter_map(on_wall_clock).filter(|start| *start <= time).max()
        } else {
            Some(time - past_start(offset)).filter(|start| (self.offset(*start) - offset) % self.width == 0)
        };
        // Failing that, the clock has changed since the bucket would have begun.
        start.or_else(|| self.last_change(time)).unwrap_or(time)
    }

    fn last_change(&self, time: i64) -> Option<i64> {
        Some(self.zone.preceding(clock::timestamp(time + 1)).next()?.timestamp().as_microsecond())
    }

    /// When the wall clock first shows this time, or jumps past it.
    fn first_instant(&self, local: i64) -> Option<i64> {
        let instants = self.zone.to_ambiguous_timestamp(civil(local));
        let instant = instants.compatible().ok()?.as_microsecond();
        if matches!(instants.offset(), AmbiguousOffset::Gap { .. }) {
            self.last_change(instant)
        } else {
            Some(instant)
        }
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
            let widths = ["1s", "7m", "15m", "45m", "1h", "90m", "2h", "6h", "1d", "1w", "1mo", "3mo", "1y"];
            let offsets = [None, Some("150m"), Some("-30m"), Some("6h")];
            for (every, offset) in widths.into_iter().flat_map(|every| offsets.map(|offset| (every, offset)))
            {
                let zone = TimeZone::get(zone).unwrap();
                let change = zone
                    .following(clock::timestamp(1_767_225_600 * SECOND))
                    .take(2)
                    .map(|change| change.timestamp().as_microsecond());
                let mut buckets = Buckets::parse(every, offset, zone.clone()).unwrap();
                for change in change.chain([1_767_225_600 * SECOND]) {
                    let mut start = buckets.start(change - 30 * buckets.width);
                    for _ in 0..60 {
                        let next = buckets.next(start);
                        for time in [start, random.i64(start..next), next - 1] {
                            let found = (buckets.start(time), buckets.containing(time));
                            assert_eq!(
                                found,
                                (start, start..next),
                                "{zone:?} {every} {offset:?} {}",
                                clock::iso(time)
                            );
                        }
                        start = next;
                    }
                }
            }
        }
    }
}
