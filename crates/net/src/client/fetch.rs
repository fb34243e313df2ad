//! Reads a broker's retained messages on a short connection of its own, which disturbs no recording.

use std::time::Duration;

use bytestring::ByteString;
use foldhash::HashSet;
use model::error::{Result, bail, error, quoted};
use model::message::Message;
use session::Protocol;
use session::codec::{Ack, Flaw, Packet, Publish, SubscribeOptions};
use session::workarounds::AWS_FILTERS_PER_PACKET;
use tokio::time::{Instant, timeout_at};

use super::connect::{Dialer, Transport};
use super::id_trial::{IdTrial, OwnSession};
use super::identity::further_id;

/// Few enough to write without reading in between.
const PACKETS_AT_ONCE: usize = 64;
/// Without Retain As Published, only the snapshot has the retain flag.
const OPTIONS: SubscribeOptions =
    SubscribeOptions { qos: 0, subscription_id: 0, send_retained: true, retain_as_published: false };

pub struct RetainedFetch<'a> {
    pub dialer: &'a Dialer,
    pub protocol: Protocol,
    /// Of the main connection's session, if it has one, which this connection must not end.
    pub session_key: Option<String>,
    /// Some brokers send a snapshot after they have answered a ping. It is over after this much silence.
    pub silence: Duration,
}

impl RetainedFetch<'_> {
    /// Calls `take` with the retained message of each topic that the filters match.
    pub async fn run(&self, filters: &[String], mut take: impl FnMut(Message) -> Result<()>) -> Result<()> {
        let mut connection = self.connect().await?;
        let mut topics = HashSet::<ByteString>::default();
        let mut take_first = |message: Message| match topics.insert(message.topic.to_string().into()) {
            true => take(message).map(|()| true),
            false => Ok(false),
        };
        for batch in filters.chunks(PACKETS_AT_ONCE * AWS_FILTERS_PER_PACKET) {
            let packets: Vec<&[String]> = batch.chunks(AWS_FILTERS_PER_PACKET).collect();
            for (id, filters) in (1..).zip(&packets) {
                connection.encoder.subscribe(id, filters, OPTIONS)?;
            }
            for _ in &packets {
                let answer = self.answer(&mut connection, self.dialer.timeout, &mut take_first).await?;
                let Some(Packet::SubAck(id, codes)) = answer else {
                    bail!(ConnectError, "the broker did not confirm the subscription")
                };
                let filters = packets.get(usize::from(id).wrapping_sub(1)).copied().unwrap_or_default();
                if let Some((filter, Err(reason))) = filters.iter().zip(codes).find(|(_, code)| code.is_err())
                {
                    bail!(
                        ConnectError,
                        "the broker refused the subscription to {}: {reason}",
                        quoted(filter)
                    );
                }
            }
        }
        connection.encoder.pingreq();
        let answer = self.answer(&mut connection, self.dialer.timeout, &mut take_first).await?;
        answer.ok_or_else(|| error!(ConnectError, "the broker did not answer a ping"))?;
        self.answer(&mut connection, self.silence, &mut take_first).await?;
        connection.close().await;
        Ok(())
    }

    async fn connect(&self) -> Result<Transport> {
        let (dialer, protocol) = (self.dialer, Some(self.protocol));
        if let Some(seed) = self.session_key.clone()
            && !(IdTrial { dialer, protocol, seed, own_session: OwnSession::Connected })
                .keeps_ids_apart()
                .await?
        {
            bail!(ConnectError, "the broker allows this login only one connection");
        }
        dialer.connect_with(&dialer.packet(&further_id(dialer), false), self.protocol).await
    }

    /// The next packet that is no message, or `None` once no new retained message has come for `patience`.
    async fn answer(
        &self,
        connection: &mut Transport,
        patience: Duration,
        take: &mut impl FnMut(Message) -> Result<bool>,
    ) -> Result<Option<Packet>> {
        let mut deadline = Instant::now() + patience;
        // `timeout_at` alone never fires while live messages keep coming.
        while Instant::now() < deadline {
            if !connection.encoder.bytes.is_empty() {
                timeout_at(deadline, connection.flush()).await.unwrap_or(Ok(()))?;
            }
            let Ok(packet) = timeout_at(deadline, connection.read_packet()).await else { break };
            match packet? {
                Packet::Publish(Publish { message, id, flaw, .. }) => {
                    // Aedes ignores the subscription's QoS for a snapshot.
                    if message.qos > 0 {
                        connection.encoder.ack(if message.qos == 1 { Ack::PubAck } else { Ack::PubRec }, id);
                    }
                    let is_readable = !matches!(flaw, Some(Flaw::Message(_))) && !message.topic.is_empty();
                    if message.retain && is_readable && take(message)? {
                        deadline = Instant::now() + patience;
                    }
                }
                Packet::Ack { id, .. } => connection.encoder.ack(Ack::PubComp, id),
                Packet::Disconnect { reason, .. } => bail!(ConnectError, "the broker disconnected: {reason}"),
                answer => return Ok(Some(answer)),
            }
        }
        Ok(None)
    }
}
