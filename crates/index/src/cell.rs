//! One field's value in one message, as the index holds it.

use std::borrow::Cow;

use decode::{LONGEST_EXACT, Value};
use serde::{Deserialize, Serialize};

/// Longer texts and lists are left to the scan.
const LONGEST_VALUE: usize = 512;

/// The keys that lead to a field. It is empty for a payload that is not an object.
pub type Path = Vec<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    Float,
    /// One that a float holds exactly.
    Integer,
    Flag,
    Null,
    Text,
    /// Any other value, as a serialised `Other`.
    Other,
    /// The message has the field, and the index does not have its value.
    Omitted,
}

impl Tag {
    pub const ALL: [Self; 7] =
        [Self::Float, Self::Integer, Self::Flag, Self::Null, Self::Text, Self::Other, Self::Omitted];

    pub fn is_number(self) -> bool {
        matches!(self, Self::Float | Self::Integer)
    }

    pub fn has_bytes(self) -> bool {
        matches!(self, Self::Text | Self::Other)
    }

    /// `bytes` count for a tag that has some, and `number` for the others.
    #[inline]
    pub fn value(self, number: f64, bytes: &[u8]) -> Value<'_> {
        match self {
            Self::Float => Value::Float(number),
            Self::Integer => Value::Integer((number as i64).into()),
            Self::Flag => Value::Bool(number != 0.0),
            Self::Text => Value::Text(String::from_utf8_lossy(bytes)),
            Self::Other => postcard::from_bytes::<Other>(bytes).map_or(Value::Null, Value::from),
            Self::Null | Self::Omitted => Value::Null,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Cell {
    /// Its place among the paths of its rows.
    pub path: u32,
    pub tag: Tag,
    pub is_historical: bool,
    /// The bits of its number, or where its bytes start and how many they are.
    pub content: u64,
    /// From a Sparkplug payload's timestamp to its metric's. One that is missing counts as 0.
    pub delay: i64,
}

impl Cell {
    /// `store` takes its bytes, if it has any.
    #[inline]
    pub fn of(path: u32, value: &Value, store: &mut Vec<u8>) -> Self {
        let number = |tag, number: f64| Self::new(path, tag, number, &[], &mut Vec::new());
        match value {
            Value::Float(float) => number(Tag::Float, *float),
            Value::Integer(whole) if whole.unsigned_abs() <= LONGEST_EXACT => {
                number(Tag::Integer, *whole as i64 as f64)
            }
            Value::Bool(flag) => number(Tag::Flag, f64::from(*flag)),
            Value::Null => number(Tag::Null, 0.0),
            Value::Text(text) if text.len() <= LONGEST_VALUE => {
                Self::new(path, Tag::Text, 0.0, text.as_bytes(), store)
            }
            Value::Text(_) => number(Tag::Omitted, 0.0),
            Value::List(items) if items.len() > LONGEST_VALUE => number(Tag::Omitted, 0.0),
            _ => match postcard::to_slice(&Other::from(value), &mut [0; LONGEST_VALUE]) {
                Ok(bytes) => Self::new(path, Tag::Other, 0.0, bytes, store),
                Err(_) => number(Tag::Omitted, 0.0),
            },
        }
    }

    #[inline]
    pub fn new(path: u32, tag: Tag, number: f64, bytes: &[u8], store: &mut Vec<u8>) -> Self {
        let mut content = number.to_bits();
        if tag.has_bytes() {
            content = (store.len() as u64) << 32 | bytes.len() as u64;
            store.extend_from_slice(bytes);
        }
        Self { path, tag, is_historical: false, content, delay: 0 }
    }

    #[inline]
    pub fn number(self) -> f64 {
        f64::from_bits(self.content)
    }

    #[inline]
    pub fn bytes(self, store: &[u8]) -> &[u8] {
        if self.tag.has_bytes() {
            &store[(self.content >> 32) as usize..][..self.content as u32 as usize]
        } else {
            &[]
        }
    }

    #[inline]
    pub fn value(self, store: &[u8]) -> Value<'_> {
        self.tag.value(self.number(), self.bytes(store))
    }
}

/// A `Value`, whose own serialised form is JSON's and loses its type.
#[derive(Serialize, Deserialize)]
enum Other<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Time(i64),
    List(Vec<Self>),
    Map(Vec<(Cow<'a, str>, Self)>),
    Invalid,
}

impl<'a> From<&'a Value<'_>> for Other<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Invalid => Self::Invalid,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Integer(number) => Self::Integer(*number),
            Value::Float(number) => Self::Float(*number),
            Value::Text(text) => Self::Text(Cow::Borrowed(text)),
            Value::Bytes(bytes) => Self::Bytes(Cow::Borrowed(bytes)),
            Value::Time(time) => Self::Time(*time),
            Value::List(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Map(members) => {
                Self::Map(members.iter().map(|(key, value)| ((&**key).into(), value.into())).collect())
            }
        }
    }
}

impl<'a> From<Other<'a>> for Value<'a> {
    fn from(other: Other<'a>) -> Self {
        match other {
            Other::Null => Self::Null,
            Other::Invalid => Self::Invalid,
            Other::Bool(flag) => Self::Bool(flag),
            Other::Integer(number) => Self::Integer(number),
            Other::Float(number) => Self::Float(number),
            Other::Text(text) => Self::Text(text),
            Other::Bytes(bytes) => Self::Bytes(bytes),
            Other::Time(time) => Self::Time(time),
            Other::List(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Other::Map(members) => {
                Self::Map(members.into_iter().map(|(key, value)| (key, value.into())).collect())
            }
        }
    }
}
