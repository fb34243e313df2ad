//! Times and durations as people write them. A time is microseconds since 1970, UTC.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{Span, SpanRelativeTo, Timestamp};
use regex::Regex;

use crate::error::{Result, bail, error, quoted};

pub const SECOND: i64 = 1_000_000;
pub const HOUR: i64 = 3600 * SECOND;
pub const DAY: i64 = 86_400 * SECOND;

pub fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// The named zone, or the machine's own.
pub fn zone(name: Option<&str>) -> Result<TimeZone> {
    let Some(name) = name.filter(|name| !name.is_empty() && *name != "local") else {
        return Ok(TimeZone::system());
    };
    TimeZone::get(name).or_else(|_| jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name)).map_err(
        |_| error!(InvalidInput, "unknown time zone {}; use a name such as 'Europe/Berlin'", quoted(name)),
    )
}

pub fn duration(text: &str) -> Result<Duration> {
    let span =
        text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|span| Duration::try_from(span).ok()).ok_or_else(|| {
        error!(InvalidInput, "{} is not a duration; write it like '90s', '15m', '12h' or '30d'", quoted(text))
    })
}

/// A timeout from Python, where infinity means none.
pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(if seconds > 0.0 { seconds.min(1e9) } else { 0.0 })
}

/// Each unit of time since 1970, in nanoseconds.
pub const EPOCH_UNITS: [(&str, i128); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
/// The start of 2025. A clock that shows an earlier time was never set, as after a boot without a battery.
pub const EARLIEST_SET_CLOCK: i64 = 20_089 * DAY;
/// The start of 1990. A clock that says less has not been set.
pub const EARLIEST_PLAUSIBLE: i64 = 631_152_000 * SECOND;

/// `time_format`: how times are written.
#[derive(Clone, Debug)]
pub enum TimeFormat {
    /// A number of units since 1970, each of so many nanoseconds.
    Unit(i128),
    /// In the notation of `strftime`.
    Pattern(String),
}

impl TimeFormat {
    pub fn new(text: &str) -> Self {
        let unit = EPOCH_UNITS.iter().find(|(name, _)| *name == text);
        // Python writes the fraction of a second with its dot outside.
        unit.map_or_else(|| Self::Pattern(text.replace(".%f", "%.f")), |(_, nanos)| Self::Unit(*nanos))
    }
}

/// A time as written, before a zone is applied.
#[derive(Clone, Copy, Debug)]
pub enum Written {
    Absolute(i64),
    Local(DateTime),
}

static DOTTED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"^(\d\d?)\.(\d\d?)\.(\d{4})(?:,? +(\d\d?):(\d\d)(?::(\d\d)(?:(?::(\d{3}))|[.,](\d{1,9}))?)?)?$",
    )
    .ok()
});

impl Written {
    /// Reads `dd.MM.yyyy HH:mm:ss:fff` or ISO 8601, either cut short after the date or the minutes.
    pub fn parse(written: &str) -> Result<Self> {
        let text = written.trim();
        let text = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
        if let Ok(absolute) = text.parse::<Timestamp>() {
            return Ok(Self::Absolute(absolute.as_microsecond()));
        }
        let iso = match DOTTED.as_ref().and_then(|pattern| pattern.captures(text)) {
            Some(parts) => {
                let part = |index| parts.get(index).map_or("0", |part| part.as_str());
                let fraction = parts.get(7).map_or(part(8), |millis| millis.as_str());
                let date = format!("{}-{:0>2}-{:0>2}", part(3), part(2), part(1));
                format!("{date}T{:0>2}:{:0>2}:{:0>2}.{fraction}", part(4), part(5), part(6))
            }
            None if text.find('/') == Some(4) => text.replacen('/', "-", 2),
            None if Self::is_ambiguous(text) => bail!(
                InvalidInput,
                "the date {} is ambiguous: with slashes, the day or the month may come first; \
                 write it like 2026-12-31 or 31.12.2026",
                quoted(written)
            ),
            None => text.to_owned(),
        };
        if let Some(utc) = iso.strip_suffix("UTC").and_then(|rest| format!("{}Z", rest.trim()).parse().ok()) {
            return Ok(Self::Absolute(Timestamp::as_microsecond(utc)));
        }
        if let Ok(absolute) = iso.replace(" +", "+").replace(" -", "-").parse::<Timestamp>() {
            return Ok(Self::Absolute(absolute.as_microsecond()));
        }
        iso.parse().map(Self::Local).map_err(|cause| {
            let shown = quoted(written);
            if cause.is_range() {
                return error!(InvalidInput, "{shown} is an impossible date or time: {cause}");
            }
            error!(
                InvalidInput,
                "{shown} is not a time; write it like '31.12.2026 23:59:59:999' or in ISO 8601"
            )
        })
    }

    /// Reads a time by a `TimeFormat::Pattern`.
    pub fn parse_as(text: &str, pattern: &str) -> Result<Self> {
        let unfit =
            |cause| error!(InvalidInput, "the time {} does not fit time_format: {cause}", quoted(text));
        let parts = jiff::fmt::strtime::parse(pattern, text.trim()).map_err(unfit)?;
        let absolute = parts.to_timestamp().map(|time| Self::Absolute(time.as_microsecond()));
        absolute.or_else(|_| parts.to_datetime().map(Self::Local)).map_err(unfit)
    }

