//! Tells a message that the target will never take from a bad link.
//!
//! MQTT 3.1.1 refuses only by hanging up, and MQTT 5 has refusals that may pass. So a message counts as refused
//! only after it has failed on its own several times, each right after the target had taken another.

use foldhash::HashMap;
use model::message::Message;

const STRIKES: u32 = 4;
/// Failures before the last message is sent again as a probe.
const PLAIN_TRIES: u32 = 3;
/// For a forward's first message, which has none before it to probe with.
const TRIES_WITHOUT_PROBE: u32 = 12;
const MOST_TOPICS: usize = 10_000;

#[derive(Default)]
pub struct HeadFailures {
    count: u32,
    strikes: u32,
    /// Whether the target has taken a message since the last failure.
    is_link_proven: bool,
    has_just_probed: bool,
    last_delivered: Option<Message>,
    /// Each topic on which a message was refused, with the smallest such payload.
    refused: HashMap<String, usize>,
}

impl HeadFailures {
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether a message like this one was refused before.
    pub fn suspects(&self, message: &Message) -> bool {
        self.refused.get(&*message.topic).is_some_and(|size| message.payload.len() >= *size)
    }

    /// Only every other try has a probe, in case each connection lasts for just one message.
    pub fn probe(&mut self) -> Option<Message> {
        if self.is_link_proven {
            return None;
        }
        self.has_just_probed = self.count >= PLAIN_TRIES && !self.has_just_probed;
        self.last_delivered.clone().filter(|_| self.has_just_probed)
    }

    pub fn probed(&mut self, is_delivered: bool) {
        self.is_link_proven = is_delivered;
    }

    pub fn delivered(&mut self, message: Message) {
        if self.suspects(&message) {
            self.refused.remove(&*message.topic);
        }
        (self.count, self.strikes, self.is_link_proven) = (0, 0, true);
        self.last_delivered = Some(message);
    }

    pub fn given_up(&mut self) {
        (self.count, self.strikes) = (0, 0);
    }

    pub fn link_failed(&mut self) {
        self.is_link_proven = false;
    }

    /// Notes that `message` has failed while nothing else was in flight.
    pub fn is_refused(&mut self, message: &Message) -> bool {
        (self.count, self.strikes) = (self.count + 1, self.strikes + u32::from(self.is_link_proven));
        let is_refused = match self.last_delivered {
            Some(_) => self.strikes >= if self.suspects(message) { 1 } else { STRIKES },
            None => self.count >= TRIES_WITHOUT_PROBE,
        };
        if is_refused && self.refused.len() < MOST_TOPICS {
            let size = self.refused.entry(message.topic.to_string()).or_insert(usize::MAX);
            *size = message.payload.len().min(*size);
        }
        is_refused
    }
}
