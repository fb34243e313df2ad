//! The receiving half of a connection: topic aliases, and which messages are new.

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashMap;

use super::answers::Answers;
use super::resends::Resends;
use super::wire::{TOPIC_ALIASES, Wire};
use crate::error::{Result, bail};
use crate::message::Message;

/// What belongs to one connection. No acknowledgement outlives it.
#[derive(Default)]
pub struct Inbox {
    pub answers: Answers,
    /// The broker has more in flight than its packet ids can tell apart, as Mosquitto does up to 2.0.12.
    /// The rest stays with it, until a new connection fetches it.
    pub overrun: bool,
    aliases: HashMap<u16, ByteString>,
    last_copy: Option<(usize, ByteString, Bytes)>,
}

impl Inbox {
    pub fn resolve_alias(&mut self, message: &mut Message, alias: Option<u16>) -> Result<()> {
        match (alias, message.topic.is_empty()) {
            (None, false) => {}
            (Some(alias @ ..=TOPIC_ALIASES), false) => {
                _ = self.aliases.insert(alias, message.topic.to_string().into())
            }
            (Some(alias), true) if let Some(topic) = self.aliases.get(&alias) => {
                message.topic = topic.clone()
            }
            _ => bail!(
                ConnectError,
                "the broker sent a message without a topic, or with an unknown topic alias"
            ),
        }
        Ok(())
    }

    /// Queues the acknowledgement, and says whether the message is new. `None` leaves it with the broker.
    /// Only a persistent session has `resends`, and can leave a message.
    pub fn accept(
        &mut self,
        message: &Message,
        id: u16,
        resends: Option<&mut Resends>,
        wire: &mut Wire,
    ) -> Option<bool> {
        if message.qos == 0 {
            return Some(true);
        }
        if message.qos == 2 && !self.overrun {
            let (in_use, lapped) = (self.answers.is_in_use(id), self.answers.is_lapped());
            let is_held = |resends: &&mut Resends| !lapped && resends.holds(id, message);
            if in_use && message.dup && resends.as_ref().is_none_or(is_held) {
                self.answers.repeat(id, wire);
                return Some(false);
            }
            self.overrun = resends.is_some() && (in_use || lapped);
        }
        (!self.overrun).then(|| {
            self.answers.take(message.qos, id);
            resends.is_none_or(|resends| resends.is_new(id, message))
        })
    }

    /// While old and new subscriptions overlap, a broker sends a copy for each, one after the other.
    pub fn is_second_copy(&mut self, message: &Message, subscription: usize) -> bool {
        let is_twin = |(other, topic, payload): (usize, ByteString, Bytes)| {
            other != subscription && topic == message.topic && payload == message.payload
        };
        let second = self.last_copy.take().is_some_and(is_twin);
        self.last_copy = (!second).then(|| (subscription, message.topic.clone(), message.payload.clone()));
        second
    }

    pub fn forget_last_copy(&mut self) {
        self.last_copy = None;
    }
}
