//! Ruling out messages by what is known of single fields, without decoding them. Those that are left are tested as usual.

use std::cmp::Ordering;

use decode::{LONGEST_EXACT, Value};
use jiff::tz::TimeZone;
use model::error::Result;

use super::{Condition, Operand, Test, compare};

/// What one field is in a message, or in each of a group of messages.
#[derive(Clone, Copy)]
pub enum Known {
    /// Or null.
    Missing,
    /// The least and the greatest.
    Numbers(f64, f64),
    NumbersOrMissing(f64, f64),
    /// Its place in `KnownField::values`.
    Value(u32),
    Anything,
}

#[derive(Default)]
pub struct KnownField<'a> {
    pub rows: Vec<Known>,
    pub values: Vec<Value<'a>>,
}

/// What a test may come to, as a set of these bits.
type Outcomes = u8;
const TRUE: Outcomes = 1;
const FALSE: Outcomes = 2;
const NULL: Outcomes = 4;
/// A value may be of no use, which is counted if the whole condition comes to null.
const UNUSABLE: Outcomes = 8;
const ANY: Outcomes = TRUE | FALSE | NULL | UNUSABLE;

type Lookup<'l, 'a> = &'l mut dyn FnMut(&str) -> Result<KnownField<'a>>;

#[inline]
fn only_if(is_possible: bool, outcome: Outcomes) -> Outcomes {
    u8::from(is_possible) * outcome
}

fn exactly(truth: Option<bool>) -> Outcomes {
    truth.map_or(NULL | UNUSABLE, |holds| if holds { TRUE } else { FALSE })
}

#[inline]
fn not(outcomes: Outcomes) -> Outcomes {
    outcomes & (NULL | UNUSABLE) | (outcomes & TRUE) << 1 | (outcomes & FALSE) >> 1
}

#[inline]
fn and(one: Outcomes, other: Outcomes) -> Outcomes {
    let is_null = |one: Outcomes, other: Outcomes| (one & NULL != 0) & (other & (TRUE | NULL) != 0);
    one & other & TRUE
        | (one | other) & (FALSE | UNUSABLE)
        | only_if(is_null(one, other) | is_null(other, one), NULL)
}

impl Condition {
    /// For each of `rows`, whether it may match or be counted as skipped. Their payloads must all decode.
    pub fn may_matter(&self, rows: usize, lookup: Lookup) -> Result<Vec<bool>> {
        let matters =
            |outcomes: Outcomes| (outcomes & TRUE != 0) | (outcomes & (NULL | UNUSABLE) == NULL | UNUSABLE);
        Ok(self.test.outcomes(rows, lookup, &self.zone)?.into_iter().map(matters).collect())
    }

    /// For a condition on one field, its truth if that is surely the same for all numbers from `low` to `high`.
    pub fn truth_between(&self, low: f64, high: f64) -> Option<bool> {
        let lookup =
            &mut |_: &str| Ok(KnownField { rows: vec![Known::Numbers(low, high)], values: Vec::new() });
        match self.test.outcomes(1, lookup, &self.zone).ok()?[..] {
            [TRUE] => Some(true),
            [FALSE] => Some(false),
            _ => None,
        }
    }
}

impl KnownField<'_> {
    fn outcomes(
        &self,
        of_missing: Outcomes,
        of_numbers: impl Fn(f64, f64) -> Outcomes,
        of_value: impl Fn(&Value) -> Outcomes,
    ) -> Vec<Outcomes> {
        let of_value = |value: &Value| if value.is_null() { of_missing } else { of_value(value) };
        let of_values: Vec<_> = self.values.iter().map(of_value).collect();
        let of_row = |known: &Known| match *known {
            Known::Numbers(low, high) => of_numbers(low, high),
            Known::NumbersOrMissing(low, high) => of_numbers(low, high) | of_missing,
            Known::Missing => of_missing,
            Known::Value(place) => of_values[place as usize],
            Known::Anything => ANY,
        };
        self.rows.iter().map(of_row).collect()
    }
}

