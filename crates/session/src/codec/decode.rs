//! Bytes from the broker as packets.

use std::fmt::{Debug, Display};

use bytes::{Buf, BytesMut};
use model::error::{Error, Result, error, quoted};
use mqtt3::mqttbytes::v4;
use mqtt5::mqttbytes::v5;
use mqttbytes::primitives;

use super::{Ack, ConnAck, LARGEST_PACKET, Packet, Protocol, Refusal, publish};

const PUBLISH: u8 = 3;
/// The lowest reason code that refuses.
const UNSPECIFIED_ERROR: u8 = 0x80;
/// Topic name invalid, packet too large, and payload format invalid. After any other reason, the same message may
/// be taken later.
const FAULTS_OF_A_MESSAGE: [u8; 3] = [0x90, 0x95, 0x99];
/// How a 3.1.1 broker refuses an MQTT 5 CONNECT. As an MQTT 5 packet it is malformed.
const UNACCEPTABLE_VERSION: [u8; 4] = [0x20, 2, 0, 1];

fn malformed(cause: impl Display) -> Error {
    error!(ConnectError, "the broker sent a malformed packet ({cause})")
}

/// `None` until a whole packet is in `buffer`.
pub fn decode(protocol: Protocol, buffer: &mut BytesMut) -> Result<Option<Packet>> {
    let header = match primitives::check(buffer.iter()) {
        Err(primitives::Error::InsufficientBytes(_)) => return Ok(None),
        header => header.map_err(malformed)?,
    };
    let packet = if header.byte1 >> 4 == PUBLISH {
        buffer.advance(1 + header.remaining_len_len);
        let publish = publish::read(protocol, header.byte1, buffer.split_to(header.remaining_len).freeze());
        Packet::Publish(publish.ok_or_else(|| malformed("a PUBLISH whose packet id cannot be read"))?)
    } else if protocol == Protocol::V5 && buffer.starts_with(&UNACCEPTABLE_VERSION) {
        buffer.advance(UNACCEPTABLE_VERSION.len());
        Packet::Refusal { reason: "it does not speak MQTT 5".into(), is_for_version: true }
    } else if protocol == Protocol::V5 {
        let is_answer = [Ack::PubAck as u8, Ack::PubRec as u8].contains(&header.byte1);
        // Mosquitto refuses with codes that MQTT does not list for these packets, so the codec gets a listed one.
        let refusal_code = (is_answer && header.remaining_len > 2)
            .then(|| &mut buffer[1 + header.remaining_len_len + 2])
            .filter(|code| **code >= UNSPECIFIED_ERROR)
            .map(|code| std::mem::replace(code, UNSPECIFIED_ERROR));
        from_v5(v5::Packet::read(buffer, None).map_err(malformed)?, refusal_code)?
    } else {
        from_v3(v4::Packet::read(buffer, LARGEST_PACKET).map_err(malformed)?)?
    };
    Ok(Some(packet))
}

/// A reason code's name as words, with the broker's own explanation.
fn reason(code: impl Debug, explanation: Option<String>) -> String {
    let name = format!("{code:?}").replace("QoS", "Qos").replace("UserNamePassword", "UsernameOrPassword");
    let spaced =
        name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase()));
    let words = spaced.collect::<String>().trim().to_owned();
    explanation.map_or(words.clone(), |text| format!("{words}, {}", quoted(&text)))
}

fn refusal(code: u8, explanation: Option<String>) -> Refusal {
    let reason = match v5::DisconnectReasonCode::try_from(code) {
        Ok(name) => reason(name, explanation),
        Err(_) => reason(format_args!("reason code {code:#x}"), explanation),
    };
    Refusal { reason, is_final: FAULTS_OF_A_MESSAGE.contains(&code) }
}

fn with_redirect(reason: String, server: Option<String>) -> String {
    server.map_or(reason.clone(), |server| format!("{reason}; it points to {}", quoted(&server)))
}

fn with_login_hint(reason: String, is_not_authorized: bool) -> String {
    if is_not_authorized { format!("{reason}; check the username and password") } else { reason }
}

fn ack(kind: Ack, id: u16) -> Packet {
    Packet::Ack { kind, id, refusal: None }
}

