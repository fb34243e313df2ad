//! Keeps a message whose write to a subscriber fails.
//!
//! rmqtt notes a message as in flight only after it has written it, so a cut during the write would lose it.

use rmqtt::inflight::{MomentStatus, OutInflightMessage};
use rmqtt::session::Session;
use rmqtt::types::{ConnectInfo, From as Sender, Publish, QoS};

/// Notes `publish` as in flight. After a successful write, rmqtt's own note replaces this one.
pub async fn note_before_write(session: &Session, from: &Sender, publish: &Publish) {
    let status = match publish.qos {
        QoS::AtMostOnce => return,
        QoS::AtLeastOnce => MomentStatus::UnAck,
        QoS::ExactlyOnce => MomentStatus::UnReceived,
    };
    // A packet that is too large fails at every resend, and would block all messages behind it.
    if size_at_most(publish) <= max_packet_size(session).await {
        let message = OutInflightMessage::new(status, from.clone(), publish.clone());
        session.out_inflight().write().await.push_back(message);
    }
}

async fn max_packet_size(session: &Session) -> usize {
    let of_client = match session.connect_info().await.as_deref() {
        Ok(ConnectInfo::V5(_, connect)) => connect.max_packet_size.map(u32::from),
        _ => None,
    };
    of_client.unwrap_or(session.listen_cfg().max_packet_size) as usize
}

/// An upper bound of the encoded size.
fn size_at_most(publish: &Publish) -> usize {
    /// The headers, and all properties of a fixed size.
    const FIXED: usize = 40;
    /// An identifier and two lengths, or an identifier and a subscription id.
    const PER_PROPERTY: usize = 5;
    let properties = publish.properties.as_ref().map_or(0, |all| {
        let texts = all.content_type.iter().chain(&all.response_topic).map(|text| text.len());
        let pairs = all.user_properties.iter().map(|(key, value)| key.len() + value.len());
        let data = all.correlation_data.iter().map(|data| data.len());
        let ids = all.subscription_ids.iter().map(|_| 0);
        texts.chain(pairs).chain(data).chain(ids).map(|length| length + PER_PROPERTY).sum()
    });
    FIXED + publish.topic.len() + publish.payload.len() + properties
}
