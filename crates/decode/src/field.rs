//! `Field`: what the user has said of one field's values.

use std::hash::{Hash, Hasher};
use std::num::ParseFloatError;
use std::sync::Arc;

use model::error::{Result, bail, quoted};
use model::words;
use serde::{Deserialize, Serialize};

use crate::fields::{address, change_at, find_everywhere};
use crate::{Value, is_unknown, quantity, switch_state, units};

words!(FieldKind, "field's type": Number = "number", Text = "text");

/// It is saved as text, as JSON's reader may round a float's last digit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Number(pub f64);

impl From<Number> for String {
    fn from(number: Number) -> Self {
        number.0.to_string()
    }
}

impl TryFrom<String> for Number {
    type Error = ParseFloatError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

/// It is saved with a stash and in an archive, so these names are part of both formats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Field {
    #[serde(rename = "type")]
    pub kind: Option<FieldKind>,
    pub unit: Option<String>,
    pub scale: Option<Number>,
    pub offset: Option<Number>,
    /// Both ends are valid.
    pub valid: Option<(Number, Number)>,
    /// In microseconds.
    pub max_hold: Option<i64>,
    pub wraps_at: Option<Number>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldRule {
    pub filter: String,
    pub name: String,
    pub field: Arc<Field>,
}

impl Field {
    /// All that can change a decoded value, if anything can.
    pub(crate) fn effect(&self) -> Option<impl Hash + '_> {
        let effect = (self.kind, &self.unit, self.scale, self.offset, self.valid);
        (effect != (None, &None, None, None, None)).then_some(effect)
    }

    pub fn is_text(&self) -> bool {
        self.kind == Some(FieldKind::Text)
    }

    pub fn check(&self) -> Result<()> {
        let numbers = [self.scale, self.offset, self.wraps_at];
        if self.is_text() && (numbers != [None; 3] || self.valid.is_some()) {
            bail!(InvalidInput, "a Field of type text takes no scale, offset, valid or wraps_at");
        } else if numbers.iter().flatten().any(|number| !number.0.is_finite())
            || self.scale == Some(Number(0.0))
        {
            bail!(InvalidInput, "a Field's scale, offset and wraps_at must be finite, and its scale not 0");
        } else if self
            .valid
            .is_some_and(|(low, high)| low.0.partial_cmp(&high.0).is_none_or(|order| order.is_gt()))
        {
            bail!(InvalidInput, "valid takes the lowest value and then the highest, as in (-40, 400)");
        } else if self.max_hold.is_some_and(|hold| hold <= 0) || self.wraps_at.is_some_and(|top| top.0 <= 0.0)
        {
            bail!(InvalidInput, "a Field's max_hold and wraps_at must be above 0");
        }
        Ok(())
    }

    /// As its arguments are written in Python.
    pub fn describe(&self) -> String {
        let number = |name, number: Option<Number>| number.map(|number| format!("{name}={}", number.0));
        let parts = [
            self.kind.map(|kind| format!("type={}", quoted(kind.as_str()))),
            self.unit.as_deref().map(|unit| format!("unit={}", quoted(unit))),
            number("scale", self.scale),
            number("offset", self.offset),
            self.valid.map(|(low, high)| format!("valid=({}, {})", low.0, high.0)),
            number("max_hold", self.max_hold.map(|micros| Number(micros as f64 / 1e6))),
            number("wraps_at", self.wraps_at),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(", ")
    }

    fn scaled(&self, number: f64) -> f64 {
        let scaled = match self.scale {
            // 3 × 0.1 is not 0.3, and 3 ÷ 10 is.
            Some(Number(scale)) if scale.recip().fract() == 0.0 => number / scale.recip(),
            Some(Number(scale)) => number * scale,
            None => number,
        };
        self.offset.map_or(scaled, |offset| scaled + offset.0)
    }

    /// `None` if it stays as it is.
    fn applied(&self, value: &Value) -> Option<Value<'static>> {
        let wants_number = self.kind == Some(FieldKind::Number);
        let (number, own_unit) = match value {
            _ if is_unknown(value) => return None,
            Value::Integer(_) | Value::Float(_) | Value::Bool(_) if self.is_text() => {
                return Some(Value::Text(value.json().into()));
            }
            _ if self.is_text() => return None,
            Value::Integer(_) | Value::Float(_) => (value.number()?, ""),
            Value::Text(text) if let Some(quantity) = quantity(text) => quantity,
            _ => {
                return wants_number
                    .then(|| switch_state(value).map_or(Value::Invalid, |on| Value::Integer(on.into())));
            }
        };
        let converted = match self.unit.as_deref().filter(|_| !own_unit.is_empty()) {
            Some(unit) => units::convert(number, own_unit, unit),
            None => Some(self.scaled(number)),
        };
        let is_valid = |number: &f64| self.valid.is_none_or(|(low, high)| (low.0..=high.0).contains(number));
        let Some(converted) = converted.filter(is_valid) else { return Some(Value::Invalid) };
        let must_parse = matches!(value, Value::Text(_)) && (wants_number || self.unit.is_some());
        (must_parse || self.scale.or(self.offset).is_some()).then(|| Value::float(converted))
    }

    fn apply(&self, value: &mut Value) {
        if let Value::List(items) = value {
            items.iter_mut().for_each(|item| self.apply(item));
        } else if let Some(changed) = self.applied(value) {
            *value = changed;
        }
    }
}

/// Of two rules for one value the first counts.
pub(crate) fn apply_all(rules: &[&FieldRule], root: &mut Value) {
    let mut targets = Vec::new();
    for rule in rules {
        find_everywhere(root, &rule.name, &mut |value| targets.push((address(value), &rule.field)));
    }
    targets.sort_by_key(|(address, _)| *address);
    targets.dedup_by_key(|(address, _)| *address);
    change_at(root, &targets, &mut |value, field| field.apply(value));
}
