//! The receiving half of a session: acknowledgements that wait for commits, and what QoS 2 must remember.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use bytestring::ByteString;
use foldhash::HashMap;

use super::wire::{Ack, TOPIC_ALIASES, Wire};
use crate::error::{Result, bail};
use crate::message::Message;
use crate::store::{Ticket, held};

/// The QoS 2 packet ids whose messages are stashed and not yet released.
pub struct Held {
    checksums: held::Held,
    changes: held::Changes,
}

impl Held {
    pub fn new(checksums: held::Held) -> Self {
        Self { checksums, changes: held::Changes::new() }
    }

    /// Says whether the message is new. The DUP flag cannot tell: Mosquitto forgets it over a restart.
    /// Nor can the id alone: a broker that is restored from an older state uses held ids again.
    fn take(&mut self, id: u16, message: &Message) -> bool {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(message.topic.as_bytes());
        checksum.update(&message.payload);
        let checksum = checksum.finalize();
        self.changes.insert(id, Some(checksum));
        self.checksums.insert(id, checksum) != Some(checksum)
    }

    fn release(&mut self, id: u16) {
        self.changes.extend(self.checksums.remove(&id).map(|_| (id, None)));
    }

    pub fn clear(&mut self) {
        self.changes.extend(std::mem::take(&mut self.checksums).into_keys().map(|id| (id, None)));
    }

    pub fn take_changes(&mut self) -> Option<held::Changes> {
        Some(std::mem::take(&mut self.changes)).filter(|changes| !changes.is_empty())
    }
}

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
    pub fn accept(&mut self, message: &Message, id: u16, held: &mut Held) -> bool {
        match message.qos {
            0 => {}
            1 => Wire::ack(&mut self.unsealed, Ack::Acknowledge, id),
            _ => Wire::ack(&mut self.unsealed, Ack::Receive, id),
        }
        message.qos < 2 || held.take(id, message)
    }

    /// The release commits before PUBCOMP, or a reused id would pass for a duplicate after a crash.
    pub fn release(&mut self, id: u16, held: &mut Held) {
        held.release(id);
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
