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

fn is_same_broker(url: &str, target: &Address) -> bool {
    Address::parse(url, false).is_ok_and(|origin| {
        let shares_a_machine = || machines(&origin).iter().any(|machine| machines(target).contains(machine));
        origin.port == target.port && (origin.host == target.host || shares_a_machine())
    })
}

/// Whether `connection` has recorded from the broker of `client`. `origins` pairs connections with their URLs.
pub fn is_origin(connection: &str, origins: &[(String, String)], client: &Client) -> bool {
    let urls = origins.iter().filter(|(name, _)| name == connection).map(|(_, url)| url.as_str());
    // A connection's default name is its host and port.
    let mut urls = urls.chain(connection.contains(':').then_some(connection));
    client.name() == connection || urls.any(|url| is_same_broker(url, client.address()))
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
