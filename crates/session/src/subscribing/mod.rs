//! Brings the broker's subscriptions in line with what is wanted, and labels each delivery.
//!
//! A new session subscribes, and takes the retained snapshot. A resumed one first takes its backlog, then makes
//! any changes, fetches the retained messages on a second connection, and subscribes again to be sure.

mod fetch;
mod filters;
mod rounds;
mod snapshot;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use bytestring::ByteString;
use foldhash::HashSet;
use model::error::{Error, Result, error, quoted};
use model::message::{Delivery, Message};
use model::topic;

pub use filters::{FIRST_SUBSCRIBE_ID, Filters};

use crate::codec::Encoder;
use crate::workarounds::MOSQUITTO_LARGE_SNAPSHOT;
use crate::{ConnAck, Notice, Protocol, Sink};
use fetch::Fetch;
use filters::FilterRequest;
use rounds::{BacklogRound, SnapshotRound};
use snapshot::{Certainty, ExpectedSnapshot};

const RETRY_REFUSED: Duration = Duration::from_secs(10);
/// A reconnect that brings messages fetches only after this, so that a failing network costs no extra connections.
const FETCH_DELAY: Duration = Duration::from_secs(1);
/// On 3.1.1, where live messages lack the retain flag, a snapshot may trail the last round by this much.
const LATE_SNAPSHOT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Offline,
    Backlog(BacklogRound),
    /// The store must know of a filter before the broker does, or a crash could leave it subscribed for ever.
    Saving,
    Subscribing,
    Unsubscribing,
    Snapshot(SnapshotRound),
    Live,
}

/// What belongs to one connection.
#[derive(Default)]
struct CatchUp {
    /// The confirmed filters of a resumed session, until the fetch has decided how to subscribe to them again.
    awaiting_fetch: BTreeSet<String>,
    /// What a fetch has shown to be retained, on 3.1.1.
    fetched: HashSet<(ByteString, Bytes)>,
    /// The filters that a fetch was tried for, and those whose retained messages it has supplied on MQTT 5.
    tried: BTreeSet<String>,
    supplied: BTreeSet<String>,
    fetch: Fetch,
    added: Vec<String>,
    removed: Vec<String>,
    snapshot: ExpectedSnapshot,
    snapshot_expires: Option<Instant>,
    /// The ping that ends the current round.
    round: Option<u64>,
    is_step_due: bool,
    has_subscribed: bool,
    /// Something came before we subscribed. Only that proves that a resumed session is the one we left: the
    /// broker may have lost it, and told us so in a CONNACK that never arrived.
    is_session_proven: bool,
    has_flagged_backlog: bool,
}

#[derive(Default)]
pub struct Subscriber {
    pub phase: Phase,
    pub filters: Filters,
    progress: CatchUp,
    connack: Option<ConnAck>,
    connections: u64,
    retry_refused_at: Option<Instant>,
    /// Each is given once.
    given: Vec<Notice>,
    notices: Vec<Notice>,
}

impl Subscriber {
    pub fn new(filters: Filters) -> Self {
        Self { filters, ..Self::default() }
    }

    fn is_v5(&self) -> bool {
        self.connack.is_some_and(|connack| connack.protocol == Protocol::V5)
    }

    fn notify_once(&mut self, notice: Notice) {
        if !self.given.contains(&notice) {
            self.given.push(notice.clone());
            self.notices.push(notice);
        }
    }

    pub fn want(&mut self, filters: BTreeSet<String>, now: Instant) {
        self.filters.want(filters);
        if matches!(self.phase, Phase::Live | Phase::Snapshot(_)) {
            self.plan(now);
        }
    }

    /// Whether the broker is sending all that is wanted, and nothing else.
    pub fn is_subscribed(&self) -> bool {
        let Filters { wanted, known, .. } = &self.filters;
        let is_in_force = |filter: &String| {
            self.filters.subscribed.contains_key(filter) || self.filters.is_confirmed(filter)
        };
        matches!(self.phase, Phase::Backlog(_) | Phase::Snapshot(_) | Phase::Live)
            && wanted.len() == known.len()
            && wanted.iter().all(is_in_force)
    }

