//! `silent`: the topics that are overdue by their own rhythm.

use std::sync::Arc;

use arrow_array::{ArrayRef, DurationMicrosecondArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::Table;
use decode::Value;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
use model::clock::SECOND;
use model::error::Result;
use model::message::Delivery;

use crate::page::entry;
use crate::{Holds, Page};

/// A topic's rhythm is that of its last messages.
const REMEMBERED: usize = 101;
/// A topic is overdue after this many times the interval that 19 of 20 stay within.
const PATIENCE: i64 = 3;

#[derive(Default)]
struct TopicArrivals {
    live: Vec<i64>,
    /// Whether it was more than a retained snapshot, which says nothing of its sender, and its time.
    last: Option<(bool, i64)>,
    connection: String,
}

impl TopicArrivals {
    fn note_last(&mut self, last: Option<(bool, i64)>, connection: &str) {
        if last > self.last {
            self.last = last;
            connection.clone_into(&mut self.connection);
        }
    }

    fn forget_old(&mut self) {
        self.live.sort_unstable();
        self.live.drain(..self.live.len().saturating_sub(REMEMBERED));
    }
}

#[derive(Default)]
pub struct Arrivals(HashMap<String, TopicArrivals>);

impl Arrivals {
    pub const COLUMNS: [&str; 6] = ["stash", "seq", "time", "topic", "connection", "delivery"];

    pub fn of(page: &Page) -> Self {
        let mut all = Self::default();
        page.for_each_row(|row| {
            // Births, deaths and commands have no rhythm.
            if row.is_sparkplug()
                && Topic::parse(row.topic()).is_some_and(|topic| topic.kind != MessageType::Data)
            {
                return;
            }
            let delivery = row.stored("delivery");
            let is = |kind: Delivery| matches!(&delivery, Value::Text(text) if text == kind.as_str());
            let arrivals = entry(&mut all.0, row.topic());
            arrivals.note_last(Some((!is(Delivery::Retained), row.time())), row.connection());
            arrivals.live.extend(is(Delivery::Live).then_some(row.time()));
        });
        all
    }

    pub fn merge(&mut self, other: Self) {
        for (topic, theirs) in other.0 {
            let ours = self.0.entry(topic).or_default();
            ours.note_last(theirs.last, &theirs.connection);
            ours.live.extend(theirs.live);
            if ours.live.len() > 2 * REMEMBERED {
                ours.forget_old();
            }
        }
    }

    /// The longest silent first. `longer_than` takes the place of the rhythm.
    pub fn overdue(self, at: i64, longer_than: Option<i64>, holds: &Holds) -> Result<Table> {
        let mut rows = Vec::new();
        for (topic, mut arrivals) in self.0 {
            arrivals.forget_old();
            let recorded = |start, end| holds.recorded_between(&arrivals.connection, start, end);
            let mut intervals: Vec<_> =
                arrivals.live.windows(2).map(|pair| recorded(pair[0], pair[1])).collect();
            intervals.sort_unstable();
            let percentile = |percent: usize| {
                (intervals.len() >= 2).then(|| intervals[(intervals.len() - 1) * percent / 100])
            };
            let allowed =
                longer_than.or(percentile(95).map(|long| long.saturating_mul(PATIENCE).max(SECOND)));
            let last = arrivals.last.map_or(at, |(_, time)| time);
            if allowed.is_some_and(|allowed| recorded(last, at) > allowed) {
                rows.push((std::cmp::Reverse(recorded(last, at)), topic, last, percentile(50)));
            }
        }
        rows.sort();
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
