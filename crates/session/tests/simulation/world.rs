//! One history: a stormy time of random events, and then a calm one in which everything must get going again.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use model::error::{Error, error};
use model::message::Message;
use model::topic;
use mqttstash_session::codec::Ack;
use mqttstash_session::{Config, NoConnAck, Outcome, Protocol, Retry, Session, VersionChoice};

use crate::broker::{Broker, FORBIDDEN};
use crate::habits::{Habits, Mqtt5, pick};
use crate::ledger::{Ledger, OwnMessage};
use crate::recorder::{Caller, Disk, Store};
use crate::wire::{self, Content, FromClient};

const RULES: [&[&str]; 7] = [
    &["#"],
    &["a/#"],
    &["a/#", "+/status"],
    &["a/+", "+/status", "+/x"],
    &["a/status", "b/status"],
    &["a/#", FORBIDDEN],
    &["$share/group/a/#"],
];
const TOPICS: [&str; 4] = ["a/status", "a/x", "b/status", "c/y"];
const ILLEGAL_TOPICS: [&[u8]; 3] = [b"a/+4917", b"a/#", b"a/\xff"];
const TIMEOUT: Duration = Duration::from_secs(10);

struct Process {
    session: Session<Caller>,
    store: Store,
    versions: VersionChoice,
    /// When it next needs to run: to reconnect, or for the session's timers.
    due: Instant,
    /// The filters of a running fetch, and later its result.
    fetch: Option<(Vec<String>, Option<Vec<Message>>)>,
    is_closing: bool,
    own: Vec<(SharedCell<OwnMessage>, SharedCell<bool>)>,
}

type SharedCell<T> = Rc<RefCell<T>>;

#[derive(Default)]
struct Socket {
    protocol: Protocol,
    /// Each packet with the number of rows that were durable when it was written.
    to_broker: VecDeque<(FromClient, usize)>,
    to_client: BytesMut,
    incoming: BytesMut,
}

pub struct World {
    rng: Rng,
    is_traced: bool,
    now: Instant,
    config: Config,
    fixed_protocol: Option<Protocol>,
    filters: BTreeSet<String>,
    /// All that the rules have ever asked for.
    asked: BTreeSet<String>,
    /// How many different payloads there are. With few, equal messages are common.
    payloads: u32,
    broker: Broker,
    socket: Option<Socket>,
    process: Process,
    disk: Disk,
    ledger: Ledger,
    own: Vec<Rc<RefCell<OwnMessage>>>,
    changes_rules: bool,
    /// Lost packets have made it take 3.1.1 from a broker that speaks 5, where it cannot recognise copies.
    was_downgraded: bool,
    is_calm: bool,
}

fn content(topic: &[u8], payload: String) -> Content {
    Content { topic: Bytes::copy_from_slice(topic), payload: payload.into() }
}

fn message(content: Content, qos: u8, retain: bool) -> Option<Message> {
    Some(Message {
        topic: content.topic.try_into().ok()?,
        payload: content.payload,
        qos,
        retain,
        ..Message::default()
    })
}

