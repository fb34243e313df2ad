//! The one way in, for clients and brokers alike: rule chain, queue, and the count of every message.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytestring::ByteString;

use model::cancel::Cancel;
use model::clock;
use model::error::{Result, bail, quoted};
use model::forwarded;
use model::message::{Direction, MAX_PAYLOAD, Record, Verdict};
use model::rules::{Chain, Decision, Origin, Rule};
use process::log::{Level, log};
use store::{Commit, Event, EventKind, Owner, Queue, Resend, Snapshot, Store, Tenure};

const DROP_REPORTS: Duration = Duration::from_secs(1);

/// A rule chain, bound to the stashes that it names.
pub struct Routes {
    pub chain: Chain,
    pub owner: Option<Arc<Owner>>,
    tenure: Option<Tenure>,
    stashes: Vec<Arc<str>>,
}

impl Routes {
    /// Only rules that stash make this process the store's owner.
    pub fn new(rules: Vec<Rule>, store: Option<&Store>, cancel: &Cancel) -> Result<Self> {
        let chain = Chain::new(rules)?;
        let tenure = match (chain.stashes.first(), store) {
            (Some(stash), None) => {
                bail!(InvalidInput, "a rule names the stash {}, so pass store=...", quoted(stash))
            }
            (Some(_), Some(store)) => Some(store.own(cancel)?),
            (None, _) => None,
        };
        let owner = tenure.as_deref().cloned();
        let stashes = owner.as_ref().map(|owner| owner.lease(&chain.stashes, cancel)).transpose()?;
        Ok(Self { chain, owner, tenure, stashes: stashes.unwrap_or_default() })
    }
}

#[derive(Clone, Default)]
pub struct Stats {
    pub received: u64,
    pub published: u64,
    pub stashed: u64,
    pub pending: u64,
    pub unmatched: u64,
    pub denied: u64,
    pub duplicates: u64,
    pub dropped: u64,
    pub reconnects: u64,
    /// Those of `denied` that no rule stashes.
    pub denied_unstashed: u64,
    /// Those of `dropped` that an embedded broker could not pass on to a subscriber.
    pub undelivered: u64,
    /// By the broker's own count, for all of its clients. `None` if it does not tell.
    pub broker_dropped: Option<u64>,
    pub last_received: Option<i64>,
}

pub struct Intake {
    pub name: ByteString,
    pub owner: Option<Arc<Owner>>,
    pub counts: Stats,
    /// Whether live messages keep the publisher's retain flag.
    pub flags_kept: bool,
    routes: Routes,
    decision: Decision,
    pending: VecDeque<(Commit, u64)>,
    /// Under which the store counts this connection's repeated retained messages and resends.
    counter: u64,
    drops: BTreeMap<String, i64>,
    drops_reported: Option<Instant>,
}

/// Runs `work` on the owner's queue. Without an owner nothing is ever queued.
pub fn with_queue<T>(owner: Option<&Arc<Owner>>, work: impl FnOnce(Option<&mut Queue>) -> T) -> T {
    match owner {
        Some(owner) => owner.enqueue(|queue| work(Some(queue))),
        None => work(None),
    }
}

/// Waits until all that is queued has been committed.
pub async fn durable(owner: Option<Arc<Owner>>) -> Result<()> {
    let Some(owner) = owner else { return Ok(()) };
    owner.flush().await
}

impl Intake {
    pub fn new(name: &str, routes: Routes) -> Self {
        Self {
            name: name.into(),
            owner: routes.owner.clone(),
            counts: Stats::default(),
            flags_kept: false,
            routes,
            decision: Decision::default(),
            pending: VecDeque::new(),
            counter: uuid::Uuid::new_v4().as_u64_pair().1,
            drops: BTreeMap::new(),
            drops_reported: None,
        }
    }

    /// Returns the routes that were in force.
    pub fn reroute(&mut self, mut routes: Routes) -> Routes {
        // Events and the session are written whatever the rules say.
        routes.tenure = routes.tenure.or(self.routes.tenure.clone());
        self.owner = routes.owner.clone().or(self.owner.take());
        std::mem::replace(&mut self.routes, routes)
    }

    /// Lets the stashes be dropped, and the store be handed over.
    pub fn retire(&mut self) {
        self.routes.tenure = None;
        self.routes.stashes.clear();
    }

