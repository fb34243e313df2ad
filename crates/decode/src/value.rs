//! A decoded value, whatever the format was.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::clock;
use serde::{Serialize, Serializer};

pub type Member<'a> = (Cow<'a, str>, Value<'a>);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    /// Its `Field` or its decoder has refused it. It reads as null, and is counted.
    Invalid,
    Bool(bool),
    Integer(i128),
    /// Always finite.
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// In microseconds since 1970.
    Time(i64),
    List(Vec<Value<'a>>),
    /// No key occurs twice.
    Map(Vec<Member<'a>>),
}

impl<'a> Value<'a> {
    /// NaN and infinity are how devices say "no reading".
    pub fn float(number: f64) -> Self {
        if number.is_finite() { Self::Float(number) } else { Self::Null }
    }

    /// By way of its shortest text, so that 0.1 stays 0.1.
    pub fn single(number: f32) -> Self {
        Self::float(zmij::Buffer::new().format(number).parse().unwrap_or(f64::NAN))
    }

    /// Null outside the years 1 to 9999, which Python cannot hold.
    pub fn time(micros: i128) -> Self {
        let years = -62_135_510_400_000_000..253_402_207_200_000_000;
        if years.contains(&micros) { Self::Time(micros as i64) } else { Self::Null }
    }

    /// Of two equal keys the last counts, in the place of the first.
    pub fn map(members: Vec<Member<'a>>) -> Self {
        let repeats = |at: usize| members[..at].iter().any(|(key, _)| *key == members[at].0);
        if members.len() <= 16 && !(1..members.len()).any(repeats) {
            return Self::Map(members);
        }
        let (mut places, mut unique) = (foldhash::HashMap::default(), Vec::with_capacity(members.len()));
        for (key, value) in members {
            match *places.entry(key.clone()).or_insert(unique.len()) {
                place if place == unique.len() => unique.push((key, value)),
                place => unique[place] = (key, value),
            }
        }
        Self::Map(unique)
    }

    /// For the formats in which a key can be any value.
    pub fn into_key(self) -> Cow<'a, str> {
        match self {
            Self::Text(text) => text,
            other => other.text().into_owned().into(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::Invalid)
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Invalid => Value::Invalid,
            Self::Bool(flag) => Value::Bool(flag),
            Self::Integer(number) => Value::Integer(number),
            Self::Float(number) => Value::Float(number),
            Self::Time(time) => Value::Time(time),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::List(items) => Value::List(items.into_iter().map(Self::into_owned).collect()),
            Self::Map(members) => Value::Map(
                members
                    .into_iter()
                    .map(|(key, value)| (key.into_owned().into(), value.into_owned()))
                    .collect(),
            ),
        }
    }

    /// Text as it is, bytes in Base64, a time in ISO 8601, and the rest as JSON.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => Cow::Borrowed(text),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Self::Time(time) => clock::iso(*time).into(),
            _ => self.json().into(),
        }
    }

    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null | Self::Invalid => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Integer(number) => serializer.serialize_i128(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(_) | Self::Bytes(_) | Self::Time(_) => serializer.serialize_str(&self.text()),
            Self::List(items) => serializer.collect_seq(items),
            Self::Map(members) => serializer.collect_map(members.iter().map(|(key, value)| (key, value))),
        }
    }
}