impl Process {
    fn start(
        config: &Config,
        protocol: Option<Protocol>,
        filters: &BTreeSet<String>,
        disk: &Disk,
        now: Instant,
    ) -> Self {
        let mut session = Session::new(config.clone(), disk.saved.clone(), now);
        session.want(filters.clone(), now);
        let versions = VersionChoice::new(protocol, TIMEOUT);
        Self {
            session,
            store: Store::default(),
            versions,
            due: now,
            fetch: None,
            is_closing: false,
            own: Vec::new(),
        }
    }
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let (habits, disk) = (Habits::random(&mut rng), Disk::default());
        let config = Config {
            client_id: "recorder".into(),
            qos: pick(&mut rng, &[1, 2, 2, 2, 2]),
            session_expiry: (rng.u8(..8) > 0).then_some(86_400),
            keep_alive: Duration::from_secs(30),
            timeout: TIMEOUT,
            is_standing_by: false,
        };
        let fixed_protocol = (rng.u8(..4) == 0).then_some(Protocol::V3);
        let filters: BTreeSet<String> =
            pick(&mut rng, &RULES).iter().map(|filter| filter.to_string()).collect();
        if is_traced {
            println!("{habits:#?}\n{config:?} {fixed_protocol:?} {filters:?}");
        }
        Self {
            process: Process::start(&config, fixed_protocol, &filters, &disk, now),
            payloads: pick(&mut rng, &[1, 2, u32::MAX]),
            changes_rules: rng.u8(..3) == 0,
            broker: Broker::new(habits, now),
            asked: filters.clone(),
            socket: None,
            ledger: Ledger::default(),
            own: Vec::new(),
            is_calm: false,
            was_downgraded: false,
            rng,
            is_traced,
            now,
            config,
            fixed_protocol,
            filters,
            disk,
        }
    }

    fn trace(&self, event: impl std::fmt::Debug) {
        if self.is_traced {
            println!("{event:?}");
        }
    }

    pub fn run(mut self) {
        if self.rng.u8(..50) == 0 {
            return self.run_with_a_large_snapshot();
        }
        let faults = pick(&mut self.rng, &[1, 4, 20]);
        for _ in 0..self.rng.u32(100..1500) {
            if self.rng.u32(..1000) < faults { self.fault() } else { self.event() }
        }
        self.settle();
        self.check_that_it_records_and_publishes();
        if !self.broker.has_republished
            && !self.was_downgraded
            && self.config.qos == 2
            && self.broker.habits.max_qos == 2
        {
            self.ledger.check_exactly_once();
        }
        let is_allowed =
            |own: &&Rc<RefCell<OwnMessage>>| !own.borrow().content.topic.ends_with(FORBIDDEN.as_bytes());
        for own in self.own.iter().filter(is_allowed) {
            self.ledger.check_report(&own.borrow(), self.broker.has_lost_a_session);
        }
    }

    /// More retained messages than the broker's queue takes, as 3,000 are for Mosquitto's 1,000.
    fn run_with_a_large_snapshot(mut self) {
        (self.filters, self.config.session_expiry) = (["a/#".to_owned()].into(), Some(86_400));
        self.asked = self.filters.clone();
        let habits = &mut self.broker.habits;
        (habits.queue_limit, habits.snapshot_for_wildcards, habits.ignores_subscribe_at_qos_2) =
            (120, true, false);
        (habits.session_lasts, habits.window, habits.delivery_delay) =
            (Duration::MAX / 4, 20, Duration::ZERO);
        let retained: Vec<Content> =
            (0..300).map(|number| content(format!("a/{number}").as_bytes(), "on".into())).collect();
        retained.iter().for_each(|content| _ = self.broker.publish(content, 1, true, false, self.now));
        for round in 0..3 {
            self.restart_process();
            for number in 0..400 {
                if round > 0 && number % 10 == 0 {
                    self.broker.publish(
                        &content(b"a/live", format!("{round} {number}")),
                        1,
                        false,
                        false,
                        self.now,
                    );
                }
                self.calm_step(Duration::from_millis(10));
            }
            self.settle();
        }
        assert!(
            retained.iter().all(|content| self.ledger.rows(content) == 1),
            "a retained message is missing or doubled"
        );
        assert_eq!(self.broker.dropped, 0, "a snapshot pushed live messages out");
    }

    fn event(&mut self) {
        match self.rng.u8(..100) {
            0..10 => self.publish_from_elsewhere(),
            10..13 => self.publish_own(),
            13..35 => self.broker_reads(),
            35..60 => {
                let count = if self.rng.bool() { usize::MAX } else { self.rng.usize(1..40) };
                self.client_reads(count);
            }
            60..88 => self.process.store.advance(&mut self.disk, &mut self.ledger),
            88..91 => self.advance_fetch(),
            91..93 => self.process.store.is_full = self.rng.u8(..4) == 0,
            _ => self.now += Duration::from_millis(pick(&mut self.rng, &[1, 1, 5, 20, 60, 300, 1500])),
        }
        self.turn();
    }

    fn fault(&mut self) {
        match self.rng.u8(..12) {
            0..4 => self.cut(),
            4..7 => self.restart_process(),
            7 => {
                self.trace("the broker restarts");
                self.broker.restart(self.now);
            }
            8 => self.process.is_closing = true,
            9 => self.process.own.iter().for_each(|(_, is_withdrawn)| *is_withdrawn.borrow_mut() = true),
            _ if self.changes_rules => {
                self.filters = pick(&mut self.rng, &RULES).iter().map(|filter| filter.to_string()).collect();
                self.trace(&self.filters);
                self.asked.extend(self.filters.clone());
                self.process.session.want(self.filters.clone(), self.now);
            }
            _ => {}
        }
        self.turn();
    }

    /// Each end still gets some of what was on its way.
    fn cut(&mut self) {
        self.trace("cut");
        for _ in 0..self.rng.usize(..=self.socket.as_ref().map_or(0, |socket| socket.to_broker.len())) {
            self.broker_reads();
        }
        self.broker.disconnect(self.now);
        self.flush_broker();
        if let Some(socket) = &mut self.socket {
            socket.to_client.truncate(self.rng.usize(..=socket.to_client.len()));
        }
    }

    fn restart_process(&mut self) {
        self.cut();
        self.trace("the process starts again");
        self.socket = None;
        self.process = Process::start(&self.config, self.fixed_protocol, &self.filters, &self.disk, self.now);
    }

    fn publish_from_elsewhere(&mut self) {
        let is_illegal = self.broker.habits.forwards_illegal_topics && self.rng.u8(..10) == 0;
        let topic = if is_illegal {
            pick(&mut self.rng, &ILLEGAL_TOPICS)
        } else {
            pick(&mut self.rng, &TOPICS).as_bytes()
        };
        let (qos, retain) = (pick(&mut self.rng, &[0, 1, 2, 2]), self.rng.u8(..4) == 0);
        let content = content(topic, format!("{qos} {retain} {}", self.rng.u32(..self.payloads)));
        for _ in 0..1 + usize::from(qos == 2 && self.broker.habits.doubles_qos_2 && self.rng.u8(..10) == 0) {
            let (deliveries, copies) = self.broker.publish(&content, qos, retain, false, self.now);
            // While the filters change, a copy may outlive the subscription by which it could be recognised.
            let allowed = deliveries - if self.changes_rules { 0 } else { copies };
            if qos == 2 && !retain {
                self.ledger.allow_rows(&content, allowed);
            }
        }
    }

    fn publish_own(&mut self) {
        let retry = pick(&mut self.rng, &[Retry::Never, Retry::ExactlyOnce, Retry::Always]);
        let (qos, number) = (self.rng.u8(..=self.broker.habits.max_qos), self.own.len());
        match self.rng.u8(..20) {
            0 => self.publish(content(b"a/forbidden", number.to_string()), qos, retry),
            // The twin of a message from elsewhere. Its count says nothing of our own.
            1..5 => {
                self.publish(content(b"a/x", "1 false 0".into()), 1, retry);
                self.own.pop();
            }
            _ => self.publish(content(b"a/own", number.to_string()), qos, retry),
        }
    }

    fn publish(&mut self, content: Content, qos: u8, retry: Retry) {
        let own = Rc::new(RefCell::new(OwnMessage {
            content: content.clone(),
            qos,
            may_be_doubled: false,
            outcome: None,
        }));
        let caller = Caller { message: own.clone(), is_withdrawn: Rc::default(), retry };
        self.process.own.push((own.clone(), caller.is_withdrawn.clone()));
        self.own.push(own);
        self.process.session.publish(message(content, qos, false).unwrap(), caller);
    }

    fn flush_broker(&mut self) {
        self.broker.deliver(self.now);
        for packet in std::mem::take(&mut self.broker.outgoing) {
            self.trace(format_args!("  <- {packet:?}"));
            self.socket
                .iter_mut()
                .for_each(|socket| wire::write(socket.protocol, &packet, &mut socket.to_client));
        }
    }

    fn broker_reads(&mut self) {
        let socket = self.socket.as_mut().filter(|_| self.broker.is_connected());
        let Some((packet, durable)) = socket.and_then(|socket| socket.to_broker.pop_front()) else { return };
        self.trace(format_args!("  -> {packet:?}"));
        if let FromClient::Subscribe(_, all) = &packet {
            assert!(all.iter().all(|new| self.asked.contains(&new.filter)), "it subscribed to {all:?}");
        }
        self.broker.handle(packet, durable, &mut self.ledger, self.now);
    }

    fn client_reads(&mut self, most: usize) {
        self.flush_broker();
        let Some(socket) = self.socket.as_mut().filter(|_| !self.process.store.is_full) else { return };
        if !socket.to_client.is_empty() {
            socket.incoming.unsplit(socket.to_client.split_to(most.min(socket.to_client.len())));
            self.process.session.note_activity(self.now);
        } else if !self.broker.is_connected() {
            let cause = self.process.session.explain_hang_up(!socket.incoming.is_empty(), None, self.now);
            self.end_connection(&cause);
        }
    }

    fn end_connection(&mut self, cause: &Error) {
        self.trace(&cause.message);
        self.cut();
        let process = &mut self.process;
        (self.socket, process.fetch) = (None, None);
        process.due = self.now + process.session.disconnected(cause, self.now, &mut process.store);
        if process.is_closing {
            process.session.end(&error!(Closed, "closed"), self.now, &mut process.store);
            process.session.poll(self.now, &mut process.store);
            assert!(
                process.own.iter().all(|(own, _)| own.borrow().outcome.is_some()),
                "a caller waits for ever"
            );
            while !process.store.is_idle() {
                process.store.advance(&mut self.disk, &mut self.ledger);
            }
            self.restart_process();
        }
    }

    /// A CONNECT or its CONNACK may be lost.
    fn connect(&mut self) {
        let process = &mut self.process;
        let mut next = Some(process.versions.first_attempt());
        while let Some(attempt) = next {
            process.session.connecting();
            let mqtt_5 =
                if attempt.protocol == Protocol::V5 { self.broker.habits.mqtt_5 } else { Mqtt5::Spoken };
            let is_lost = |rng: &mut Rng| !self.is_calm && rng.u8(..12) == 0;
            let arrives = mqtt_5 == Mqtt5::Spoken && !is_lost(&mut self.rng);
            self.broker.outgoing.clear();
            let connack = arrives.then(|| {
                self.broker.connect(attempt.protocol, self.config.session_expiry.is_some(), self.now)
            });
            let Some(connack) = connack.filter(|_| !is_lost(&mut self.rng)) else {
                self.broker.deliver(self.now);
                self.broker.disconnect(self.now);
                next = process.versions.failed(if mqtt_5 == Mqtt5::Refused {
                    NoConnAck::VersionRefused
                } else {
                    NoConnAck::Unanswered
                });
                continue;
            };
            next = process.versions.accepted(attempt.protocol, Duration::ZERO);
            if next.is_none() {
                self.was_downgraded |= self.fixed_protocol.is_none()
                    && attempt.protocol == Protocol::V3
                    && self.broker.habits.mqtt_5 == Mqtt5::Spoken;
                process.session.connected(connack, self.now, &mut process.store);
                self.socket = Some(Socket { protocol: attempt.protocol, ..Socket::default() });
                return self.trace(format_args!(
                    "connected with {:?}, present: {}",
                    attempt.protocol, connack.session_present
                ));
            }
            self.broker.disconnect(self.now);
        }
        process.due = self.now + process.session.attempt_failed();
    }

    fn advance_fetch(&mut self) {
        let Some((filters, result)) = self.process.fetch.take() else { return };
        if let Some(messages) = result {
            self.trace(format_args!("fetched {}", messages.len()));
            let fails = !self.is_calm && self.rng.u8(..8) == 0;
            return self.process.session.finish_fetch(Some(messages).filter(|_| !fails), self.now);
        }
        let snapshot =
            self.broker.snapshot(&filters).into_iter().filter_map(|(content, _)| message(content, 0, true));
        self.process.fetch = Some((filters, Some(snapshot.collect())));
    }

    /// What the real client's task does after each event.
    fn turn(&mut self) {
        if self.socket.is_none() && self.now >= self.process.due {
            self.connect();
        }
        let (Process { session, store, fetch, due, is_closing, .. }, now) = (&mut self.process, self.now);
        if *is_closing {
            session.close(now);
        }
        let received =
            self.socket.as_mut().map_or(Ok(()), |socket| session.receive(&mut socket.incoming, now, store));
        session.poll(now, store);
        session.seal(store.next_commit());
        let Some(socket) = &mut self.socket else { return };
        if let Some(filters) = session.start_fetch(now) {
            *fetch = Some((filters, None));
        }
        match received.and_then(|()| session.committed(store.announced, now)).and_then(|()| session.tick(now))
        {
            Ok(next) => *due = next,
            Err(cause) => return self.end_connection(&cause),
        }
        let mut bytes = session.take_outgoing().0;
        while !bytes.is_empty() {
            let packet = wire::read(socket.protocol, &mut bytes);
            if let FromClient::Ack(Ack::PubComp, id) = packet {
                assert!(
                    !self.disk.saved.unreleased.contains_key(&id),
                    "PUBCOMP {id} left before its release was durable"
                );
            }
            socket.to_broker.push_back((packet, self.ledger.row_count));
        }
    }

    fn is_busy(&self) -> bool {
        let is_moving = |socket: &Socket| {
            !socket.to_broker.is_empty() || !socket.to_client.is_empty() || !self.broker.is_connected()
        };
        self.socket.as_ref().is_some_and(is_moving)
            || !self.broker.outgoing.is_empty() && self.socket.is_some()
            || !self.process.store.is_idle()
            || self.process.fetch.is_some()
            || self.process.session.has_work()
    }

    /// Lets everything move once. With nothing to do, the clock jumps to what is next, by `longest` at most.
    fn calm_step(&mut self, longest: Duration) {
        (self.is_calm, self.process.store.is_full) = (true, false);
        self.turn();
        while self.broker.is_connected()
            && self.socket.as_ref().is_some_and(|socket| !socket.to_broker.is_empty())
        {
            self.broker_reads();
        }
        self.client_reads(usize::MAX);
        self.turn();
        self.process.store.advance(&mut self.disk, &mut self.ledger);
        self.advance_fetch();
        self.turn();
        let due =
            self.broker.next_due().filter(|due| *due > self.now).into_iter().chain([self.process.due]).min();
        let wait = due.unwrap().saturating_duration_since(self.now).min(longest);
        self.now += if self.is_busy() { Duration::ZERO } else { wait }.max(Duration::from_micros(100));
    }

    fn is_refused(&self, filter: &str) -> bool {
        let habits = &self.broker.habits;
        let announces = self.process.session.connack().protocol == Protocol::V5;
        filter == FORBIDDEN
            || (topic::is_shared(filter) && !habits.shared_subscriptions && announces)
            || (habits.ignores_subscribe_at_qos_2 && self.config.qos == 2)
    }

    fn is_settled(&self) -> bool {
        let Process { session, own, is_closing, .. } = &self.process;
        let has = |filter: &String| {
            self.broker.session.iter().flat_map(|all| &all.subscriptions).any(|one| one.filter == *filter)
        };
        let is_done = |filter: &String| match self.is_refused(filter) {
            true => session.refusal(|refused| refused == filter).is_some(),
            false => has(filter) && session.has_filter(filter),
        };
        let has_only_wanted =
            || self.broker.session.as_ref().is_some_and(|all| all.subscriptions.len() == self.filters.len());
        !self.is_busy()
            && !is_closing
            && session.is_caught_up(self.now + TIMEOUT)
            && self.broker.is_drained()
            && own.iter().all(|(own, _)| own.borrow().outcome.is_some())
            && self.filters.iter().all(is_done)
            && (self.filters.iter().any(|filter| self.is_refused(filter)) || has_only_wanted())
    }

    fn settle(&mut self) {
        self.trace("calm");
        let deadline = self.now + Duration::from_secs(900);
        for steps in 0.. {
            self.calm_step(TIMEOUT);
            if self.is_settled() {
                return;
            }
            assert!(self.now < deadline && steps < 50_000, "the session does not get going again");
        }
    }

    fn check_that_it_records_and_publishes(&mut self) {
        let (last, qos) = (content(b"a/status", "last".into()), self.broker.habits.max_qos);
        let (deliveries, _) = self.broker.publish(&last, 1, false, false, self.now);
        // After many cuts, the first QoS 2 message may have to show that the broker takes a PUBREL.
        for payload in ["first", "last"] {
            self.publish(content(b"c/own", payload.into()), qos, Retry::Always);
            self.settle();
        }
        let may_be_missed =
            deliveries == 0 || self.config.session_expiry.is_none() || self.broker.has_lost_a_session;
        assert!(self.ledger.rows(&last) > 0 || may_be_missed, "it records nothing any more");
        assert_eq!(self.own.last().unwrap().borrow().outcome, Some(Outcome::Delivered));
        let unreleased = &self.broker.session.as_ref().unwrap().unreleased;
        assert!(unreleased.is_empty(), "QoS 2 exchanges are left open: {unreleased:?}");
    }
}
