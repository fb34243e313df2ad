//! Decides when a message with the retain flag is certain to be the snapshot that our SUBSCRIBE asked for.
//!
//! The flag alone does not say: on MQTT 5 live messages keep it, Aedes sets it on a backlog, and RabbitMQ sends
//! no snapshot for a wildcard at all. So it must also be the first such message for its topic, and
//!
//! - no other subscription of the session can have brought it, or
//! - on 3.1.1, where live messages lack the flag, a fetch has just shown that the broker sends this very message as its snapshot.

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::{HashMap, HashSet};
use model::message::Message;
use model::topic;

#[derive(Clone, Copy, PartialEq)]
pub enum Certainty {
    Other,
    Likely,
    Certain,
}

#[derive(Default)]
pub struct ExpectedSnapshot {
    /// The filters that are being subscribed, with their identifiers.
    new: Vec<(String, usize)>,
    /// What the session may have had before, with the identifiers of those that are sure to be still in force.
    earlier: Vec<(String, Option<usize>)>,
    fetched: HashSet<(ByteString, Bytes)>,
    /// Messages so far, by topic and subscription identifier.
    seen: HashMap<(String, usize), usize>,
    pub above_qos_0: usize,
}

impl ExpectedSnapshot {
    pub fn new(
        new: impl Iterator<Item = (String, usize)>,
        earlier: Vec<(String, Option<usize>)>,
        fetched: HashSet<(ByteString, Bytes)>,
    ) -> Self {
        // A shared subscription gets no snapshot.
        let new = new.filter(|(filter, _)| !topic::is_shared(filter)).collect();
        Self { new, earlier, fetched, ..Self::default() }
    }

    pub fn filters(&self) -> impl Iterator<Item = &String> {
        self.new.iter().map(|(filter, _)| filter)
    }

    pub fn topics(&self) -> impl Iterator<Item = &String> {
        self.seen.keys().map(|(topic, _)| topic)
    }

    pub fn note_unsuback(&mut self) {
        self.earlier.iter_mut().for_each(|(_, id)| *id = None);
    }

    /// For a message with the retain flag, and the subscription identifiers that came with it.
    pub fn judge(&mut self, message: &Message, ids: &[usize], live_keeps_flag: bool) -> Certainty {
        let matches =
            |filter: &str| topic::matches(topic::unshared(filter).as_bytes(), message.topic.as_bytes());
        let copies = self
            .new
            .iter()
            .filter(|(filter, id)| (ids.is_empty() || ids.contains(id)) && matches(filter))
            .count();
        if copies == 0 {
            return Certainty::Other;
        }
        let seen =
            self.seen.entry((message.topic.to_string(), ids.first().copied().unwrap_or(0))).or_default();
        *seen += 1;
        // On 3.1.1 there is a copy for each filter, and no identifier to count them by.
        if *seen > if live_keeps_flag { 1 } else { copies } {
            return Certainty::Other;
        }
        self.above_qos_0 += usize::from(message.qos > 0);
        // A live message also comes under the identifier of each earlier subscription that is still in force.
        let is_ruled_out =
            |id: &Option<usize>| id.is_some_and(|id| id > 0 && !ids.is_empty() && !ids.contains(&id));
        let is_new = self.earlier.iter().all(|(filter, id)| is_ruled_out(id) || !matches(filter));
        let was_fetched = || self.fetched.contains(&(message.topic.clone(), message.payload.clone()));
        if !message.dup && (is_new || was_fetched()) { Certainty::Certain } else { Certainty::Likely }
    }
}
