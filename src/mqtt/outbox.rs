//! The sending half of a session: messages in order, within the broker's window.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::{HashMap, HashSet};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::subscriptions::FIRST_SUBSCRIPTION_ID;
use super::wire::{Ack, Protocol, Wire};
use crate::error::{Error, Result, error};
use crate::message::Message;

/// Messages are encoded only while less than this waits for the socket, so until then they can be withdrawn.
const BUFFERED: usize = 256 << 10;
/// MQTT 3.1.1 announces no window. Mosquitto drops QoS 2 messages beyond 20 in flight.
const WINDOWS: [usize; 3] = [usize::MAX, 4096, 16];

/// A replay's account of its messages.
#[derive(Default)]
pub struct Shipment {
    pub tally: Mutex<Tally>,
    pub changed: Condvar,
    /// What has not left yet never will.
    pub withdrawn: AtomicBool,
}

#[derive(Clone, Default, serde::Serialize)]
pub struct Tally {
    pub sent: u64,
    pub acknowledged: u64,
    pub refused: BTreeMap<String, u64>,
    pub resent: u64,
    pub unconfirmed: u64,
    /// The last message that was sent.
    pub last_seq: Option<i64>,
    /// Messages without an outcome.
    pub open: u64,
    /// The bytes of those that are still in memory.
    pub bytes: usize,
}

pub enum Receipt {
    /// Fails when the connection does, and is never sent again.
    Caller { answer: oneshot::Sender<Result<()>>, left: Arc<AtomicBool> },
    /// Is sent again after a reconnect.
    Shipment { shipment: Arc<Shipment>, seq: i64 },
}

pub struct Outgoing {
    pub message: Message,
    receipt: Receipt,
    attempts: u8,
    received: bool,
}

impl Tally {
    /// A `seq` of zero is no place to resume from.
    pub fn count_sent(&mut self, seq: i64) {
        self.sent += 1;
        self.last_seq = Some(seq).filter(|seq| *seq > 0).or(self.last_seq);
    }
}

impl Shipment {
    fn update(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = self.tally.lock();
        change(&mut tally);
        if tally.open == 0
            || tally.bytes == 0
            || tally.sent.wrapping_add(tally.acknowledged).is_multiple_of(256)
        {
            self.changed.notify_all();
        }
    }
}

impl Outgoing {
    pub fn new(message: Message, receipt: Receipt) -> Self {
        if let Receipt::Shipment { shipment, .. } = &receipt {
            let mut tally = shipment.tally.lock();
            (tally.open, tally.bytes) = (tally.open + 1, tally.bytes + message.size());
        }
        Self { message, receipt, attempts: 0, received: false }
    }

    fn is_withdrawn(&self) -> bool {
        match &self.receipt {
            Receipt::Caller { answer, .. } => answer.is_closed(),
            Receipt::Shipment { shipment, .. } => shipment.withdrawn.load(Ordering::Relaxed),
        }
    }

    fn leave(&mut self) {
        self.attempts += 1;
        match &self.receipt {
            Receipt::Caller { left, .. } => left.store(true, Ordering::Relaxed),
            Receipt::Shipment { shipment, .. } if self.attempts > 1 => {
                shipment.update(|tally| tally.resent += 1)
            }
            Receipt::Shipment { shipment, seq } => shipment.update(|tally| {
                tally.count_sent(*seq);
                tally.bytes -= if self.message.qos == 0 { self.message.size() } else { 0 };
            }),
        }
    }

    /// `None` for a message that was withdrawn.
    pub fn settle(self, outcome: Option<Result<()>>) {
        match self.receipt {
            Receipt::Caller { answer, .. } => _ = outcome.map(|outcome| answer.send(outcome)),
            Receipt::Shipment { shipment, .. } => shipment.update(|tally| {
                (tally.open, tally.bytes) = (tally.open - 1, tally.bytes - self.message.size());
                match outcome {
                    Some(Ok(())) => tally.acknowledged += 1,
                    Some(Err(error)) if !error.maybe_delivered => {
                        // A broker's reasons may each be different.
                        let known = tally.refused.len() < 20 || tally.refused.contains_key(&error.message);
                        *tally
                            .refused
                            .entry(if known { error.message } else { "other reasons".into() })
                            .or_default() += 1;
                    }
                    _ => tally.unconfirmed += u64::from(self.attempts > 0),
                }
            }),
        }
    }
}

