//! A message, and the record of its arrival.

use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;

use crate::error::{Result, bail, quoted};
use crate::{topic, words};

/// The largest payload that is stored.
pub const MAX_PAYLOAD: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub topic: ByteString,
    pub payload: Bytes,
    pub qos: u8,
    pub retain: bool,
    pub dup: bool,
    pub properties: Option<Box<Properties>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub content_type: Option<String>,
    pub response_topic: Option<String>,
    pub correlation_data: Option<Bytes>,
    pub message_expiry: Option<u32>,
    pub payload_is_utf8: Option<bool>,
    pub user_properties: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Publisher {
    pub client_id: Option<ByteString>,
    pub username: Option<ByteString>,
    pub ip: Option<ByteString>,
    pub port: Option<u16>,
}

/// A row of `messages`, but for its stash, `seq` and connection.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub message: Message,
    pub time: i64,
    pub delivery: Delivery,
    pub direction: Direction,
    pub verdict: Verdict,
    pub publisher: Option<Arc<Publisher>>,
}

words!(Delivery, "delivery": Live = "live", Retained = "retained", Backlog = "backlog", Forwarded = "forwarded");
words!(Direction, "direction": Received = "received", Published = "published");
words!(Verdict, "verdict": Accept = "accept", Deny = "deny");

impl Delivery {
    /// Whether the message's time is when it was sent.
    #[inline]
    pub fn is_dated(self) -> bool {
        matches!(self, Self::Live | Self::Forwarded)
    }
}

impl Properties {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    /// Refuses what would make a broker close the connection.
    pub fn check(&self) -> Result<()> {
        if let Some(topic) = &self.response_topic {
            topic::check_publishable(topic).map_err(|error| error.context("response_topic"))?;
        }
        if self.correlation_data.as_ref().is_some_and(|data| data.len() > 65_535) {
            bail!(InvalidInput, "correlation_data is longer than 65,535 bytes");
        }
        let pairs = self.user_properties.iter().flat_map(|(key, value)| [key, value]);
        let texts = pairs.map(|text| ("user property", text));
        for (name, text) in texts.chain(self.content_type.iter().map(|text| ("content_type", text))) {
            if let Some(fault) = topic::string_fault(text) {
                bail!(InvalidInput, "invalid {name} {}: {fault}", quoted(text));
            }
        }
        Ok(())
    }

    fn size(&self) -> usize {
        let texts = self.content_type.iter().chain(&self.response_topic).map(String::len);
        let pairs = self.user_properties.iter().map(|(key, value)| key.len() + value.len() + 64);
        texts.chain(pairs).sum::<usize>()
            + self.correlation_data.as_ref().map_or(0, Bytes::len)
            + size_of::<Self>()
    }
}

impl Message {
    /// Roughly the memory that a queued message takes.
    pub fn size(&self) -> usize {
        96 + self.topic.len() + self.payload.len() + self.properties.as_ref().map_or(0, |all| all.size())
    }

    /// A copy that does not keep the buffer alive from which this one was read.
    pub fn detached(&self) -> Self {
        Self {
            topic: self.topic.to_string().into(),
            payload: Bytes::copy_from_slice(&self.payload),
            ..self.clone()
        }
    }

    pub fn check_storable(&self) -> Result<()> {
        if self.qos > 2 {
            bail!(InvalidInput, "qos must be 0, 1 or 2, not {}", self.qos);
        }
        if self.payload.len() > MAX_PAYLOAD {
            bail!(InvalidInput, "a payload of {} bytes is over the limit of 64 MiB", self.payload.len());
        }
        Ok(())
    }

    pub fn check_publishable(&self) -> Result<()> {
        topic::check_publishable(&self.topic)?;
        self.check_storable()?;
        self.properties.as_ref().map_or(Ok(()), |properties| properties.check())
    }
}
