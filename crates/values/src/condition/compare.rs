//! Comparing values whose types differ from message to message.

use std::borrow::Cow;
use std::cmp::Ordering;

use decode::{Value, switch_state};
use foldhash::HashSet;
use jiff::tz::TimeZone;

/// Bytes are read as UTF-8, so that `payload LIKE '%alarm%'` works.
pub fn text<'v>(value: &'v Value) -> Cow<'v, str> {
    if let Value::Bytes(bytes) = value { String::from_utf8_lossy(bytes) } else { value.text() }
}

/// As `Value::number`, but an integer stays one, as ids can be too long for a float.
pub fn exact_number(value: &Value) -> Option<Value<'static>> {
    match value {
        Value::Integer(number) => Some(Value::Integer(*number)),
        Value::Bytes(_) => exact_number(&Value::Text(text(value))),
        _ => value.unquoted().or_else(|| value.number().map(Value::Float)),
    }
}

fn order_as_numbers(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Integer(left), Value::Integer(right)) => Some(left.cmp(right)),
        (Value::Integer(_) | Value::Float(_), Value::Integer(_) | Value::Float(_)) => {
            left.number()?.partial_cmp(&right.number()?)
        }
        _ => order_as_numbers(&exact_number(left)?, &exact_number(right)?),
    }
}

fn is_text(value: &Value) -> bool {
    matches!(value, Value::Text(_) | Value::Bytes(_))
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub accepted: &'static [Ordering],
    pub has_text_literal: bool,
}

impl Comparison {
    pub const EQUAL: &[Ordering] = &[Ordering::Equal];

    pub fn accepts(&self, order: Ordering) -> bool {
        self.accepted.contains(&order)
    }

    /// `None` if the two cannot be compared. `near` settles a time in an hour that a clock change repeats.
    pub fn order(&self, left: &Value, right: &Value, zone: &TimeZone, near: i64) -> Option<Ordering> {
        let as_texts = || text(left).cmp(&text(right));
        match (left, right) {
            (Value::Time(_), _) | (_, Value::Time(_)) => {
                Some(left.instant(zone, near)?.cmp(&right.instant(zone, near)?))
            }
            (Value::Bytes(left), Value::Bytes(right)) => Some(left.cmp(right)),
            // The versions '1.1' and '1.10' differ, and yet '9' is below '10'.
            _ if is_text(left) && is_text(right) => {
                let is_ranking = self.accepts(Ordering::Less) != self.accepts(Ordering::Greater);
                let numbers = is_ranking.then(|| left.unquoted().zip(right.unquoted())).flatten();
                numbers.map_or_else(|| Some(as_texts()), |(left, right)| order_as_numbers(&left, &right))
            }
            // The id '12ab' is not 12 of some unit.
            _ if self.has_text_literal => {
                let is_plain = |value: &Value| {
                    !is_text(value) || value.unquoted().is_some() || switch_state(value).is_some()
                };
                (is_plain(left) && is_plain(right))
                    .then(|| order_as_numbers(left, right))
                    .flatten()
                    .or_else(|| Some(as_texts()))
            }
            _ => order_as_numbers(left, right),
        }
    }
}

/// The list of an `IN`, which may be long.
#[derive(Default)]
pub struct Literals {
    texts: HashSet<String>,
    /// Those that are or spell a number, sorted by it.
    numbers: Vec<(f64, Value<'static>)>,
    times: HashSet<i64>,
    pub has_null: bool,
}

impl Literals {
    pub fn new(values: Vec<Value<'static>>) -> Self {
        let mut literals = Self::default();
        for value in values {
            literals.has_null |= value.is_null();
            literals.texts.extend(is_text(&value).then(|| text(&value).into_owned()));
            if let Value::Time(time) = value {
                literals.times.insert(time);
            }
            literals.numbers.extend(value.number().map(|number| (number, value)));
        }
        literals.numbers.sort_by(|one, other| one.0.total_cmp(&other.0));
        literals
    }

    /// `None` if the value can be compared with none of them.
    pub fn contain(&self, value: &Value, zone: &TimeZone) -> Option<bool> {
        let number = exact_number(value).and_then(|number| number.number());
        let candidates = number.into_iter().flat_map(|number| {
            let first = self.numbers.partition_point(|(other, _)| *other < number);
            self.numbers[first..].iter().take_while(move |(other, _)| *other == number)
        });
        let mut candidates = candidates.map(|(_, literal)| literal);
        let is_equal = |literal: &Value| {
            let comparison = Comparison { accepted: Comparison::EQUAL, has_text_literal: is_text(literal) };
            comparison.order(value, literal, zone, 0) == Some(Ordering::Equal)
        };
        let time = (!self.times.is_empty()).then(|| value.instant(zone, 0)).flatten();
        let is_comparable = number.is_some() || time.is_some() || !self.texts.is_empty();
        is_comparable.then(|| {
            (!self.texts.is_empty() && self.texts.contains(&*text(value)))
                || time.is_some_and(|time| self.times.contains(&time))
                || candidates.any(is_equal)
        })
    }
}