impl Test {
    fn outcomes(&self, rows: usize, lookup: Lookup, zone: &TimeZone) -> Result<Vec<Outcomes>> {
        let unforeseen = |operands: &[&Operand]| {
            let has_field = operands.iter().any(|operand| operand.first_field().is_some());
            vec![if has_field { ANY } else { ANY & !UNUSABLE }; rows]
        };
        let mut joined = |tests: &[Test], sign: fn(Outcomes) -> Outcomes| {
            let mut all = vec![TRUE; rows];
            for test in tests {
                all.iter_mut()
                    .zip(test.outcomes(rows, lookup, zone)?)
                    .for_each(|(all, one)| *all = and(*all, sign(one)));
            }
            Ok(all.into_iter().map(sign).collect())
        };
        Ok(match self {
            Self::All(tests) => return joined(tests, std::convert::identity),
            Self::Any(tests) => return joined(tests, not),
            Self::Not(test) => test.outcomes(rows, lookup, zone)?.into_iter().map(not).collect(),
            Self::Is(truth, test) => {
                let is = |outcomes| if *truth { outcomes } else { not(outcomes) };
                let null_as_false = |outcomes: Outcomes| outcomes & !NULL | (outcomes & NULL) >> 1;
                test.outcomes(rows, lookup, zone)?.into_iter().map(is).map(null_as_false).collect()
            }
            Self::Compare(left @ Operand::Field(name), comparison, Operand::Literal(literal))
            | Self::Compare(left @ Operand::Literal(literal), comparison, Operand::Field(name))
                if !matches!(literal, Value::Time(_) | Value::Null) =>
            {
                let is_swapped = matches!(left, Operand::Literal(_));
                let of_order =
                    |order: Ordering| comparison.accepts(if is_swapped { order.reverse() } else { order });
                let [below, equal, above] = [Ordering::Less, Ordering::Equal, Ordering::Greater]
                    .map(|order| exactly(Some(of_order(order))));
                let is_number = matches!(literal, Value::Integer(_) | Value::Float(_) | Value::Bool(_));
                let limit = literal.number().filter(|limit| is_number && limit.abs() < LONGEST_EXACT as f64);
                let of_numbers = |low: f64, high: f64| {
                    limit.map_or(ANY, |limit| {
                        only_if(low < limit, below)
                            | only_if((low <= limit) & (limit <= high), equal)
                            | only_if(high > limit, above)
                    })
                };
                let of_value = |value: &Value| match value {
                    Value::Time(_) => ANY,
                    _ => exactly(comparison.order(value, literal, zone, 0).map(of_order)),
                };
                lookup(name)?.outcomes(NULL, of_numbers, of_value)
            }
            Self::In(Operand::Field(name), literals) => {
                let of_value = |value: &Value| match literals.contain(value, zone) {
                    Some(false) if literals.has_null => NULL,
                    found => exactly(found),
                };
                // A whole number may have been written in either way.
                let of_numbers = |low: f64, high: f64| match low == high {
                    true if low.fract() == 0.0 => {
                        of_value(&Value::Float(low)) | of_value(&Value::Integer(low as i128))
                    }
                    true => of_value(&Value::Float(low)),
                    false => ANY,
                };
                lookup(name)?.outcomes(NULL, of_numbers, of_value)
            }
            Self::Like(Operand::Field(name), pattern) => lookup(name)?.outcomes(
                NULL,
                |_, _| ANY,
                |value| exactly(Some(pattern.is_match(&compare::text(value)))),
            ),
            Self::IsNull(Operand::Field(name)) => lookup(name)?.outcomes(TRUE, |_, _| FALSE, |_| FALSE),
            Self::Compare(left, _, right) => unforeseen(&[left, right]),
            Self::In(operand, _) | Self::Like(operand, _) | Self::IsNull(operand) => unforeseen(&[operand]),
        })
    }
}
