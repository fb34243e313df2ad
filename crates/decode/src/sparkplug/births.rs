//! What each edge node and device has declared, and when.

use std::sync::Arc;

use foldhash::HashMap;
use model::clock::EARLIEST_PLAUSIBLE;
use serde::{Deserialize, Serialize};

use super::metrics::micros;
use super::wire::{self, Content, Payload};
use super::{MessageType, Topic};
use crate::{Encoded, Position};

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Declaration {
    pub name: String,
    pub datatype: u32,
    /// Of a template instance.
    pub members: Option<Box<Declarations>>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Declarations {
    by_alias: HashMap<u64, Arc<Declaration>>,
    by_name: HashMap<Vec<u8>, Arc<Declaration>>,
}

impl Declarations {
    fn new(metrics: &[wire::Metric]) -> Self {
        let mut declared = Self::default();
        for metric in metrics.iter().filter(|metric| !metric.name.is_empty()) {
            let members = match &metric.content {
                Some(Content::Template(template)) => Some(Box::new(Self::new(&template.metrics))),
                _ => None,
            };
            let name = String::from_utf8_lossy(&metric.name).into_owned();
            let declaration = Arc::new(Declaration { name, datatype: metric.datatype, members });
            declared.by_alias.extend(metric.alias.map(|alias| (alias, declaration.clone())));
            declared.by_name.insert(metric.name.clone(), declaration);
        }
        declared
    }

    pub fn of(&self, metric: &wire::Metric) -> Option<&Declaration> {
        let found = if metric.name.is_empty() {
            self.by_alias.get(&metric.alias?)
        } else {
            self.by_name.get(&metric.name)
        };
        found.map(Arc::as_ref)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Birth {
    pub position: Position,
    /// By the sender's clock, if that was set.
    sent_at: Option<i64>,
    is_certificate: bool,
    birth_death_number: Option<u64>,
    pub(super) declarations: Arc<Declarations>,
}

impl Birth {
    /// A certificate arrives when we subscribe, which says nothing of when it was sent. The sender's clock does.
    fn is_up_to(&self, position: Position, sent_at: Option<i64>, other_is_certificate: bool) -> bool {
        match self.sent_at.zip(sent_at).filter(|_| self.is_certificate || other_is_certificate) {
            Some((own, other)) => own <= other,
            None => self.position <= position,
        }
    }

    fn precedes(&self, other: &Self) -> bool {
        self.is_up_to(other.position, other.sent_at, other.is_certificate)
    }
}

/// Those of one node or device. Each list is in order.
#[derive(Clone, Default, Serialize, Deserialize)]
struct SenderBirths {
    recorded: Vec<Birth>,
    certificates: Vec<Birth>,
}

impl SenderBirths {
    fn last_up_to(&self, position: Position, sent_at: Option<i64>, certified_too: bool) -> Option<&Birth> {
        let [recorded, certified] = [&self.recorded, &self.certificates]
            .map(|all| all[..all.partition_point(|birth| birth.is_up_to(position, sent_at, false))].last());
        let was_missed = |copy: &&Birth| certified_too && recorded.is_none_or(|birth| !copy.precedes(birth));
        certified.filter(was_missed).or(recorded)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct NodeBirths {
    own: SenderBirths,
    devices: HashMap<String, SenderBirths>,
}

/// By group, and then by edge node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Births(HashMap<String, HashMap<String, Arc<NodeBirths>>>);

impl<'a> Topic<'a> {
    /// The topic of the birth that a certificate on `topic` is a copy of.
    pub fn of_certificate(topic: &'a str) -> Option<Self> {
        Self::parse(topic.strip_prefix(Births::CERTIFICATES)?)
            .filter(|topic| topic.kind == MessageType::Birth)
    }
}

impl Births {
    /// A broker that knows Sparkplug keeps a retained copy of each birth, its certificate, under this prefix.
    pub const CERTIFICATES: &str = "$sparkplug/certificates/";

    /// These topic filters, and those of the births that go with the data that they select.
    pub fn add_to_filters(filters: &[String]) -> Vec<String> {
        let of_births = |filter: &String| {
            let levels = filter.split('/').map(|level| match level {
                "NDATA" => "NBIRTH",
                "DDATA" => "DBIRTH",
                other => other,
            });
            Some(levels.collect::<Vec<_>>().join("/")).filter(|births| births != filter)
        };
        filters.iter().cloned().chain(filters.iter().filter_map(of_births)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The `seq` of each, and a time from which on it may change how messages decode, by their arrival or their own clock.
    pub fn effects(&self) -> impl Iterator<Item = (i64, i64)> {
        let nodes = self.0.values().flat_map(HashMap::values);
        let senders = nodes.flat_map(|node| node.devices.values().chain([&node.own]));
        senders.flat_map(|sender| sender.recorded.iter().chain(&sender.certificates)).map(|birth| {
            let (arrival, seq) = birth.position;
            (seq, birth.sent_at.filter(|_| birth.is_certificate).map_or(arrival, |sent| sent.min(arrival)))
        })
    }

    /// Takes births in any order, and ignores other messages and repeats.
    pub fn add(&mut self, message: &Encoded) {
        let certified = Topic::of_certificate(message.topic);
        let Some(topic) =
            certified.or(Topic::parse(message.topic)).filter(|topic| topic.kind == MessageType::Birth)
        else {
            return;
        };
        let node = Arc::make_mut(
            self.0.entry(topic.group.into()).or_default().entry(topic.node.into()).or_default(),
        );
        let sender = match topic.device {
            Some(device) => node.devices.entry(device.into()).or_default(),
            None => &mut node.own,
        };
        let births = if certified.is_some() { &mut sender.certificates } else { &mut sender.recorded };
        let Err(place) = births.binary_search_by_key(&message.position, |birth| birth.position) else {
            return;
        };
        // Even a birth that cannot be read ends the aliases of the one before.
        let payload = Payload::read(message.payload).unwrap_or_default();
        let declarations = Declarations::new(&payload.metrics);
        // A node that reconnects often declares the same each time.
        let same = births[..place]
            .last()
            .map(|birth| birth.declarations.clone())
            .filter(|last| **last == declarations);
        let birth = Birth {
            position: message.position,
            sent_at: by_a_set_clock(micros(payload.timestamp)),
            is_certificate: certified.is_some(),
            birth_death_number: payload.birth_death_number(),
            declarations: same.unwrap_or_else(|| Arc::new(declarations)),
        };
        births.insert(place, birth);
    }

    fn senders(&self, topic: &Topic) -> [Option<&SenderBirths>; 2] {
        let node = self.0.get(topic.group).and_then(|nodes| nodes.get(topic.node));
        [node.map(|node| &node.own), topic.device.and_then(|device| node?.devices.get(device))]
    }

    /// A node's birth ends those of its devices.
    fn in_force<'b>(
        &'b self,
        topic: &Topic,
        last: impl Fn(&'b SenderBirths) -> Option<&'b Birth>,
    ) -> [Option<&'b Birth>; 2] {
        let [own, device] = self.senders(topic).map(|sender| sender.and_then(&last));
        [own, device.filter(|device| own.is_none_or(|own| own.precedes(device)))]
    }

    /// The node's and the device's recorded birth that are current at `position`.
    pub fn current(&self, topic: &Topic, position: Position) -> [Option<&Birth>; 2] {
        self.in_force(topic, |sender| sender.last_up_to(position, None, false))
    }

    /// As `current`, with certificates in place of the births that we have missed.
    pub(super) fn declaring(
        &self,
        topic: &Topic,
        position: Position,
        sent_at: Option<i64>,
    ) -> [Option<&Birth>; 2] {
        self.in_force(topic, |sender| sender.last_up_to(position, by_a_set_clock(sent_at), true))
    }

    /// When the device or its node is next born after `position`.
    pub fn next_after(&self, topic: &Topic, position: Position) -> Option<i64> {
        let next = |sender: &SenderBirths| {
            let all = &sender.recorded;
            Some(all.get(all.partition_point(|birth| birth.position <= position))?.position.0)
        };
        self.senders(topic).into_iter().flatten().filter_map(next).min()
    }

    /// False for the will of an earlier session, which a broker may publish after the node has come back.
    pub fn is_current_death(&self, topic: &Topic, death: &Encoded) -> bool {
        let born = self.declaring(topic, death.position, None)[0].and_then(|birth| birth.birth_death_number);
        let died = Payload::read(death.payload).ok().and_then(|payload| payload.birth_death_number());
        topic.device.is_some() || born.zip(died).is_none_or(|(born, died)| born == died)
    }
}

fn by_a_set_clock(time: Option<i64>) -> Option<i64> {
    time.filter(|time| *time >= EARLIEST_PLAUSIBLE)
}
