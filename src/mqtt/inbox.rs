//! The receiving half of a session: acknowledgements that wait for commits, and topic aliases.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use bytestring::ByteString;
use foldhash::HashMap;

use super::resends::Resends;
use super::wire::{Ack, TOPIC_ALIASES, Wire};
use crate::error::{Result, bail};
use crate::message::Message;
use crate::store::Ticket;

/// What belongs to one connection. No acknowledgement outlives it.
#[derive(Default)]
pub struct Inbox {
    unsealed: BytesMut,
    /// With whether the subscriptions take their next step once these have left.
    waiting: VecDeque<(Ticket, BytesMut, bool)>,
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

    /// Queues the acknowledgement, and says whether the message is new.
    pub fn accept(&mut self, message: &Message, id: u16, resends: &mut Resends) -> bool {
        match message.qos {
            0 => {}
            1 => Wire::ack(&mut self.unsealed, Ack::Acknowledge, id),
            _ => Wire::ack(&mut self.unsealed, Ack::Receive, id),
        }
        message.qos == 0 || resends.is_new(id, message)
    }

    /// The release commits before PUBCOMP, or a reused id would pass for a duplicate after a crash.
    pub fn release(&mut self, id: u16, resends: &mut Resends) {
        resends.release(id);
        Wire::ack(&mut self.unsealed, Ack::Complete, id);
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

    /// Makes the acknowledgements since the last seal wait for `ticket`. Says whether there were any.
    pub fn seal(&mut self, ticket: Ticket, then_step: bool) -> bool {
        let any = then_step || !self.unsealed.is_empty();
        if any {
            self.waiting.push_back((ticket, self.unsealed.split(), then_step));
        }
        any
    }

    /// Sends what is durable, up to a step of the subscriptions. Says whether one is due.
    pub fn send_durable(&mut self, durable: Ticket, wire: &mut Wire) -> bool {
        while let Some((_, acks, then_step)) = self.waiting.pop_front_if(|(ticket, ..)| *ticket <= durable) {
            wire.bytes.extend_from_slice(&acks);
            if then_step {
                return true;
            }
        }
        false
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }
}
