//! How busy each topic is at one moment.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use columns::Table;
use model::clock::SECOND;
use model::error::Result;

use crate::readings::ValidityIntervals;
use crate::{Arrivals, TopicTotals};

/// A rate is counted over this time, if that has `FEWEST_COUNTED` messages. Otherwise over the last `SLOW_INTERVALS`.
pub const RATE_WINDOW: i64 = 10 * SECOND;
const FEWEST_COUNTED: usize = 5;
const SLOW_INTERVALS: usize = 10;

/// In messages a second. `times` are a topic's last different ones, in order.
fn rate(times: &[i64], at: i64, count_in_window: i64) -> f64 {
    let per_second = |count: i64, span: i64| (count * SECOND) as f64 / span.max(RATE_WINDOW) as f64;
    match &times[times.len().saturating_sub(SLOW_INTERVALS + 1)..] {
        last if last.iter().filter(|time| **time > at - RATE_WINDOW).count() >= FEWEST_COUNTED => {
            per_second(count_in_window, RATE_WINDOW)
        }
        // A message that is late lowers the rate, as if it came now.
        last @ [first, second, ..] => {
            per_second(last.len() as i64 - 1, (last[last.len() - 1] - first).max(at - second))
        }
        _ => 0.0,
    }
}

struct Activity {
    topic: String,
    last_time: Option<i64>,
    rate: f64,
    connection: u16,
    /// Of a silent one: its usual interval, and the longest that is not overdue.
    silent: Option<(i64, i64)>,
}

impl Arrivals {
    /// Each topic's `rate`, its `last_time` unless it has only come in snapshots, and if it is silent its `usual_interval`.
    /// Times are microseconds. `recent` is of the `RATE_WINDOW` up to `at`.
    ///
    /// Also gives the last arrival of all, if the time since is too long for a topic that was on time until then.
    pub fn activity(
        self,
        at: i64,
        recent: &TopicTotals,
        holds: &ValidityIntervals,
    ) -> Result<(Table, Option<i64>)> {
        let rows = self.judge_each(at, holds, |topic, judged| {
            let rhythm = Some(judged.rhythm).filter(|rhythm| rhythm.is_overdue(judged.silence));
            let silent = rhythm.and_then(|rhythm| rhythm.usual_interval().zip(rhythm.allowed()));
            Some(Activity {
                last_time: (!judged.is_snapshot).then_some(judged.last_time),
                rate: if silent.is_some() { 0.0 } else { rate(&judged.on_time, at, recent.count(&topic)) },
                connection: judged.connection,
                silent,
                topic,
            })
        })?;
        let has_stalled = |row: &Activity, moment: i64| {
            let is_too_long = |span, allowed| holds.recorded(row.connection, span) > allowed;
            let silent = row.silent.zip(row.last_time);
            silent.is_some_and(|((_, allowed), last)| {
                !is_too_long(last..moment, allowed) && is_too_long(moment..at, allowed)
            })
        };
        let last_of_all = rows.iter().filter_map(|row| row.last_time).max();
        let quiet_since = last_of_all.filter(|moment| rows.iter().any(|row| has_stalled(row, *moment)));
        let columns: [(_, ArrayRef); 4] = [
            ("topic", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.topic)))),
            ("last_time", Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.last_time)))),
            ("rate", Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.rate)))),
            ("usual_interval", Arc::new(Int64Array::from_iter(rows.iter().map(|row| Some(row.silent?.0))))),
        ];
        Ok((Table::of(RecordBatch::try_from_iter(columns)?), quiet_since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every(interval: i64, count: i64) -> Vec<i64> {
        (1 - count..=0).map(|number| number * interval).collect()
    }

    #[test]
    fn a_quick_topic_is_counted_and_a_slow_one_is_timed() {
        assert_eq!(rate(&every(SECOND / 50, 101), 0, 500), 50.0);
        assert_eq!(rate(&every(100 * SECOND, 30), 99 * SECOND, 0), 0.01);
        assert_eq!(rate(&every(100 * SECOND, 30), 1100 * SECOND, 0), 0.005);
    }

    #[test]
    fn a_burst_is_spread_over_the_time_since() {
        assert_eq!(rate(&every(1000, 4), 0, 4), 0.3);
        assert!(rate(&every(1000, 4), 3600 * SECOND, 0) < 0.001);
        assert_eq!(rate(&[0], 0, 1), 0.0);
    }
}
