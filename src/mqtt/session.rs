//! The MQTT session, for both protocol versions and directions. It is fed packets, commits and time, and has no socket.

use std::time::{Duration, Instant};

use super::echo::Echoes;
use super::inbox::Inbox;
use super::outbox::{Outbox, Step};
use super::resends::Resends;
use super::subscriptions::{Filters, Phase, Subscriptions};
use super::wire::{Ack, Limits, Packet, Protocol, Wire};
use crate::error::{Error, Result, bail};
use crate::message::{Delivery, Message};
use crate::store::{Ticket, held};

/// How often a replay's QoS 0 messages are confirmed by a ping.
const CONFIRM: Duration = Duration::from_millis(100);

/// What the session hands to the store. All up to a `seal` commits together.
#[derive(Debug, PartialEq)]
pub enum Output {
    Arrived(Message, Delivery),
    /// A second copy, a QoS 2 resend or our own echo.
    Repeated,
    Published(Message),
    Held(held::Changes),
    Subscriptions(Filters),
}

pub type Sink<'a> = &'a mut dyn FnMut(Output);

pub struct Session {
    pub wire: Wire,
    pub outbox: Outbox,
    pub subscriptions: Subscriptions,
    pub inbox: Inbox,
    /// Unacknowledged messages are left to the broker, for the next session.
    pub leaving: bool,
    /// Only a persistent session is sent anything again.
    resends: Option<Resends>,
    /// The ping after the last answer on an overrun connection.
    last_ping: Option<u64>,
    echoes: Echoes,
    overlapping: bool,
    pings: u64,
    pongs: u64,
    pinged_at: Instant,
}

