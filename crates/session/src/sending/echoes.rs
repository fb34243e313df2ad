//! Our own messages coming back, where No Local is not to be had: on MQTT 3.1.1, and in a share group.
//!
//! Every delivery gets a row. Whether it is our echo is a guess, which only labels that row `published`. Our
//! message gets a row of its own only if no such delivery comes.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashMap;
use model::message::Message;

/// How long after its acknowledgement, and after the echo before it, a message's echo may come.
const WAIT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Echoes {
    /// By the order of sending: the message, and when the broker took it.
    awaited: BTreeMap<u64, (Message, Option<Instant>)>,
    by_content: HashMap<(ByteString, Bytes), VecDeque<u64>>,
    last_in_order: Option<Instant>,
}

fn content(message: &Message) -> (ByteString, Bytes) {
    (message.topic.clone(), message.payload.clone())
}

impl Echoes {
    pub fn expect(&mut self, number: u64, message: &Message) {
        self.by_content.entry(content(message)).or_default().push_back(number);
        self.awaited.insert(number, (message.clone(), None));
    }

    pub fn note_taken(&mut self, number: u64, now: Instant) {
        if let Some((_, taken)) = self.awaited.get_mut(&number) {
            *taken = Some(now);
        }
    }

    /// Our message, if this delivery looks like its echo.
    pub fn claim(&mut self, delivery: &Message, now: Instant) -> Option<Message> {
        let oldest = *self.awaited.first_key_value()?.0;
        let number = *self.by_content.get(&content(delivery))?.front()?;
        if number == oldest {
            self.last_in_order = Some(now);
        }
        self.remove(number)
    }

    pub fn remove(&mut self, number: u64) -> Option<Message> {
        let (message, _) = self.awaited.remove(&number)?;
        let numbers = self.by_content.get_mut(&content(&message))?;
        numbers.remove(numbers.binary_search(&number).ok()?);
        if numbers.is_empty() {
            self.by_content.remove(&content(&message));
        }
        Some(message)
    }

    pub fn oldest(&self) -> Option<u64> {
        self.awaited.keys().next().copied()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let taken = self.awaited.values().next()?.1?;
        Some(self.last_in_order.map_or(taken, |last| last.max(taken)) + WAIT)
    }

    /// The next message whose echo is overdue.
    pub fn pop_overdue(&mut self, now: Instant) -> Option<Message> {
        self.deadline().filter(|deadline| *deadline <= now)?;
        self.remove(self.oldest()?)
    }

    /// All that the broker has taken, for when the connection ends before their echoes.
    pub fn drain_taken(&mut self) -> Vec<Message> {
        let taken = self.awaited.iter().filter(|(_, (_, taken))| taken.is_some());
        let numbers: Vec<u64> = taken.map(|(number, _)| *number).collect();
        numbers.into_iter().filter_map(|number| self.remove(number)).collect()
    }
}
