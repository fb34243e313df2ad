//! The time of an imported message. Nothing is guessed: not a zone, and not whether day or month comes first.

use jiff::tz::TimeZone;

use columns::Cell;
use model::clock::{self, SECOND, Written};
use model::error::{Result, bail, error, quoted};

/// Each unit of time since 1970, in nanoseconds.
const UNITS: [(&str, i128); 4] = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1000), ("ns", 1)];
/// From 1990 to 2100, a number's size gives its unit away.
const PLAUSIBLE: std::ops::Range<i64> = 631_152_000 * SECOND..4_102_444_800 * SECOND;
/// The years 1 to 9999, which Python can hold.
const POSSIBLE: std::ops::Range<i64> = -62_135_596_800 * SECOND..253_402_207_200 * SECOND;

pub struct Times {
    zone: Option<TimeZone>,
    format: Option<String>,
}

/// Exact, where a float would lose the microseconds.
fn since_1970(text: &str, nanos_per_unit: i128) -> Option<i64> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let digits = format!("{whole}{fraction:0<9.9}");
    let billionths = digits
        .parse::<i128>()
        .ok()
        .filter(|_| !whole.is_empty() && fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
    i64::try_from(billionths.checked_mul(nanos_per_unit)? / 1_000_000_000_000).ok()
}

fn plausible_number(text: &str) -> Option<i64> {
    UNITS.iter().filter_map(|(_, nanos)| since_1970(text, *nanos)).find(|time| PLAUSIBLE.contains(time))
}

pub fn looks_like_a_time(cell: &Cell) -> bool {
    let text = cell.text().unwrap_or_default();
    let is_date =
        text.contains(['-', '.', '/']) && (Written::is_ambiguous(&text) || Written::parse(&text).is_ok());
    is_date || plausible_number(text.trim()).is_some()
}

impl Times {
    pub fn new(tz: Option<&str>, format: Option<String>) -> Result<Self> {
        let zone = tz.map(|name| clock::zone(Some(name))).transpose()?;
        Ok(Self { zone, format })
    }

    pub fn read(&self, cell: &Cell) -> Result<i64> {
        let time = match cell {
            Cell::Time(time) => *time,
            _ => self.parse(cell.text()?.trim())?,
        };
        if !POSSIBLE.contains(&time) {
            bail!(InvalidInput, "the time {} is outside the years 1 to 9999", quoted(&cell.text()?));
        }
        Ok(time)
    }

    fn parse(&self, text: &str) -> Result<i64> {
        let shown = || quoted(text);
        let written = match self.format.as_deref() {
            Some(name) if let Some((_, nanos)) = UNITS.iter().find(|(unit, _)| *unit == name) => {
                return since_1970(text, *nanos)
                    .ok_or_else(|| error!(InvalidInput, "the time {} is not a number", shown()));
            }
            Some(format) => {
                let unfit =
                    |cause| error!(InvalidInput, "the time {} does not fit time_format: {cause}", shown());
                // Python writes the fraction of a second with its dot outside.
                let parts = jiff::fmt::strtime::parse(format.replace(".%f", "%.f"), text).map_err(unfit)?;
                let absolute = parts.to_timestamp().map(|time| Written::Absolute(time.as_microsecond()));
                absolute.or_else(|_| parts.to_datetime().map(Written::Local)).map_err(unfit)?
            }
            None if since_1970(text, 1).is_some() => {
                let unclear = || {
                    error!(
                        InvalidInput,
                        "the unit of the time {} is unclear; pass time_format='s', 'ms', 'us' or 'ns'",
                        shown()
                    )
                };
                return plausible_number(text).ok_or_else(unclear);
            }
            // Up to 2.0.12, mosquitto_sub puts a false Z before the offset of its local time.
            None => Written::parse(&text.replace("Z+", "+").replace("Z-", "-")).map_err(|error| {
                error!(InvalidInput, "{error}, or pass a time_format such as '%d/%m/%Y %H:%M:%S'")
            })?,
        };
        match (written, &self.zone) {
            (Written::Absolute(time), _) => Ok(time),
            (_, Some(zone)) => written.instant(zone),
            (_, None) => bail!(
                InvalidInput,
                "the time {} has no zone; pass tz='UTC', 'local' or a name like 'Europe/Berlin'",
                shown()
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_exact_in_each_unit() {
        let times = Times::new(None, None).unwrap();
        for text in [
            "1750147372.0036733",
            "1750147372,003673",
            "1750147372003.673",
            "1750147372003673",
            "1750147372003673999",
        ] {
            assert_eq!(times.parse(text).unwrap(), 1_750_147_372_003_673, "{text}");
        }
        for text in ["12.5", "46387.5", "20261231120000", "1.75E+09"] {
            assert!(times.parse(text).is_err(), "{text}");
        }
    }
}
