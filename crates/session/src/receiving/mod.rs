//! The receiving half: which deliveries are new messages, and when each may be acknowledged.

mod acks;
mod copies;
mod unreleased;

use bytestring::ByteString;
use foldhash::HashMap;
use model::message::Message;

pub use acks::PendingAcks;
pub use copies::Copies;
pub use unreleased::Unreleased;

use crate::codec::{Encoder, Flaw, Publish, TOPIC_ALIAS_MAXIMUM};

/// What belongs to one connection. No acknowledgement outlives it.
#[derive(Default)]
pub struct Inbox {
    pub acks: PendingAcks,
    /// The broker has more in flight than its packet ids can tell apart; see `MOSQUITTO_ID_LAP`.
    /// The rest stays with it, until a new connection fetches it.
    pub is_overrun: bool,
    aliases: HashMap<u16, ByteString>,
}

#[derive(Debug, PartialEq)]
pub enum Arrival {
    New,
    Resent,
    /// Not acknowledged, so the broker sends it again on the next connection.
    LeftWithBroker,
}

impl Inbox {
    pub fn resolve_topic_alias(&mut self, Publish { message, topic_alias, flaw, .. }: &mut Publish) {
        if let Some(Flaw::Message(_)) = flaw {
            // The alias now stands for a topic that we could not read.
            topic_alias.and_then(|alias| self.aliases.remove(&alias));
            return;
        }
        match (*topic_alias, message.topic.is_empty()) {
            (Some(alias @ ..=TOPIC_ALIAS_MAXIMUM), false) => {
                // A copy, or the alias would keep the whole read buffer alive.
                self.aliases.insert(alias, message.topic.to_string().into());
            }
            (_, false) => {}
            (Some(alias), true) if let Some(topic) = self.aliases.get(&alias) => {
                message.topic = topic.clone()
            }
            (_, true) => *flaw = Some(Flaw::Message("it has no topic, or an unknown topic alias")),
        }
    }

    /// Queues the acknowledgement. Only a persistent session has `unreleased`, and can leave a message.
    pub fn accept(
        &mut self,
        message: &Message,
        id: u16,
        unreleased: Option<&mut Unreleased>,
        encoder: &mut Encoder,
    ) -> Arrival {
        if message.qos == 0 {
            return Arrival::New;
        }
        if message.qos == 2 && !self.is_overrun {
            let (is_in_use, is_lapped) = (self.acks.is_in_use(id), self.acks.is_lapped());
            let is_stored = |unreleased: &&mut Unreleased| !is_lapped && unreleased.contains(id, message);
            if is_in_use && message.dup && unreleased.as_ref().is_none_or(is_stored) {
                self.acks.repeat_pubrec(id, encoder);
                return Arrival::Resent;
            }
            self.is_overrun = unreleased.is_some() && (is_in_use || is_lapped);
        }
        if self.is_overrun {
            return Arrival::LeftWithBroker;
        }
        self.acks.add(message.qos, id);
        if unreleased.is_none_or(|unreleased| unreleased.add(id, message)) {
            Arrival::New
        } else {
            Arrival::Resent
        }
    }
}
