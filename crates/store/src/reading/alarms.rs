//! All alarms on one stash. They share one follower, so that each pays only for its own topics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use decode::Decoding;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use parking_lot::Mutex;
use values::Page;

use super::Follower;
use crate::source::StashSource;
use crate::store::Store;
use query::Found;
use query::Selection;
use query::{Alarm, AlarmReport, settled_now};

/// New alarms and new gaps are noticed this soon.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
/// Messages gather for so long, as many small rounds would slow the recording.
const SHORTEST_ROUND: Duration = Duration::from_millis(5);
/// Making sure that nothing is on its way moves the journal, so timers fire no more often than this.
const TIMER_STEP: Duration = Duration::from_millis(40);
const POSITION_EVERY: Duration = Duration::from_secs(60);
/// After so long in reads, the other alarms have their turn.
const READING_TURN: Duration = Duration::from_millis(50);
const MOST_ROUTES: usize = 1 << 19;

/// Alarms to start under a number, or with `None` to stop.
pub type AlarmRequests = Arc<Mutex<Vec<(u64, Option<Alarm>)>>>;

pub struct Alarms {
    store: Arc<Store>,
    stash: String,
    requests: AlarmRequests,
    alarms: Vec<(u64, Alarm)>,
    /// For each topic, the places of the alarms that select it.
    routes: HashMap<Box<str>, Box<[u32]>>,
    follower: Option<Follower>,
    /// What the alarms have read under: the count of changes to the gaps, and the decoders.
    basis: (i64, Decoding),
    /// A time, and the `seq` of the last message that had arrived by then.
    horizon: Option<(i64, i64)>,
    last_horizon: Instant,
    last_position: Instant,
    last_round: Instant,
}

impl Alarms {
    pub fn new(store: Arc<Store>, stash: String, requests: AlarmRequests) -> Self {
        let now = Instant::now();
        Self {
            store,
            stash,
            requests,
            alarms: Vec::new(),
            routes: HashMap::default(),
            follower: None,
            basis: Default::default(),
            horizon: None,
            last_horizon: now,
            last_position: now,
            last_round: now,
        }
    }

    /// Waits until some have news. After an error it can be called again.
    pub fn next(&mut self, cancel: &Cancel) -> Result<Vec<(u64, AlarmReport)>> {
        loop {
            let reports =
                self.alarms.iter_mut().filter_map(|(number, alarm)| Some((*number, alarm.report()?)));
            let reports = Vec::from_iter(reports);
            if !reports.is_empty() {
                return Ok(reports);
            }
            // It is put back only after a round without an error.
            let mut follower = self.follower.take().map_or_else(|| self.begin_following(cancel), Ok)?;
            self.round(&mut follower, cancel)?;
            self.follower = Some(follower);
        }
    }

    fn each(&mut self) -> impl Iterator<Item = &mut Alarm> {
        self.alarms.iter_mut().map(|(_, alarm)| alarm)
    }

    fn begin_following(&mut self, cancel: &Cancel) -> Result<Follower> {
        self.each().for_each(Alarm::invalidate);
        self.horizon = None;
        let after = Some(self.store.catalog_for(&self.stash, cancel)?.stash(&self.stash)?.last_seq);
        Follower::new(
            self.store.clone(),
            self.stash.clone(),
            &Selection { after, ..Selection::default() },
            None,
        )
        .map(Follower::taking_unsynced)
    }

    fn round(&mut self, follower: &mut Follower, cancel: &Cancel) -> Result<()> {
        for (number, alarm) in std::mem::take(&mut *self.requests.lock()) {
            self.alarms.retain(|(other, _)| *other != number);
            self.alarms.extend(alarm.map(|alarm| (number, alarm)));
            self.routes.clear();
        }
        std::thread::sleep(SHORTEST_ROUND.saturating_sub(self.last_round.elapsed()));
        let wait = self.plan_wait(cancel)?;
        let found = follower.next(Some(follower.searched()), wait, cancel)?;
        self.last_round = Instant::now();
        self.check_basis(cancel)?;
        match found {
            Some(found) => self.distribute(found, follower.searched())?,
            None => self.each().for_each(|alarm| alarm.add(None, follower.searched())),
        }
        if let Some((time, _)) = self.horizon.take_if(|(_, seq)| *seq <= follower.searched()) {
            let tells_position = self.last_position.elapsed() >= POSITION_EVERY;
            if tells_position {
                self.last_position = Instant::now();
            }
            self.each().for_each(|alarm| alarm.reach(time, tells_position));
        }
        let (source, started) = (StashSource::new(&self.store, &self.stash), Instant::now());
        let mut stale =
            Vec::from_iter(self.each().filter(|alarm| alarm.read_due().is_some_and(|due| due <= started)));
        stale.sort_by_key(|alarm| alarm.read_due());
        for alarm in stale.into_iter().take_while(|_| started.elapsed() < READING_TURN) {
            alarm.read_anew(source.clone(), cancel);
        }
        cancel.check()
    }

