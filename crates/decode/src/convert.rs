//! Values as numbers and as times, in the ways that devices write them.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use model::clock::{TimeFormat, Written};
use regex::Regex;

use crate::{Value, json};

const PLACEHOLDERS: [&str; 13] = [
    "",
    "-",
    "nan",
    "-nan",
    "inf",
    "-inf",
    "null",
    "none",
    "n/a",
    "na",
    "unavailable",
    "unknown",
    "undefined",
];

/// The largest integer up to which a float holds every one.
pub const LONGEST_EXACT: u128 = 1 << 53;

/// Digits with a point or a comma, and then perhaps a unit: one that begins with a sign, or a word after a space.
/// A letter right after the digits makes a name, such as the batch `4117A`. A digit within a unit is an exponent.
static QUANTITY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (sign, rest) = (r"[°%‰℃℉\u{fffd}/]", r"[\p{L}°%/²³^·23]*");
    let digits = r"[-+−]?(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+)";
    Regex::new(&format!(r"^({digits})(?:\s*({sign}{rest})|\s+(\p{{L}}{rest}))?$")).ok()
});

/// Whether a device writes this for "no reading".
pub fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Text(text) => PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(text.trim())),
        Value::List(items) => items.is_empty(),
        _ => false,
    }
}

/// Whether it says that the value is not known.
pub fn is_unknown(value: &Value) -> bool {
    value.is_null() || is_placeholder(value)
}

/// `ON`, `OFF`, true and false.
pub fn switch_state(value: &Value) -> Option<bool> {
    match value {
        Value::Bool(flag) => Some(*flag),
        Value::Text(text) => [("on", true), ("off", false), ("true", true), ("false", false)]
            .into_iter()
            .find_map(|(word, state)| word.eq_ignore_ascii_case(text.trim()).then_some(state)),
        _ => None,
    }
}

/// The number that all of `text` spells, and its unit, which may be empty.
pub fn quantity(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let exact = |digits: &str| {
        let is_integer = digits.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit());
        let fits =
            || digits.parse::<i64>().is_ok_and(|whole| u128::from(whole.unsigned_abs()) <= LONGEST_EXACT);
        digits.parse::<f64>().ok().filter(|number| number.is_finite() && (!is_integer || fits()))
    };
    if let Some(number) = exact(text) {
        return Some((number, ""));
    }
    let parts = QUANTITY.as_ref()?.captures(text)?;
    let (digits, unit) = (parts.get(1)?.as_str(), parts.get(2).or(parts.get(3)));
    // 1,234 is one and a bit in Berlin, and over a thousand in London.
    let may_be_thousands = digits.split_once(',').is_some_and(|(whole, rest)| {
        let whole = whole.trim_start_matches(['-', '+', '−']);
        rest.len() == 3 && whole.len() <= 3 && !whole.starts_with('0')
    });
    let unit = match unit.map_or("", |unit| unit.as_str()) {
        // A device that writes Latin-1 has lost its degree sign to the decoder.
        "℃" | "\u{fffd}C" => "°C",
        "℉" | "\u{fffd}F" => "°F",
        unit => unit,
    };
    exact(&digits.replace(',', ".").replace('−', "-"))
        .filter(|_| !may_be_thousands)
        .map(|number| (number, unit))
}

fn nearest(written: Written, zone: &TimeZone, near: i64) -> Option<Value<'static>> {
    Some(Value::time(written.instants(zone).ok()?.into_iter().min_by_key(|time| time.abs_diff(near))?.into()))
}

impl Value<'_> {
    /// Where a number is wanted: `"88.25"`, `18,5`, `"-61 dBm"`, true and `ON` all are one.
    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Float(number) => Some(*number),
            Self::Integer(number) => {
                Some(i64::try_from(*number).map_or_else(|_| *number as f64, |small| small as f64))
            }
            Self::Text(text) => switch_state(self).map(f64::from).or_else(|| Some(quantity(text)?.0)),
            Self::Bool(flag) => Some(f64::from(*flag)),
            _ => None,
        }
    }

    /// The number that this text would be without its quotes.
    pub fn unquoted(&self) -> Option<Value<'static>> {
        let Self::Text(text) = self else { return None };
        json::number(text.trim().as_bytes())
    }

    /// ISO 8601, or epoch seconds, ms, µs or ns. In an hour that a clock change repeats, the nearer to `near` counts.
    #[inline]
    pub fn instant(&self, zone: &TimeZone, near: i64) -> Option<i64> {
        // Each unit covers the years from 1973 to 5138, so the size tells the unit.
        let per_second =
            |epoch: f64| [1e0, 1e3, 1e6].into_iter().find(|unit| epoch.abs() < unit * 1e11).unwrap_or(1e9);
        let time = match self {
            Self::Time(time) => return Some(*time),
            // Dividing such long integers is slow, so only nanoseconds are.
            Self::Integer(epoch) => Value::time(match epoch.unsigned_abs() {
                ..100_000_000_000 => epoch * 1_000_000,
                100_000_000_000..100_000_000_000_000 => epoch * 1000,
                100_000_000_000_000..100_000_000_000_000_000 => *epoch,
                _ => epoch / 1000,
            }),
            Self::Float(epoch) => Value::time((epoch * (1e6 / per_second(*epoch))).round() as i128),
            Self::Text(text) => match self.unquoted() {
                Some(epoch) => epoch,
                None => nearest(Written::parse(text).ok()?, zone, near)?,
            },
            _ => return None,
        };
        if let Self::Time(time) = time { Some(time) } else { time.instant(zone, near) }
    }

    /// As `instant`, for a time that is written as `format` says.
    pub fn instant_as(&self, format: &TimeFormat, zone: &TimeZone, near: i64) -> Option<i64> {
        let time = match (self, format) {
            (Self::Time(_), _) => self.clone(),
            (Self::Integer(count), TimeFormat::Unit(nanos)) => Value::time(count.checked_mul(*nanos)? / 1000),
            (Self::Float(count), TimeFormat::Unit(nanos)) => {
                Value::time((count * *nanos as f64 / 1e3).round() as i128)
            }
            (_, TimeFormat::Unit(_)) => return self.unquoted()?.instant_as(format, zone, near),
            (_, TimeFormat::Pattern(pattern)) => {
                nearest(Written::parse_as(&self.text(), pattern).ok()?, zone, near)?
            }
        };
        time.instant(zone, near)
    }
}
