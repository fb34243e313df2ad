//! Finds the messages with which a topic enters a condition and stays there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{RecordBatch, UInt32Array};
use columns::Table;
use foldhash::HashMap;
use model::cancel::Cancel;
use model::clock::{self, SECOND};
use model::error::{Kind, Result};
use model::message::Delivery;
use process::uptime;
use values::{Page, Skipped, ValueFilter};

use super::decoders::SourceDecoders;
use super::{Follower, Found};
use crate::selection::Selection;
use crate::source::StashSource;
use crate::store::Store;

const LONGEST_WAIT: i64 = 5 * SECOND;
const SMALLEST_STEP: i64 = SECOND / 10;
const FEW_TOPICS: usize = 1024;

#[derive(Default)]
struct TopicState {
    is_inside: bool,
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
    /// In microseconds.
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
        hold: i64,
        cooldown: i64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let store = store.bound_to(&stash, cancel)?;
        let (filter, after) = (selection.value_filter()?, store.catalog(cancel)?.stash(&stash)?.last_seq);
        let selection = Selection { condition: None, after: Some(after), ..selection.clone() };
        Ok(Self {
            follower: Follower::new(store.clone(), stash.clone(), &selection, None)?,
            store,
            stash,
            selection,
            filter,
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
                    self.follower = Follower::new(self.store.clone(), self.stash.clone(), &rest, None)?;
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
        let (now, mut truths) = (self.now(), self.filter.truths(&page, &mut Skipped::default()).into_iter());
        // Live messages must fire also after the clock was set back.
        self.started_at = self.started_at.min(now - SECOND);
        for batch in &page.batches {
            let [topics, deliveries] = ["topic", "delivery"].map(|name| batch[name].as_string::<i32>());
            let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
            for (row, (&time, truth)) in times.iter().zip(&mut truths).enumerate() {
                // An import's rows are new, but what they tell is not.
                if time < self.started_at {
                    continue;
                }
                self.fire_due(time.min(now));
                match truth {
                    Some(false) => self.leave(topics.value(row)),
                    Some(true) if deliveries.value(row) == Delivery::Live.as_str() => {
                        self.enter(topics.value(row), time.min(now), batch, row)?;
                    }
                    // A message without the field says nothing of the condition.
                    _ => {}
                }
            }
            self.handled = columns::last_seq(batch).or(self.handled);
        }
        if self.topics.len() >= self.sweep_at {
            self.topics.retain(|_, state| state.is_inside || state.cool_at > now);
            self.sweep_at = FEW_TOPICS.max(2 * self.topics.len());
        }
        Ok(())
    }

    fn enter(&mut self, topic: &str, time: i64, batch: &RecordBatch, row: usize) -> Result<()> {
        let (state, has_condition) =
            (self.topics.entry(topic.to_owned()).or_default(), !self.filter.keeps_all());
        if state.is_inside || (!has_condition && self.cooldown > 0 && time < state.cool_at) {
            return Ok(());
        }
        state.is_inside = has_condition;
        let due = time.saturating_add(self.hold).max(if self.cooldown > 0 { state.cool_at } else { time });
        if due <= time {
            state.cool_at = time.saturating_add(self.cooldown);
            self.fired.push(batch.slice(row, 1));
        } else {
            // A slice would keep the whole page in memory.
            let message = arrow_select::take::take_record_batch(batch, &UInt32Array::from(vec![row as u32]))?;
            state.pending = Some((due, message));
            self.due.insert((due, topic.to_owned()));
        }
        Ok(())
    }

    fn leave(&mut self, topic: &str) {
        if let Some(state) = self.topics.get_mut(topic) {
            state.is_inside = false;
            state.pending.take().map(|(due, _)| self.due.remove(&(due, topic.to_owned())));
        }
    }

    fn fire_due(&mut self, now: i64) {
        while self.due.first().is_some_and(|(due, _)| *due <= now)
            && let Some((due, topic)) = self.due.pop_first()
            && let Some(state) = self.topics.get_mut(&topic)
        {
            state.cool_at = due.saturating_add(self.cooldown);
            self.fired.extend(state.pending.take().map(|(_, message)| message));
        }
    }
}