    pub fn verdict(&mut self, topic: &str) -> Verdict {
        self.routes.chain.decide(topic, Origin::default(), &mut self.decision);
        self.decision.verdict
    }

    /// Decides on a message and queues its rows. Returns its verdict, and whether there are rows.
    pub fn take(&mut self, record: Record, origin: Origin, queue: Option<&mut Queue>) -> (Verdict, bool) {
        self.route(record, origin, false, queue)
    }

    /// `take` for a broker's retained snapshot, which is skipped where it equals the last stored value.
    pub fn take_snapshot(&mut self, record: Record, queue: Option<&mut Queue>) {
        self.route(record, Origin::default(), true, queue);
    }

    fn route(
        &mut self,
        mut record: Record,
        origin: Origin,
        is_snapshot: bool,
        queue: Option<&mut Queue>,
    ) -> (Verdict, bool) {
        match record.direction {
            Direction::Received => {
                self.counts.received += 1;
                self.counts.last_received = Some(record.time);
            }
            Direction::Published => self.counts.published += 1,
        }
        self.routes.chain.decide(&record.message.topic, origin, &mut self.decision);
        record.verdict = self.decision.verdict;
        self.counts.denied += u64::from(record.verdict == Verdict::Deny);
        let Some(queue) = queue.filter(|_| !self.decision.stashes.is_empty()) else {
            self.counts.denied_unstashed += u64::from(record.verdict == Verdict::Deny);
            self.counts.unmatched += u64::from(record.verdict == Verdict::Accept);
            return (record.verdict, false);
        };
        if record.message.payload.len() > MAX_PAYLOAD {
            self.count_drop("the payload is over 64 MiB");
            return (record.verdict, false);
        }
        let resend =
            forwarded::restore(&mut record).and_then(|ahead| queue.may_be_resent(&record.message, ahead));
        let resend = resend.map(|most_ahead| Resend { most_ahead, counter: self.counter });
        for stash in self.decision.stashes.iter().filter_map(|&index| self.routes.stashes.get(index)) {
            let snapshot =
                is_snapshot.then_some(Snapshot { flags_kept: self.flags_kept, counter: self.counter });
            queue.push(stash, &self.name, &record, snapshot, resend);
        }
        match self.pending.back_mut() {
            Some((commit, count)) if *commit == queue.next_commit() => *count += 1,
            _ => {
                self.settle();
                self.pending.push_back((queue.next_commit(), 1));
            }
        }
        (record.verdict, true)
    }

    /// Returns how many of the messages that count as stashed were repeats.
    fn settle(&mut self) -> u64 {
        let (durable, repeats) = self.owner.as_ref().map_or((0, 0), |owner| owner.counts(self.counter));
        while let Some((_, count)) = self.pending.pop_front_if(|(commit, _)| *commit <= durable) {
            self.counts.stashed += count;
        }
        repeats.min(self.counts.stashed)
    }

    pub fn stats(&mut self) -> Stats {
        let repeats = self.settle();
        Stats {
            pending: self.pending.iter().map(|(_, count)| count).sum(),
            stashed: self.counts.stashed - repeats,
            duplicates: self.counts.duplicates + repeats,
            ..self.counts.clone()
        }
    }

    pub fn count_drop(&mut self, cause: &str) {
        self.counts.dropped += 1;
        *self.drops.entry(cause.to_owned()).or_default() += 1;
    }

    /// At most once a second, unless `last`.
    pub fn report_drops(&mut self, last: bool, mut queue: Option<&mut Queue>) {
        if !self.drops.is_empty()
            && (last || self.drops_reported.is_none_or(|at| at.elapsed() >= DROP_REPORTS))
        {
            self.drops_reported = Some(Instant::now());
            for (cause, count) in std::mem::take(&mut self.drops) {
                log(Level::Warning, format!("{}: dropped {count} messages: {cause}", self.name));
                self.event(EventKind::Dropped, cause, Some(count), queue.as_deref_mut());
            }
        }
    }

    pub fn event(&self, kind: EventKind, detail: String, count: Option<i64>, queue: Option<&mut Queue>) {
        if let Some(queue) = queue {
            queue.event(Event {
                time: clock::now(),
                connection: Some(self.name.to_string()),
                kind,
                detail,
                count,
            });
            queue.urgent = true;
        }
    }
}
