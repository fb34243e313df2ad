//! A model broker with one client, the recorder.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use model::topic;
use mqttstash_session::codec::Ack;
use mqttstash_session::{ConnAck, Protocol};

use crate::habits::{Habits, PacketIds, Refusal};
use crate::ledger::Ledger;
use crate::wire::{Content, FromClient, Subscription, ToClient};

/// The ACL forbids publishing to and subscribing to this topic.
pub const FORBIDDEN: &str = "forbidden";
const QOS_2_QUOTA: usize = 20;

#[derive(Clone)]
struct Delivery {
    content: Content,
    qos: u8,
    retain: bool,
    subscription_ids: Vec<usize>,
    /// `None` for what needs no row of its own: a snapshot, or a message that cannot be stored.
    serial: Option<usize>,
    due: Instant,
}

struct InFlight {
    id: u16,
    delivery: Delivery,
    is_released: bool,
}

#[derive(Default)]
pub struct Session {
    is_persistent: bool,
    pub subscriptions: Vec<Subscription>,
    queue: VecDeque<Delivery>,
    in_flight: Vec<InFlight>,
    last_id: u16,
    /// The client's QoS 2 messages that wait for their PUBREL, unless they were forwarded at once.
    pub unreleased: BTreeMap<u16, Option<Content>>,
}

pub struct Broker {
    pub habits: Habits,
    pub session: Option<Session>,
    pub retained: BTreeMap<bytes::Bytes, (Content, u8)>,
    /// The connection's version, or since when there is none.
    connection: Result<Protocol, Instant>,
    pub outgoing: Vec<ToClient>,
    serial: usize,
    pub has_lost_a_session: bool,
    pub has_republished: bool,
    /// Live messages that the queue had no room for.
    pub dropped: usize,
    /// The filters to whose topics no message with the retain flag has gone since they were new, and those topics.
    new_filters: Vec<(String, Vec<bytes::Bytes>)>,
}

fn matches(subscription: &Subscription, topic: &[u8], habits: &Habits) -> bool {
    let filter = if habits.shared_subscriptions {
        topic::unshared(&subscription.filter)
    } else {
        &subscription.filter
    };
    topic::matches(filter.as_bytes(), topic)
}

impl Broker {
    pub fn new(habits: Habits, now: Instant) -> Self {
        Self {
            habits,
            session: None,
            retained: BTreeMap::new(),
            connection: Err(now),
            outgoing: Vec::new(),
            serial: 0,
            has_lost_a_session: false,
            has_republished: false,
            dropped: 0,
            new_filters: Vec::new(),
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_ok()
    }

    pub fn is_drained(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.queue.is_empty() && session.in_flight.is_empty())
    }

    pub fn next_due(&self) -> Option<Instant> {
        Some(self.session.as_ref()?.queue.front()?.due)
    }

    fn lose_session(&mut self) {
        self.has_lost_a_session |= self.session.take().is_some();
    }

    pub fn connect(&mut self, protocol: Protocol, is_persistent: bool, now: Instant) -> ConnAck {
        self.disconnect(now);
        if !is_persistent || self.connection.is_err_and(|since| now > since + self.habits.session_lasts) {
            self.lose_session();
        }
        let mut connack = ConnAck::new(protocol, self.session.is_some());
        if protocol == Protocol::V5 {
            (connack.max_qos, connack.receive_maximum) = (self.habits.max_qos, Some(QOS_2_QUOTA as u16));
            connack.shared_subscriptions_available = self.habits.shared_subscriptions;
        }
        self.connection = Ok(protocol);
        let session = self.session.get_or_insert_default();
        session.is_persistent = is_persistent;
        if self.habits.packet_ids == PacketIds::RestartAtEachConnection {
            session.last_id = 0;
        }
        for InFlight { id, delivery, is_released } in &session.in_flight {
            self.outgoing.push(match is_released {
                true => ToClient::Ack(Ack::PubRel, *id, 0),
                false => packet(delivery.clone(), *id, self.habits.dup_flag_on_resends),
            });
        }
        session.queue.iter_mut().for_each(|delivery| delivery.due = now + self.habits.delivery_delay);
        connack
    }

    pub fn disconnect(&mut self, now: Instant) {
        if self.is_connected() {
            self.connection = Err(now);
        }
        self.new_filters.clear();
        self.session.iter_mut().for_each(|session| session.queue.retain(|delivery| delivery.qos > 0));
        if self.session.as_ref().is_some_and(|session| !session.is_persistent) {
            self.lose_session();
        }
    }

    pub fn restart(&mut self, now: Instant) {
        self.disconnect(now);
        if !self.habits.keeps_sessions_across_restarts {
            self.retained.clear();
            return self.lose_session();
        }
        for exchange in self.session.iter_mut().flat_map(|session| &mut session.in_flight) {
            if self.habits.republishes_released_after_restart {
                self.has_republished |= std::mem::take(&mut exchange.is_released);
            }
        }
    }

