//! Values as numbers and as times, in the ways that devices write them.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use model::clock::Written;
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

/// Digits with a point or a comma, and then perhaps a unit. A digit within the unit is an exponent, as in `m3/h`.
static QUANTITY: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"^([-+−]?(?:[0-9]+(?:[.,][0-9]+)?|\.[0-9]+))(?:[\p{L}°%‰\u{fffd}/²³]+|\s+[\p{L}°%‰\u{fffd}/][\p{L}°%/²³^·23 ]*)?$").ok()
});

/// Whether a device writes this for "no reading".
pub fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Text(text) => PLACEHOLDERS.iter().any(|word| word.eq_ignore_ascii_case(text.trim())),
        Value::List(items) => items.is_empty(),
        _ => false,
    }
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

fn quantity(text: &str) -> Option<f64> {
    if let Ok(number) = text.parse::<f64>() {
        return number.is_finite().then_some(number);
    }
    let digits = QUANTITY.as_ref()?.captures(text)?.get(1)?.as_str();
    // 1,234 is one and a bit in Berlin, and over a thousand in London.
    let may_be_thousands = digits.split_once(',').is_some_and(|(whole, rest)| {
        let whole = whole.trim_start_matches(['-', '+', '−']);
        rest.len() == 3 && whole.len() <= 3 && !whole.starts_with('0')
    });
    let number = digits.replace(',', ".").replace('−', "-").parse::<f64>().ok();
    number.filter(|number| number.is_finite() && !may_be_thousands)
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
            Self::Text(text) => switch_state(self).map(f64::from).or_else(|| quantity(text.trim())),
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
    pub fn instant(&self, zone: &TimeZone, near: i64) -> Option<i64> {
        // Each unit covers the years from 1973 to 5138, so the size tells the unit.
        let per_second =
            |epoch: f64| [1e0, 1e3, 1e6].into_iter().find(|unit| epoch.abs() < unit * 1e11).unwrap_or(1e9);
        let time = match self {
            Self::Time(time) => return Some(*time),
            Self::Integer(epoch) => {
                Value::time(epoch.checked_mul(1_000_000)? / per_second(*epoch as f64) as i128)
            }
            Self::Float(epoch) => Value::time((epoch * (1e6 / per_second(*epoch))).round() as i128),
            Self::Text(text) => match self.unquoted() {
                Some(epoch) => epoch,
                None => {
                    let instants = Written::parse(text).ok()?.instants(zone).ok()?;
                    Value::time(instants.into_iter().min_by_key(|time| time.abs_diff(near))?.into())
                }
            },
            _ => return None,
        };
        time.instant(zone, near)
    }
}
