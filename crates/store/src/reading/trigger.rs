//! Finds the messages with which a topic enters a condition and stays there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{RecordBatch, StringArray, UInt32Array};
use arrow_schema::{DataType, Field, Schema};
use columns::Table;
use foldhash::HashMap;
use model::cancel::Cancel;
use model::clock::{self, SECOND};
use model::error::{Kind, Result};
use model::forwarded;
use model::message::Delivery;
use process::uptime;
use values::episodes::{Machine, Phase, Truths};
use values::{Page, ValueFilter};

use super::Follower;
use crate::source::StashSource;
use crate::store::Store;
use query::Found;
use query::Selection;
use query::SourceDecoders;

const LONGEST_WAIT: i64 = 5 * SECOND;
const SMALLEST_STEP: i64 = SECOND / 10;
const FEW_TOPICS: usize = 1024;

pub struct TriggerOptions {
    /// Its `where` ends the stay in the condition.
    pub clear: Selection,
    /// What is watched on its own: `topic`, a field or a level.
    pub by: Option<String>,
    /// In microseconds.
    pub hold: i64,
    pub cooldown: i64,
}

/// Of one topic, or of what `by` names.
struct TopicState {
    machine: Machine,
    /// When it fires, and the message with which it entered.
    pending: Option<(i64, RecordBatch)>,
    cool_at: i64,
}

pub struct Trigger {
    store: Arc<Store>,
    stash: String,
    /// Without `where`: a topic's leaving counts too.
    selection: Selection,
    follower: Follower,
    filter: ValueFilter,
    clear: ValueFilter,
    by: Option<String>,
    hold: i64,
    cooldown: i64,
    started_at: i64,
    /// The wall clock less the uptime, which only a step of the clock changes.
    booted_at: i64,
    handled: Option<i64>,
    topics: HashMap<String, TopicState>,
    /// The count of `topics` at which those without a state are forgotten.
    sweep_at: usize,
    due: BTreeSet<(i64, String)>,
    fired: Vec<RecordBatch>,
}

impl Trigger {
    pub fn new(
        store: Arc<Store>,
        stash: String,
        selection: &Selection,
        TriggerOptions { clear, by, hold, cooldown }: TriggerOptions,
        cancel: &Cancel,
    ) -> Result<Self> {
        let store = store.bound_to(&stash, cancel)?;
        let (filter, after) = (selection.value_filter()?, store.catalog(cancel)?.stash(&stash)?.last_seq);
        let selection = Selection { condition: None, each: None, after: Some(after), ..selection.clone() };
        Ok(Self {
            follower: Follower::new(store.clone(), stash.clone(), &selection, None)?.taking_unsynced(),
            store,
            stash,
            selection,
            filter,
            clear: clear.value_filter()?,
            by,
            hold,
            cooldown,
            started_at: clock::now() - SECOND,
            booted_at: clock::now() - uptime::now(),
            handled: None,
            topics: HashMap::default(),
            sweep_at: FEW_TOPICS,
            due: BTreeSet::new(),
            fired: Vec::new(),
        })
    }

