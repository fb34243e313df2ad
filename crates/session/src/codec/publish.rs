//! Reads a PUBLISH as far as it can be read.
//!
//! Brokers forward what the specification forbids, such as a `+` in a topic. A strict codec refuses the packet,
//! which is then never acknowledged, comes back at each reconnect, and blocks all behind it.

use bytes::Bytes;
use bytestring::ByteString;
use model::message::{Message, Properties};
use mqtt5::mqttbytes::v5::PublishProperties;
use mqttbytes::primitives::{length, read_mqtt_bytes, read_u16};

use super::{Flaw, Protocol, Publish};

/// `None` if not even the packet id can be found.
pub fn read(protocol: Protocol, first_byte: u8, mut body: Bytes) -> Option<Publish> {
    let qos = Some((first_byte >> 1) & 3).filter(|qos| *qos < 3)?;
    let topic = read_mqtt_bytes(&mut body).ok()?;
    let id = if qos == 0 { 0 } else { read_u16(&mut body).ok()? };
    let message =
        Message { qos, retain: first_byte & 1 != 0, dup: first_byte & 8 != 0, ..Message::default() };
    let mut publish = Publish { message, id, ..Publish::default() };
    if protocol == Protocol::V5 {
        read_properties(&mut publish, &mut body);
    }
    match ByteString::try_from(topic) {
        Ok(topic) => publish.message.topic = topic,
        Err(_) => publish.flaw = Some(Flaw::Message("the topic is not UTF-8")),
    }
    publish.message.payload = body;
    Some(publish)
}

fn read_properties(publish: &mut Publish, body: &mut Bytes) {
    let size = length(body.iter()).ok().map(|(prefix, size)| prefix + size);
    let Some(size) = size.filter(|size| *size <= body.len()) else {
        return publish.flaw = Some(Flaw::Message("the properties run past the end of the packet"));
    };
    match PublishProperties::read(&mut body.split_to(size)) {
        Ok(None) => {}
        Ok(Some(all)) => {
            (publish.topic_alias, publish.subscription_ids) = (all.topic_alias, all.subscription_identifiers);
            let properties = Properties {
                content_type: all.content_type,
                response_topic: all.response_topic,
                correlation_data: all.correlation_data,
                message_expiry: all.message_expiry_interval,
                payload_is_utf8: all.payload_format_indicator.map(|format| format == 1),
                user_properties: all.user_properties,
            };
            publish.message.properties = properties.boxed();
        }
        Err(_) => publish.flaw = Some(Flaw::Properties),
    }
}
