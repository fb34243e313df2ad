//! `Filter(field, type, value)`, and the condition that it comes to.

use model::clock::{self, Written};
use model::error::{Result, bail, quoted};
use model::message::Direction;
use model::{pattern, words};
use serde::{Deserialize, Serialize};

words!(FilterField, "filter's field": Topic = "topic", Payload = "payload", Qos = "qos", Direction = "direction", Timestamp = "timestamp");
words!(FilterType, "filter's type": Contains = "contains", Matches = "matches", Regex = "regex");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FilterValue {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    field: FilterField,
    #[serde(rename = "type")]
    kind: FilterType,
    value: FilterValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    TopicContains(String),
    TopicIs(String),
    Bytes(BytesField, BytesTest),
    QosIn(Vec<u8>),
    DirectionIn(Vec<Direction>),
    /// The time lies in one of the milliseconds that begin at these.
    MillisecondIn(Vec<i64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BytesField {
    Topic,
    Payload,
    /// The time as `dd.MM.yyyy HH:mm:ss:fff` in this zone.
    TimeText(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BytesTest {
    Contains(Vec<u8>),
    Equals(Vec<u8>),
    Regex(String),
}

impl Filter {
    pub(super) fn condition(&self, tz: Option<&str>) -> Result<Condition> {
        let text = match (&self.value, self.field) {
            (FilterValue::Text(text), _) => text.as_str(),
            (FilterValue::Bytes(_), FilterField::Payload) => "",
            (FilterValue::Bytes(_), _) => bail!(InvalidInput, "only a payload filter takes bytes"),
        };
        Ok(match (self.field, self.kind) {
            (FilterField::Topic, FilterType::Contains) => Condition::TopicContains(text.into()),
            (FilterField::Topic, FilterType::Matches) => Condition::TopicIs(text.into()),
            (FilterField::Topic, FilterType::Regex) => {
                Condition::Bytes(BytesField::Topic, self.bytes_test()?)
            }
            (FilterField::Payload, _) => Condition::Bytes(BytesField::Payload, self.bytes_test()?),
            (FilterField::Qos, kind) => {
                let levels = self.passing(text, &[0, 1, 2], |level| level.to_string())?;
                if levels.is_empty() && kind != FilterType::Regex {
                    bail!(InvalidInput, "qos must be 0, 1 or 2, not {}", quoted(text));
                }
                Condition::QosIn(levels)
            }
            (FilterField::Direction, kind) => {
                if kind == FilterType::Matches {
                    Direction::parse(text)?;
                }
                Condition::DirectionIn(
                    self.passing(text, Direction::ALL, |direction| direction.as_str().into())?,
                )
            }
            (FilterField::Timestamp, FilterType::Matches) => {
                let instants = Written::parse(text)?.instants(&clock::zone(tz)?)?;
                Condition::MillisecondIn(
                    instants.into_iter().map(|time| time - time.rem_euclid(1000)).collect(),
                )
            }
            (FilterField::Timestamp, _) => {
                // By name, because the owner's own zone may be another.
                let zone = tz.filter(|name| *name != "local").map(str::to_owned);
                let zone = zone.or_else(|| jiff::tz::TimeZone::system().iana_name().map(str::to_owned));
                Condition::Bytes(BytesField::TimeText(zone.unwrap_or_default()), self.bytes_test()?)
            }
        })
    }

    fn bytes_test(&self) -> Result<BytesTest> {
        let (bytes, regex) = match &self.value {
            FilterValue::Text(text) => (text.as_bytes(), text.clone()),
            FilterValue::Bytes(bytes) => {
                let spell = |&byte: &u8| {
                    if byte.is_ascii() { char::from(byte).into() } else { format!("\\x{byte:02x}") }
                };
                (bytes.as_slice(), format!("(?-u){}", bytes.iter().map(spell).collect::<String>()))
            }
        };
        Ok(match self.kind {
            FilterType::Contains => BytesTest::Contains(bytes.into()),
            FilterType::Matches => BytesTest::Equals(bytes.into()),
            FilterType::Regex => pattern::compile(&regex, false).map(|_| BytesTest::Regex(regex))?,
        })
    }

    /// The few values that a field can have are tested here, which leaves DuckDB a plain comparison.
    fn passing<T: Copy>(&self, text: &str, values: &[T], spell: impl Fn(T) -> String) -> Result<Vec<T>> {
        let regex = (self.kind == FilterType::Regex).then(|| pattern::compile(text, true)).transpose()?;
        let text = text.to_lowercase();
        let passes = |value: &T| match &regex {
            Some(regex) => regex.is_match(spell(*value).as_bytes()),
            None if self.kind == FilterType::Contains => spell(*value).contains(&text),
            None => spell(*value) == text,
        };
        Ok(values.iter().copied().filter(passes).collect())
    }
}
