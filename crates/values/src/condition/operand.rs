//! The parts of a condition that have a value.

use std::borrow::Cow;

use decode::{Fields, Value};

use super::compare;
use crate::names::stored_column;
use crate::{Levels, Row};

/// The message that is being tested.
pub struct Scope<'v> {
    /// `None` for values that hold, which have no message in common.
    pub row: Option<Row<'v>>,
    pub fields: Option<Fields<'v, 'v>>,
    /// A field that was there and could not be used.
    pub unusable: Option<&'v str>,
}

impl<'v> Scope<'v> {
    /// Notes that these operands had values that were of no use.
    pub fn give_up<T, const N: usize>(&mut self, operands: [&'v Operand; N]) -> Option<T> {
        self.unusable = self.unusable.or(operands.into_iter().find_map(Operand::first_field));
        None
    }
}

#[derive(Clone, Copy)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy)]
pub enum Function {
    Abs,
    Lower,
    Upper,
}

#[derive(Clone)]
pub enum Operand {
    Literal(Value<'static>),
    Stored(&'static str),
    Level(usize),
    Field(String),
    Arithmetic(Box<Operand>, Arithmetic, Box<Operand>),
    Call(Function, Box<Operand>),
}

impl Operand {
    /// A name means what the column of that name does in a result.
    pub fn named(name: &str, levels: &Levels) -> Self {
        let known = stored_column(name).map(Self::Stored).or_else(|| levels.place_of(name).map(Self::Level));
        known.unwrap_or_else(|| Self::Field(name.to_owned()))
    }

    pub fn first_field(&self) -> Option<&str> {
        match self {
            Self::Field(name) => Some(name),
            Self::Arithmetic(left, _, right) => left.first_field().or_else(|| right.first_field()),
            Self::Call(_, argument) => argument.first_field(),
            _ => None,
        }
    }

    /// `None` for null, and for a field that the message lacks.
    pub fn value<'v>(&'v self, scope: &mut Scope<'v>) -> Option<Cow<'v, Value<'v>>> {
        let value = match self {
            Self::Literal(value) => Cow::Borrowed(value as &Value<'v>),
            Self::Field(name) => Cow::Borrowed(scope.fields?.get(name)?),
            Self::Stored(column) => Cow::Owned(scope.row?.stored(column)),
            Self::Level(place) => Cow::Owned(Value::Text(scope.row?.topic().split('/').nth(*place)?.into())),
            Self::Arithmetic(left, operation, right) => {
                let (one, other) = (left.number(scope), right.number(scope));
                Cow::Owned(operation.apply(&one?, &other?)?)
            }
            Self::Call(function, argument) => Cow::Owned(match function {
                Function::Abs => match argument.number(scope)? {
                    Value::Integer(number) => Value::Integer(number.checked_abs()?),
                    number => Value::Float(number.number()?.abs()),
                },
                Function::Lower => Value::Text(compare::text(&*argument.value(scope)?).to_lowercase().into()),
                Function::Upper => Value::Text(compare::text(&*argument.value(scope)?).to_uppercase().into()),
            }),
        };
        (!value.is_null()).then_some(value)
    }

    fn number<'v>(&'v self, scope: &mut Scope<'v>) -> Option<Value<'static>> {
        compare::exact_number(&*self.value(scope)?).or_else(|| scope.give_up([self]))
    }
}

impl Arithmetic {
    /// Integers stay exact, except in a division.
    fn apply(self, left: &Value, right: &Value) -> Option<Value<'static>> {
        let exact = match (left, self, right) {
            (Value::Integer(left), Self::Add, Value::Integer(right)) => left.checked_add(*right),
            (Value::Integer(left), Self::Subtract, Value::Integer(right)) => left.checked_sub(*right),
            (Value::Integer(left), Self::Multiply, Value::Integer(right)) => left.checked_mul(*right),
            (Value::Integer(left), Self::Remainder, Value::Integer(right)) => left.checked_rem(*right),
            _ => None,
        };
        let (left, right) = (left.number()?, right.number()?);
        Some(exact.map(Value::Integer).unwrap_or_else(|| {
            Value::float(match self {
                Self::Add => left + right,
                Self::Subtract => left - right,
                Self::Multiply => left * right,
                Self::Divide => left / right,
                Self::Remainder => left % right,
            })
        }))
    }
}
