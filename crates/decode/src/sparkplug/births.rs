//! What each edge node and device has declared, and when.

use std::sync::Arc;

use foldhash::HashMap;

use super::wire::{self, Content, Payload};
use super::{MessageType, Topic};
use crate::{Encoded, Position};

#[derive(PartialEq)]
pub(super) struct Declaration {
    pub name: String,
    pub datatype: u32,
    /// Of a template instance.
    pub members: Option<Box<Declarations>>,
}

#[derive(Default, PartialEq)]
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

#[derive(Clone)]
pub struct Birth {
    pub position: Position,
    birth_death_number: Option<u64>,
    pub(super) declarations: Arc<Declarations>,
}

/// Each list is in order.
#[derive(Clone, Default)]
struct NodeBirths {
    own: Vec<Birth>,
    devices: HashMap<String, Vec<Birth>>,
}

/// By group, and then by edge node.
#[derive(Clone, Default)]
pub struct Births(HashMap<String, HashMap<String, Arc<NodeBirths>>>);

fn last_up_to(births: &[Birth], position: Position) -> Option<&Birth> {
    births[..births.partition_point(|birth| birth.position <= position)].last()
}

impl Births {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes births in any order, and ignores other messages and repeats.
    pub fn add(&mut self, message: &Encoded) {
        let Some(topic) = Topic::parse(message.topic).filter(|topic| topic.kind == MessageType::Birth) else {
            return;
        };
        let node = Arc::make_mut(
            self.0.entry(topic.group.into()).or_default().entry(topic.node.into()).or_default(),
        );
        let births = match topic.device {
            Some(device) => node.devices.entry(device.into()).or_default(),
            None => &mut node.own,
        };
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
            birth_death_number: payload.birth_death_number(),
            declarations: same.unwrap_or_else(|| Arc::new(declarations)),
        };
        births.insert(place, birth);
    }

    /// The node's birth and the device's that are current at `position`. A node's birth ends those of its devices.
    pub fn current(&self, topic: &Topic, position: Position) -> [Option<&Birth>; 2] {
        let Some(node) = self.0.get(topic.group).and_then(|nodes| nodes.get(topic.node)) else {
            return [None, None];
        };
        let own = last_up_to(&node.own, position);
        let device = topic.device.and_then(|device| last_up_to(node.devices.get(device)?, position));
        [own, device.filter(|device| own.is_none_or(|own| own.position < device.position))]
    }

    /// False for the will of an earlier session, which a broker may publish after the node has come back.
    pub fn is_current_death(&self, topic: &Topic, death: &Encoded) -> bool {
        let born = self.current(topic, death.position)[0].and_then(|birth| birth.birth_death_number);
        let died = Payload::read(death.payload).ok().and_then(|payload| payload.birth_death_number());
        topic.device.is_some() || born.zip(died).is_none_or(|(born, died)| born == died)
    }
}
