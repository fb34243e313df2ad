//! Bringing the broker's subscriptions in line with the rules, and telling live messages from older ones.
//!
//! MQTT does not mark the end of a backlog or of a retained snapshot. But a broker answers a ping after what it
//! has already sent, so each is taken in rounds, from ping to answer, until the rounds run dry.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

use super::wire::{Protocol, RECEIVE_MAXIMUM, Wire};
use crate::error::{Result, bail, quoted};
use crate::message::{Delivery, Message};
use crate::topic;

/// Packet ids from here on are never used for messages.
pub const FIRST_SUBSCRIPTION_ID: u16 = 65_000;
/// AWS IoT takes no more in one packet.
const FILTERS_PER_PACKET: usize = 8;
/// A round with fewer messages was not limited by the broker's window.
const SMALLEST_WINDOW: usize = 10;

/// Filters with their subscription identifier, or 0 for none.
pub type Filters = BTreeMap<String, u32>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Offline,
    Backlog {
        count: usize,
        previous: Option<usize>,
    },
    /// The store must know of a filter before the broker does, or a crash could leave it subscribed for ever.
    Saving,
    Subscribing,
    Unsubscribing,
    Snapshot {
        count: usize,
        quiet_rounds: u8,
    },
    Live,
}

#[derive(Default)]
pub struct Subscriptions {
    pub phase: Phase,
    qos: u8,
    wanted: BTreeSet<String>,
    /// All that the broker's session may have.
    known: Filters,
    known_changed: bool,
    /// Subscribed on this connection.
    confirmed: BTreeSet<String>,
    added: Vec<String>,
    unsent: Vec<String>,
    asked: HashMap<u16, Vec<String>>,
    snapshot_topics: HashSet<String>,
    /// The ping that ends the current round.
    round: Option<u64>,
    step_due: bool,
}

/// The filter that a `$share/group/filter` matches by.
fn unshared(filter: &str) -> &str {
    filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, filter)| filter)
}

impl Subscriptions {
    pub fn new(qos: u8, known: Filters) -> Self {
        Self { qos, known, ..Self::default() }
    }

    pub fn want(&mut self, filters: BTreeSet<String>) -> BTreeSet<String> {
        let before = std::mem::replace(&mut self.wanted, filters);
        if matches!(self.phase, Phase::Live | Phase::Snapshot { .. }) {
            self.plan();
        }
        before
    }