    /// With slashes and no year in front, the day or the month may come first.
    pub fn is_ambiguous(text: &str) -> bool {
        text.trim().trim_start_matches('[').find('/').is_some_and(|slash| slash != 4)
    }

    /// Every instant that reads like this in `zone`: two in the hour that a clock change repeats.
    pub fn instants(self, zone: &TimeZone) -> Result<Vec<i64>> {
        let local = match self {
            Self::Absolute(time) => return Ok(vec![time]),
            Self::Local(local) => local,
        };
        let at = |offset: Offset| {
            let time = offset.to_timestamp(local).map(Timestamp::as_microsecond);
            time.map_err(|cause| error!(InvalidInput, "{local}: {cause}"))
        };
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(vec![at(offset)?]),
            AmbiguousOffset::Fold { before, after } => Ok(vec![at(before)?, at(after)?]),
            AmbiguousOffset::Gap { .. } => {
                bail!(InvalidInput, "{local} does not exist in {}: a clock change skips it", zone_name(zone))
            }
        }
    }

    pub fn instant(self, zone: &TimeZone) -> Result<i64> {
        match (self, self.instants(zone)?.as_slice()) {
            (Self::Local(local), [first, _]) => bail!(
                InvalidInput,
                "{local} is ambiguous in {}: a clock change makes it occur twice; add the offset, as in {}",
                zone_name(zone),
                timestamp(*first).display_with_offset(zone.to_offset(timestamp(*first)))
            ),
            (_, instants) => Ok(instants[0]),
        }
    }
}

pub fn is_age(text: &str) -> bool {
    // A bare clock time such as 12:00:00 parses as a span, but nobody means it as an age.
    duration(text).is_ok() && !text.contains(':')
}

/// A time, or an age counted back from now.
pub fn bound(text: &str, zone: &TimeZone) -> Result<i64> {
    match duration(text) {
        Ok(age) if is_age(text) => Ok(now().saturating_sub(age.as_micros() as i64)),
        _ => Written::parse(text)?.instant(zone),
    }
}

fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("the local time zone")
}

/// The zone as Arrow names it.
pub fn arrow_zone(zone: &TimeZone) -> String {
    match (zone.iana_name(), zone.to_fixed_offset()) {
        (Some(name), _) => name.into(),
        (None, Ok(offset)) if offset != Offset::UTC => {
            Timestamp::UNIX_EPOCH.to_zoned(zone.clone()).strftime("%:z").to_string()
        }
        _ => "UTC".into(),
    }
}

pub fn timestamp(time: i64) -> Timestamp {
    Timestamp::from_microsecond(time).unwrap_or(if time < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

pub fn iso(time: i64) -> String {
    format!("{:.6}", timestamp(time))
}

/// `dd.MM.yyyy HH:mm:ss:fff`, the text that timestamp filters see. Runs once per row of a scan.
pub fn dotted(time: i64, zone: &TimeZone) -> [u8; 23] {
    let local = zone.to_datetime(timestamp(time));
    let mut text = *b"00.00.0000 00:00:00:000";
    let mut put = |end: usize, mut value: i16| {
        for digit in text[..end].iter_mut().rev().take_while(|digit| **digit == b'0') {
            *digit += (value.abs() % 10) as u8;
            value /= 10;
        }
    };
    put(2, local.day().into());
    put(5, local.month().into());
    put(10, local.year());
    put(13, local.hour().into());
    put(16, local.minute().into());
    put(19, local.second().into());
    put(23, local.millisecond());
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn berlin(text: &str) -> Result<String> {
        bound(text, &zone(Some("Europe/Berlin"))?).map(iso)
    }

    #[test]
    fn reads_each_spelling() {
        for (text, expected) in [
            ("31.12.2026 23:59:59:999", "2026-12-31T22:59:59.999000Z"),
            ("[01.01.2027 00:00:00:000]", "2026-12-31T23:00:00.000000Z"),
            ("1.7.2026 8:05", "2026-07-01T06:05:00.000000Z"),
            ("1.7.2026 8:05:01,5", "2026-07-01T06:05:01.500000Z"),
            ("2026-07-01", "2026-06-30T22:00:00.000000Z"),
            ("2026/07/01 12:00", "2026-07-01T10:00:00.000000Z"),
            ("2026-07-01 12:00:00 UTC", "2026-07-01T12:00:00.000000Z"),
            ("2026-07-01 12:00:00 +0300", "2026-07-01T09:00:00.000000Z"),
            ("2026-10-25T02:30:00+01:00", "2026-10-25T01:30:00.000000Z"),
        ] {
            assert_eq!(berlin(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for (text, cause) in [
            ("03/04/2026", "ambiguous"),
            ("25.10.2026 02:30", "twice"),
            ("29.03.2026 02:30", "skips"),
            ("31.02.2026", "impossible"),
            ("12:00:00", "not a time"),
            ("soon", "not a time"),
        ] {
            assert!(berlin(text).unwrap_err().message.contains(cause), "{text}");
        }
    }

    #[test]
    fn dotted_text_has_the_calendar_year() {
        let zone = zone(Some("Europe/Berlin")).unwrap();
        let time = bound("2027-01-01T00:00:00.007+01:00", &zone).unwrap();
        assert_eq!(&dotted(time, &zone), b"01.01.2027 00:00:00:007");
    }
}