    pub fn is_caught_up(&self, now: Instant) -> bool {
        self.phase == Phase::Live && !self.progress.fetch.is_pending(now)
    }

    pub fn refusal(&self, among: impl Fn(&str) -> bool) -> Option<Error> {
        let (filter, reason) = self.filters.refused.iter().find(|(filter, _)| among(filter))?;
        Some(error!(ConnectError, "the broker refused the subscription to {}: {reason}", quoted(filter)))
    }

    /// Whether a message of ours on `topic` may come back. No Local prevents that, but not in a share group.
    pub fn comes_back(&self, topic: &str) -> bool {
        let mut without_no_local =
            self.filters.known.keys().filter(|filter| !self.is_v5() || topic::is_shared(filter));
        without_no_local.any(|filter| topic::matches(topic::unshared(filter).as_bytes(), topic.as_bytes()))
    }

    pub fn connected(&mut self, connack: ConnAck, now: Instant) {
        (self.connack, self.connections) = (Some(connack), self.connections + 1);
        self.filters.connected(connack.session_present);
        if !connack.session_present || (self.filters.wanted.is_empty() && self.filters.known.is_empty()) {
            return self.plan(now);
        }
        let is_resumed = |filter: &&String| self.filters.is_confirmed(filter) && !topic::is_shared(filter);
        self.progress.awaiting_fetch = self.filters.wanted.iter().filter(is_resumed).cloned().collect();
        self.enter(Phase::Backlog(BacklogRound::default()));
    }

    pub fn disconnected(&mut self, cause: &Error, now: Instant) {
        if let Some(filter) = self.filters.disconnected(self.phase == Phase::Subscribing) {
            self.refuse(filter, cause.message.clone(), now);
        }
        (self.phase, self.progress) = Default::default();
    }

    fn refuse(&mut self, filter: String, reason: String, now: Instant) {
        if !self.filters.wanted.contains(&filter) {
            return;
        }
        self.notify_once(Notice::SubscriptionRefused { filter: filter.clone(), reason: reason.clone() });
        self.filters.refused.insert(filter, reason);
        self.retry_refused_at = Some(now + RETRY_REFUSED);
    }

    /// Begins a phase whose first step follows the next commit and its acknowledgements.
    fn enter(&mut self, phase: Phase) {
        (self.phase, self.progress.round, self.progress.is_step_due) = (phase, None, true);
    }

    fn check_support(&mut self, now: Instant) {
        let Some(connack) = self.connack else { return };
        for filter in
            self.filters.wanted.iter().filter(|filter| topic::is_shared(filter)).cloned().collect::<Vec<_>>()
        {
            if !connack.shared_subscriptions_available {
                self.refuse(filter, "it has no shared subscriptions".into(), now);
            } else if connack.protocol == Protocol::V3 {
                self.notify_once(Notice::SharingUnconfirmed);
            }
        }
        let mut overlapping =
            topic::overlapping(&self.filters.wanted).into_iter().cloned().collect::<Vec<_>>().into_iter();
        if let Some(first) = overlapping.next().filter(|_| !connack.subscription_ids_available)
            && let Some(second) = overlapping.find(|other| topic::overlap(&first, other))
        {
            self.notify_once(Notice::CopiesIndistinguishable(first, second));
        }
    }

