//! The session, which outlives its connections.
//!
//! After any event its owner calls `poll` and `seal` with one sink, whose content must commit as one. Then it
//! calls `committed` and `tick`, and writes out `take_outgoing`.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use model::error::{Error, Result, bail, error, quoted};
use model::message::Message;
use model::topic;

use crate::codec::{Ack, Encoder, Flaw, Packet, Publish, decode};
use crate::connecting::{Backoff, Ending};
use crate::liveness::{Closing, Pings};
use crate::receiving::{Arrival, Copies, Inbox, Unreleased};
use crate::sending::{AckWatch, Finding, Outbox};
use crate::subscribing::{Filters, Phase, Subscriber};
use crate::{Commit, ConnAck, Granted, Notice, Protocol, Receipt, SavedState, Sink};

/// How often a replay's QoS 0 messages are confirmed by a ping.
const CONFIRM: Duration = Duration::from_millis(100);
/// A hang-up this soon after a message of ours may be the answer to it.
const SOON: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Config {
    pub client_id: String,
    /// The highest QoS to receive at.
    pub qos: u8,
    /// In seconds. `None` for a clean session.
    pub session_expiry: Option<u32>,
    pub keep_alive: Duration,
    /// How long the broker may take to answer a SUBSCRIBE or a PUBLISH.
    pub timeout: Duration,
    /// Leaves all above QoS 0 with the broker, for a later session that can store it.
    pub is_standing_by: bool,
}

/// What belongs to one connection.
struct ConnectionState {
    inbox: Inbox,
    began: Instant,
    heard_at: Instant,
    published_at: Option<Instant>,
    ack_watch: AckWatch,
    /// Since when an answer to a SUBSCRIBE is awaited.
    subscribing_since: Option<Instant>,
    /// The ping after the last acknowledgement on an overrun connection.
    last_ping: Option<u64>,
    has_moved_messages: bool,
    /// Set where the end of the connection shows its cause.
    ending: Option<Ending>,
    has_reported_properties: bool,
    has_checked_grants: bool,
    closing: Option<Closing>,
}

pub struct Session<R> {
    config: Config,
    encoder: Encoder,
    connection: Option<ConnectionState>,
    outbox: Outbox<R>,
    subscriber: Subscriber,
    /// Only a persistent session is sent anything again.
    unreleased: Option<Unreleased>,
    copies: Copies,
    pings: Pings,
    /// When a broker was last heard, if that is why its connection has ended.
    pub silent_since: Option<Instant>,
    backoff: Backoff,
    reported_grants: Option<Granted>,
    /// How many connections were ended because a publish got no answer.
    pub unanswered_publishes: u64,
}

impl<R: Receipt> Session<R> {
    pub fn new(config: Config, saved: SavedState, now: Instant) -> Self {
        let is_persistent = config.session_expiry.is_some();
        Self {
            encoder: Encoder::new(ConnAck::new(Protocol::V5, false)),
            connection: None,
            outbox: Outbox::new(is_persistent, saved.has_published_qos_2),
            subscriber: Subscriber::new(Filters::new(config.qos, saved.filters)),
            unreleased: is_persistent.then(|| Unreleased::new(saved.unreleased)),
            copies: Copies::new(saved.copies),
            pings: Pings::new(now),
            silent_since: None,
            backoff: Backoff::default(),
            reported_grants: None,
            unanswered_publishes: 0,
            config,
        }
    }