    /// Returns how many deliveries the client is to get, and how many of them it can tell to be copies.
    pub fn publish(
        &mut self,
        content: &Content,
        qos: u8,
        retain: bool,
        is_own: bool,
        now: Instant,
    ) -> (usize, usize) {
        self.serial += 1;
        if retain {
            self.retained.insert(content.topic.clone(), (content.clone(), qos));
        }
        let (habits, is_connected) = (&self.habits, self.is_connected());
        let Some(session) = &mut self.session else { return (0, 0) };
        let wants = |subscription: &&Subscription| {
            matches(subscription, &content.topic, habits) && !(is_own && subscription.no_local)
        };
        let matching: Vec<&Subscription> = session.subscriptions.iter().filter(wants).collect();
        // The first flagged message under a new subscription is the broker's retained value at that moment. It
        // would have been the snapshot, had the SUBSCRIBE come an instant later.
        let mut first_under = 0;
        for (filter, seen) in self.new_filters.iter_mut().filter(|_| retain) {
            if matching.iter().any(|subscription| subscription.filter == *filter)
                && !seen.contains(&content.topic)
            {
                seen.push(content.topic.clone());
                first_under += 1;
            }
        }
        let serial = Some(self.serial)
            .filter(|_| str::from_utf8(&content.topic).is_ok() && first_under < matching.len());
        let groups = matching.chunks(if habits.copy_per_subscription { 1 } else { usize::MAX });
        let (copies, identified) =
            (groups.len(), matching.iter().all(|subscription| subscription.id.is_some()));
        let has_room = session.queue.len() + copies <= habits.queue_limit;
        for group in groups {
            let delivery = Delivery {
                content: content.clone(),
                qos: group.iter().map(|subscription| subscription.qos).max().unwrap().min(qos),
                retain: retain
                    && (group[0].retain_as_published || (habits.retain_flag_on_backlog && !is_connected)),
                subscription_ids: group.iter().filter_map(|subscription| subscription.id).collect(),
                serial,
                due: now + habits.delivery_delay,
            };
            self.dropped += usize::from(!has_room && delivery.qos > 0);
            session.queue.extend((has_room && (is_connected || delivery.qos > 0)).then_some(delivery));
        }
        (copies, if identified { copies.saturating_sub(1) } else { 0 })
    }

    /// What a new subscription to these filters is sent.
    pub fn snapshot(&self, filters: &[String]) -> Vec<(Content, u8)> {
        let sends = |filter: &&String| self.habits.snapshot_for_wildcards || !filter.contains(['+', '#']);
        let is_matched = |topic: &[u8]| {
            filters.iter().filter(sends).any(|filter| topic::matches(filter.as_bytes(), topic))
        };
        self.retained.values().filter(|(content, _)| is_matched(&content.topic)).cloned().collect()
    }

    /// Sends what is due and fits the window.
    pub fn deliver(&mut self, now: Instant) {
        let Some(session) = self.session.as_mut().filter(|_| self.connection.is_ok()) else { return };
        let may_leave = |next: &Delivery, in_flight: usize| {
            next.due <= now && (next.qos == 0 || in_flight < self.habits.window)
        };
        while let Some(delivery) = session.queue.pop_front_if(|next| may_leave(next, session.in_flight.len()))
        {
            let first = if self.habits.packet_ids == PacketIds::LowestFree { 1 } else { session.last_id + 1 };
            let id = (first..).find(|id| session.in_flight.iter().all(|other| other.id != *id)).unwrap();
            self.outgoing.push(packet(delivery.clone(), id, false));
            if delivery.qos > 0 {
                session.last_id = id;
                session.in_flight.push(InFlight { id, delivery, is_released: false });
            }
        }
    }