    /// Works out the next change, or finds that none is needed.
    fn plan(&mut self, now: Instant) {
        self.check_support(now);
        let Self { filters, progress, .. } = self;
        filters.cancel_unneeded_removals();
        let is_missing = |filter: &&String| {
            !filters.subscribed.contains_key(*filter)
                && !filters.refused.contains_key(*filter)
                && !progress.awaiting_fetch.contains(*filter)
        };
        let mut added: Vec<String> = filters.wanted.iter().filter(is_missing).cloned().collect();
        // One change asks for retained messages with all of its filters, or with none.
        let is_supplied = added.first().is_some_and(|first| progress.supplied.contains(first));
        added.retain(|filter| progress.supplied.contains(filter) == is_supplied);
        // While a new filter is refused, those that it was to replace stay.
        let is_complete =
            filters.refused.is_empty() && filters.wanted.iter().filter(is_missing).count() == added.len();
        let removed: Vec<String> = filters.unwanted().filter(|_| is_complete).cloned().collect();
        if added.is_empty() && removed.is_empty() {
            (self.phase, progress.round) = (Phase::Live, None);
            return;
        }
        let in_force =
            |filter: &String| filters.subscribed.contains_key(filter) || filters.is_confirmed(filter);
        let earlier = filters
            .known
            .iter()
            .map(|(filter, id)| (filter.clone(), in_force(filter).then_some(*id as usize)));
        let earlier = earlier.collect();
        filters.announce(&added, &removed);
        let asking = added.iter().filter(|_| !is_supplied);
        let new = asking.map(|filter| (filter.clone(), filters.known[filter] as usize));
        progress.snapshot = ExpectedSnapshot::new(new, earlier, std::mem::take(&mut progress.fetched));
        (progress.added, progress.removed, progress.snapshot_expires) = (added, removed, None);
        self.enter(Phase::Saving);
        // After a crash, messages for one new subscription would otherwise vouch for all the old ones.
        if self.is_session_in_doubt() && !self.is_v5() {
            self.filters.doubt_all();
        }
    }

    /// Whether we are about to subscribe to a session that has shown no sign of being the one we left.
    pub fn is_session_in_doubt(&self) -> bool {
        self.phase == Phase::Saving && !self.progress.has_subscribed && !self.progress.is_session_proven
    }

    pub fn is_step_due(&self) -> bool {
        self.progress.is_step_due
    }

    /// Whether `step` should follow the next commit and its acknowledgements.
    pub fn take_step_due(&mut self) -> bool {
        std::mem::take(&mut self.progress.is_step_due)
    }

