//! The broker's side of the packets. It writes them by hand, because a strict codec refuses what brokers send.

use bytes::{BufMut, Bytes, BytesMut};
use mqtt3::mqttbytes::v4;
use mqtt5::mqttbytes::v5;
use mqttstash_session::Protocol;
use mqttstash_session::codec::Ack;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub topic: Bytes,
    pub payload: Bytes,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub filter: String,
    pub qos: u8,
    pub id: Option<usize>,
    pub no_local: bool,
    pub retain_as_published: bool,
    pub send_retained: bool,
}

#[derive(Debug)]
pub enum FromClient {
    Publish { content: Content, qos: u8, id: u16 },
    Ack(Ack, u16),
    Subscribe(u16, Vec<Subscription>),
    Unsubscribe(u16, Vec<String>),
    PingReq,
    Disconnect,
}

#[derive(Debug)]
pub enum ToClient {
    Publish { content: Content, qos: u8, id: u16, retain: bool, dup: bool, subscription_ids: Vec<usize> },
    Ack(Ack, u16, u8),
    SubAck(u16, Vec<u8>),
    UnsubAck(u16, usize),
    PingResp,
}

fn read_v3(packet: v4::Packet) -> FromClient {
    let subscription = |filter: v4::SubscribeFilter| Subscription {
        filter: filter.path,
        qos: filter.qos as u8,
        id: None,
        no_local: false,
        retain_as_published: false,
        send_retained: true,
    };
    match packet {
        v4::Packet::Publish(v4::Publish { topic, payload, qos, pkid, .. }) => {
            FromClient::Publish { content: Content { topic, payload }, qos: qos as u8, id: pkid }
        }
        v4::Packet::PubAck(ack) => FromClient::Ack(Ack::PubAck, ack.pkid),
        v4::Packet::PubRec(ack) => FromClient::Ack(Ack::PubRec, ack.pkid),
        v4::Packet::PubRel(ack) => FromClient::Ack(Ack::PubRel, ack.pkid),
        v4::Packet::PubComp(ack) => FromClient::Ack(Ack::PubComp, ack.pkid),
        v4::Packet::Subscribe(all) => {
            FromClient::Subscribe(all.pkid, all.filters.into_iter().map(subscription).collect())
        }
        v4::Packet::Unsubscribe(all) => FromClient::Unsubscribe(all.pkid, all.topics),
        v4::Packet::PingReq => FromClient::PingReq,
        v4::Packet::Disconnect => FromClient::Disconnect,
        other => panic!("the client sent {other:?}"),
    }
}

pub fn read(protocol: Protocol, bytes: &mut BytesMut) -> FromClient {
    // Only these three differ between the versions, in the forms that the client sends.
    if protocol == Protocol::V3 || ![3, 8, 10].contains(&(bytes[0] >> 4)) {
        return read_v3(v4::Packet::read(bytes, usize::MAX).unwrap());
    }
    match v5::Packet::read(bytes, None).unwrap() {
        v5::Packet::Publish(v5::Publish { topic, payload, qos, pkid, .. }) => {
            FromClient::Publish { content: Content { topic, payload }, qos: qos as u8, id: pkid }
        }
        v5::Packet::Subscribe(v5::Subscribe { pkid, filters, properties }) => {
            let subscription = |filter: v5::SubscribeFilter| Subscription {
                filter: filter.path,
                qos: filter.qos as u8,
                id: properties.as_ref().and_then(|all| all.id),
                no_local: filter.nolocal,
                retain_as_published: filter.preserve_retain,
                send_retained: filter.retain_forward_rule != v5::RetainForwardRule::Never,
            };
            FromClient::Subscribe(pkid, filters.into_iter().map(subscription).collect())
        }
        v5::Packet::Unsubscribe(all) => FromClient::Unsubscribe(all.pkid, all.filters),
        other => panic!("the client sent {other:?}"),
    }
}

/// Every packet here is shorter than 128 bytes, so each length is one byte.
pub fn write(protocol: Protocol, packet: &ToClient, out: &mut BytesMut) {
    let (is_v5, mut body) = (protocol == Protocol::V5, Vec::new());
    let first_byte = match packet {
        ToClient::Publish { content, qos, id, retain, dup, subscription_ids } => {
            body.put_u16(content.topic.len() as u16);
            body.extend(&content.topic);
            body.extend(id.to_be_bytes().iter().filter(|_| *qos > 0));
            body.extend(is_v5.then_some(2 * subscription_ids.len() as u8));
            let small = |id: &usize| i8::try_from(*id).unwrap() as u8;
            body.extend(subscription_ids.iter().filter(|_| is_v5).flat_map(|id| [0x0B, small(id)]));
            body.extend(&content.payload);
            0x30 | u8::from(*dup) << 3 | qos << 1 | u8::from(*retain)
        }
        ToClient::Ack(kind, id, reason) => {
            body.put_u16(*id);
            body.extend(Some(reason).filter(|reason| is_v5 && **reason > 0));
            *kind as u8
        }
        ToClient::SubAck(id, codes) => {
            body.put_u16(*id);
            body.extend(is_v5.then_some(0).iter().chain(codes));
            0x90
        }
        ToClient::UnsubAck(id, count) => {
            body.put_u16(*id);
            body.extend(std::iter::repeat_n(0, if is_v5 { 1 + count } else { 0 }));
            0xB0
        }
        ToClient::PingResp => 0xD0,
    };
    out.extend([first_byte, body.len() as u8].iter().chain(&body));
}
