//! `silent`: the topics that are overdue by their own rhythm.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use arrow_array::{ArrayRef, DurationMicrosecondArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::Table;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
use model::error::Result;
use model::message::Delivery;
use model::newest::{Newest, Stamp};
use process::parallel;

use crate::Page;
use crate::page::entry;
use crate::readings::ValidityIntervals;
use crate::rhythm::Rhythm;

const TASK_TOPICS: usize = 4096;

#[derive(Default)]
pub struct TopicArrivals {
    /// The times of the messages that came as they were sent.
    on_time: Vec<i64>,
    /// Each with its connection. A retained snapshot says nothing of its sender, and counts only if there is no other.
    newest: Newest<u16>,
    newest_snapshot: Newest<u16>,
}

impl TopicArrivals {
    /// For alike messages that arrived at these times, in order. `last` is the stamp of the last.
    #[inline]
    pub fn add(&mut self, times: &[i64], last: Stamp, delivery: Delivery, connection: impl FnOnce() -> u16) {
        let newest =
            if delivery == Delivery::Retained { &mut self.newest_snapshot } else { &mut self.newest };
        newest.see(last, connection);
        if delivery.is_dated() {
            let latest: usize = if times.len() <= Arrivals::REMEMBERED {
                times.len()
            } else {
                times.chunk_by(i64::eq).rev().take(Arrivals::REMEMBERED).map(<[i64]>::len).sum()
            };
            self.on_time.extend_from_slice(&times[times.len() - latest..]);
        }
    }

    /// `None` without a message.
    fn judge(mut self, at: i64, holds: &ValidityIntervals) -> Option<Judged> {
        self.forget_old();
        let newest = self.newest.finish();
        let (is_snapshot, (last, connection)) = (newest.is_none(), newest.or(self.newest_snapshot.finish())?);
        let rhythm =
            self.on_time.windows(2).map(|pair| holds.recorded(connection, pair[0]..pair[1])).collect();
        let silence = holds.recorded(connection, last.time..at);
        Some(Judged { last_time: last.time, is_snapshot, connection, rhythm, silence, on_time: self.on_time })
    }

    fn forget_old(&mut self) {
        self.on_time.sort_unstable();
        self.on_time.dedup();
        self.on_time.drain(..self.on_time.len().saturating_sub(Arrivals::REMEMBERED));
    }
}

/// One topic at one moment.
pub(crate) struct Judged {
    pub last_time: i64,
    /// Whether it has only come in retained snapshots.
    pub is_snapshot: bool,
    pub connection: u16,
    pub rhythm: Rhythm,
    pub silence: i64,
    pub on_time: Vec<i64>,
}

/// Each recorder's messages must be added in `seq` order.
#[derive(Default)]
pub struct Arrivals(HashMap<String, TopicArrivals>);

impl Arrivals {
    pub const COLUMNS: [&str; 8] =
        ["stash", "seq", "time", "topic", "connection", "delivery", "live", "recorder"];

    /// So many of each topic's last times count.
    pub const REMEMBERED: usize = Rhythm::REMEMBERED + 1;

    /// Sparkplug's births, deaths and commands have none.
    pub fn has_rhythm(topic: &str, has_metrics: bool) -> bool {
        !has_metrics || Topic::parse(topic).is_none_or(|topic| topic.kind == MessageType::Data)
    }

    pub fn of_topic(&mut self, topic: &str) -> &mut TopicArrivals {
        entry(&mut self.0, topic)
    }

    pub fn of(page: &Page, holds: &ValidityIntervals) -> Self {
        let mut all = Self::default();
        page.for_each_row(|row| {
            if Self::has_rhythm(row.topic(), row.has_metrics()) {
                let connection = || holds.connection(row.connection());
                all.of_topic(row.topic()).add(&[row.time()], row.stamp(), row.delivery(), connection);
            }
        });
        all
    }

    pub fn merge(&mut self, later: Self) {
        for (topic, theirs) in later.0 {
            let ours = match self.0.entry(topic) {
                Entry::Occupied(ours) => ours.into_mut(),
                Entry::Vacant(room) => {
                    room.insert(theirs);
                    continue;
                }
            };
            ours.newest.merge(theirs.newest);
            ours.newest_snapshot.merge(theirs.newest_snapshot);
            ours.on_time.extend(theirs.on_time);
            if ours.on_time.len() > 2 * Rhythm::REMEMBERED {
                ours.forget_old();
            }
        }
    }

    pub(crate) fn judge_each<T: Send>(
        self,
        at: i64,
        holds: &ValidityIntervals,
        conclude: impl Fn(String, Judged) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let work = |(topic, arrivals): (String, TopicArrivals)| conclude(topic, arrivals.judge(at, holds)?);
        Ok(parallel::map_each(self.0, TASK_TOPICS, work)?.into_iter().flatten().collect())
    }

    /// The longest silent first. `longer_than` takes the place of the rhythm.
    pub fn overdue(self, at: i64, longer_than: Option<i64>, holds: &ValidityIntervals) -> Result<Table> {
        let mut rows = self.judge_each(at, holds, |topic, Judged { last_time, rhythm, silence, .. }| {
            let is_overdue =
                longer_than.map_or_else(|| rhythm.is_overdue(silence), |allowed| silence > allowed);
            is_overdue.then(|| (Reverse(silence), topic, last_time, rhythm.usual_interval()))
        })?;
        rows.sort_unstable();
        let columns: [(_, ArrayRef); 4] = [
            ("topic", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1)))),
            (
                "last_time",
                Arc::new(
                    TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.2))
                        .with_timezone("UTC"),
                ),
            ),
            (
                "silent_for",
                Arc::new(DurationMicrosecondArray::from_iter_values(rows.iter().map(|row| row.0.0))),
            ),
            ("usual_interval", Arc::new(rows.iter().map(|row| row.3).collect::<DurationMicrosecondArray>())),
        ];
        Ok(Table::of(RecordBatch::try_from_iter(columns)?))
    }
}
