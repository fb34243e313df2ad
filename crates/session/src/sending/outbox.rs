//! The queue of our messages, and those in flight.

use std::collections::VecDeque;
use std::time::Instant;

use foldhash::HashMap;
use model::error::{Error, error};
use model::message::Message;

use super::echoes::Echoes;
use super::sweep::{SWEPT_IDS, Sweep};
use super::{Outcome, Receipt, Retry};
use crate::codec::{Ack, Encoder, Refusal};
use crate::subscribing::FIRST_SUBSCRIBE_ID;
use crate::workarounds::MOSQUITTO_QOS_2_WINDOW;
use crate::{Protocol, Sink};

/// Messages are encoded only while less than this waits for the socket, so until then they can be withdrawn.
const BUFFERED: usize = 256 << 10;
const LARGEST_WINDOW: usize = 4096;
/// Some brokers refuse a message by hanging up. One that was first in line for so many is given up.
const MOST_HANG_UPS: u8 = 5;
/// One that was in flight at so many waits for all before it, so that a refused message cannot take others with it.
const CUTS_TO_WAIT: u8 = 2;

struct Outgoing<R> {
    message: Message,
    receipt: R,
    /// Its place in the order of sending, once it has left.
    number: Option<u64>,
    awaits_echo: bool,
    has_pubrec: bool,
    /// Its id was not swept, so the broker may take it for an earlier message.
    is_unswept: bool,
    /// Its row has been handed over, or left to its echo.
    is_taken: bool,
    /// The connections that ended while it was in flight, and while it was the oldest in flight.
    cuts: u8,
    hang_ups: u8,
}

pub struct Outbox<R> {
    is_persistent: bool,
    queue: VecDeque<Outgoing<R>>,
    in_flight: HashMap<u16, Outgoing<R>>,
    qos_2_in_flight: usize,
    sent: u64,
    last_id: u16,
    last_qos_2_id: u16,
    /// QoS 0 messages, each with the ping whose answer confirms it.
    unconfirmed: VecDeque<(u64, R)>,
    /// On this connection. The broker may then object to a message that is not in flight.
    has_sent_qos_0: bool,
    echoes: Echoes,
    pub sweep: Sweep,
}

impl<R: Receipt> Outgoing<R> {
    fn give_up(self, cause: Error, echoes: &mut Echoes) {
        self.number.and_then(|number| echoes.remove(number));
        self.receipt.settle(if self.number.is_some() {
            Outcome::Unconfirmed(cause)
        } else {
            Outcome::Unsent(cause)
        });
    }

    fn note_taken(&mut self, echoes: &mut Echoes, now: Instant, sink: &mut impl Sink) {
        match (std::mem::replace(&mut self.is_taken, true), self.number) {
            (true, _) => {}
            (false, Some(number)) if self.awaits_echo => echoes.note_taken(number, now),
            (false, _) => sink.published(self.message.clone()),
        }
    }
}

fn withdrawn() -> Error {
    error!(PublishError, "it was withdrawn")
}

fn unanswered(cause: &Error) -> Error {
    error!(PublishError, "the connection was lost before the broker answered ({cause})")
}

fn refused(Refusal { reason, is_final }: Refusal) -> Outcome {
    let error = error!(PublishError, "the broker refused it: {reason}");
    if is_final { Outcome::Refused(error) } else { Outcome::Declined(error) }
}

impl<R: Receipt> Outbox<R> {
    pub fn new(is_persistent: bool, has_published_qos_2: bool) -> Self {
        Self {
            is_persistent,
            queue: VecDeque::new(),
            in_flight: HashMap::default(),
            qos_2_in_flight: 0,
            sent: 0,
            last_id: 0,
            last_qos_2_id: 0,
            unconfirmed: VecDeque::new(),
            has_sent_qos_0: false,
            echoes: Echoes::default(),
            sweep: Sweep::new(has_published_qos_2),
        }
    }

    /// Carries on with the messages that another session had not delivered.
    pub fn inherit(&mut self, mut other: Self) {
        other.requeue_in_flight(&error!(ConnectError, "the session was replaced"));
        (self.queue, self.sent, self.echoes) = (other.queue, other.sent, other.echoes);
    }