    /// Becomes another session, which takes over the wanted filters and the unsent messages. Only while offline.
    pub fn replace(&mut self, config: Config, saved: SavedState, now: Instant) {
        let old = std::mem::replace(self, Self::new(config, saved, now));
        (self.pings, self.encoder) = (old.pings, old.encoder);
        self.subscriber.want(old.subscriber.filters.wanted, now);
        self.outbox.inherit(old.outbox);
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The last connection's.
    pub fn connack(&self) -> ConnAck {
        self.encoder.connack
    }

    pub fn granted(&self) -> Granted {
        let ConnAck { protocol, session_expiry, .. } = self.connack();
        let session_expiry = match self.config.session_expiry {
            None => Some(0),
            Some(_) if protocol == Protocol::V3 => None,
            asked => session_expiry.or(asked),
        };
        Granted { protocol, qos: self.subscriber.filters.granted_qos(), session_expiry }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Whether the broker is sending all that is wanted, and nothing else.
    pub fn is_subscribed(&self) -> bool {
        self.subscriber.is_subscribed()
    }

    /// Whether the broker is known to have this filter.
    pub fn has_filter(&self, filter: &str) -> bool {
        self.is_connected() && self.subscriber.filters.confirmed.contains_key(filter)
    }

    /// Whether a resumed session would have filters from before.
    pub fn has_saved_filters(&self) -> bool {
        self.unreleased.is_some() && !self.subscriber.filters.known.is_empty()
    }

    /// Whether the backlog and the retained messages have come.
    pub fn is_caught_up(&self, now: Instant) -> bool {
        self.subscriber.is_caught_up(now)
    }

    /// The refusal of one of these filters. The session keeps trying it.
    pub fn refusal(&self, among: impl Fn(&str) -> bool) -> Option<Error> {
        self.subscriber.refusal(among)
    }

    pub fn want(&mut self, filters: BTreeSet<String>, now: Instant) {
        self.subscriber.want(filters, now);
    }

    pub fn publish(&mut self, message: Message, receipt: R) {
        self.outbox.push(message, receipt);
    }

    /// Settles the messages that were withdrawn before they left.
    pub fn drop_withdrawn(&mut self) {
        if self.is_connected() {
            self.outbox.drop_withdrawn_from_queue()
        } else {
            self.outbox.drop_withdrawn()
        }
    }

    /// How many of our messages have left.
    pub fn sent(&self) -> u64 {
        self.outbox.sent()
    }

    /// Whether one of the first `count` that left is still waiting for its echo, and so for its row.
    pub fn awaits_echo_among(&self, count: u64) -> bool {
        self.outbox.awaits_echo_among(count)
    }

    /// Sends a ping. Once `has_answered` it, most brokers have dealt with all that we sent before, and the reverse.
    pub fn ping(&mut self, now: Instant) -> u64 {
        let Some(connection) = &mut self.connection else { return 0 };
        self.encoder.pingreq();
        connection.inbox.acks.note_pingreq();
        self.pings.note_sent(now)
    }

    pub fn has_answered(&self, ping: u64) -> bool {
        self.pings.answered >= ping
    }

    /// The filters whose retained messages the owner should now read on a second connection, for `finish_fetch`.
    pub fn start_fetch(&mut self, now: Instant) -> Option<Vec<String>> {
        self.subscriber.start_fetch(now)
    }

    /// `None` if the fetch failed.
    pub fn finish_fetch(&mut self, messages: Option<Vec<Message>>, now: Instant) {
        if self.subscriber.finish_fetch(messages, self.pings.next(), now) {
            self.ping(now);
        }
    }

    /// The broker's session was ended on purpose, and with it goes all that we kept of it.
    pub fn forget(&mut self) {
        self.subscriber.filters.forget_all();
        self.unreleased.iter_mut().for_each(Unreleased::clear);
        self.copies.clear();
        self.outbox.sweep.set_has_published(false);
    }

    /// Call before each CONNECT under this session's client id.
    pub fn connecting(&mut self) {
        self.unreleased.iter_mut().for_each(Unreleased::connecting);
    }

    /// How long to wait after an attempt that got no connection.
    pub fn attempt_failed(&mut self) -> Duration {
        self.outbox.drop_withdrawn();
        self.backoff.after_failed_attempt()
    }

    pub fn connected(&mut self, mut connack: ConnAck, now: Instant, sink: &mut impl Sink) {
        connack.session_present &= self.unreleased.is_some();
        if !connack.session_present {
            if self.unreleased.is_some() && !self.subscriber.filters.confirmed.is_empty() {
                sink.notice(Notice::SessionLost);
            }
            self.forget();
        }
        self.encoder = Encoder::new(connack);
        self.connection = Some(ConnectionState {
            inbox: Inbox::default(),
            began: now,
            heard_at: now,
            published_at: None,
            ack_watch: AckWatch::new(now),
            subscribing_since: None,
            last_ping: None,
            has_moved_messages: false,
            ending: None,
            has_reported_properties: false,
            has_checked_grants: false,
            closing: None,
        });
        self.pings.restart(now);
        self.backoff.connected();
        if (connack.protocol == Protocol::V5 && connack.max_qos == 2)
            || self.subscriber.filters.granted_qos() == Some(2)
        {
            self.outbox.sweep.note_broker_has_qos_2();
        }
        self.outbox.connected(connack.session_present, &mut self.encoder);
        self.subscriber.connected(connack, now);
        if self.subscriber.filters.may_have_ended_any() {
            self.copies.clear();
        }
    }

    /// The best account of a connection that the other end has closed. MQTT 3.1.1 has no way to say why.
    pub fn explain_hang_up(
        &mut self,
        is_mid_packet: bool,
        socket_error: Option<String>,
        now: Instant,
    ) -> Error {
        let plain = socket_error.unwrap_or_else(|| "the broker closed the connection".into());
        let Some(connection) = &mut self.connection else { return error!(ConnectError, "{plain}") };
        if is_mid_packet {
            connection.ending = connection.has_moved_messages.then_some(Ending::Cut);
            return error!(ConnectError, "{plain}");
        }
        let unanswered = self
            .subscriber
            .filters
            .first_unanswered()
            .filter(|_| self.subscriber.phase == Phase::Subscribing);
        let refusing = "which is how some brokers refuse one";
        if let Some(filters) = unanswered {
            let filters = filters.iter().map(|filter| quoted(filter)).collect::<Vec<_>>().join(", ");
            error!(
                ConnectError,
                "the broker hung up instead of answering the subscription to {filters}, {refusing}"
            )
        } else if let Some(message) = self.outbox.oldest_in_flight() {
            error!(ConnectError, "{plain} during our publish to {}, {refusing}", quoted(&message.topic))
        } else if connection.published_at.is_some_and(|at| now < at + SOON) {
            error!(ConnectError, "{plain} right after a publish of ours, {refusing}")
        } else if self.backoff.short_connections >= 2 {
            let id = quoted(&self.config.client_id);
            error!(ConnectError, "{plain} again; that happens when another client uses the client id {id}")
        } else {
            error!(ConnectError, "{plain}")
        }
    }

    /// Returns how long to wait before the next attempt.
    pub fn disconnected(&mut self, cause: &Error, now: Instant, sink: &mut impl Sink) -> Duration {
        let Some(connection) = self.connection.take() else { return Duration::ZERO };
        let ending = match connection.ending {
            Some(ending) => ending,
            None if connection.has_moved_messages && self.subscriber.phase != Phase::Subscribing => {
                Ending::Interrupted
            }
            None => Ending::Fruitless,
        };
        self.encoder.bytes.clear();
        self.pings.restart(now);
        self.outbox.disconnected(cause, sink);
        self.subscriber.disconnected(cause, now);
        self.backoff.after_connection(ending, now - connection.began)
    }

    /// There will be no other connection, so whatever has not been delivered fails.
    pub fn end(&mut self, cause: &Error, now: Instant, sink: &mut impl Sink) {
        self.disconnected(cause, now, sink);
        self.outbox.end(cause);
    }

    /// Sends a DISCONNECT once all is acknowledged. The connection then ends as any other does.
    pub fn close(&mut self, now: Instant) {
        self.connection
            .iter_mut()
            .for_each(|connection| _ = connection.closing.get_or_insert(Closing::new(now)));
    }

    /// Bytes have moved on the socket, which shows that the broker is there.
    pub fn note_activity(&mut self, now: Instant) {
        self.connection.iter_mut().for_each(|connection| connection.heard_at = now);
    }

    /// Takes whole packets from `incoming`, for as long as the sink has room. An error ends the connection.
    pub fn receive(&mut self, incoming: &mut BytesMut, now: Instant, sink: &mut impl Sink) -> Result<()> {
        let mut receive_all = || {
            while sink.has_room()
                && let Some(packet) = decode(self.encoder.connack.protocol, incoming)?
            {
                self.receive_packet(packet, now, sink)?;
            }
            Ok(())
        };
        let outcome = receive_all();
        if let Some(connection) = &mut self.connection {
            connection.ending = outcome.is_err().then_some(Ending::Fruitless);
            // The broker's answers wait behind what we do not read.
            if !sink.has_room() {
                (connection.heard_at, connection.subscribing_since) = (now, None);
                connection.ack_watch = AckWatch::new(now);
            }
        }
        outcome
    }

    fn receive_packet(&mut self, packet: Packet, now: Instant, sink: &mut impl Sink) -> Result<()> {
        let leaves_messages = self.leaves_messages();
        let Some(connection) = &mut self.connection else { return Ok(()) };
        match packet {
            Packet::Publish(mut publish) => {
                connection.inbox.resolve_topic_alias(&mut publish);
                if !leaves_messages || publish.message.qos == 0 {
                    self.receive_publish(publish, now, sink);
                }
            }
            Packet::Ack { kind: Ack::PubRel, .. }
                if leaves_messages && connection.inbox.acks.has_acknowledged_all() => {}
            Packet::Ack { kind: Ack::PubRel, id, .. } => {
                self.subscriber.note_packet(2, now);
                // The release commits before PUBCOMP, or a reused id would pass for a resend after a crash.
                self.unreleased.iter_mut().for_each(|unreleased| unreleased.release(id));
                connection.inbox.acks.release(id);
            }
            Packet::Ack { kind, id, refusal } => {
                connection.has_moved_messages |=
                    self.outbox.acknowledged((kind, id, refusal), &mut self.encoder, now, sink);
            }
            Packet::SubAck(id, codes) => {
                (connection.subscribing_since, connection.has_checked_grants) = (None, false);
                self.subscriber.suback(id, codes, &mut self.encoder, now)?;
            }
            Packet::UnsubAck(id) => {
                connection.subscribing_since = None;
                self.copies.clear();
                self.subscriber.unsuback(id, &mut self.encoder)?;
            }
            Packet::PingResp => {
                let ping = self.pings.note_answered();
                connection.inbox.acks.note_pingresp();
                self.outbox.note_pingresp(ping);
                self.subscriber.pingresp(ping, now);
            }
            Packet::Disconnect { is_takeover: true, .. } => {
                let id = quoted(&self.config.client_id);
                bail!(ConnectError, "another client has taken over the client id {id}; give each its own")
            }
            Packet::Disconnect { reason, blames_a_message, .. } => {
                if blames_a_message {
                    self.outbox.blame(reason.clone());
                }
                bail!(ConnectError, "the broker disconnected: {reason}")
            }
            Packet::ConnAck(_) | Packet::Refusal { .. } => {
                bail!(ConnectError, "the broker sent a second CONNACK")
            }
        }
        Ok(())
    }

    /// A persistent session that is closing leaves further messages for its next connection.
    fn leaves_messages(&self) -> bool {
        let is_closing = self.connection.as_ref().is_some_and(|connection| connection.closing.is_some());
        self.config.is_standing_by || (is_closing && self.unreleased.is_some())
    }

    fn receive_publish(&mut self, publish: Publish, now: Instant, sink: &mut impl Sink) {
        let Publish { message, id, subscription_ids, flaw, .. } = publish;
        let Some(connection) = &mut self.connection else { return };
        let arrival = connection.inbox.accept(&message, id, self.unreleased.as_mut(), &mut self.encoder);
        if arrival == Arrival::LeftWithBroker {
            return;
        }
        self.subscriber.note_packet(message.qos, now);
        match (arrival, flaw) {
            (Arrival::Resent, _) => return sink.duplicate(),
            (_, Some(Flaw::Message(reason))) => return sink.unstorable(reason),
            (_, Some(Flaw::Properties))
                if !std::mem::replace(&mut connection.has_reported_properties, true) =>
            {
                sink.notice(Notice::UnreadableProperties);
            }
            _ => {}
        }
        let (delivery, is_snapshot) = self.subscriber.classify(&message, &subscription_ids);
        connection.has_moved_messages |= !is_snapshot;
        if !is_snapshot && self.is_further_copy(&message, &subscription_ids) {
            sink.duplicate();
        } else if !is_snapshot && let Some(own) = self.outbox.claim_echo(&message, now) {
            sink.duplicate();
            sink.published(own);
        } else {
            sink.received(message, delivery, is_snapshot);
        }
    }

    fn is_further_copy(&mut self, message: &Message, ids: &[usize]) -> bool {
        let overlapping = &self.subscriber.filters.overlapping;
        if ids.is_empty() || overlapping.is_empty() {
            return false;
        }
        let matches =
            |filter: &str| topic::matches(topic::unshared(filter).as_bytes(), message.topic.as_bytes());
        let matching: Vec<usize> =
            overlapping.iter().filter(|(filter, _)| matches(filter)).map(|(_, id)| *id).collect();
        self.copies.is_further_copy(message, ids, &matching)
    }

    /// Sends what may leave now, and hands over the state that must commit with the rows.
    pub fn poll(&mut self, now: Instant, sink: &mut impl Sink) {
        self.subscriber.poll(now, sink);
        if self.subscriber.is_session_in_doubt() && !self.leaves_messages() {
            self.unreleased.iter_mut().for_each(Unreleased::clear);
            self.copies.clear();
        }
        self.send(now, sink);
        self.report_grants(sink);
        let changes = [
            self.unreleased.as_mut().and_then(Unreleased::take_change),
            self.subscriber.filters.take_change(),
            self.copies.take_change(),
            self.outbox.sweep.take_change(),
        ];
        changes
            .into_iter()
            .flatten()
            .filter(|_| self.unreleased.is_some())
            .for_each(|change| sink.save(change));
    }

    fn send(&mut self, now: Instant, sink: &mut impl Sink) {
        let Some(connection) = &self.connection else { return };
        // Until the SUBSCRIBE has left, it is not known whether a message will come back.
        let has_ended = connection.closing.as_ref().is_some_and(Closing::has_disconnected);
        if !sink.has_room() || self.subscriber.phase == Phase::Saving || has_ended {
            return;
        }
        if self.outbox.start_sweep(&mut self.encoder, self.pings.next()) {
            self.ping(now);
        }
        let sent = self.outbox.sent();
        self.outbox.send(
            &mut self.encoder,
            |topic| self.subscriber.comes_back(topic),
            self.pings.next(),
            now,
            sink,
        );
        if let Some(connection) = self.connection.as_mut().filter(|_| self.outbox.sent() > sent) {
            connection.published_at = Some(now);
        }
    }

    fn report_grants(&mut self, sink: &mut impl Sink) {
        let Some(connection) = self.connection.as_mut().filter(|_| self.subscriber.phase == Phase::Live)
        else {
            return;
        };
        if std::mem::replace(&mut connection.has_checked_grants, true) {
            return;
        }
        let granted = self.granted();
        let is_less = granted.qos.is_some_and(|qos| qos < self.config.qos)
            || granted.session_expiry.is_some_and(|expiry| Some(expiry) < self.config.session_expiry);
        if self.reported_grants.replace(granted) != Some(granted) && is_less {
            sink.notice(Notice::Downgraded(granted));
        }
    }

    /// Makes all that was received since the last call wait for `commit`. Says whether anything does.
    pub fn seal(&mut self, commit: Commit) -> bool {
        let is_step_due = self.subscriber.take_step_due();
        self.connection.as_mut().is_some_and(|connection| connection.inbox.acks.seal(commit, is_step_due))
    }

    /// Sends the acknowledgements that waited for commits up to `durable`. An error ends the connection.
    pub fn committed(&mut self, durable: Commit, now: Instant) -> Result<()> {
        while let Some(connection) = &mut self.connection
            && (connection.closing.is_some()
                || !self.subscriber.holds_acks(|| connection.inbox.acks.is_step_durable(durable)))
            && connection.inbox.acks.send_durable(durable, &mut self.encoder)
        {
            if self.subscriber.step(&mut self.encoder, self.pings.next())? {
                self.ping(now);
            }
        }
        let is_drained = |connection: &&ConnectionState| {
            connection.inbox.is_overrun && connection.inbox.acks.has_finished_all()
        };
        let last_ping = match self
            .connection
            .as_ref()
            .filter(is_drained)
            .map(|connection| connection.last_ping)
        {
            None => return Ok(()),
            Some(Some(ping)) if self.has_answered(ping) => bail!(
                ConnectError,
                "the broker has more messages in flight than packet ids; a new connection fetches the rest"
            ),
            Some(ping) => ping.unwrap_or_else(|| self.ping(now)),
        };
        self.connection.iter_mut().for_each(|connection| connection.last_ping = Some(last_ping));
        Ok(())
    }

    /// Whether another `poll` would get further at once.
    pub fn has_work(&self) -> bool {
        self.subscriber.is_step_due()
    }

    pub fn has_queued(&self) -> bool {
        self.outbox.has_queued()
    }

    /// Pings when it is time, also while nothing is read. Returns when to come back. An error ends the connection.
    pub fn tick(&mut self, now: Instant) -> Result<Instant> {
        let announced = self.connack().keep_alive.filter(|seconds| *seconds > 0);
        let keep_alive =
            announced.map_or(self.config.keep_alive, |seconds| Duration::from_secs(seconds.into()));
        let interval = |session: &Self| match session.outbox.awaits_confirmation_by(session.pings.next()) {
            true => CONFIRM,
            false => keep_alive / 2,
        };
        if now >= self.pings.sent_at + interval(self) {
            self.ping(now);
        }
        let ack_check = self.watch_acks(now)?;
        let next_ping = self.pings.sent_at + interval(self);
        let Some(connection) = &mut self.connection else { return Ok(next_ping) };
        let silence = keep_alive * 3 / 2;
        if now >= connection.heard_at + silence {
            self.silent_since = Some(connection.heard_at);
            bail!(ConnectError, "the broker has been silent for {silence:?}");
        }
        let is_awaited = self.subscriber.filters.first_unanswered().is_some();
        let answer_by =
            is_awaited.then(|| *connection.subscribing_since.get_or_insert(now) + self.config.timeout);
        if answer_by.is_some_and(|deadline| now >= deadline) {
            bail!(
                ConnectError,
                "the broker did not confirm the subscription; some, like AWS IoT, need qos=1"
            );
        }
        let is_idle = self.outbox.is_idle() && (connection.inbox.acks.is_idle() || self.unreleased.is_none());
        let closing = connection.closing.as_mut().map(|closing| {
            closing.advance(is_idle, connection.heard_at, &mut connection.inbox.acks, &mut self.encoder, now)
        });
        let others = [
            answer_by,
            closing.transpose()?,
            self.subscriber.deadline(),
            self.outbox.echo_deadline(),
            ack_check,
        ];
        Ok(others
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .fold(next_ping.min(connection.heard_at + silence), Instant::min))
    }

    /// Ends a connection on which a message will get no answer, as MQTT allows a resend only on a new one.
    fn watch_acks(&mut self, now: Instant) -> Result<Option<Instant>> {
        let Some(ConnectionState { ack_watch, closing: None, .. }) = &mut self.connection else {
            return Ok(None);
        };
        let (pings, timeout) = ((self.pings.answered, self.pings.next()), self.config.timeout);
        let finding = ack_watch.check(|| self.outbox.oldest_awaited(), pings, timeout, now);
        let deadline = ack_watch.deadline(timeout);
        match finding {
            Finding::Nothing => {}
            Finding::NeedsPing => _ = self.ping(now),
            Finding::Overdue => {
                self.unanswered_publishes += 1;
                bail!(
                    ConnectError,
                    "the broker answers pings, but has not acknowledged a publish within {timeout:?}"
                )
            }
        }
        Ok(deadline)
    }

    /// The bytes to write, and whether the socket should be shut down after them.
    pub fn take_outgoing(&mut self) -> (BytesMut, bool) {
        let bytes = self.encoder.bytes.split();
        match self.connection.as_mut().and_then(|connection| connection.closing.as_mut()?.take_last_bytes()) {
            Some(last) => (last, true),
            None => (bytes, false),
        }
    }
}
