//! Both protocol versions behind one set of packets. The codecs are rumqttc's.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use bytestring::ByteString;
use mqtt3::mqttbytes::v4;
use mqtt5::mqttbytes::{QoS, v5};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail, error};
use crate::message::{Message, Properties};

/// The most that the protocol's length field can say.
const LARGEST_PACKET: usize = 268_435_460;
/// Short of a lap of the packet ids, so that ids in use are never due again.
pub const RECEIVE_MAXIMUM: u16 = 61_440;
pub const TOPIC_ALIASES: u16 = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    #[serde(rename = "5")]
    V5,
    #[serde(rename = "3.1.1")]
    V3,
}

/// What the broker announced in its CONNACK.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub protocol: Protocol,
    pub receive_maximum: Option<u16>,
    pub max_qos: u8,
    pub retain: bool,
    pub max_packet_size: Option<u32>,
    pub subscription_ids: bool,
    pub keep_alive: Option<u16>,
}

impl Limits {
    pub fn new(protocol: Protocol) -> Self {
        let subscription_ids = protocol == Protocol::V5;
        Self {
            protocol,
            receive_maximum: None,
            max_qos: 2,
            retain: true,
            max_packet_size: None,
            subscription_ids,
            keep_alive: None,
        }
    }
}

#[derive(Debug)]
pub enum Packet {
    Accepted {
        resumed: bool,
        limits: Limits,
    },
    Rejected {
        reason: String,
        for_version: bool,
    },
    Publish {
        message: Message,
        id: u16,
        alias: Option<u16>,
        subscription: usize,
    },
    Ack(Ack, u16, Option<String>),
    /// For each filter, why it was refused.
    Subscribed(u16, Vec<Option<String>>),
    Unsubscribed(u16),
    Pong,
    Disconnect {
        reason: String,
        taken_over: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    Acknowledge,
    Receive,
    Release,
    Complete,
}

pub struct Hello<'a> {
    pub client_id: &'a str,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
    pub keep_alive: u16,
    /// In seconds. `None` asks for a clean session.
    pub session_expiry: Option<u32>,
}

/// Packets on their way out.
pub struct Wire {
    pub limits: Limits,
    pub bytes: BytesMut,
}

fn qos(level: u8) -> QoS {
    [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][usize::from(level.min(2))]
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    error!(ConnectError, "the broker sent a malformed packet ({cause})")
}

/// A reason code's name as words, with the broker's own explanation.
fn reason(code: impl Debug, explanation: Option<String>) -> String {
    let name = format!("{code:?}").replace("QoS", "Qos").replace("UserNamePassword", "UsernameOrPassword");
    let spaced =
        name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase()));
    let words = spaced.collect::<String>().trim().to_owned();
    explanation.map_or(words.clone(), |text| format!("{words}, {}", crate::error::quoted(&text)))
}

/// `None` until a whole packet is in `buffer`.
pub fn read(protocol: Protocol, buffer: &mut BytesMut) -> Result<Option<Packet>> {
    let before = buffer.len();
    // Too few bytes inside a packet that was taken from the buffer is a malformed packet.
    match protocol {
        Protocol::V5 => match v5::Packet::read(buffer, None) {
            Err(mqtt5::mqttbytes::Error::InsufficientBytes(_)) if buffer.len() == before => Ok(None),
            packet => from_v5(packet.map_err(malformed)?).map(Some),
        },
        Protocol::V3 => match v4::Packet::read(buffer, LARGEST_PACKET) {
            Err(mqtt3::mqttbytes::Error::InsufficientBytes(_)) if buffer.len() == before => Ok(None),
            packet => from_v3(packet.map_err(malformed)?).map(Some),
        },
    }
}

fn message(topic: Bytes, payload: Bytes, qos: QoS, retain: bool, dup: bool) -> Result<Message> {
    let topic = ByteString::try_from(topic).map_err(malformed)?;
    Ok(Message { topic, payload, qos: qos as u8, retain, dup, properties: None })
}

