//! JSON that is not one object a line: an array of messages, or MQTTX's connections with their `messages`.
//! It is read one message at a time.

use std::fmt;
use std::io::BufRead;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::column::Column;
use crate::importer::Importer;
use crate::json::{self, Members};
use crate::jsonl;
use crate::lines::{Counted, Position};
use crate::row::Row;
use columns::Cell;
use model::error::{Error, Result, error};

struct Document<'a, 'b> {
    importer: &'a mut Importer<'b>,
    position: &'a Position,
    messages: usize,
    /// The name of the MQTTX connection whose messages are being read.
    connection: Option<String>,
    /// Ours, which serde can only pass on as text.
    failure: Option<Error>,
}

pub fn read(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    let position = Position::default();
    let mut parser = serde_json::Deserializer::from_reader(Counted(input, &position));
    let mut document =
        Document { importer, position: &position, messages: 0, connection: None, failure: None };
    // `mosquitto_sub --pretty` prints one object after another.
    while parser.end().is_err() {
        if let Err(cause) = document.deserialize(&mut parser) {
            return Err(document
                .failure
                .unwrap_or_else(|| error!(InvalidInput, "it is not JSON of messages: {cause}")));
        }
    }
    Ok(())
}

impl Document<'_, '_> {
    fn add(&mut self, members: &[(String, Box<RawValue>)]) -> Result<()> {
        let mut row = Row::default();
        let members = Members(members.iter().map(|(name, value)| (name.into(), &**value)).collect());
        self.messages += 1;
        jsonl::fill(&mut row, members, false, self.importer)
            .map_err(|error| error.context(format_args!("message {}", self.messages)))?;
        if let (Some(name), None) = (&self.connection, row.get(Column::Connection)) {
            row.set(Some(Column::Connection), "", Cell::Text(name.clone().into()));
        }
        self.importer.add(&row, "message", self.messages)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Document<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Document<'_, '_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object with a topic and a payload")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (line, mut is_message) = (self.position.line(), true);
        let mut members: Vec<(String, Box<RawValue>)> = Vec::new();
        while let Some(name) = map.next_key::<String>()? {
            let has_topic = name == "messages"
                && members.iter().any(|(name, _)| self.importer.column(name) == Some(Column::Topic));
            if name == "messages" && !has_topic {
                let named = members.iter().find(|(name, _)| name == "name");
                self.connection = named.and_then(|(_, name)| json::text(name).ok()).map(Into::into);
                is_message = false;
                map.next_value_seed(&mut *self)?;
                self.connection = None;
            } else {
                // MQTTX's folders of connections.
                is_message &= name != "isCollection";
                members.push((name, map.next_value()?));
            }
        }
        self.position.end_record();
        if is_message && let Err(error) = self.add(&members) {
            self.failure = Some(error.context(format_args!("line {line}")));
            return Err(de::Error::custom("stopped"));
        }
        Ok(())
    }
}
