//! What real brokers do, each as a switch. `docs/brokers.md` says which broker does what.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mqtt5 {
    Spoken,
    Refused,
    Unanswered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PacketIds {
    CountUp,
    RestartAtEachConnection,
    LowestFree,
}

/// What happens to a publish or a subscription that the ACL forbids.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    Answer,
    Ignore,
    HangUp,
}

#[derive(Clone, Debug)]
pub struct Habits {
    pub mqtt_5: Mqtt5,
    /// Messages in flight to us. Mosquitto 2.0.11 overshoots its own, which is as if there were none.
    pub window: usize,
    /// Beyond it, messages are dropped. A retained snapshot counts too.
    pub queue_limit: usize,
    pub packet_ids: PacketIds,
    /// Below 2, it also hangs up on a PUBREL.
    pub max_qos: u8,
    /// AWS IoT does not answer a SUBSCRIBE at QoS 2.
    pub ignores_subscribe_at_qos_2: bool,
    /// Our QoS 2 messages are forwarded at their PUBREL, and count against a quota of 20 until then.
    pub forwards_at_pubrel: bool,
    pub forwards_illegal_topics: bool,
    /// Time from a message being due to its being sent, in which a ping is answered first.
    pub delivery_delay: Duration,
    pub snapshot_for_wildcards: bool,
    /// Only together with a backlog that comes at once, as on Aedes. Otherwise nothing tells it from a snapshot.
    pub retain_flag_on_backlog: bool,
    pub dup_flag_on_resends: bool,
    pub doubles_qos_2: bool,
    /// Now and then an exchange ends at its PUBREC.
    pub skips_pubrels: bool,
    pub republishes_released_after_restart: bool,
    pub keeps_sessions_across_restarts: bool,
    pub session_lasts: Duration,
    pub copy_per_subscription: bool,
    pub shared_subscriptions: bool,
    pub refuses_publish: Refusal,
    pub refuses_subscribe: Refusal,
}

impl Habits {
    pub fn random(rng: &mut Rng) -> Self {
        let max_qos = if rng.u8(..4) == 0 { 1 } else { 2 };
        let mut one_in = |count| rng.u8(..count) == 0;
        let switches = [8, 2, 4, 4, 2, 5, 8, 4, 2, 2, 3, 6, 4].map(&mut one_in);
        let refusals = [Refusal::Answer, Refusal::Ignore, Refusal::HangUp];
        let packet_ids =
            pick(rng, &[PacketIds::CountUp, PacketIds::RestartAtEachConnection, PacketIds::LowestFree]);
        let (window, delay) = (pick(rng, &[1, 10, 20, usize::MAX]), pick(rng, &[0, 0, 0, 2, 100]));
        let mqtt_5 =
            pick(rng, &[Mqtt5::Spoken, Mqtt5::Spoken, Mqtt5::Spoken, Mqtt5::Refused, Mqtt5::Unanswered]);
        Self {
            mqtt_5,
            window,
            queue_limit: usize::MAX,
            packet_ids,
            max_qos,
            ignores_subscribe_at_qos_2: switches[0] && max_qos == 1 && mqtt_5 != Mqtt5::Spoken,
            forwards_at_pubrel: switches[1],
            forwards_illegal_topics: switches[2],
            delivery_delay: Duration::from_millis(delay),
            snapshot_for_wildcards: !switches[3],
            retain_flag_on_backlog: switches[4] && window == usize::MAX && delay < 100,
            dup_flag_on_resends: !switches[5],
            doubles_qos_2: switches[6],
            skips_pubrels: switches[12] && packet_ids == PacketIds::CountUp,
            republishes_released_after_restart: switches[7],
            keeps_sessions_across_restarts: switches[8],
            copy_per_subscription: switches[9],
            shared_subscriptions: !switches[10],
            session_lasts: Duration::from_secs(if switches[11] { 2 } else { 86_400 }),
            refuses_publish: pick(rng, &refusals),
            refuses_subscribe: pick(rng, &refusals),
        }
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}
