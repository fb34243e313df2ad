//! Both protocol versions behind one set of packets. The codecs are rumqttc's, except for reading a PUBLISH.

mod decode;
mod encode;
mod publish;

use model::message::Message;
use model::words;

pub use decode::decode;
pub use encode::Encoder;

/// The most that the protocol's length field can say.
const LARGEST_PACKET: usize = 268_435_460;
/// Short of a lap of the packet ids, so that ids in use are never due again.
pub const RECEIVE_MAXIMUM: u16 = 61_440;
pub const TOPIC_ALIAS_MAXIMUM: u16 = 1024;

words!(Protocol, "protocol version": V5 = "5", V3 = "3.1.1");

pub struct Connect<'a> {
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive: u16,
    /// In seconds. `None` asks for a clean session.
    pub session_expiry: Option<u32>,
    pub will: Option<&'a Message>,
}

/// An accepting CONNACK. MQTT 3.1.1 announces nothing, so there these are the protocol's defaults.
#[derive(Clone, Copy, Debug)]
pub struct ConnAck {
    pub protocol: Protocol,
    pub session_present: bool,
    pub session_expiry: Option<u32>,
    pub receive_maximum: Option<u16>,
    pub max_qos: u8,
    pub max_packet_size: Option<u32>,
    pub keep_alive: Option<u16>,
    pub retain_available: bool,
    pub subscription_ids_available: bool,
    pub shared_subscriptions_available: bool,
}

impl ConnAck {
    pub fn new(protocol: Protocol, session_present: bool) -> Self {
        Self {
            protocol,
            session_present,
            session_expiry: None,
            receive_maximum: None,
            max_qos: 2,
            max_packet_size: None,
            keep_alive: None,
            retain_available: true,
            subscription_ids_available: protocol == Protocol::V5,
            shared_subscriptions_available: true,
        }
    }
}

/// Why the broker did not take a PUBLISH.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: String,
    /// The broker blames the message itself, and not the login, a quota or its own state.
    pub is_final: bool,
}

/// The four packets that answer a PUBLISH or each other. The value is the packet's first byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    PubAck = 0x40,
    PubRec = 0x50,
    PubRel = 0x62,
    PubComp = 0x70,
}

#[derive(Debug, Default)]
pub struct Publish {
    pub message: Message,
    pub id: u16,
    pub topic_alias: Option<u16>,
    pub subscription_ids: Vec<usize>,
    pub flaw: Option<Flaw>,
}

/// What could not be read of a PUBLISH that can still be acknowledged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// The topic and the payload are whole.
    Properties,
    /// There is no message to store, for this reason.
    Message(&'static str),
}

/// What a broker sends.
#[derive(Debug)]
pub enum Packet {
    ConnAck(ConnAck),
    /// A CONNACK that refuses.
    Refusal {
        reason: String,
        is_for_version: bool,
    },
    Publish(Publish),
    Ack {
        kind: Ack,
        id: u16,
        refusal: Option<Refusal>,
    },
    /// For each filter, the granted QoS or why it was refused.
    SubAck(u16, Vec<Result<u8, String>>),
    UnsubAck(u16),
    PingResp,
    Disconnect {
        reason: String,
        is_takeover: bool,
        /// The reason is a fault in one of our messages.
        blames_a_message: bool,
    },
}

/// The options of one SUBSCRIBE. MQTT 3.1.1 has only the QoS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SubscribeOptions {
    pub qos: u8,
    /// Zero for none.
    pub subscription_id: u32,
    pub send_retained: bool,
    pub retain_as_published: bool,
}
