//! The time of an imported message. Nothing is guessed: not a zone, and not whether day or month comes first.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use regex::bytes::Regex;

use crate::column::normal;
use crate::numbers;
use crate::repeated_hour::RepeatedHour;
use columns::Cell;
use model::clock::{self, EARLIEST_PLAUSIBLE, EPOCH_UNITS, SECOND, TimeFormat, Written};
use model::error::{Result, bail, error, quoted};

/// From 1990 to 2100, a number's size gives its unit away.
const PLAUSIBLE: std::ops::Range<i64> = EARLIEST_PLAUSIBLE..4_102_444_800 * SECOND;
/// The years 1 to 9999, which Python can hold.
const POSSIBLE: std::ops::Range<i64> = -62_135_596_800 * SECOND..253_402_207_200 * SECOND;

/// A date in digits with a time of day, and perhaps an offset. As the next, it has no capturing group.
pub const DATE_AND_CLOCK: &str = concat!(
    r"(?:\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{4})(?:T|,? +)",
    r"\d\d?:\d\d(?::\d\d(?:[.,:]\d+)?)?(?: [AP]M)?(?:Z? ?[+-]\d\d:?\d\d|Z| UTC)?"
);
/// Since 2001, in seconds or a smaller unit.
pub const EPOCH: &str = r"[1-3]\d{9}(?:\d{3}){0,3}(?:\.\d+)?";
/// Any spelling of a date or a time of day, whether or not we can read it.
const TIME_OR_DATE: &str = concat!(
    r"\d\d?:\d\d(?::\d\d)?|\d{4}[-/.]\d\d?[-/.]\d\d?(?:T\d+)?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d|\d\d/\d\d/\d\d ",
    r"|20\d{6}[T_-]?\d{6}|\d\d?[-/ ][A-Z][a-z]{2}[-/ ]\d{4}"
);
/// Perhaps after a weekday and a month, as in `Sun Mar  1 10:00:00`.
static TIME_FIRST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(&format!(r"(?-u)^[\[(]?(?:(?:[A-Z][a-z]{{2}},? +){{1,2}}(?:\d\d?,? +(?:\d{{4}},? )?)?)?(?:{TIME_OR_DATE}|{EPOCH})(?:[^\s/]*\s|[^/]*$|[,;|])")).ok()
});
static TIME_WITHIN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r#"(?-u)(?:^|[\s"])(?:{TIME_OR_DATE})|":\s*{EPOCH}\b"#)).ok());

pub struct Times {
    zone: Option<TimeZone>,
    format: Option<TimeFormat>,
    repeated_hour: RepeatedHour,
}

fn since_1970(text: &str, nanos_per_unit: i128) -> Option<i64> {
    i64::try_from(numbers::billionths(text)?.checked_mul(nanos_per_unit)? / 1_000_000_000_000).ok()
}

fn plausible_number(text: &str) -> Option<i64> {
    EPOCH_UNITS.iter().filter_map(|(_, nanos)| since_1970(text, *nanos)).find(|time| PLAUSIBLE.contains(time))
}

pub fn starts_like_a_time(line: &[u8]) -> bool {
    TIME_FIRST.as_ref().is_some_and(|pattern| pattern.is_match(line))
}

/// In another language or style than those that `Column` knows.
pub fn may_name_a_time(name: &str) -> bool {
    ["zeit", "zeitstempel", "uhrzeit", "datum", "createdat", "loggedat"].contains(&&*normal(name))
}

/// By its value, or by its name if it has digits.
pub fn looks_like_a_time(name: &str, cell: &Cell) -> bool {
    let text = cell.text().unwrap_or_default();
    text.bytes().any(|byte| byte.is_ascii_digit())
        && (may_name_a_time(name)
            || plausible_number(text.trim()).is_some()
            || TIME_WITHIN.as_ref().is_some_and(|pattern| pattern.is_match(text.as_bytes())))
}

/// What other programs write in place of ISO 8601.
fn respelled(text: &str) -> String {
    // Up to 2.0.12, mosquitto_sub puts a false Z before the offset of its local time.
    let mut text = text.replace("Z+", "+").replace("Z-", "-");
    // MQTTX puts a colon before the milliseconds.
    if text.len() == 23 && text.as_bytes()[19] == b':' && text.as_bytes()[16] == b':' {
        text.replace_range(19..20, ".");
    }
    text
}

