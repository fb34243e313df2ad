//! A row of any imported file, and the record that it stands for.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::value::RawValue;

use super::times::{Times, looks_like_a_time};
use crate::column::{Column, NAMES};
use crate::json::{self, Members};
use crate::numbers;
use crate::options::ImportOptions;
use columns::Cell;
use model::error::{Result, bail, error, quoted};
use model::message::{self, Message, Publisher, Record};

#[derive(Default)]
pub struct Row<'a> {
    cells: [Cell<'a>; NAMES.len()],
    /// A column of unknown name that holds a time.
    pub stray_time: Option<String>,
}

fn decode(bytes: &[u8], encoding: &str, column: Column) -> Result<Bytes> {
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(InvalidInput, "the {} is not {encoding}: {cause}", column.name())
    };
    Ok(match encoding.to_ascii_lowercase().as_str() {
        "text" => bytes.to_vec(),
        "base64" => BASE64_STANDARD.decode(bytes).map_err(|cause| invalid(&cause))?,
        // People and MQTTX write it in groups.
        "hex" => hex::decode(Vec::from_iter(bytes.iter().copied().filter(|byte| *byte != b' ')))
            .map_err(|cause| invalid(&cause))?,
        _ => bail!(InvalidInput, "unknown encoding {}; use text, base64 or hex", quoted(encoding)),
    }
    .into())
}

/// Takes other tools' words, too.
fn direction(word: &str) -> Result<message::Direction> {
    match word.to_ascii_lowercase().as_str() {
        "publish" | "sent" | "out" => Ok(message::Direction::Published),
        "receive" | "in" => Ok(message::Direction::Received),
        _ => message::Direction::parse(word),
    }
}

/// Pairs, an object with repeated keys, or a list of objects.
fn pairs(text: &str) -> serde_json::Result<Vec<(String, String)>> {
    let items = if text.starts_with('[') {
        serde_json::from_str(text)?
    } else {
        vec![serde_json::from_str::<&RawValue>(text)?]
    };
    let mut pairs = Vec::new();
    for item in items {
        let members = match serde_json::from_str(item.get()) {
            Ok((key, value)) => vec![(key, value)],
            Err(_) => serde_json::from_str::<Members>(item.get())?.0,
        };
        match &members[..] {
            [(first, key), (second, value)]
                if first == "key" && second == "value" && text.starts_with('[') =>
            {
                pairs.push((json::text(key)?.into(), json::text(value)?.into()));
            }
            _ => members.into_iter().try_for_each(|(key, value)| {
                // MQTT.js gathers the values of a repeated key in a list.
                let values: Vec<String> = serde_json::from_str(value.get())
                    .or_else(|_| json::text(value).map(|one| vec![one.into()]))?;
                pairs.extend(values.into_iter().map(|value| (key.to_string(), value)));
                serde_json::Result::Ok(())
            })?,
        }
    }
    Ok(pairs)
}

impl<'a> Row<'a> {
    pub fn set(&mut self, column: Option<Column>, name: &str, cell: Cell<'a>) {
        match column {
            Some(column) => self.cells[column as usize] = cell,
            None if self.get(Column::Time).is_none()
                && !["stash", "seq"].contains(&name)
                && looks_like_a_time(name, &cell) =>
            {
                self.stray_time = Some(name.to_owned());
            }
            None => {}
        }
    }