fn from_v3(packet: v4::Packet) -> Result<Packet> {
    Ok(match packet {
        v4::Packet::ConnAck(ack) if ack.code == v4::ConnectReturnCode::Success => {
            Packet::ConnAck(ConnAck::new(Protocol::V3, ack.session_present))
        }
        v4::Packet::ConnAck(ack) => Packet::Refusal {
            reason: with_login_hint(reason(ack.code, None), ack.code == v4::ConnectReturnCode::NotAuthorized),
            is_for_version: false,
        },
        v4::Packet::PubAck(packet) => ack(Ack::PubAck, packet.pkid),
        v4::Packet::PubRec(packet) => ack(Ack::PubRec, packet.pkid),
        v4::Packet::PubRel(packet) => ack(Ack::PubRel, packet.pkid),
        v4::Packet::PubComp(packet) => ack(Ack::PubComp, packet.pkid),
        v4::Packet::SubAck(ack) => {
            let granted = |code| match code {
                v4::SubscribeReasonCode::Success(qos) => Ok(qos as u8),
                v4::SubscribeReasonCode::Failure => Err("no reason given".into()),
            };
            Packet::SubAck(ack.pkid, ack.return_codes.into_iter().map(granted).collect())
        }
        v4::Packet::UnsubAck(ack) => Packet::UnsubAck(ack.pkid),
        v4::Packet::PingResp => Packet::PingResp,
        other => return Err(malformed(format_args!("an unexpected {:?}", other.packet_type()))),
    })
}

fn connack_v5(v5::ConnAck { session_present, code, properties }: v5::ConnAck) -> Packet {
    use v5::ConnectReturnCode::{NotAuthorized, RefusedProtocolVersion, Success, UnsupportedProtocolVersion};
    if code != Success {
        let (explanation, server) =
            properties.map_or((None, None), |all| (all.reason_string, all.server_reference));
        return Packet::Refusal {
            reason: with_login_hint(with_redirect(reason(code, explanation), server), code == NotAuthorized),
            is_for_version: matches!(code, RefusedProtocolVersion | UnsupportedProtocolVersion),
        };
    }
    let plain = ConnAck::new(Protocol::V5, session_present);
    Packet::ConnAck(properties.map_or(plain, |all| ConnAck {
        session_expiry: all.session_expiry_interval,
        receive_maximum: all.receive_max,
        max_qos: all.max_qos.unwrap_or(2),
        max_packet_size: all.max_packet_size,
        keep_alive: all.server_keep_alive,
        retain_available: all.retain_available != Some(0),
        subscription_ids_available: all.subscription_identifiers_available != Some(0),
        shared_subscriptions_available: all.shared_subscription_available != Some(0),
        ..plain
    }))
}

fn from_v5(packet: v5::Packet, refusal_code: Option<u8>) -> Result<Packet> {
    Ok(match packet {
        v5::Packet::ConnAck(ack) => connack_v5(ack),
        v5::Packet::PubAck(v5::PubAck { pkid, properties, .. }) => Packet::Ack {
            kind: Ack::PubAck,
            id: pkid,
            refusal: refusal_code.map(|code| refusal(code, properties.and_then(|all| all.reason_string))),
        },
        v5::Packet::PubRec(v5::PubRec { pkid, properties, .. }) => Packet::Ack {
            kind: Ack::PubRec,
            id: pkid,
            refusal: refusal_code.map(|code| refusal(code, properties.and_then(|all| all.reason_string))),
        },
        v5::Packet::PubRel(packet) => ack(Ack::PubRel, packet.pkid),
        v5::Packet::PubComp(packet) => ack(Ack::PubComp, packet.pkid),
        v5::Packet::SubAck(ack) => {
            let granted = |code| match code {
                v5::SubscribeReasonCode::Success(qos) => Ok(qos as u8),
                refusal => Err(reason(refusal, None)),
            };
            Packet::SubAck(ack.pkid, ack.return_codes.into_iter().map(granted).collect())
        }
        v5::Packet::UnsubAck(ack) => Packet::UnsubAck(ack.pkid),
        v5::Packet::PingResp => Packet::PingResp,
        v5::Packet::Disconnect(v5::Disconnect { reason_code, properties }) => {
            let (explanation, server) =
                properties.map_or((None, None), |all| (all.reason_string, all.server_reference));
            Packet::Disconnect {
                reason: with_redirect(reason(reason_code, explanation), server),
                is_takeover: reason_code == v5::DisconnectReasonCode::SessionTakenOver,
                blames_a_message: FAULTS_OF_A_MESSAGE.contains(&(reason_code as u8)),
            }
        }
        other => return Err(malformed(format_args!("an unexpected {:?}", other.packet_type()))),
    })
}