    pub fn wants_any(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub fn knows_any(&self) -> bool {
        !self.known.is_empty()
    }

    fn is_known(&self) -> bool {
        self.wanted.iter().eq(self.known.keys())
    }

    /// Whether the broker is sending what the rules want.
    pub fn is_flowing(&self) -> bool {
        matches!(self.phase, Phase::Backlog { .. } | Phase::Snapshot { .. } | Phase::Live) && self.is_known()
    }

    pub fn has_identifiers(&self) -> bool {
        self.known.values().any(|id| *id > 0)
    }

    /// Whether a message of ours on `topic` comes back.
    pub fn echoes(&self, topic: &str, protocol: Protocol) -> bool {
        let lacks_no_local = |filter: &&String| protocol == Protocol::V3 || filter.starts_with("$share/");
        self.known
            .keys()
            .filter(lacks_no_local)
            .any(|filter| topic::matches(unshared(filter).as_bytes(), topic.as_bytes()))
    }

    pub fn connected(&mut self, resumed: bool) {
        self.disconnected();
        if resumed {
            (self.phase, self.step_due) = (Phase::Backlog { count: 0, previous: None }, true);
        } else {
            self.known_changed |= !std::mem::take(&mut self.known).is_empty();
            self.plan();
        }
    }

    pub fn disconnected(&mut self) {
        let (wanted, known) = (std::mem::take(&mut self.wanted), std::mem::take(&mut self.known));
        *self = Self { wanted, known_changed: self.known_changed, ..Self::new(self.qos, known) };
    }

    fn removed(&self) -> impl Iterator<Item = (&String, &u32)> {
        self.known.iter().filter(|(filter, _)| !self.wanted.contains(*filter))
    }

    fn plan(&mut self) {
        self.added = self.wanted.difference(&self.confirmed).cloned().collect();
        self.round = None;
        self.snapshot_topics = HashSet::default();
        if self.added.is_empty() && self.is_known() {
            self.phase = Phase::Live;
            return;
        }
        // New filters are told from those they replace by the lowest identifier that none of those has.
        let id = (0..).find(|id| self.removed().all(|(_, other)| other != id)).unwrap_or(0);
        for filter in &self.added {
            self.known_changed |= !self.known.contains_key(filter);
            self.known.entry(filter.clone()).or_insert(id);
        }
        (self.phase, self.step_due) = (Phase::Saving, true);
    }

    pub fn take_change(&mut self) -> Option<&Filters> {
        std::mem::take(&mut self.known_changed).then_some(&self.known)
    }

    pub fn has_step_due(&self) -> bool {
        self.step_due
    }

    /// Whether `step` should follow the next commit and its acknowledgements.
    pub fn take_step_due(&mut self) -> bool {
        std::mem::take(&mut self.step_due)
    }

    /// Says whether `next_ping` must be sent now, to end a round.
    pub fn step(&mut self, wire: &mut Wire, next_ping: u64) -> Result<bool> {
        match self.phase {
            Phase::Saving => {
                (self.phase, self.unsent) = (Phase::Subscribing, self.added.clone());
                self.send_requests(wire).map(|()| false)
            }
            Phase::Backlog { .. } | Phase::Snapshot { .. } => {
                self.round = Some(next_ping);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// Holding acknowledgements back makes a full round exactly one window, where the broker keeps to one.
    pub fn holds_acks(&self) -> bool {
        matches!(self.phase, Phase::Backlog { count, .. } if count <= RECEIVE_MAXIMUM.into())
            && self.round.is_some()
    }

    fn send_requests(&mut self, wire: &mut Wire) -> Result<()> {
        if self.phase == Phase::Subscribing && self.unsent.is_empty() && self.asked.is_empty() {
            // Only now, so that no message falls between the old filters and the new.
            (self.phase, self.unsent) =
                (Phase::Unsubscribing, self.removed().map(|(filter, _)| filter.clone()).collect());
        }
        for packet_id in FIRST_SUBSCRIPTION_ID..u16::MAX {
            let Some(last) = self.unsent.last() else { break };
            if self.asked.contains_key(&packet_id) {
                continue;
            }
            let id = self.known.get(last).copied();
            let alike = self
                .unsent
                .iter()
                .rev()
                .take(FILTERS_PER_PACKET)
                .take_while(|filter| self.known.get(*filter).copied() == id);
            let filters = self.unsent.split_off(self.unsent.len() - alike.count());
            match self.phase {
                Phase::Subscribing => wire.subscribe(packet_id, &filters, self.qos, id.unwrap_or(0))?,
                _ => wire.unsubscribe(packet_id, &filters)?,
            }
            self.asked.insert(packet_id, filters);
        }
        if self.asked.is_empty() {
            (self.phase, self.step_due) = (Phase::Snapshot { count: 0, quiet_rounds: 0 }, true);
        }
        Ok(())
    }

    pub fn answered(&mut self, packet_id: u16, refusals: &[Option<String>], wire: &mut Wire) -> Result<()> {
        let Some(filters) = self.asked.remove(&packet_id) else { return Ok(()) };
        for (index, filter) in filters.into_iter().enumerate() {
            if self.phase == Phase::Unsubscribing {
                self.known_changed |= self.known.remove(&filter).is_some();
                self.confirmed.remove(&filter);
            } else if let Some(Some(reason)) = refusals.get(index) {
                self.known_changed |= self.known.remove(&filter).is_some();
                bail!(ConnectError, "the broker refused the subscription to {}: {reason}", quoted(&filter));
            } else {
                self.confirmed.insert(filter);
            }
        }
        self.send_requests(wire)
    }

    pub fn pong(&mut self, ping: u64) {
        if self.round.take_if(|round| *round <= ping).is_none() {
            return;
        }
        match self.phase {
            Phase::Backlog { count, previous }
                if count >= SMALLEST_WINDOW
                    && previous
                        .is_none_or(|previous| previous == count || count >= RECEIVE_MAXIMUM.into())
                    && self.is_known() =>
            {
                (self.phase, self.step_due) = (Phase::Backlog { count: 0, previous: Some(count) }, true);
            }
            // Two quiet rounds, because at QoS 2 every other one carries only releases.
            Phase::Snapshot { count, quiet_rounds } if count >= SMALLEST_WINDOW || quiet_rounds == 0 => {
                let quiet_rounds = u8::from(count < SMALLEST_WINDOW);
                (self.phase, self.step_due) = (Phase::Snapshot { count: 0, quiet_rounds }, true);
            }
            _ => self.plan(),
        }
    }

    pub fn count_release(&mut self) {
        if let Phase::Backlog { count, .. } = &mut self.phase {
            *count += 1;
        }
    }

    pub fn classify(&mut self, message: &Message, protocol: Protocol) -> Delivery {
        if let Phase::Backlog { count, .. } = &mut self.phase
            && message.qos > 0
        {
            *count += 1;
            return Delivery::Backlog;
        }
        // On 3.1.1 only a snapshot has the flag. On 5 it is the first flagged message per newly subscribed topic.
        let is_snapshot =
            message.retain && (protocol == Protocol::V3 || self.is_first_flagged(&message.topic));
        if let (Phase::Snapshot { count, .. }, true) = (&mut self.phase, is_snapshot) {
            *count += 1;
        }
        if is_snapshot { Delivery::Retained } else { Delivery::Live }
    }

    fn is_first_flagged(&mut self, topic: &str) -> bool {
        // A shared subscription gets no snapshot, and its prefix keeps it from matching.
        matches!(self.phase, Phase::Subscribing | Phase::Unsubscribing | Phase::Snapshot { .. })
            && self.added.iter().any(|filter| topic::matches(filter.as_bytes(), topic.as_bytes()))
            && self.snapshot_topics.insert(topic.to_owned())
    }
}