    pub fn get(&self, column: Column) -> Option<&Cell<'a>> {
        Some(&self.cells[column as usize]).filter(|cell| !matches!(cell, Cell::Null))
    }

    pub fn text(&self, column: Column) -> Result<Option<std::borrow::Cow<'_, str>>> {
        match self.get(column) {
            Some(Cell::Bytes(bytes)) if std::str::from_utf8(bytes).is_err() => {
                bail!(InvalidInput, "the {} is not UTF-8", column.name())
            }
            cell => cell.map(Cell::text).transpose(),
        }
    }

    fn parsed<T>(
        &self,
        column: Column,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(column)? else { return Ok(None) };
        let invalid = || error!(InvalidInput, "{} must be {wanted}, not {}", column.name(), quoted(&text));
        let bare = text.trim();
        parse(bare).or_else(|| parse(&numbers::whole(bare)?.to_string())).map(Some).ok_or_else(invalid)
    }

    pub fn number<T: std::str::FromStr>(&self, column: Column) -> Result<Option<T>> {
        self.parsed(column, "a whole number within its range", |text| text.parse().ok())
    }

    fn flag(&self, column: Column) -> Result<Option<bool>> {
        let is = |text: &str, words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        self.parsed(column, "true or false", |text| {
            is(text, ["true", "1", "yes", "wahr"]).then_some(true).or(is(
                text,
                ["false", "0", "no", "falsch"],
            )
            .then_some(false))
        })
    }

    fn word<T: Default>(&self, column: Column, parse: fn(&str) -> Result<T>) -> Result<T> {
        self.text(column)?.map_or(Ok(T::default()), |text| parse(text.trim()))
    }

    fn bytes(&self, [plain, base64, encoding]: [Column; 3], default: &str) -> Result<Option<Bytes>> {
        let encoding = self.text(encoding)?;
        match (self.get(base64), self.get(plain)) {
            (Some(cell), _) => decode(cell.text()?.as_bytes(), "base64", plain).map(Some),
            (None, Some(Cell::Bytes(bytes))) => {
                decode(bytes, encoding.as_deref().unwrap_or(default), plain).map(Some)
            }
            (None, Some(cell)) => {
                decode(cell.text()?.as_bytes(), encoding.as_deref().unwrap_or(default), plain).map(Some)
            }
            (None, None) => Ok(encoding.map(|_| Bytes::new())),
        }
    }

    fn time(&self, times: &mut Times) -> Result<Option<i64>> {
        match (self.get(Column::Date), self.get(Column::Time)) {
            // A date beside a time of day.
            (Some(date), Some(time)) if time.text()?.trim().find(':').is_some_and(|colon| colon <= 2) => {
                times
                    .read(&Cell::Text(format!("{} {}", date.text()?.trim(), time.text()?.trim()).into()))
                    .map(Some)
            }
            (date, time) => time.or(date).map(|cell| times.read(cell)).transpose(),
        }
    }

    /// The record, and whether the row had a time.
    pub fn record(&self, times: &mut Times, options: &ImportOptions, now: i64) -> Result<(Record, bool)> {
        use Column::*;
        let topic = match (self.text(Topic)?, &options.topic) {
            (Some(topic), None) => topic,
            (None, Some(topic)) => topic.into(),
            (None, None) => bail!(InvalidInput, "it has no topic"),
            (Some(_), Some(_)) => bail!(InvalidInput, "it has its own topic, so name none for the file"),
        };
        let encoding = options.payload_encoding.as_deref().unwrap_or("text");
        let Some(payload) = self.bytes([Payload, PayloadBase64, PayloadEncoding], encoding)? else {
            bail!(InvalidInput, "it has no payload; an empty one is written as \"\"");
        };
        let user_properties = self.text(UserProperties)?.map(|text| pairs(text.trim())).transpose();
        let properties = message::Properties {
            content_type: self.text(ContentType)?.map(Into::into),
            response_topic: self.text(ResponseTopic)?.map(Into::into),
            correlation_data: self.bytes([Correlation, CorrelationBase64, CorrelationEncoding], "text")?,
            message_expiry: self.number(Expiry)?,
            payload_is_utf8: self.flag(IsUtf8)?,
            user_properties: user_properties
                .map_err(|_| error!(InvalidInput, "user_properties must be a list of pairs"))?
                .unwrap_or_default(),
        };
        let shared = |column| self.text(column).map(|text| text.as_deref().map(Into::into));
        let publisher = Publisher {
            client_id: shared(ClientId)?,
            username: shared(Username)?,
            ip: shared(SourceIp)?,
            port: self.number(SourcePort)?,
        };
        let message = Message {
            topic: (*topic).into(),
            payload,
            qos: self.parsed(Qos, "0, 1 or 2", |text| text.parse().ok())?.unwrap_or(0),
            retain: self.flag(Retain)?.unwrap_or(false),
            dup: self.flag(Dup)?.unwrap_or(false),
            properties: properties.boxed(),
        };
        // A recorded row may have a topic that MQTT forbids. Anywhere else such a topic is a sign of misreading.
        if self.get(Delivery).is_none() || message.topic.is_empty() {
            model::topic::check_name(&message.topic)?;
        }
        message.check_storable()?;
        let time = self.time(times)?;
        let record = Record {
            message,
            time: time.unwrap_or(now),
            delivery: self.word(Delivery, message::Delivery::parse)?,
            direction: self.word(Direction, direction)?,
            verdict: self.word(Verdict, message::Verdict::parse)?,
            publisher: (publisher != Publisher::default()).then(|| Arc::new(publisher)),
        };
        Ok((record, time.is_some()))
    }
}
