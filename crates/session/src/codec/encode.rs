//! Packets on their way to the broker.

use bytes::{Bytes, BytesMut};
use model::error::{Kind, Result, bail, error};
use model::message::Message;
use model::topic;
use mqtt3::mqttbytes::v4;
use mqtt5::mqttbytes::{QoS, v5};

use super::{
    Ack, ConnAck, Connect, LARGEST_PACKET, Protocol, RECEIVE_MAXIMUM, SubscribeOptions, TOPIC_ALIAS_MAXIMUM,
};

/// Encodes for one connection, within the limits of its CONNACK.
pub struct Encoder {
    pub connack: ConnAck,
    pub bytes: BytesMut,
}

fn qos(level: u8) -> QoS {
    [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][usize::from(level.min(2))]
}

impl Encoder {
    pub fn new(connack: ConnAck) -> Self {
        Self { connack, bytes: BytesMut::new() }
    }

    fn write(&mut self, v3: impl FnOnce() -> v4::Packet, v5: impl FnOnce() -> v5::Packet) -> Result<()> {
        let before = self.bytes.len();
        let written = match self.connack.protocol {
            Protocol::V3 => v3().write(&mut self.bytes, LARGEST_PACKET).map_err(|cause| cause.to_string()),
            Protocol::V5 => {
                v5().write(&mut self.bytes, self.connack.max_packet_size).map_err(|cause| match cause {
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

    pub fn connect(&mut self, connect: &Connect) -> Result<()> {
        if self.connack.protocol == Protocol::V3 && connect.username.is_none() && connect.password.is_some() {
            bail!(InvalidInput, "on MQTT 3.1.1 a password needs a username");
        }
        self.write(|| connect_v3(connect), || connect_v5(connect))
            .map_err(|error| error.with_kind(Kind::InvalidInput))
    }

    /// Fails if the message needs a feature that this connection lacks.
    pub fn check_features(&self, message: &Message) -> Result<()> {
        if message.qos > self.connack.max_qos {
            bail!(PublishError, "the broker takes at most QoS {}", self.connack.max_qos);
        } else if message.retain && !self.connack.retain_available {
            bail!(PublishError, "the broker does not keep retained messages");
        } else if message.properties.is_some() && self.connack.protocol == Protocol::V3 {
            bail!(PublishError, "MQTT 3.1.1 cannot carry properties");
        }
        Ok(())
    }

    pub fn publish(&mut self, message: &Message, pkid: u16, dup: bool) -> Result<()> {
        self.check_features(message)?;
        let (topic, payload) = (|| message.topic.as_bytes().clone(), || message.payload.clone());
        let (qos, retain) = (qos(message.qos), message.retain);
        let properties = message.properties.as_deref().cloned().map(|all| v5::PublishProperties {
            payload_format_indicator: all.payload_is_utf8.map(u8::from),
            message_expiry_interval: all.message_expiry,
            response_topic: all.response_topic,
            correlation_data: all.correlation_data,
            user_properties: all.user_properties,
            content_type: all.content_type,
            ..v5::PublishProperties::default()
        });
        let v3 = || v4::Publish { dup, qos, retain, topic: topic(), pkid, payload: payload() };
        let v5 = || v5::Publish { dup, qos, retain, topic: topic(), pkid, payload: payload(), properties };
        self.write(|| v4::Packet::Publish(v3()), || v5::Packet::Publish(v5()))
    }

    /// The form without a reason code is the same on both versions.
    pub fn ack(&mut self, kind: Ack, id: u16) {
        let [high, low] = id.to_be_bytes();
        self.bytes.extend_from_slice(&[kind as u8, 2, high, low]);
    }

    pub fn subscribe(&mut self, pkid: u16, filters: &[String], options: SubscribeOptions) -> Result<()> {
        let qos = qos(options.qos.min(self.connack.max_qos));
        let id = Some(options.subscription_id as usize)
            .filter(|id| *id > 0 && self.connack.subscription_ids_available);
        let v3 = |path: &String| v4::SubscribeFilter { path: path.clone(), qos };
        let v5 = |path: &String| v5::SubscribeFilter {
            path: path.clone(),
            qos,
            // No Local on a shared subscription is a protocol error.
            nolocal: !topic::is_shared(path),
            preserve_retain: options.retain_as_published,
            retain_forward_rule: match options.send_retained {
                true => v5::RetainForwardRule::OnEverySubscribe,
                false => v5::RetainForwardRule::Never,
            },
        };
        let properties = id.map(|id| v5::SubscribeProperties { id: Some(id), user_properties: Vec::new() });
        self.write(
            || v4::Packet::Subscribe(v4::Subscribe { pkid, filters: filters.iter().map(v3).collect() }),
            || {
                v5::Packet::Subscribe(v5::Subscribe {
                    pkid,
                    filters: filters.iter().map(v5).collect(),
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

    pub fn pingreq(&mut self) {
        v4::Packet::PingReq.write(&mut self.bytes, LARGEST_PACKET).ok();
    }

    /// The form without a reason code is the same on both versions.
    pub fn disconnect(&mut self) {
        v4::Packet::Disconnect.write(&mut self.bytes, LARGEST_PACKET).ok();
    }
}

fn login(connect: &Connect) -> (Option<String>, Option<Bytes>) {
    let password = connect.password.map(|password| Bytes::copy_from_slice(password.as_bytes()));
    (connect.username.map(str::to_owned), password)
}

fn connect_v3(connect: &Connect) -> v4::Packet {
    v4::Packet::Connect(v4::Connect {
        keep_alive: connect.keep_alive,
        client_id: connect.client_id.to_owned(),
        clean_session: connect.session_expiry.is_none(),
        last_will: connect.will.map(|will| v4::LastWill {
            topic: will.topic.to_string(),
            message: will.payload.clone(),
            qos: qos(will.qos),
            retain: will.retain,
        }),
        auth: match login(connect) {
            (Some(username), Some(password)) => v4::ConnectAuth::UsernamePassword { username, password },
            (Some(username), None) => v4::ConnectAuth::Username { username },
            (None, _) => v4::ConnectAuth::None,
        },
    })
}

fn connect_v5(connect: &Connect) -> v5::Packet {
    let auth = match login(connect) {
        (Some(username), Some(password)) => v5::ConnectAuth::UsernamePassword { username, password },
        (Some(username), None) => v5::ConnectAuth::Username { username },
        (None, Some(password)) => v5::ConnectAuth::Password { password },
        (None, None) => v5::ConnectAuth::None,
    };
    let will = connect.will.map(|will| v5::LastWill {
        topic: will.topic.as_bytes().clone(),
        message: will.payload.clone(),
        qos: qos(will.qos),
        retain: will.retain,
        properties: None,
    });
    // No Maximum Packet Size: a broker discards what exceeds it, and nobody would count that.
    let properties = Some(v5::ConnectProperties {
        session_expiry_interval: connect.session_expiry,
        receive_maximum: Some(RECEIVE_MAXIMUM),
        topic_alias_max: Some(TOPIC_ALIAS_MAXIMUM),
        ..v5::ConnectProperties::new()
    });
    let (client_id, clean_start) = (connect.client_id.to_owned(), connect.session_expiry.is_none());
    v5::Packet::Connect(
        v5::Connect { keep_alive: connect.keep_alive, client_id, clean_start, properties },
        will,
        auth,
    )
}
