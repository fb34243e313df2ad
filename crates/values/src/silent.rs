//! `silent`: the topics that are overdue by their own rhythm.

use std::sync::Arc;

use arrow_array::{ArrayRef, DurationMicrosecondArray, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::Table;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
use model::error::Result;
use model::message::Delivery;
use model::newest::Newest;

use crate::Page;
use crate::page::entry;
use crate::readings::ValidityIntervals;
use crate::rhythm::Rhythm;

#[derive(Default)]
struct TopicArrivals {
    /// The times of the messages that came as they were sent.
    on_time: Vec<i64>,
    /// Each with its connection. A retained snapshot says nothing of its sender, and counts only if there is no other.
    newest: Newest<u16>,
    newest_snapshot: Newest<u16>,
}

impl TopicArrivals {
    fn forget_old(&mut self) {
        self.on_time.sort_unstable();
        self.on_time.dedup();
        self.on_time.drain(..self.on_time.len().saturating_sub(Rhythm::REMEMBERED + 1));
    }
}

/// Each recorder's messages must be added in `seq` order.
#[derive(Default)]
pub struct Arrivals(HashMap<String, TopicArrivals>);

impl Arrivals {
    pub const COLUMNS: [&str; 8] =
        ["stash", "seq", "time", "topic", "connection", "delivery", "live", "recorder"];

    pub fn of(page: &Page, holds: &ValidityIntervals) -> Self {
        let mut all = Self::default();
        page.for_each_row(|row| {
            // Births, deaths and commands have no rhythm.
            if row.is_sparkplug()
                && Topic::parse(row.topic()).is_some_and(|topic| topic.kind != MessageType::Data)
            {
                return;
            }
            let (arrivals, delivery) = (entry(&mut all.0, row.topic()), row.delivery());
            let newest = if delivery == Delivery::Retained {
                &mut arrivals.newest_snapshot
            } else {
                &mut arrivals.newest
            };
            newest.see(row.stamp(), || holds.connection(row.connection()));
            arrivals.on_time.extend((delivery == Delivery::Live).then_some(row.time()));
        });
        all
    }

    pub fn merge(&mut self, later: Self) {
        for (topic, theirs) in later.0 {
            let ours = self.0.entry(topic).or_default();
            ours.newest.merge(theirs.newest);
            ours.newest_snapshot.merge(theirs.newest_snapshot);
            ours.on_time.extend(theirs.on_time);
            if ours.on_time.len() > 2 * Rhythm::REMEMBERED {
                ours.forget_old();
            }
        }
    }

    /// The longest silent first. `longer_than` takes the place of the rhythm.
    pub fn overdue(self, at: i64, longer_than: Option<i64>, holds: &ValidityIntervals) -> Result<Table> {
        let mut rows = Vec::new();
        for (topic, mut arrivals) in self.0 {
            arrivals.forget_old();
            let Some((last, connection)) = arrivals.newest.finish().or(arrivals.newest_snapshot.finish())
            else {
                continue;
            };
            let (mut rhythm, silence) = (Rhythm::default(), holds.recorded(connection, last.time..at));
            arrivals
                .on_time
                .windows(2)
                .for_each(|pair| rhythm.observe(holds.recorded(connection, pair[0]..pair[1])));
            if longer_than.map_or_else(|| rhythm.is_overdue(silence), |allowed| silence > allowed) {
                rows.push((std::cmp::Reverse(silence), topic, last.time, rhythm.usual_interval()));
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