    /// `durable` is how many rows were durable when the client wrote the packet.
    pub fn handle(&mut self, packet: FromClient, durable: usize, ledger: &mut Ledger, now: Instant) {
        let Some(session) = &mut self.session else { return };
        match packet {
            FromClient::Publish { content, qos, id } => self.take_publish(content, qos, id, ledger, now),
            FromClient::Ack(Ack::PubRel, _) if self.habits.max_qos < 2 => self.disconnect(now),
            FromClient::Ack(Ack::PubRel, id) => {
                let content = session.unreleased.remove(&id).flatten();
                content.iter().for_each(|content| self.forward(content, 2, ledger, now));
                self.outgoing.push(ToClient::Ack(Ack::PubComp, id, 0));
            }
            FromClient::Ack(kind, id) => {
                let Some(index) = session.in_flight.iter().position(|exchange| exchange.id == id) else {
                    return;
                };
                // A message is the broker's to keep until its last copy is acknowledged.
                let unacknowledged =
                    session.in_flight.iter().filter(|other| other.id != id && !other.is_released);
                let mut others = unacknowledged.map(|other| &other.delivery).chain(&session.queue);
                let serial = session.in_flight[index]
                    .delivery
                    .serial
                    .filter(|serial| others.all(|other| other.serial != Some(*serial)));
                let InFlight { delivery, is_released, .. } = &mut session.in_flight[index];
                assert_eq!(delivery.qos, if kind == Ack::PubAck { 1 } else { 2 }, "{kind:?} for id {id}");
                serial
                    .into_iter()
                    .for_each(|serial| ledger.check_acknowledgement(&delivery.content, serial, durable));
                if kind == Ack::PubRec && !(self.habits.skips_pubrels && id % 7 == 0) {
                    *is_released = true;
                    self.outgoing.push(ToClient::Ack(Ack::PubRel, id, 0));
                } else {
                    session.in_flight.remove(index);
                }
            }
            FromClient::Subscribe(id, subscriptions) => self.subscribe(id, subscriptions, now),
            FromClient::Unsubscribe(id, filters) => {
                session.subscriptions.retain(|subscription| !filters.contains(&subscription.filter));
                self.outgoing.push(ToClient::UnsubAck(id, filters.len()));
            }
            FromClient::PingReq => self.outgoing.push(ToClient::PingResp),
            FromClient::Disconnect => self.disconnect(now),
        }
        self.deliver(now);
    }

    fn forward(&mut self, content: &Content, qos: u8, ledger: &mut Ledger, now: Instant) {
        *ledger.forwarded.entry(content.clone()).or_default() += 1;
        self.publish(content, qos, false, true, now);
    }

    fn take_publish(&mut self, content: Content, qos: u8, id: u16, ledger: &mut Ledger, now: Instant) {
        let is_forbidden = content.topic.ends_with(FORBIDDEN.as_bytes());
        if qos > self.habits.max_qos || (is_forbidden && self.habits.refuses_publish == Refusal::HangUp) {
            return self.disconnect(now);
        }
        let unreleased = &mut self.session.as_mut().unwrap().unreleased;
        let is_new =
            !is_forbidden && (qos < 2 || (!unreleased.contains_key(&id) && unreleased.len() < QOS_2_QUOTA));
        let is_held = qos == 2 && self.habits.forwards_at_pubrel;
        if is_new && qos == 2 {
            unreleased.insert(id, is_held.then(|| content.clone()));
        }
        if is_new && !is_held {
            self.forward(&content, qos, ledger, now);
        }
        let reason = if is_forbidden && self.habits.refuses_publish == Refusal::Answer { 0x87 } else { 0 };
        self.outgoing.extend(
            (qos > 0).then(|| ToClient::Ack(if qos == 1 { Ack::PubAck } else { Ack::PubRec }, id, reason)),
        );
    }

    fn subscribe(&mut self, id: u16, subscriptions: Vec<Subscription>, now: Instant) {
        let is_forbidden = |subscription: &Subscription| subscription.filter.ends_with(FORBIDDEN);
        match self.habits.refuses_subscribe {
            _ if self.habits.ignores_subscribe_at_qos_2 && subscriptions[0].qos == 2 => return,
            Refusal::HangUp if subscriptions.iter().any(is_forbidden) => return self.disconnect(now),
            Refusal::Ignore if subscriptions.iter().any(is_forbidden) => return,
            _ => {}
        }
        let code = |subscription: &Subscription| {
            if is_forbidden(subscription) { 0x80 } else { subscription.qos.min(self.habits.max_qos) }
        };
        self.outgoing.push(ToClient::SubAck(id, subscriptions.iter().map(code).collect()));
        for mut subscription in subscriptions.into_iter().filter(|subscription| !is_forbidden(subscription)) {
            subscription.qos = subscription.qos.min(self.habits.max_qos);
            let mut snapshot = self.snapshot(std::slice::from_ref(&subscription.filter));
            snapshot.retain(|_| subscription.send_retained);
            let session = self.session.as_mut().unwrap();
            if session.subscriptions.iter().all(|other| other.filter != subscription.filter) {
                let seen = snapshot.iter().map(|(content, _)| content.topic.clone()).collect();
                self.new_filters.push((subscription.filter.clone(), seen));
            }
            for (content, qos) in snapshot {
                let (qos, subscription_ids) =
                    (qos.min(subscription.qos), subscription.id.into_iter().collect());
                let delivery =
                    Delivery { content, qos, retain: true, subscription_ids, serial: None, due: now };
                session.queue.extend((session.queue.len() < self.habits.queue_limit).then_some(delivery));
            }
            session.subscriptions.retain(|other| other.filter != subscription.filter);
            session.subscriptions.push(subscription);
        }
    }
}

fn packet(Delivery { content, qos, retain, subscription_ids, .. }: Delivery, id: u16, dup: bool) -> ToClient {
    ToClient::Publish { content, qos, id, retain, dup, subscription_ids }
}