    /// For how long to wait for messages. A timer that is due fires once all that arrived before it has been seen.
    fn plan_wait(&mut self, cancel: &Cancel) -> Result<Duration> {
        let now = settled_now();
        let timers = self.each().filter_map(|alarm| alarm.due(now));
        let timers = timers.map(|due| Duration::from_micros(due.saturating_sub(now).max(0) as u64)).min();
        let until_horizon =
            timers.unwrap_or(LONGEST_WAIT).min(POSITION_EVERY.saturating_sub(self.last_position.elapsed()));
        let until_horizon = until_horizon.max(TIMER_STEP.saturating_sub(self.last_horizon.elapsed()));
        if until_horizon.is_zero() && self.horizon.is_none() {
            self.horizon =
                Some((now, self.store.catalog_for(&self.stash, cancel)?.stash(&self.stash)?.last_seq));
            self.last_horizon = Instant::now();
        }
        let reads = self.each().filter_map(|alarm| alarm.read_due());
        let wait =
            reads.map(|due| due.saturating_duration_since(Instant::now())).fold(until_horizon, Duration::min);
        Ok(if self.horizon.is_some() { Duration::ZERO } else { wait.min(LONGEST_WAIT) })
    }

    fn check_basis(&mut self, cancel: &Cancel) -> Result<()> {
        let catalog = self.store.catalog_without_sync(cancel)?;
        let decoding = &catalog.stash(&self.stash)?.decoding;
        if (self.basis.0, &self.basis.1) != (catalog.gap_changes, decoding) {
            self.basis = (catalog.gap_changes, decoding.clone());
            self.each().for_each(Alarm::invalidate);
        }
        Ok(())
    }

    fn distribute(&mut self, Found { table, decoders, .. }: Found, through: i64) -> Result<()> {
        let after =
            Vec::from_iter(self.alarms.iter().map(|(_, alarm)| alarm.wants_after().unwrap_or(i64::MAX)));
        let (mut batches, mut ends_values) = (vec![Vec::new(); self.alarms.len()], false);
        for batch in &table.batches {
            let mut rows = vec![Vec::new(); self.alarms.len()];
            let topics = batch["topic"].as_string::<i32>().iter().flatten();
            for (row, (topic, seq)) in topics.zip(columns::seqs(batch)).enumerate() {
                ends_values |= Topic::parse(topic)
                    .is_some_and(|topic| matches!(topic.kind, MessageType::Birth | MessageType::Death));
                let mut add = |places: &[u32]| {
                    let wanting =
                        places.iter().map(|place| *place as usize).filter(|place| *seq > after[*place]);
                    wanting.for_each(|place| rows[place].push(row as u32));
                };
                match self.routes.get(topic) {
                    Some(places) => add(places),
                    None => add(self.add_route(topic)),
                }
            }
            for (place, rows) in rows.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
                batches[place].push(part_of(batch, &self.alarms[place].1.columns(), rows)?);
            }
        }
        let sparkplug = if ends_values { decoders.of(None).sparkplug_filters() } else { Vec::new() };
        for (alarm, batches) in self.each().zip(batches) {
            if ends_values && alarm.reads_any_of(&sparkplug) {
                alarm.invalidate();
            }
            alarm.add((!batches.is_empty()).then(|| Page::new(batches, decoders.clone())), through);
        }
        Ok(())
    }

    fn add_route(&mut self, topic: &str) -> &[u32] {
        if self.routes.len() >= MOST_ROUTES {
            self.routes.clear();
        }
        let selects =
            |alarm: &Alarm| alarm.topics.as_ref().is_none_or(|topics| topics.matches(topic.as_bytes()));
        let places = (0..).zip(&self.alarms).filter(|(_, (_, alarm))| selects(alarm)).map(|(place, _)| place);
        self.routes.entry(topic.into()).or_insert(places.collect())
    }
}

fn part_of(batch: &RecordBatch, columns: &[&str], rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    let fields = batch.schema_ref().fields().iter().enumerate();
    let places = Vec::from_iter(
        fields.filter(|(_, field)| columns.contains(&field.name().as_str())).map(|(place, _)| place),
    );
    Ok(take_record_batch(&batch.project(&places)?, &UInt32Array::from(rows))?)
}