    /// Says whether `next_ping` must be sent now, to end a round.
    pub fn step(&mut self, encoder: &mut Encoder, next_ping: u64) -> Result<bool> {
        match self.phase {
            // This one was for an earlier phase.
            _ if self.progress.is_step_due => Ok(false),
            Phase::Saving => {
                (self.phase, self.progress.has_subscribed) = (Phase::Subscribing, true);
                self.filters.queue(self.progress.added.clone());
                self.send_requests(encoder).map(|()| false)
            }
            Phase::Backlog(_) | Phase::Snapshot(_) => {
                self.progress.round = Some(next_ping);
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    /// During a backlog, acknowledgements leave only together with the ping that begins a round.
    pub fn holds_acks(&self, is_step_durable: impl Fn() -> bool) -> bool {
        matches!(self.phase, Phase::Backlog(round) if round.is_within_a_window())
            && (self.progress.round.is_some() || !is_step_durable())
    }

    fn send_requests(&mut self, encoder: &mut Encoder) -> Result<()> {
        let send_retained =
            self.progress.added.first().is_none_or(|first| !self.progress.supplied.contains(first));
        if self.phase == Phase::Subscribing
            && self.filters.send(FilterRequest::Subscribe { send_retained }, encoder)?
        {
            // Only now, so that no message falls between the old filters and the new.
            let removed = std::mem::take(&mut self.progress.removed);
            self.filters.queue(if self.filters.refused.is_empty() { removed } else { Vec::new() });
            self.phase = Phase::Unsubscribing;
        }
        if self.phase == Phase::Unsubscribing && self.filters.send(FilterRequest::Unsubscribe, encoder)? {
            self.enter(Phase::Snapshot(SnapshotRound::default()));
        }
        Ok(())
    }

    pub fn suback(
        &mut self,
        id: u16,
        codes: Vec<Result<u8, String>>,
        encoder: &mut Encoder,
        now: Instant,
    ) -> Result<()> {
        if self.phase != Phase::Subscribing {
            return Ok(());
        }
        let filters = self.filters.take_answered(id);
        let codes =
            codes.into_iter().chain(std::iter::repeat_with(|| Err("its SUBACK leaves it out".into())));
        for (filter, code) in filters.into_iter().zip(codes) {
            match code {
                Ok(qos) => {
                    self.given.retain(|notice| !matches!(notice, Notice::SubscriptionRefused { filter: other, .. } if *other == filter));
                    self.filters.note_granted(filter, qos);
                }
                Err(reason) => self.refuse(filter, reason, now),
            }
        }
        self.send_requests(encoder)
    }

    pub fn unsuback(&mut self, id: u16, encoder: &mut Encoder) -> Result<()> {
        if self.phase != Phase::Unsubscribing {
            return Ok(());
        }
        let filters = self.filters.take_answered(id);
        self.filters.note_ended(&filters);
        filters.iter().for_each(|filter| _ = self.progress.supplied.remove(filter));
        filters.iter().for_each(|filter| _ = self.progress.awaiting_fetch.remove(filter));
        filters.iter().for_each(|filter| _ = self.progress.tried.remove(filter));
        self.progress.snapshot.note_unsuback();
        self.send_requests(encoder)
    }

    pub fn pingresp(&mut self, ping: u64, now: Instant) {
        self.progress.fetch.note_pingresp(ping);
        let ends_round = self.progress.round.is_some_and(|round| round <= ping);
        match &mut self.phase {
            Phase::Backlog(round) if ends_round && round.deadline().is_none() => round.note_pingresp(now),
            Phase::Snapshot(round) if ends_round => match round.next() {
                Some(next) => self.enter(Phase::Snapshot(next)),
                None => self.end_snapshot(now),
            },
            _ => {}
        }
        self.end_backlog_round(now);
    }

    fn end_backlog_round(&mut self, now: Instant) {
        let Phase::Backlog(round) = self.phase else { return };
        if round.deadline().is_none_or(|deadline| now < deadline) {
            return;
        }
        // A change of the filters does not wait for a long backlog.
        if let Some(next) = round.next().filter(|_| self.filters.wanted.iter().eq(self.filters.known.keys()))
        {
            return self.enter(Phase::Backlog(next));
        }
        let can_wait = self.connections > 1 && self.progress.is_session_proven;
        let CatchUp { fetch, awaiting_fetch, .. } = &mut self.progress;
        fetch.schedule(awaiting_fetch.iter().cloned(), if can_wait { now + FETCH_DELAY } else { now });
        self.plan(now);
    }

    fn end_snapshot(&mut self, now: Instant) {
        let CatchUp { snapshot, fetch, tried, .. } = &mut self.progress;
        let untried: Vec<String> =
            snapshot.filters().filter(|filter| !tried.contains(*filter)).cloned().collect();
        if snapshot.above_qos_0 >= MOSQUITTO_LARGE_SNAPSHOT && !untried.is_empty() {
            fetch.schedule(untried.into_iter(), now);
            fetch.must_complete = true;
            snapshot.topics().for_each(|topic| fetch.cover(topic));
        }
        self.progress.snapshot_expires = Some(if self.is_v5() { now } else { now + LATE_SNAPSHOT });
        self.expire_snapshot(now);
        self.plan(now);
    }

    fn expire_snapshot(&mut self, now: Instant) {
        if self.progress.snapshot_expires.take_if(|expiry| *expiry <= now).is_some() {
            self.progress.snapshot = ExpectedSnapshot::default();
        }
    }

    pub fn start_fetch(&mut self, now: Instant) -> Option<Vec<String>> {
        if self.phase != Phase::Live {
            return None;
        }
        let filters = self.progress.fetch.start(&self.filters.wanted, now)?;
        self.progress.tried.extend(filters.iter().cloned());
        Some(filters)
    }

    /// Takes the result of a fetch, or `None` if it failed. Says whether `next_ping` must be sent now.
    pub fn finish_fetch(&mut self, messages: Option<Vec<Message>>, next_ping: u64, now: Instant) -> bool {
        let is_v5 = self.is_v5();
        let Self { filters, progress, .. } = self;
        if !progress.fetch.is_running() {
            return false;
        }
        let resumed = std::mem::take(&mut progress.awaiting_fetch);
        let is_large = messages.as_ref().is_some_and(|all| all.len() >= MOSQUITTO_LARGE_SNAPSHOT);
        // On 3.1.1 every SUBSCRIBE brings the snapshot. A large one would push live messages out, and a flagged
        // backlog could be taken for it. So there we subscribe again only if neither can happen.
        let stays = !is_v5 && progress.is_session_proven && (is_large || progress.has_flagged_backlog);
        let stores = messages.is_some() && (is_v5 || stays || is_large || progress.fetch.must_complete);
        let messages = messages.unwrap_or_default();
        if stays {
            let granted =
                resumed.into_iter().filter_map(|filter| Some((filters.confirmed.get(&filter)?.1, filter)));
            filters.subscribed.extend(granted.map(|(qos, filter)| (filter, qos)));
        } else if is_v5 {
            progress.supplied.extend(resumed.into_iter().filter(|_| stores));
        } else if !resumed.is_empty() {
            progress.fetched =
                messages.iter().map(|message| (message.topic.clone(), message.payload.clone())).collect();
        }
        if stores {
            progress.fetch.store_after(next_ping, messages);
        } else {
            progress.fetch.finish(now);
        }
        if self.phase == Phase::Live {
            self.plan(now);
        }
        stores
    }

    /// Does what the time has made due, and hands over what has gathered.
    pub fn poll(&mut self, now: Instant, sink: &mut impl Sink) {
        self.end_backlog_round(now);
        self.expire_snapshot(now);
        if self.phase == Phase::Live && self.retry_refused_at.take_if(|at| *at <= now).is_some() {
            self.filters.refused.clear();
            self.plan(now);
        }
        self.progress.fetch.store(now, sink);
        self.notices.drain(..).for_each(|notice| sink.notice(notice));
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Backlog(round) => round.deadline(),
            Phase::Live => self.retry_refused_at.into_iter().chain(self.progress.fetch.due_at()).min(),
            _ => None,
        }
    }

    /// Counts a PUBLISH or a PUBREL, which take up the broker's window unless at QoS 0.
    pub fn note_packet(&mut self, qos: u8, now: Instant) {
        self.progress.is_session_proven |= !self.progress.has_subscribed;
        if let (Phase::Backlog(round), 1..) = (&mut self.phase, qos) {
            round.count(now);
        }
    }

    /// The label for a delivery, and whether it is certain to be a snapshot.
    pub fn classify(&mut self, message: &Message, ids: &[usize]) -> (Delivery, bool) {
        let is_v5 = self.is_v5();
        if message.retain || !is_v5 {
            self.progress.fetch.note_delivery(&message.topic);
        }
        self.progress.has_flagged_backlog |= message.retain && !self.progress.has_subscribed;
        let is_backlog = matches!(self.phase, Phase::Backlog(_)) && message.qos > 0;
        if !message.retain || is_backlog {
            return (if is_backlog { Delivery::Backlog } else { Delivery::Live }, false);
        }
        let certainty = match self.phase {
            Phase::Saving => Certainty::Other,
            _ => self.progress.snapshot.judge(message, ids, is_v5),
        };
        if let (Phase::Snapshot(round), true) = (&mut self.phase, certainty != Certainty::Other || !is_v5) {
            round.count();
        }
        let label = match certainty {
            Certainty::Other if is_v5 => Delivery::Live,
            Certainty::Other if !self.progress.has_subscribed => Delivery::Backlog,
            _ => Delivery::Retained,
        };
        (label, certainty == Certainty::Certain)
    }
}