    /// Waits for the next messages that fire. After an error it can be called again.
    pub fn next(&mut self, cancel: &Cancel) -> Result<Found> {
        while self.fired.is_empty() {
            let now = self.now();
            let wait = self.due.first().map_or(LONGEST_WAIT, |(time, _)| (time - now).clamp(0, LONGEST_WAIT));
            match self.follower.next(self.handled, Duration::from_micros(wait as u64), cancel) {
                Ok(Some(found)) => self.take(Page::new(found.table.batches, found.decoders))?,
                // Nothing that came before this call is unseen.
                Ok(None) => self.fire_due(now),
                Err(error) if error.kind == Kind::CursorOvertaken => {
                    let after = Some(self.store.catalog(cancel)?.stash(&self.stash)?.trimmed);
                    let rest = Selection { after, ..self.selection.clone() };
                    self.follower =
                        Follower::new(self.store.clone(), self.stash.clone(), &rest, None)?.taking_unsynced();
                    return Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        let decoders =
            SourceDecoders::new(StashSource::new(&self.store, &self.stash), &Default::default(), cancel)?;
        let decoders = decoders.needed_for(&self.fired, cancel)?;
        let batches = std::mem::take(&mut self.fired);
        Ok(Found { decoders, ..Table { schema: batches[0].schema(), batches }.into() })
    }

    /// Holds and cooldowns move along with a step of the clock, so that they keep their length.
    fn now(&mut self) -> i64 {
        let now = clock::now();
        let step = now - uptime::now() - self.booted_at;
        if step.abs() >= SMALLEST_STEP {
            self.booted_at += step;
            for state in self.topics.values_mut() {
                state.cool_at = state.cool_at.saturating_add(step);
                state.pending.iter_mut().for_each(|(due, _)| *due = due.saturating_add(step));
            }
            let due = std::mem::take(&mut self.due).into_iter();
            self.due = due.map(|(due, topic)| (due.saturating_add(step), topic)).collect();
        }
        now
    }

    fn take(&mut self, page: Page) -> Result<()> {
        let now = self.now();
        // Live messages must fire also after the clock was set back.
        self.started_at = self.started_at.min(now - SECOND);
        let (filter, clear, by) = (self.filter.clone(), self.clear.clone(), self.by.clone());
        for batch in &page.batches {
            let deliveries = batch["delivery"].as_string::<i32>();
            let (times, mut outcome) =
                (batch["time"].as_primitive::<TimestampMicrosecondType>().values(), Ok(()));
            let alone = Page::new(vec![batch.clone()], page.decoders.clone());
            filter.judge(&clear, by.as_deref(), &alone, |row, group, truths| {
                // An import's rows are new, but what they tell is not.
                if times[row] >= self.started_at && outcome.is_ok() {
                    let (time, delivery) = (times[row].min(now), deliveries.value(row));
                    let is_live = delivery == Delivery::Live.as_str()
                        || (delivery == Delivery::Forwarded.as_str() && now - time <= forwarded::ON_TIME);
                    self.fire_due(time);
                    if let Some(due) = self.step(group, time, truths, is_live) {
                        outcome = self
                            .message(batch, row, group)
                            .map(|message| self.schedule(group, due, time, message));
                    }
                }
            });
            outcome?;
            self.handled = columns::last_seq(batch).or(self.handled);
        }
        if self.topics.len() >= self.sweep_at {
            self.topics.retain(|_, state| state.machine.phase != Phase::Idle || state.cool_at > now);
            self.sweep_at = FEW_TOPICS.max(2 * self.topics.len());
        }
        Ok(())
    }

    /// If the group enters the condition with this message, returns when it fires.
    fn step(&mut self, group: &str, time: i64, truths: Truths, is_live: bool) -> Option<i64> {
        let is_inside = self.topics.get(group).is_some_and(|state| state.machine.phase != Phase::Idle);
        let may_enter = is_live && truths.condition == Some(true);
        // A message without the field says nothing of the condition.
        if if is_inside { truths.condition.or(truths.clear).is_none() } else { !may_enter } {
            return None;
        }
        let blank = TopicState { machine: Machine::new(self.hold), pending: None, cool_at: 0 };
        let state = self.topics.entry(group.to_owned()).or_insert(blank);
        let cool_at = if self.cooldown > 0 { state.cool_at } else { time };
        if !self.filter.has_condition() {
            return (time >= cool_at).then_some(time);
        }
        let clear = truths.clear.or(Some(false));
        state.machine.step(time, Truths { condition: truths.condition.or(Some(true)), clear });
        if state.machine.phase == Phase::Idle {
            state.pending.take().map(|(due, _)| self.due.remove(&(due, group.to_owned())));
            return None;
        }
        (!is_inside).then(|| time.saturating_add(self.hold).max(cool_at))
    }

    /// A copy, as a slice would keep the whole page in memory. What `by` names becomes a column.
    fn message(&self, batch: &RecordBatch, row: usize, group: &str) -> Result<RecordBatch> {
        let message = arrow_select::take::take_record_batch(batch, &UInt32Array::from(vec![row as u32]))?;
        let Some(name) = self.by.as_ref().filter(|name| batch.column_by_name(name).is_none()) else {
            return Ok(message);
        };
        let (schema, mut columns, _) = message.into_parts();
        columns.push(Arc::new(StringArray::from(vec![group])));
        let fields = schema.fields().iter().cloned().chain([Field::new(name, DataType::Utf8, false).into()]);
        Ok(RecordBatch::try_new(Schema::new(Vec::from_iter(fields)).into(), columns)?)
    }

    fn schedule(&mut self, group: &str, due: i64, now: i64, message: RecordBatch) {
        self.topics
            .get_mut(group)
            .into_iter()
            .zip([message])
            .for_each(|(state, message)| state.pending = Some((due, message)));
        self.due.insert((due, group.to_owned()));
        self.fire_due(now);
    }

    fn fire_due(&mut self, now: i64) {
        while self.due.first().is_some_and(|(due, _)| *due <= now)
            && let Some((due, topic)) = self.due.pop_first()
            && let Some(state) = self.topics.get_mut(&topic)
        {
            state.cool_at = due.saturating_add(self.cooldown);
            state.machine.advance(i64::MAX);
            self.fired.extend(state.pending.take().map(|(_, message)| message));
        }
    }
}