impl Session {
    pub fn new(qos: u8, known: Filters, held: Option<held::Held>, first_id: u16, now: Instant) -> Self {
        Self {
            wire: Wire::new(Limits::new(Protocol::V5)),
            outbox: Outbox::new(first_id),
            subscriptions: Subscriptions::new(qos, known),
            inbox: Inbox::default(),
            leaving: false,
            resends: held.map(Resends::new),
            last_ping: None,
            echoes: Echoes::default(),
            overlapping: false,
            pings: 0,
            pongs: 0,
            pinged_at: now,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.subscriptions.phase != Phase::Offline
    }

    pub fn connected(&mut self, resumed: bool, limits: Limits, now: Instant) {
        (self.wire, self.pinged_at) = (Wire::new(limits), now);
        if !resumed {
            self.resends.iter_mut().for_each(Resends::clear);
        }
        self.subscriptions.connected(resumed);
        self.overlapping = self.subscriptions.has_identifiers();
    }

    pub fn disconnected(&mut self, cause: &Error, for_good: bool) {
        self.wire.bytes.clear();
        (self.inbox, self.last_ping) = (Inbox::default(), None);
        self.pongs = self.pings;
        self.outbox.cut(cause, for_good);
        self.subscriptions.disconnected();
    }

    /// The broker's session is gone, and with it all that we kept of it.
    pub fn forget(&mut self, sink: Sink) {
        self.resends.iter_mut().for_each(Resends::clear);
        sink(Output::Subscriptions(Filters::new()));
    }

    /// Sends a ping. Once `has_answered` it, the broker has dealt with all that we sent before, and the reverse.
    pub fn ping(&mut self, now: Instant) -> u64 {
        self.wire.ping();
        self.inbox.answers.pinged();
        (self.pings, self.pinged_at) = (self.pings + 1, now);
        self.pings
    }

    pub fn has_answered(&self, ping: u64) -> bool {
        self.pongs >= ping
    }

    pub fn receive(&mut self, packet: Packet, sink: Sink) -> Result<()> {
        match packet {
            Packet::Publish { mut message, alias, .. } if self.leaving && message.qos > 0 => {
                self.inbox.resolve_alias(&mut message, alias)?;
            }
            Packet::Ack(Ack::Release, ..) if self.leaving && self.inbox.answers.has_answered_all() => {}
            Packet::Publish { mut message, id, alias, subscription } => {
                self.inbox.resolve_alias(&mut message, alias)?;
                let Some(is_first) = self.inbox.accept(&message, id, self.resends.as_mut(), &mut self.wire)
                else {
                    return Ok(());
                };
                let delivery = self.subscriptions.classify(&message, self.wire.limits.protocol);
                let is_new = is_first
                    && !(self.overlapping && self.inbox.is_second_copy(&message, subscription))
                    && (delivery == Delivery::Retained || !self.echoes.cancel(&message));
                sink(if is_new { Output::Arrived(message, delivery) } else { Output::Repeated });
            }
            Packet::Ack(Ack::Release, id, _) => {
                self.subscriptions.count_release();
                // The release commits before PUBCOMP, or a reused id would pass for a duplicate after a crash.
                self.resends.iter_mut().for_each(|resends| resends.release(id));
                self.inbox.answers.release(id);
            }
            Packet::Ack(ack, id, refusal) => {
                self.outbox.answer(ack, id, refusal, &mut self.wire, &mut |step| match step {
                    Step::Taken(message) => sink(Output::Published(message.clone())),
                    Step::Refused(message) => _ = self.echoes.cancel(message),
                    Step::Left(_) => {}
                })
            }
            Packet::Subscribed(id, refusals) => {
                self.inbox.forget_last_copy();
                self.overlapping |= self.subscriptions.has_identifiers();
                self.subscriptions.answered(id, &refusals, &mut self.wire)?;
            }
            Packet::Unsubscribed(id) => self.subscriptions.answered(id, &[], &mut self.wire)?,
            Packet::Pong => {
                self.pongs = self.pings.min(self.pongs + 1);
                self.outbox.confirm(self.pongs);
                self.inbox.answers.ponged();
                self.subscriptions.pong(self.pongs);
            }
            Packet::Disconnect { reason, .. } => bail!(ConnectError, "the broker disconnected: {reason}"),
            Packet::Accepted { .. } | Packet::Rejected { .. } => {
                bail!(ConnectError, "the broker sent a second CONNACK")
            }
        }
        Ok(())
    }

    /// Encodes the messages that may leave now.
    pub fn pump(&mut self, now: Instant, sink: Sink) {
        let protocol = self.wire.limits.protocol;
        // Until the subscriptions stand, it is not known whether a message will come back.
        if matches!(self.subscriptions.phase, Phase::Offline | Phase::Saving) {
            return;
        }
        self.outbox.pump(&mut self.wire, self.pings + 1, &mut |step| match step {
            Step::Left(message) if self.subscriptions.echoes(&message.topic, protocol) => {
                self.echoes.expect(message, now)
            }
            Step::Taken(message) => sink(Output::Published(message.clone())),
            _ => {}
        });
    }

    /// Hands over the state that must commit with the rows.
    pub fn save(&mut self, sink: Sink) {
        self.resends.iter_mut().filter_map(Resends::take_changes).for_each(|held| sink(Output::Held(held)));
        self.subscriptions
            .take_change()
            .into_iter()
            .for_each(|known| sink(Output::Subscriptions(known.clone())));
    }

    /// Makes all that was received since the last seal wait for `ticket`. Says whether anything does.
    pub fn seal(&mut self, ticket: Ticket) -> bool {
        self.inbox.answers.seal(ticket, self.subscriptions.take_step_due())
    }

    pub fn committed(&mut self, durable: Ticket, now: Instant) -> Result<()> {
        while (self.leaving || !self.subscriptions.holds_acks())
            && self.inbox.answers.send_durable(durable, &mut self.wire)
        {
            if self.subscriptions.step(&mut self.wire, self.pings + 1)? {
                self.ping(now);
            }
        }
        if self.inbox.overrun && self.inbox.answers.has_finished_all() {
            match self.last_ping {
                None => self.last_ping = Some(self.ping(now)),
                Some(ping) if self.has_answered(ping) => bail!(
                    ConnectError,
                    "the broker has more messages in flight than packet ids; a new connection fetches the rest"
                ),
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Pings when it is time, also while we do not read. Returns when to call again.
    pub fn tick(&mut self, now: Instant, keep_alive: Duration) -> Instant {
        self.echoes.expire(now);
        let interval = |session: &Self| {
            if session.outbox.wants_ping(session.pings + 1) { CONFIRM } else { keep_alive / 2 }
        };
        if now >= self.pinged_at + interval(self) {
            self.ping(now);
        }
        self.pinged_at + interval(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PUBREC_7: &[u8] = &[0x50, 2, 0, 7];
    const PUBCOMP_7: &[u8] = &[0x70, 2, 0, 7];

    fn session(held: held::Held, resumed: bool) -> Session {
        let mut session = Session::new(2, Filters::new(), Some(held), 1, Instant::now());
        session.connected(resumed, Limits::new(Protocol::V5), Instant::now());
        session.subscriptions.phase = Phase::Live;
        session.subscriptions.take_step_due();
        session
    }

    fn publish(topic: &str) -> Packet {
        let message = Message { topic: topic.into(), qos: 2, ..Message::default() };
        Packet::Publish { message, id: 7, alias: None, subscription: 0 }
    }

    fn feed(session: &mut Session, packet: Packet, ticket: Ticket) -> Vec<Output> {
        let mut outputs = Vec::new();
        session.receive(packet, &mut |output| outputs.push(output)).unwrap();
        session.save(&mut |output| outputs.push(output));
        session.seal(ticket);
        outputs
    }

    fn sent(session: &mut Session, durable: Ticket) -> Vec<u8> {
        session.committed(durable, Instant::now()).unwrap();
        session.wire.bytes.split().to_vec()
    }

    #[test]
    fn each_qos_2_answer_waits_for_its_commit() {
        let session = &mut session([].into(), false);
        assert!(
            matches!(&feed(session, publish("a"), 1)[..], [Output::Arrived(..), Output::Held(ids)] if ids[&7].is_some())
        );
        assert_eq!((sent(session, 0), sent(session, 1)), (vec![], PUBREC_7.to_vec()));
        assert_eq!(feed(session, Packet::Ack(Ack::Release, 7, None), 2), [Output::Held([(7, None)].into())]);
        assert_eq!((sent(session, 1), sent(session, 2)), (vec![], PUBCOMP_7.to_vec()));
    }

    #[test]
    fn a_resend_after_a_restart_is_recognised_unless_the_session_was_lost() {
        let held = || [(7, crc32fast::hash(b"a"))].into();
        assert_eq!(feed(&mut session(held(), true), publish("a"), 1)[0], Output::Repeated);
        assert!(matches!(feed(&mut session(held(), false), publish("a"), 1)[0], Output::Arrived(..)));
        assert!(matches!(feed(&mut session(held(), true), publish("other"), 1)[0], Output::Arrived(..)));
    }

    #[test]
    fn no_acknowledgement_outlives_its_connection() {
        let session = &mut session([].into(), false);
        feed(session, publish("a"), 1);
        session.disconnected(&crate::error::error!(ConnectError, "cut"), false);
        session.connected(true, Limits::new(Protocol::V5), Instant::now());
        assert_eq!(sent(session, 1), Vec::<u8>::new());
    }

    #[test]
    fn pings_go_on_while_nothing_commits() {
        let (session, start) = (&mut session([].into(), false), Instant::now());
        feed(session, publish("a"), 1);
        for seconds in 1..=20 {
            session.tick(start + Duration::from_secs(seconds), Duration::from_secs(10));
        }
        assert_eq!(sent(session, 0), [0xC0, 0].repeat(4));
    }
}
