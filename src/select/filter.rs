//! `Filter(field, type, value)` as a SQL condition.

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::clock::{self, Written};
use crate::duck::{Param, Query};
use crate::error::{Result, bail, error, quoted};
use crate::message::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Field {
    Topic,
    Payload,
    Qos,
    Direction,
    Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Test {
    Contains,
    Matches,
    Regex,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Value {
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, Deserialize)]
pub struct Filter {
    field: Field,
    #[serde(rename = "type")]
    test: Test,
    value: Value,
}

pub fn compile_regex(pattern: &str) -> Result<Regex> {
    build_regex(pattern, false)
}

fn build_regex(pattern: &str, ignore_case: bool) -> Result<Regex> {
    RegexBuilder::new(pattern).case_insensitive(ignore_case).build().map_err(|cause| {
        // The crate's message draws the pattern over several lines, and ends with the cause.
        let cause = cause.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(InvalidInput, "invalid regex {}: {cause}", quoted(pattern))
    })
}

impl Filter {
    /// All that can be checked without knowing the time zone.
    pub fn check(&self) -> Result<()> {
        self.sql(&mut Query::default(), Some("UTC")).map(drop)
    }

    pub fn sql(&self, query: &mut Query, tz: Option<&str>) -> Result<String> {
        let text = match (&self.value, self.field) {
            (Value::Text(text), _) => text.as_str(),
            (Value::Bytes(_), Field::Payload) => "",
            (Value::Bytes(_), _) => bail!(InvalidInput, "only a payload filter takes bytes"),
        };
        Ok(match (self.field, self.test) {
            (Field::Topic, Test::Contains) => format!("contains(topic, {})", query.bind(text)),
            (Field::Topic, Test::Matches) => format!("topic = {}", query.bind(text)),
            (Field::Topic, Test::Regex) => self.on_bytes("encode(topic)", query)?,
            (Field::Payload, _) => self.on_bytes("payload", query)?,
            (Field::Qos, test) => {
                let levels = self.among(text, &["0", "1", "2"])?;
                if levels.is_empty() && test != Test::Regex {
                    bail!(InvalidInput, "qos must be 0, 1 or 2, not {}", quoted(text));
                }
                any(levels.iter().map(|level| format!("qos = {level}")))
            }
            (Field::Direction, test) => {
                if test == Test::Matches {
                    Direction::parse(text)?;
                }
                let words: Vec<_> = Direction::ALL.iter().map(|direction| direction.as_str()).collect();
                any(self.among(text, &words)?.iter().map(|word| format!("direction = '{word}'")))
            }
            (Field::Timestamp, Test::Matches) => {
                let instants = Written::parse(text)?.instants(&clock::zone(tz)?)?;
                any(instants.into_iter().map(|time| {
                    let start = time - time.rem_euclid(1000);
                    let [start, end] = [start, start + 1000].map(|time| query.bind(Param::Time(time)));
                    format!("time >= {start} AND time < {end}")
                }))
            }
            (Field::Timestamp, _) => {
                let text = format!("mqtt_time_text(time, {})", query.bind(tz.unwrap_or_default()));
                self.on_bytes(&text, query)?
            }
        })
    }

    fn on_bytes(&self, field: &str, query: &mut Query) -> Result<String> {
        let (bytes, pattern) = match &self.value {
            Value::Text(text) => (text.as_bytes(), text.clone()),
            Value::Bytes(bytes) => {
                let spell = |&byte: &u8| {
                    if byte.is_ascii() { char::from(byte).into() } else { format!("\\x{byte:02x}") }
                };
                (bytes.as_slice(), format!("(?-u){}", bytes.iter().map(spell).collect::<String>()))
            }
        };
        Ok(match self.test {
            Test::Contains => format!("mqtt_contains({field}, {})", query.bind(Param::Blob(bytes.into()))),
            Test::Matches => format!("{field} = {}", query.bind(Param::Blob(bytes.into()))),
            Test::Regex => format!("mqtt_regex({field}, {})", query.bind(compile_regex(&pattern)?.as_str())),
        })
    }

    /// The few values that a field can have are tested here, which leaves DuckDB a plain comparison.
    fn among<'a>(&self, text: &str, values: &[&'a str]) -> Result<Vec<&'a str>> {
        let regex = (self.test == Test::Regex).then(|| build_regex(text, true)).transpose()?;
        let text = text.to_lowercase();
        let passes = |value: &&str| match &regex {
            Some(regex) => regex.is_match(value.as_bytes()),
            None if self.test == Test::Contains => value.contains(&text),
            None => *value == text,
        };
        Ok(values.iter().copied().filter(passes).collect())
    }
}

/// Holds if one of `conditions` does.
pub fn any(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions: Vec<_> = conditions.into_iter().map(|condition| format!("({condition})")).collect();
    if conditions.is_empty() { "false".into() } else { format!("({})", conditions.join(" OR ")) }
}
