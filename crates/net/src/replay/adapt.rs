//! Fits each recorded message to the replay's options and its target.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};
use std::sync::Arc;

use foldhash::HashSet;
use session::{ConnAck, Protocol};

use super::ReplayOptions;
use crate::client::{Address, Client};
use model::error::Result;
use model::message::Message;
use process::log::{Level, log};
use process::runtime::runtime;

/// What was changed in a message beyond what the options ask for, or why it is left out.
pub type Adaptation = Result<Vec<&'static str>, &'static str>;

pub struct Adapter {
    options: ReplayOptions,
    target: Option<(ConnAck, Arc<Client>)>,
    /// The topics on which the target held a retained value at the start. `None` if that could not be read.
    occupied: Option<HashSet<String>>,
    /// Whether each connection that was recorded from is the target.
    is_target: BTreeMap<String, bool>,
}

/// Every address of this machine counts as the same one.
fn machines(address: &Address) -> Vec<Option<IpAddr>> {
    let resolved = (address.host.as_str(), address.port).to_socket_addrs().into_iter().flatten();
    resolved.map(|found| Some(found.ip()).filter(|ip| UdpSocket::bind((*ip, 0)).is_err())).collect()
}

fn is_same_broker(url: &str, target: &Address) -> bool {
    Address::parse(url, false).is_ok_and(|origin| {
        let shares_a_machine = || machines(&origin).iter().any(|machine| machines(target).contains(machine));
        origin.port == target.port && (origin.host == target.host || shares_a_machine())
    })
}

impl Adapter {
    pub fn new(options: ReplayOptions, client: Option<Arc<Client>>) -> Self {
        let target = client.map(|client| (client.connack(), client));
        Self { options, target, occupied: Some(HashSet::default()), is_target: BTreeMap::new() }
    }

    /// Whether the target's own retained values must be spared.
    pub fn spares_retained(&self) -> bool {
        self.target.is_some() && self.options.retain.is_none()
    }

    /// Asks the target on which of these topics it holds a retained value.
    pub fn find_occupied(&mut self, topics: BTreeSet<String>) -> Result<()> {
        let Some((_, client)) = self.target.as_ref().filter(|_| !topics.is_empty()) else { return Ok(()) };
        let found = runtime()?.block_on(client.retained_among(&Vec::from_iter(topics)));
        let warn = |cause: &_| {
            log(Level::Warning, format!("the replay cannot read the target's retained values: {cause}"))
        };
        self.occupied = found.inspect_err(warn).ok();
        Ok(())
    }

    fn reason_to_clear_retain(&mut self, topic: &str, connection: &str) -> Option<&'static str> {
        match (self.is_origin(connection), &self.occupied) {
            (true, _) => Some("retain cleared: recorded from this broker"),
            (_, None) => Some("retain cleared: the broker's retained values could not be read"),
            (_, Some(occupied)) => {
                occupied.contains(topic).then_some("retain cleared: the broker holds a retained value")
            }
        }
    }

    pub fn is_for_a_broker(&self) -> bool {
        self.target.is_some()
    }

    fn is_origin(&mut self, connection: &str) -> bool {
        let Some((_, client)) = &self.target else { return false };
        if let Some(known) = self.is_target.get(connection) {
            return *known;
        }
        let urls =
            self.options.origins.iter().filter(|(name, _)| name == connection).map(|(_, url)| url.as_str());
        // A connection's default name is its host and port.
        let mut urls = urls.chain(connection.contains(':').then_some(connection));
        let found = client.name() == connection || urls.any(|url| is_same_broker(url, client.address()));
        *self.is_target.entry(connection.to_owned()).or_insert(found)
    }

    pub fn adapt(&mut self, message: &mut Message, connection: &str) -> Adaptation {
        let prefixes = self.options.remap.iter().filter(|(from, _)| message.topic.starts_with(from.as_str()));
        if let Some((from, to)) = prefixes.max_by_key(|(from, _)| from.len()) {
            message.topic = format!("{to}{}", &message.topic[from.len()..]).into();
        }
        message.qos = self.options.qos.unwrap_or(message.qos);
        message.retain &= self.options.retain != Some(false);
        let mut changes = Vec::new();
        let Some((limits, ..)) = self.target else { return Ok(changes) };
        if message.retain && !limits.retain_available {
            changes.push("retain cleared: the broker keeps no retained messages");
        } else if message.retain && self.options.retain.is_none() {
            changes.extend(self.reason_to_clear_retain(&message.topic, connection));
        }
        message.retain &= changes.is_empty();
        if message.qos > limits.max_qos {
            message.qos = limits.max_qos;
            changes.push("QoS lowered to the broker's maximum");
        }
        if limits.protocol == Protocol::V3 && message.properties.take().is_some() {
            changes.push("properties dropped: MQTT 3.1.1 has none");
        }
        if message.topic == "$SYS" || message.topic.starts_with("$SYS/") {
            return Err("$SYS topics belong to the broker");
        }
        message
            .check_publishable()
            .map(|()| changes)
            .map_err(|_| "the topic or a property cannot be published")
    }
}
