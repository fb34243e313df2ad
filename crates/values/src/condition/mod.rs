//! `where`: a condition in SQL's syntax, with SQL's three truth values. `None` is unknown, and does not match.

mod compare;
mod operand;
mod parse;
mod prefilter;
mod quoting;

use std::cmp::Ordering;

use decode::{Fields, Value};
use jiff::tz::TimeZone;
use regex::Regex;

use crate::{Row, Skipped};
use compare::{Comparison, Literals};
pub use operand::{Operand, Scope};
pub use prefilter::{Known, KnownField};

pub struct Condition {
    test: Test,
    zone: TimeZone,
    pub fields: Vec<String>,
    pub columns: Vec<&'static str>,
}

enum Test {
    All(Vec<Test>),
    Any(Vec<Test>),
    Not(Box<Test>),
    Compare(Operand, Comparison, Operand),
    In(Operand, Literals),
    Like(Operand, Regex),
    IsNull(Operand),
    Is(bool, Box<Test>),
}

impl Condition {
    /// `fields` is `None` for a payload that does not decode.
    pub fn test<'v>(
        &self,
        row: Row<'v>,
        fields: Option<Fields<'v, 'v>>,
        skipped: &mut Skipped,
    ) -> Option<bool> {
        let mut scope = Scope { row: Some(row), fields, unusable: None };
        let outcome = self.test.run(&mut scope, &self.zone);
        if let (None, Some(field)) = (outcome, scope.unusable) {
            skipped.value(field, "of no type that the condition can compare", row.topic());
        }
        outcome
    }

    /// For one that names no stored column. The error is a field that was there and could not be used.
    pub fn test_values<'v>(&'v self, values: &'v Value<'v>) -> Result<Option<bool>, &'v str> {
        let mut scope = Scope { row: None, fields: Some(Fields::of(values)), unusable: None };
        let outcome = self.test.run(&mut scope, &self.zone);
        scope.unusable.filter(|_| outcome.is_none()).map_or(Ok(outcome), Err)
    }
}

impl Test {
    fn run<'v>(&'v self, scope: &mut Scope<'v>, zone: &TimeZone) -> Option<bool> {
        match self {
            Self::All(tests) => Self::until(false, tests, scope, zone),
            Self::Any(tests) => Self::until(true, tests, scope, zone),
            Self::Not(test) => test.run(scope, zone).map(|holds| !holds),
            Self::Compare(left, comparison, right) => {
                let (one, other) = (left.value(scope)?, right.value(scope)?);
                let order = comparison.order(&one, &other, zone, scope.row.map_or(0, Row::time));
                order.map(|order| comparison.accepts(order)).or_else(|| scope.give_up([left, right]))
            }
            Self::In(operand, literals) => {
                let value = operand.value(scope)?;
                match literals.contain(&value, zone) {
                    Some(false) if literals.has_null => None,
                    found => found.or_else(|| scope.give_up([operand])),
                }
            }
            Self::Like(operand, pattern) => Some(pattern.is_match(&compare::text(&*operand.value(scope)?))),
            Self::Is(truth, test) => {
                test.run(scope, zone).map(|holds| holds == *truth).or(scope.fields.map(|_| false))
            }
            Self::IsNull(operand) if scope.fields.is_none() && operand.first_field().is_some() => None,
            Self::IsNull(operand) => Some(operand.value(scope).is_none()),
        }
    }

    /// AND ends at the first false, and OR at the first true.
    fn until<'v>(decisive: bool, tests: &'v [Test], scope: &mut Scope<'v>, zone: &TimeZone) -> Option<bool> {
        let mut outcome = Some(!decisive);
        for test in tests {
            match test.run(scope, zone) {
                Some(holds) if holds == decisive => return Some(decisive),
                Some(_) => {}
                None => outcome = None,
            }
        }
        outcome
    }

    /// An operand by itself, as in `where="running"`.
    fn is_true(operand: Operand) -> Self {
        let differs = Comparison { accepted: &[Ordering::Less, Ordering::Greater], has_text_literal: false };
        Self::Compare(operand, differs, Operand::Literal(Value::Bool(false)))
    }
}