fn from_v3(packet: v4::Packet) -> Result<Packet> {
    Ok(match packet {
        v4::Packet::Publish(v4::Publish { dup, qos, retain, topic, pkid, payload }) => Packet::Publish {
            message: message(topic, payload, qos, retain, dup)?,
            id: pkid,
            alias: None,
            subscription: 0,
        },
        v4::Packet::ConnAck(ack) if ack.code == v4::ConnectReturnCode::Success => {
            Packet::Accepted { resumed: ack.session_present, limits: Limits::new(Protocol::V3) }
        }
        v4::Packet::ConnAck(ack) => Packet::Rejected { reason: reason(ack.code, None), for_version: false },
        v4::Packet::PubAck(ack) => Packet::Ack(Ack::Acknowledge, ack.pkid, None),
        v4::Packet::PubRec(ack) => Packet::Ack(Ack::Receive, ack.pkid, None),
        v4::Packet::PubRel(ack) => Packet::Ack(Ack::Release, ack.pkid, None),
        v4::Packet::PubComp(ack) => Packet::Ack(Ack::Complete, ack.pkid, None),
        v4::Packet::SubAck(ack) => {
            let refusal = |code| (code == v4::SubscribeReasonCode::Failure).then(|| "no reason given".into());
            Packet::Subscribed(ack.pkid, ack.return_codes.into_iter().map(refusal).collect())
        }
        v4::Packet::UnsubAck(ack) => Packet::Unsubscribed(ack.pkid),
        v4::Packet::PingResp => Packet::Pong,
        other => return Err(malformed(format_args!("an unexpected {:?}", other.packet_type()))),
    })
}

fn from_v5(packet: v5::Packet) -> Result<Packet> {
    Ok(match packet {
        v5::Packet::Publish(v5::Publish { dup, qos, retain, topic, pkid, payload, properties }) => {
            let mut message = message(topic, payload, qos, retain, dup)?;
            let Some(all) = properties else {
                return Ok(Packet::Publish { message, id: pkid, alias: None, subscription: 0 });
            };
            let properties = Properties {
                content_type: all.content_type,
                response_topic: all.response_topic,
                correlation_data: all.correlation_data,
                message_expiry: all.message_expiry_interval,
                payload_is_utf8: all.payload_format_indicator.map(|format| format == 1),
                user_properties: all.user_properties,
            };
            message.properties = properties.boxed();
            let subscription = all.subscription_identifiers.iter().sum();
            Packet::Publish { message, id: pkid, alias: all.topic_alias, subscription }
        }
        v5::Packet::ConnAck(ack) if ack.code == v5::ConnectReturnCode::Success => {
            let limits = ack.properties.map_or(Limits::new(Protocol::V5), |all| Limits {
                protocol: Protocol::V5,
                receive_maximum: all.receive_max,
                max_qos: all.max_qos.unwrap_or(2),
                retain: all.retain_available != Some(0),
                max_packet_size: all.max_packet_size,
                subscription_ids: all.subscription_identifiers_available != Some(0),
                keep_alive: all.server_keep_alive,
            });
            Packet::Accepted { resumed: ack.session_present, limits }
        }
        v5::Packet::ConnAck(ack) => {
            use v5::ConnectReturnCode::{RefusedProtocolVersion, UnsupportedProtocolVersion};
            let for_version = matches!(ack.code, RefusedProtocolVersion | UnsupportedProtocolVersion);
            Packet::Rejected {
                reason: reason(ack.code, ack.properties.and_then(|all| all.reason_string)),
                for_version,
            }
        }
        v5::Packet::PubAck(v5::PubAck { pkid, reason: code, properties }) => {
            let refusal =
                (code as u8 >= 0x80).then(|| reason(code, properties.and_then(|all| all.reason_string)));
            Packet::Ack(Ack::Acknowledge, pkid, refusal)
        }
        v5::Packet::PubRec(v5::PubRec { pkid, reason: code, properties }) => {
            let refusal =
                (code as u8 >= 0x80).then(|| reason(code, properties.and_then(|all| all.reason_string)));
            Packet::Ack(Ack::Receive, pkid, refusal)
        }
        v5::Packet::PubRel(ack) => Packet::Ack(Ack::Release, ack.pkid, None),
        v5::Packet::PubComp(ack) => Packet::Ack(Ack::Complete, ack.pkid, None),
        v5::Packet::SubAck(ack) => {
            let refusal =
                |code| (!matches!(code, v5::SubscribeReasonCode::Success(_))).then(|| reason(code, None));
            Packet::Subscribed(ack.pkid, ack.return_codes.into_iter().map(refusal).collect())
        }
        v5::Packet::UnsubAck(ack) => Packet::Unsubscribed(ack.pkid),
        v5::Packet::PingResp => Packet::Pong,
        v5::Packet::Disconnect(v5::Disconnect { reason_code, properties }) => Packet::Disconnect {
            reason: reason(reason_code, properties.and_then(|all| all.reason_string)),
            taken_over: reason_code == v5::DisconnectReasonCode::SessionTakenOver,
        },
        other => return Err(malformed(format_args!("an unexpected {:?}", other.packet_type()))),
    })
}