impl Times {
    pub fn new(tz: Option<&str>, format: Option<String>) -> Result<Self> {
        let zone = tz.map(|name| clock::zone(Some(name))).transpose()?;
        Ok(Self {
            zone,
            format: format.as_deref().map(TimeFormat::new),
            repeated_hour: RepeatedHour::default(),
        })
    }

    /// Takes the rows' times in their order.
    pub fn read(&mut self, cell: &Cell) -> Result<i64> {
        let written = match cell {
            Cell::Time(time) => Written::Absolute(*time),
            _ => self.parse(cell.text()?.trim())?,
        };
        let instants = match (written, &self.zone) {
            (Written::Absolute(time), _) => vec![time],
            (_, Some(zone)) => written.instants(zone)?,
            (_, None) => bail!(
                InvalidInput,
                "the time {} has no zone; pass tz='UTC', 'local' or a name like 'Europe/Berlin'",
                quoted(cell.text()?.trim())
            ),
        };
        if !POSSIBLE.contains(&instants[0]) {
            bail!(InvalidInput, "the time {} is outside the years 1 to 9999", quoted(&cell.text()?));
        }
        if let (&[early, late], Some(zone)) = (&instants[..], &self.zone) {
            let doubt = || {
                let cause = written.instant(zone).err().map(|error| error.message).unwrap_or_default();
                error!(InvalidInput, "the order of the rows does not settle that {cause}")
            };
            return self.repeated_hour.choose([early, late], doubt);
        }
        self.repeated_hour.leave(Some(instants[0]))?;
        Ok(instants[0])
    }

    /// Fails if the last rows' times are still in doubt.
    pub fn finish(&mut self) -> Result<()> {
        self.repeated_hour.leave(None)
    }

    fn parse(&self, text: &str) -> Result<Written> {
        let shown = || quoted(text);
        match &self.format {
            Some(TimeFormat::Unit(nanos)) => {
                since_1970(text, *nanos).map(Written::Absolute).ok_or_else(|| error!(InvalidInput, "the time {} is not a number", shown()))
            }
            Some(TimeFormat::Pattern(pattern)) => Written::parse_as(text, pattern),
            None if numbers::is_rounded(text) && plausible_number(text).is_some() => bail!(
                InvalidInput,
                "the time {} seems rounded by a spreadsheet; import the original file, or to take it as it is pass \
                 time_format='s', 'ms', 'us' or 'ns'",
                shown()
            ),
            None if since_1970(text, 1).is_some() => plausible_number(text).map(Written::Absolute).ok_or_else(|| {
                error!(InvalidInput, "the unit of the time {} is unclear; pass time_format='s', 'ms', 'us' or 'ns'", shown())
            }),
            None => Written::parse(&respelled(text)).map_err(|error| {
                let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter(|digits| !digits.is_empty());
                let has_year = text.matches('/').count() == 2 || numbers.any(|digits| digits.len() == 4 || digits.len() > 6);
                if text.contains(':') && !has_year && !text.contains('-') && text.matches('.').count() < 2 {
                    return error!(
                        InvalidInput,
                        "the time {} has no year; add the date, or to store the time of the import pass columns={{'time': None}}",
                        shown()
                    );
                }
                error!(InvalidInput, "{error}, or pass its pattern, as in time_format='%d/%m/%Y %H:%M:%S'")
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_exact_in_each_unit() {
        let read = |text: &str| Times::new(None, None).unwrap().read(&Cell::Text(text.into()));
        for text in [
            "1750147372.0036733",
            "1750147372,003673",
            "1750147372003.673",
            "1750147372003673",
            "1750147372003673999",
            "1.750147372003673e+09",
            "17501473720036730E-7",
        ] {
            assert_eq!(read(text).unwrap(), 1_750_147_372_003_673, "{text}");
        }
        for text in ["12.5", "46387.5", "20261231120000", "1.75E+09", "1e127", "1e-128"] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_at_the_start_is_told_from_a_topic() {
        for line in [
            "10:00:00 a 1",
            "[10:00] a 1",
            "Sun Mar  1 10:00:00 a 1",
            "2026-03-01 a 1",
            "01/Mar/2026:10:00 a 1",
        ] {
            assert!(starts_like_a_time(line.as_bytes()), "{line}");
        }
        for line in
            ["a/b 10:00:00", "00:11:22:33:44:55/state on", "10.0.0.1/up 1", "1772359200/t 1", "shed 10:00"]
        {
            assert!(!starts_like_a_time(line.as_bytes()), "{line}");
        }
    }
}
