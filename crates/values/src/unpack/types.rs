//! The type of a field's column: the narrowest that loses none of its values.

use std::sync::Arc;

use arrow_schema::{DataType, Field, TimeUnit};
use decode::{Value, is_placeholder};
use serde::{Deserialize, Serialize};

const FLAG: u16 = 1;
const INTEGER: u16 = 1 << 1;
/// An integer that a float would round.
const LONG: u16 = 1 << 2;
const REAL: u16 = 1 << 3;
/// Some number was not in quotes.
const UNQUOTED: u16 = 1 << 4;
const QUOTED: u16 = 1 << 5;
const PLACEHOLDER: u16 = 1 << 6;
const EMPTY_LIST: u16 = 1 << 7;
const TEXT: u16 = 1 << 8;
const TIME: u16 = 1 << 9;
const BYTES: u16 = 1 << 10;
const LIST: u16 = 1 << 11;
const OBJECT: u16 = 1 << 12;
const NUMBER: u16 = INTEGER | LONG | REAL;

/// The kinds of value that one field has had.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FieldType {
    kinds: u16,
    elements: Option<Box<FieldType>>,
}

fn number_kind(value: &Value) -> u16 {
    match value {
        Value::Integer(number) if number.unsigned_abs() <= 1 << 53 => INTEGER,
        Value::Integer(number) if i64::try_from(*number).is_ok() => LONG,
        Value::Float(_) => REAL,
        _ => TEXT,
    }
}

impl FieldType {
    pub fn include(&mut self, value: &Value) {
        self.kinds |= match value {
            Value::Null | Value::Invalid => 0,
            Value::Bool(_) => FLAG,
            Value::Integer(_) | Value::Float(_) => number_kind(value) | UNQUOTED,
            Value::Text(_) if self.kinds & TEXT != 0 => TEXT,
            Value::Text(_) if is_placeholder(value) => PLACEHOLDER,
            Value::Text(_) => value.unquoted().map_or(TEXT, |number| number_kind(&number) | QUOTED),
            Value::Time(_) => TIME,
            Value::Bytes(_) => BYTES,
            Value::Map(_) => OBJECT,
            Value::List(items) if items.is_empty() => EMPTY_LIST,
            Value::List(items) => {
                let elements = self.elements.get_or_insert_default();
                items.iter().for_each(|item| elements.include(item));
                LIST
            }
        };
    }

    pub fn merge(&mut self, other: &Self) {
        self.kinds |= other.kinds;
        other.elements.iter().for_each(|theirs| self.elements.get_or_insert_default().merge(theirs));
    }

    /// `None` for a mixture, and for objects.
    fn uniform(&self) -> Option<DataType> {
        let has = |kinds: u16| self.kinds & kinds != 0;
        let has_only = |kinds: u16| self.kinds & !kinds == 0;
        Some(match self.kinds {
            FLAG => DataType::Boolean,
            TIME => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            BYTES => DataType::Binary,
            _ if has_only(TEXT | PLACEHOLDER | QUOTED | NUMBER) && !has(UNQUOTED) => DataType::Utf8,
            _ if has_only(LIST | EMPTY_LIST) => {
                let element =
                    self.elements.as_ref().map_or(Some(DataType::Utf8), |elements| elements.uniform())?;
                DataType::List(Arc::new(Field::new_list_field(element, true)))
            }
            _ if !has(UNQUOTED) || !has_only(NUMBER | UNQUOTED | QUOTED | PLACEHOLDER | EMPTY_LIST) => {
                return None;
            }
            _ if !has(REAL) => DataType::Int64,
            _ if !has(LONG) => DataType::Float64,
            _ => return None,
        })
    }

    pub fn arrow(&self) -> DataType {
        self.uniform().unwrap_or(DataType::Utf8)
    }

    /// For `fields()`.
    pub fn name(&self) -> &'static str {
        match self.uniform() {
            _ if self.kinds == 0 => "null",
            _ if self.kinds & !(LIST | EMPTY_LIST) == 0 => "list",
            Some(DataType::Boolean) => "boolean",
            Some(DataType::Int64) => "integer",
            Some(DataType::Float64) => "float",
            Some(DataType::Timestamp(..)) => "time",
            Some(DataType::Binary) => "bytes",
            _ => "text",
        }
    }
}
