//! Watches the broker's own count of dropped messages. It uses a second connection, as some brokers hang up on
//! whoever asks for `$SYS`.

use std::convert::Infallible;
use std::time::Duration;

use model::error::{Result, bail};
use process::log::{Level, log};
use process::runtime::blocking;
use session::codec::{Packet, SubscribeOptions};
use store::EventKind;
use tokio::time::{Instant, sleep, timeout_at};

use super::connect::Dialer;
use super::id_trial::{IdTrial, OwnSession};
use super::identity::further_id;
use super::state::Shared;
use crate::intake::with_queue;

const TOPIC: &str = "$SYS/broker/publish/messages/dropped";
const OPTIONS: SubscribeOptions =
    SubscribeOptions { qos: 0, subscription_id: 0, send_retained: true, retain_as_published: false };
/// Mosquitto publishes it within ten seconds of its start.
const FIRST_VALUE: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(60);
/// After so many connections in a row without a value, we stop asking.
const TRIES: u8 = 2;

pub struct DropCounter {
    /// `None` until it is known whether a second connection would replace the first.
    tries_left: Option<u8>,
}

impl DropCounter {
    pub fn new(dialer: &Dialer) -> Self {
        let tries = if dialer.options.watches_drops { TRIES } else { 0 };
        Self { tries_left: (tries == 0 || !dialer.has_login()).then_some(tries) }
    }

    /// Called before the recording connects, which could otherwise be cut off by this test.
    pub async fn test_login(&mut self, shared: &Shared) {
        if self.tries_left.is_some() {
            return;
        }
        let (dialer, host) = (&*shared.dialer, gethostname::gethostname());
        let trial = {
            let state = shared.state.lock();
            let by_host = || format!("{}/{}", host.to_string_lossy(), state.intake.name);
            let own_session =
                if state.session.has_saved_filters() { OwnSession::Saved } else { OwnSession::Unknown };
            let seed = state.session_key.clone().unwrap_or_else(by_host);
            IdTrial { dialer, protocol: dialer.options.protocol, seed, own_session }
        };
        self.tries_left = trial.keeps_ids_apart().await.ok().map(|is_safe| if is_safe { TRIES } else { 0 });
    }

    /// Runs for as long as the recording is connected.
    pub async fn watch(&mut self, shared: &Shared) -> Infallible {
        // A test that failed where the recording got in means that the broker takes no other client id.
        let tries_left = self.tries_left.get_or_insert(0);
        while *tries_left > 0 {
            shared.until(|state| (state.is_recording && state.session.is_subscribed()).then_some(())).await;
            *tries_left -= 1;
            read_values(shared, || *tries_left = TRIES).await.ok();
            sleep(RETRY).await;
        }
        std::future::pending().await
    }
}

async fn read_values(shared: &Shared, mut on_value: impl FnMut()) -> Result<()> {
    let (dialer, (owner, protocol, key)) = (&shared.dialer, {
        let state = shared.state.lock();
        (
            state.intake.owner.clone(),
            state.session.connack().protocol,
            format!("broker_dropped/{}", state.intake.name),
        )
    });
    let Some(owner) = owner else { return Ok(()) };
    let saved_key = key.clone();
    let mut last: Option<u64> =
        blocking(move |cancel| Ok(owner.notes(cancel)?.get(&saved_key).and_then(|text| text.parse().ok())))
            .await?;
    let mut connection = dialer.connect_with(&dialer.packet(&further_id(dialer), false), protocol).await?;
    connection.encoder.subscribe(1, &[TOPIC.to_owned()], OPTIONS)?;
    let keep_alive = connection
        .encoder
        .connack
        .keep_alive
        .filter(|seconds| *seconds > 0)
        .unwrap_or(dialer.options.keep_alive);
    let (pings, mut give_up_at) =
        (Duration::from_secs(keep_alive.into()) / 2, Some(Instant::now() + FIRST_VALUE));
    let mut ping_at = Instant::now() + pings;
    while give_up_at.is_none_or(|at| Instant::now() < at) {
        connection.flush().await?;
        match timeout_at(ping_at, connection.read_packet()).await {
            Err(_) => {
                connection.encoder.pingreq();
                ping_at = Instant::now() + pings;
            }
            Ok(packet) => match packet? {
                Packet::Publish(publish) => {
                    let count = str::from_utf8(&publish.message.payload)
                        .ok()
                        .and_then(|text| text.trim().parse().ok());
                    if let Some(count) = count {
                        note_count(shared, &key, last.replace(count), count);
                        give_up_at = None;
                        on_value();
                    }
                }
                Packet::SubAck(_, codes) if codes.iter().any(Result::is_err) => break,
                Packet::Disconnect { reason, .. } => bail!(ConnectError, "{reason}"),
                _ => {}
            },
        }
    }
    connection.close().await;
    Ok(())
}

fn note_count(shared: &Shared, key: &str, last: Option<u64>, count: u64) {
    // A restarted broker counts from zero.
    let rise = last.map_or(0, |last| count.checked_sub(last).unwrap_or(count));
    let intake = &mut shared.state.lock().intake;
    intake.counts.broker_dropped = Some(intake.counts.broker_dropped.unwrap_or(0).saturating_add(rise));
    with_queue(intake.owner.as_ref(), |mut queue| {
        if let Some(queue) = queue.as_deref_mut().filter(|_| last != Some(count)) {
            queue.note(key.to_owned(), count.to_string());
        }
        if rise > 0 {
            let detail = "broker-wide: they may have been for other subscribers";
            log(
                Level::Warning,
                format!("{}: the broker has dropped {rise} messages ({detail})", intake.name),
            );
            intake.event(EventKind::BrokerDropped, detail.into(), i64::try_from(rise).ok(), queue);
        }
    });
}
