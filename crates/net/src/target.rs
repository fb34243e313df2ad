//! What a replay and a forward both do to fit a stored message to another broker.

use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use model::message::Message;
use session::{ConnAck, Protocol};

use crate::client::{Address, Client};

/// Every address of this machine counts as the same one.
fn machines(address: &Address) -> Vec<Option<IpAddr>> {
    let resolved = (address.host.as_str(), address.port).to_socket_addrs().into_iter().flatten();
    resolved.map(|found| Some(found.ip()).filter(|ip| UdpSocket::bind((*ip, 0)).is_err())).collect()
}

/// Whether two addresses lead to one broker.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Likeness {
    Other,
    /// The recording does not say which broker it is from.
    Unknown,
    /// Another listener on the same machine, or another name behind the same cloud's front end.
    Possibly,
    Same,
}

fn likeness(origin: &Address, target: &Address) -> Likeness {
    let (is_same_name, is_same_port) = (origin.host == target.host, origin.port == target.port);
    if is_same_name && is_same_port {
        return Likeness::Same;
    }
    let of_target = machines(target);
    let of_origin = machines(origin);
    let shared = of_origin.iter().copied().find(|machine| of_target.contains(machine));
    let is_here = shared == Some(None);
    let is_same_scheme =
        (origin.secure, origin.resource.is_some()) == (target.secure, target.resource.is_some());
    match shared {
        // A store may have been copied from the machine that it calls `localhost`.
        None if of_origin.contains(&None) => Likeness::Unknown,
        None if !is_same_name => Likeness::Other,
        // With TLS, the name tells a cloud's front end which broker is meant.
        _ if is_same_port && (is_here || !target.secure) => Likeness::Same,
        // A second port for the same scheme on the user's own machine is a broker for tests.
        _ if is_here && is_same_scheme => Likeness::Other,
        _ => Likeness::Possibly,
    }
}

/// The broker that messages are sent to.
pub struct Target {
    pub address: Address,
    /// That of the connection to it.
    pub name: String,
}

impl Target {
    pub fn of(client: &Client) -> Self {
        Self { address: client.address().clone(), name: client.name() }
    }

    pub fn likeness_to(&self, url: &str) -> Likeness {
        Address::parse(url, false).map_or(Likeness::Unknown, |origin| likeness(&origin, &self.address))
    }

    /// Whether `connection` has recorded from this broker. `origins` pairs connections with their URLs.
    pub fn is_origin_of(&self, connection: &str, origins: &[(String, String)]) -> Likeness {
        if self.name == connection {
            return Likeness::Same;
        }
        let mut urls = Vec::from_iter(
            origins.iter().filter(|(name, _)| name == connection).map(|(_, url)| url.as_str()),
        );
        // A connection's default name is its host and port.
        if urls.is_empty() && connection.contains(':') {
            urls.push(connection);
        }
        urls.into_iter()
            .map(|url| self.likeness_to(url))
            .max()
            .unwrap_or_else(|| if self.is_test_bench() { Likeness::Other } else { Likeness::Unknown })
    }

    /// Plain MQTT on the user's own machine, and not on the standard port.
    fn is_test_bench(&self) -> bool {
        let Address { port, secure, resource, .. } = &self.address;
        *port != 1883 && !secure && resource.is_none() && machines(&self.address).contains(&None)
    }
}

/// The longest prefix of `topic` that is to be rewritten, and its replacement.
pub fn remap_of<'a>(topic: &str, remap: &'a [(String, String)]) -> Option<&'a (String, String)> {
    remap.iter().filter(|(from, _)| topic.starts_with(from.as_str())).max_by_key(|(from, _)| from.len())
}

pub fn remap(message: &mut Message, remap: &[(String, String)]) {
    if let Some((from, to)) = remap_of(&message.topic, remap) {
        message.topic = format!("{to}{}", &message.topic[from.len()..]).into();
    }
}

/// Takes out what the broker cannot take, and says what.
pub fn fit(message: &mut Message, limits: &ConnAck) -> Vec<&'static str> {
    let mut changes = Vec::new();
    if message.retain && !limits.retain_available {
        message.retain = false;
        changes.push("retain cleared: the broker keeps no retained messages");
    }
    if message.qos > limits.max_qos {
        message.qos = limits.max_qos;
        changes.push("QoS lowered to the broker's maximum");
    }
    if limits.protocol == Protocol::V3 && message.properties.take().is_some() {
        changes.push("properties dropped: MQTT 3.1.1 has none");
    }
    changes
}

/// Why no broker would take it.
pub fn check_sendable(message: &Message) -> Result<(), &'static str> {
    if message.topic == "$SYS" || message.topic.starts_with("$SYS/") {
        return Err("$SYS topics belong to the broker");
    }
    message.check_publishable().map_err(|_| "the topic or a property cannot be published")
}