    pub fn push(&mut self, message: Message, receipt: R) {
        let (awaits_echo, has_pubrec, is_unswept, is_taken) = (false, false, false, false);
        self.queue.push_back(Outgoing {
            message,
            receipt,
            number: None,
            awaits_echo,
            has_pubrec,
            is_unswept,
            is_taken,
            cuts: 0,
            hang_ups: 0,
        });
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_empty()
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn oldest_in_flight(&self) -> Option<&Message> {
        self.in_flight.values().min_by_key(|outgoing| outgoing.number).map(|outgoing| &outgoing.message)
    }

    /// The number of the oldest message in flight that holds something up. A single publish has its own timeout.
    pub fn oldest_awaited(&self) -> Option<u64> {
        let holds_up = |outgoing: &&Outgoing<R>| outgoing.receipt.needs_confirmation() || self.has_queued();
        self.in_flight.values().filter(holds_up).filter_map(|outgoing| outgoing.number).min()
    }

    /// The broker has disconnected for a fault in one of our messages. That refuses one only if no other can be meant.
    pub fn blame(&mut self, reason: String) {
        if let [id] = self.ids_in_order()[..]
            && !self.has_sent_qos_0
            && !self.in_flight[&id].has_pubrec
            && let Some(outgoing) = self.remove_in_flight(id)
        {
            outgoing.number.and_then(|number| self.echoes.remove(number));
            outgoing.receipt.settle(refused(Refusal { reason, is_final: true }));
        }
    }

    pub fn awaits_confirmation_by(&self, ping: u64) -> bool {
        self.unconfirmed.back().is_some_and(|(awaited, _)| *awaited == ping)
    }

    /// How many messages have left.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether one of the first `count` messages still waits for its echo, and so has no row yet.
    pub fn awaits_echo_among(&self, count: u64) -> bool {
        self.echoes.oldest().is_some_and(|oldest| oldest < count)
    }

    pub fn echo_deadline(&self) -> Option<Instant> {
        self.echoes.deadline()
    }

    pub fn claim_echo(&mut self, delivery: &Message, now: Instant) -> Option<Message> {
        self.echoes.claim(delivery, now)
    }

    fn ids_in_order(&self) -> Vec<u16> {
        let mut ids: Vec<u16> = self.in_flight.keys().copied().collect();
        ids.sort_by_key(|id| self.in_flight[id].number);
        ids
    }

    fn remove_in_flight(&mut self, id: u16) -> Option<Outgoing<R>> {
        self.in_flight
            .remove(&id)
            .inspect(|outgoing| self.qos_2_in_flight -= usize::from(outgoing.message.qos == 2))
    }

    /// Goes on with the exchanges that the last connection left open.
    pub fn connected(&mut self, is_resumed: bool, encoder: &mut Encoder) {
        self.has_sent_qos_0 = false;
        self.drop_withdrawn();
        self.sweep.connected(is_resumed && encoder.connack.max_qos == 2);
        if !is_resumed {
            return self.requeue_in_flight(&error!(ConnectError, "the broker has lost the session"));
        }
        for id in self.ids_in_order() {
            let Some(outgoing) = self.in_flight.get_mut(&id) else { continue };
            if outgoing.has_pubrec {
                encoder.ack(Ack::PubRel, id);
            } else if let Err(error) = encoder.publish(&outgoing.message, id, true) {
                self.remove_in_flight(id)
                    .into_iter()
                    .for_each(|outgoing| outgoing.give_up(error.clone(), &mut self.echoes));
            } else if outgoing.message.qos == 1 {
                outgoing.receipt.sent(true);
            }
        }
    }

    /// Without the session, what was in flight can only be sent as a new message.
    fn requeue_in_flight(&mut self, cause: &Error) {
        for id in self.ids_in_order().into_iter().rev() {
            match self.remove_in_flight(id) {
                Some(outgoing) if outgoing.receipt.retry() == Retry::Always => {
                    self.queue.push_front(Outgoing { has_pubrec: false, ..outgoing });
                }
                outgoing => outgoing
                    .into_iter()
                    .for_each(|outgoing| outgoing.give_up(unanswered(cause), &mut self.echoes)),
            }
        }
    }

    pub fn disconnected(&mut self, cause: &Error, sink: &mut impl Sink) {
        self.sweep.disconnected();
        self.echoes.drain_taken().into_iter().for_each(|message| sink.published(message));
        for (_, receipt) in self.unconfirmed.drain(..) {
            receipt.settle(Outcome::Unconfirmed(unanswered(cause)));
        }
        for (place, id) in self.ids_in_order().into_iter().enumerate() {
            let Some(outgoing) = self.in_flight.get_mut(&id) else { continue };
            outgoing.cuts = outgoing.cuts.saturating_add(1);
            outgoing.hang_ups += u8::from(place == 0);
            let may_retry = match outgoing.receipt.retry() {
                Retry::Never => false,
                Retry::ExactlyOnce => self.is_persistent && outgoing.message.qos == 2,
                Retry::Always => true,
            };
            if !may_retry || outgoing.hang_ups >= MOST_HANG_UPS {
                self.remove_in_flight(id)
                    .into_iter()
                    .for_each(|outgoing| outgoing.give_up(unanswered(cause), &mut self.echoes));
            }
        }
        if !self.is_persistent {
            self.requeue_in_flight(cause);
        }
    }

    /// There will be no other connection.
    pub fn end(&mut self, cause: &Error) {
        self.requeue_in_flight(cause);
        self.queue.drain(..).for_each(|outgoing| outgoing.give_up(cause.clone(), &mut self.echoes));
    }

    /// Settles the withdrawn messages that have not left yet.
    pub fn drop_withdrawn_from_queue(&mut self) {
        let (gone, kept): (VecDeque<_>, _) =
            self.queue.drain(..).partition(|outgoing| outgoing.receipt.is_withdrawn());
        self.queue = kept;
        gone.into_iter().for_each(|outgoing| outgoing.give_up(withdrawn(), &mut self.echoes));
    }

    /// Settles all withdrawn messages. Only between connections, where the next sweep finishes their exchanges.
    pub fn drop_withdrawn(&mut self) {
        self.drop_withdrawn_from_queue();
        for id in self.ids_in_order() {
            if self.in_flight[&id].receipt.is_withdrawn() {
                self.remove_in_flight(id)
                    .into_iter()
                    .for_each(|outgoing| outgoing.give_up(withdrawn(), &mut self.echoes));
            }
        }
    }

    /// Says whether the sweep has begun, which `next_ping` must follow at once.
    pub fn start_sweep(&mut self, encoder: &mut Encoder, next_ping: u64) -> bool {
        let is_about_to_publish = self.queue.front().is_some_and(|next| next.message.qos == 2);
        let has_begun = self.sweep.start(is_about_to_publish, next_ping);
        for id in SWEPT_IDS.filter(|id| has_begun && !self.in_flight.contains_key(id)) {
            encoder.ack(Ack::PubRel, id);
        }
        has_begun
    }

    fn uses_swept_ids(&self, qos: u8) -> bool {
        qos == 2 && self.is_persistent
    }

    fn may_send(&self, qos: u8, encoder: &Encoder) -> bool {
        let window = match encoder.connack.receive_maximum {
            None if qos == 2 && encoder.connack.protocol == Protocol::V3 => MOSQUITTO_QOS_2_WINDOW,
            announced => announced.map_or(LARGEST_WINDOW, usize::from).min(LARGEST_WINDOW),
        };
        // Some brokers deliver QoS 2 only at its PUBREL, and a lower QoS would overtake it.
        encoder.bytes.len() < BUFFERED
            && if qos == 2 { self.sweep.is_done() } else { self.qos_2_in_flight == 0 }
            && (qos == 0 || self.in_flight.len() < window)
            && (!self.uses_swept_ids(qos) || self.qos_2_in_flight < SWEPT_IDS.len())
    }

    fn free_id(&mut self, qos: u8) -> u16 {
        let (ids, last) = match self.uses_swept_ids(qos) {
            true => (SWEPT_IDS, &mut self.last_qos_2_id),
            false => (SWEPT_IDS.end() + 1..=FIRST_SUBSCRIBE_ID - 1, &mut self.last_id),
        };
        loop {
            *last = Some(*last + 1).filter(|id| ids.contains(id)).unwrap_or(*ids.start());
            if !self.in_flight.contains_key(last) {
                return *last;
            }
        }
    }

    /// Encodes the messages that may leave now. `comes_back` says whether a topic is echoed to us.
    pub fn send(
        &mut self,
        encoder: &mut Encoder,
        comes_back: impl Fn(&str) -> bool,
        next_ping: u64,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        while let Some(message) = self.echoes.pop_overdue(now) {
            sink.published(message);
        }
        while let Some(next) = self.queue.front() {
            let (qos, is_withdrawn) = (next.message.qos, next.receipt.is_withdrawn());
            let must_wait = next.cuts >= CUTS_TO_WAIT && !self.in_flight.is_empty();
            if !is_withdrawn && (must_wait || !self.may_send(qos, encoder)) {
                break;
            }
            let Some(mut outgoing) = self.queue.pop_front() else { break };
            if is_withdrawn {
                outgoing.give_up(withdrawn(), &mut self.echoes);
                continue;
            }
            let id = if qos == 0 { 0 } else { self.free_id(qos) };
            if let Err(error) = encoder.publish(&outgoing.message, id, false) {
                match outgoing.number {
                    Some(_) => outgoing.give_up(error, &mut self.echoes),
                    None if encoder.check_features(&outgoing.message).is_err() => {
                        outgoing.receipt.settle(Outcome::Declined(error));
                    }
                    None => outgoing.receipt.settle(Outcome::Refused(error)),
                }
                continue;
            }
            outgoing.receipt.sent(outgoing.number.is_some());
            if outgoing.number.is_none() {
                outgoing.awaits_echo = comes_back(&outgoing.message.topic);
                if outgoing.awaits_echo {
                    self.echoes.expect(self.sent, &outgoing.message);
                }
                (outgoing.number, self.sent) = (Some(self.sent), self.sent + 1);
            }
            self.track(id, outgoing, next_ping, now, sink);
        }
    }

    fn track(
        &mut self,
        id: u16,
        mut outgoing: Outgoing<R>,
        next_ping: u64,
        now: Instant,
        sink: &mut impl Sink,
    ) {
        if outgoing.message.qos == 2 {
            self.qos_2_in_flight += 1;
            outgoing.is_unswept = self.sweep.is_refused();
            self.sweep.set_has_published(self.is_persistent);
        }
        if outgoing.message.qos > 0 {
            self.in_flight.insert(id, outgoing);
            return;
        }
        self.has_sent_qos_0 = true;
        outgoing.note_taken(&mut self.echoes, now, sink);
        if outgoing.receipt.needs_confirmation() {
            self.unconfirmed.push_back((next_ping, outgoing.receipt));
        } else {
            outgoing.receipt.settle(Outcome::Delivered);
        }
    }

    pub fn note_pingresp(&mut self, ping: u64) {
        self.sweep.note_pingresp(ping);
        while let Some((_, receipt)) = self.unconfirmed.pop_front_if(|(awaited, _)| *awaited <= ping) {
            receipt.settle(Outcome::Delivered);
        }
    }

    /// Takes a PUBACK, PUBREC or PUBCOMP, and says whether it answers a message in flight.
    pub fn acknowledged(
        &mut self,
        (kind, id, refusal): (Ack, u16, Option<Refusal>),
        encoder: &mut Encoder,
        now: Instant,
        sink: &mut impl Sink,
    ) -> bool {
        // A PUBCOMP before the PUBREC answers the sweep.
        let is_ours = |outgoing: &&mut Outgoing<R>| kind != Ack::PubComp || outgoing.has_pubrec;
        let Some(outgoing) = self.in_flight.get_mut(&id).filter(is_ours) else { return false };
        if refusal.is_none() {
            outgoing.note_taken(&mut self.echoes, now, sink);
        }
        if kind == Ack::PubRec && refusal.is_none() {
            (outgoing.has_pubrec, outgoing.hang_ups) = (true, 0);
            self.sweep.note_broker_has_qos_2();
            encoder.ack(Ack::PubRel, id);
            return true;
        }
        let Some(outgoing) = self.remove_in_flight(id) else { return false };
        outgoing.receipt.settle(match refusal {
            Some(refusal) => refused(refusal),
            None if kind == Ack::PubComp && outgoing.is_unswept => Outcome::Unconfirmed(error!(
                PublishError,
                "the broker may have taken it for an earlier message"
            )),
            None => Outcome::Delivered,
        });
        true
    }
}