/// What happened to one of our messages.
pub enum Step<'a> {
    Left(&'a Message),
    Taken(&'a Message),
    Refused(&'a Message),
}

#[derive(Default)]
pub struct Outbox {
    queue: VecDeque<Outgoing>,
    /// By packet id, with the order of sending.
    in_flight: HashMap<u16, (u64, Outgoing)>,
    exactly_once: usize,
    sent: u64,
    last_id: u16,
    /// QoS 2 ids of failed messages that the broker may hold. Releasing one would deliver it late.
    tainted: HashSet<u16>,
    /// A replay's QoS 0 messages, counted by the ping whose answer will confirm them.
    unconfirmed: VecDeque<(u64, Arc<Shipment>, u64)>,
}

impl Outbox {
    /// A random `first_id` steers clear of ids that an earlier process left tainted.
    pub fn new(first_id: u16) -> Self {
        Self { last_id: first_id, ..Self::default() }
    }

    pub fn push(&mut self, outgoing: Outgoing) {
        self.queue.push_back(outgoing);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    pub fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn wants_ping(&self, next_ping: u64) -> bool {
        self.unconfirmed.back().is_some_and(|(ping, ..)| *ping == next_ping)
    }

    fn may_send(&self, qos: u8, wire: &Wire) -> bool {
        let announced = wire.limits.receive_maximum.map_or(usize::MAX, usize::from);
        let window = if wire.limits.protocol == Protocol::V3 {
            WINDOWS[usize::from(qos)]
        } else {
            announced.min(WINDOWS[1])
        };
        // Some brokers deliver QoS 2 only on release, and a lower QoS would overtake it.
        wire.bytes.len() < BUFFERED
            && (qos == 2 || self.exactly_once == 0)
            && (qos == 0 || self.in_flight.len() < window)
    }

    fn free_id(&mut self) -> u16 {
        if self.tainted.len() > 30_000 {
            self.tainted.clear();
        }
        loop {
            self.last_id = self.last_id % (FIRST_SUBSCRIPTION_ID - 1) + 1;
            if !self.in_flight.contains_key(&self.last_id) && !self.tainted.contains(&self.last_id) {
                return self.last_id;
            }
        }
    }

    pub fn pump(&mut self, wire: &mut Wire, next_ping: u64, note: &mut impl FnMut(Step)) {
        while let Some(next) = self.queue.front() {
            let withdrawn = next.is_withdrawn();
            if !withdrawn && !self.may_send(next.message.qos, wire) {
                break;
            }
            let Some(mut outgoing) = self.queue.pop_front() else { break };
            let id = if outgoing.message.qos == 0 { 0 } else { self.free_id() };
            if withdrawn {
                outgoing.settle(None);
            } else if let Err(error) = wire.publish(&outgoing.message, id) {
                outgoing.settle(Some(Err(error)));
            } else {
                outgoing.leave();
                note(Step::Left(&outgoing.message));
                self.track(id, outgoing, next_ping, note);
            }
        }
    }

    fn track(&mut self, id: u16, outgoing: Outgoing, next_ping: u64, note: &mut impl FnMut(Step)) {
        if outgoing.message.qos > 0 {
            self.sent += 1;
            self.exactly_once += usize::from(outgoing.message.qos == 2);
            self.in_flight.insert(id, (self.sent, outgoing));
            return;
        }
        note(Step::Taken(&outgoing.message));
        match (outgoing.receipt, self.unconfirmed.back_mut()) {
            (Receipt::Caller { answer, .. }, _) => _ = answer.send(Ok(())),
            (Receipt::Shipment { shipment, .. }, Some((ping, last, count)))
                if *ping == next_ping && Arc::ptr_eq(last, &shipment) =>
            {
                *count += 1;
            }
            (Receipt::Shipment { shipment, .. }, _) => self.unconfirmed.push_back((next_ping, shipment, 1)),
        }
    }

    pub fn confirm(&mut self, answered_ping: u64) {
        while let Some((_, shipment, count)) =
            self.unconfirmed.pop_front_if(|(ping, ..)| *ping <= answered_ping)
        {
            shipment.update(|tally| tally.open -= count);
        }
    }

    pub fn answer(
        &mut self,
        ack: Ack,
        id: u16,
        refusal: Option<String>,
        wire: &mut Wire,
        note: &mut impl FnMut(Step),
    ) {
        let Some((_, outgoing)) = self.in_flight.get_mut(&id) else { return };
        if refusal.is_some() {
            note(Step::Refused(&outgoing.message));
        } else if !std::mem::replace(&mut outgoing.received, true) {
            note(Step::Taken(&outgoing.message));
        }
        if ack == Ack::Receive && refusal.is_none() {
            Wire::ack(&mut wire.bytes, Ack::Release, id);
        } else if let Some((_, outgoing)) = self.in_flight.remove(&id) {
            self.exactly_once -= usize::from(outgoing.message.qos == 2);
            let refused = |reason| Err(error!(PublishError, "the broker refused it: {reason}"));
            outgoing.settle(Some(refusal.map_or(Ok(()), refused)));
        }
    }

    /// The connection is gone. With `for_good`, so is what had not left.
    pub fn cut(&mut self, cause: &Error, for_good: bool) {
        let mut in_flight: Vec<_> = self.in_flight.drain().collect();
        in_flight.sort_by_key(|(_, (order, _))| std::cmp::Reverse(*order));
        self.exactly_once = 0;
        for (id, (_, outgoing)) in in_flight {
            self.tainted.extend((outgoing.message.qos == 2).then_some(id));
            // A message over which the broker keeps closing the connection must not block the rest.
            if matches!(outgoing.receipt, Receipt::Shipment { .. }) && !for_good && outgoing.attempts < 8 {
                self.queue.push_front(outgoing);
            } else {
                let error =
                    error!(PublishError, "the connection was lost before the broker answered ({cause})");
                outgoing.settle(Some(Err(Error { maybe_delivered: true, ..error })));
            }
        }
        for (_, shipment, count) in self.unconfirmed.drain(..) {
            shipment.update(|tally| {
                (tally.open, tally.unconfirmed) = (tally.open - count, tally.unconfirmed + count)
            });
        }
        while let Some(outgoing) = self.queue.pop_front_if(|_| for_good) {
            let is_shipped = matches!(outgoing.receipt, Receipt::Shipment { .. });
            outgoing.settle((!is_shipped).then(|| Err(cause.clone())));
        }
    }

    /// While offline, nothing else clears out what was given up.
    pub fn drop_withdrawn(&mut self) {
        let (withdrawn, kept): (VecDeque<_>, _) = self.queue.drain(..).partition(Outgoing::is_withdrawn);
        self.queue = kept;
        withdrawn.into_iter().for_each(|outgoing| outgoing.settle(None));
    }
}