impl Wire {
    pub fn new(limits: Limits) -> Self {
        Self { limits, bytes: BytesMut::new() }
    }

    fn write(&mut self, old: impl FnOnce() -> v4::Packet, new: impl FnOnce() -> v5::Packet) -> Result<()> {
        let before = self.bytes.len();
        let written = match self.limits.protocol {
            Protocol::V3 => old().write(&mut self.bytes, LARGEST_PACKET).map_err(|cause| cause.to_string()),
            Protocol::V5 => {
                new().write(&mut self.bytes, self.limits.max_packet_size).map_err(|cause| match cause {
                    mqtt5::mqttbytes::Error::OutgoingPacketTooLarge { pkt_size, max } => {
                        format!("the packet is too large: {pkt_size} bytes, and the broker takes {max}")
                    }
                    cause => cause.to_string(),
                })
            }
        };
        written.map(drop).map_err(|cause| {
            self.bytes.truncate(before);
            error!(PublishError, "{cause}")
        })
    }

    pub fn hello(&mut self, hello: &Hello) -> Result<()> {
        let (client_id, keep_alive) = (hello.client_id.to_owned(), hello.keep_alive);
        let (username, clean) = (hello.username.map(str::to_owned), hello.session_expiry.is_none());
        let password = hello.password.map(|password| Bytes::copy_from_slice(password.as_bytes()));
        if self.limits.protocol == Protocol::V3 && username.is_none() && password.is_some() {
            bail!(InvalidInput, "on MQTT 3.1.1 a password needs a username");
        }
        let old = || {
            let auth = match (username.clone(), password.clone()) {
                (Some(username), Some(password)) => v4::ConnectAuth::UsernamePassword { username, password },
                (Some(username), None) => v4::ConnectAuth::Username { username },
                (None, _) => v4::ConnectAuth::None,
            };
            v4::Packet::Connect(v4::Connect {
                keep_alive,
                client_id: client_id.clone(),
                clean_session: clean,
                last_will: None,
                auth,
            })
        };
        let new = || {
            let auth = match (username.clone(), password.clone()) {
                (Some(username), Some(password)) => v5::ConnectAuth::UsernamePassword { username, password },
                (Some(username), None) => v5::ConnectAuth::Username { username },
                (None, Some(password)) => v5::ConnectAuth::Password { password },
                (None, None) => v5::ConnectAuth::None,
            };
            // No Maximum Packet Size: a broker discards what exceeds it, and nobody would count that.
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: hello.session_expiry,
                receive_maximum: Some(RECEIVE_MAXIMUM),
                topic_alias_max: Some(TOPIC_ALIASES),
                ..v5::ConnectProperties::new()
            });
            let connect =
                v5::Connect { keep_alive, client_id: client_id.clone(), clean_start: clean, properties };
            v5::Packet::Connect(connect, None, auth)
        };
        self.write(old, new).map_err(|error| error.with_kind(crate::error::Kind::InvalidInput))
    }

    pub fn publish(&mut self, message: &Message, pkid: u16) -> Result<()> {
        if message.qos > self.limits.max_qos {
            bail!(PublishError, "the broker takes at most QoS {}", self.limits.max_qos);
        } else if message.retain && !self.limits.retain {
            bail!(PublishError, "the broker does not keep retained messages");
        } else if message.properties.is_some() && self.limits.protocol == Protocol::V3 {
            bail!(PublishError, "MQTT 3.1.1 cannot carry properties");
        }
        let (topic, payload) = (|| message.topic.as_bytes().clone(), || message.payload.clone());
        let (dup, qos, retain) = (false, qos(message.qos), message.retain);
        let properties = message.properties.as_deref().cloned().map(|all| v5::PublishProperties {
            payload_format_indicator: all.payload_is_utf8.map(u8::from),
            message_expiry_interval: all.message_expiry,
            topic_alias: None,
            response_topic: all.response_topic,
            correlation_data: all.correlation_data,
            user_properties: all.user_properties,
            subscription_identifiers: Vec::new(),
            content_type: all.content_type,
        });
        self.write(
            || {
                v4::Packet::Publish(v4::Publish {
                    dup,
                    qos,
                    retain,
                    topic: topic(),
                    pkid,
                    payload: payload(),
                })
            },
            || {
                v5::Packet::Publish(v5::Publish {
                    dup,
                    qos,
                    retain,
                    topic: topic(),
                    pkid,
                    payload: payload(),
                    properties,
                })
            },
        )
    }

    /// A plain acknowledgement is the same on both versions, and writing one cannot fail.
    pub fn ack(bytes: &mut BytesMut, ack: Ack, pkid: u16) {
        let written = match ack {
            Ack::Acknowledge => v4::PubAck { pkid }.write(bytes),
            Ack::Receive => v4::PubRec { pkid }.write(bytes),
            Ack::Release => v4::PubRel { pkid }.write(bytes),
            Ack::Complete => v4::PubComp { pkid }.write(bytes),
        };
        written.ok();
    }

    pub fn subscribe(&mut self, pkid: u16, filters: &[String], level: u8, id: u32) -> Result<()> {
        let qos = qos(level.min(self.limits.max_qos));
        let id = Some(id as usize).filter(|id| *id > 0 && self.limits.subscription_ids);
        let old = |path: &String| v4::SubscribeFilter { path: path.clone(), qos };
        let new = |path: &String| v5::SubscribeFilter {
            path: path.clone(),
            qos,
            // No Local on a shared subscription is a protocol error.
            nolocal: !path.starts_with("$share/"),
            preserve_retain: true,
            retain_forward_rule: v5::RetainForwardRule::OnEverySubscribe,
        };
        let properties = id.map(|id| v5::SubscribeProperties { id: Some(id), user_properties: Vec::new() });
        self.write(
            || v4::Packet::Subscribe(v4::Subscribe { pkid, filters: filters.iter().map(old).collect() }),
            || {
                v5::Packet::Subscribe(v5::Subscribe {
                    pkid,
                    filters: filters.iter().map(new).collect(),
                    properties,
                })
            },
        )
    }

    pub fn unsubscribe(&mut self, pkid: u16, filters: &[String]) -> Result<()> {
        self.write(
            || v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, topics: filters.to_vec() }),
            || v5::Packet::Unsubscribe(v5::Unsubscribe { pkid, filters: filters.to_vec(), properties: None }),
        )
    }

    pub fn ping(&mut self) {
        v4::Packet::PingReq.write(&mut self.bytes, LARGEST_PACKET).ok();
    }

    /// The plain form is the same on both versions.
    pub fn goodbye(&mut self) {
        v4::Packet::Disconnect.write(&mut self.bytes, LARGEST_PACKET).ok();
    }
}
