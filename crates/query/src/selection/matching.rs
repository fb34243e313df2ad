//! The plainest criteria, tested without DuckDB, for rows that it does not have yet.

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use columns::{Table, gather};
use model::error::Result;
use model::topic::FilterSet;

use super::Criteria;

impl Criteria {
    /// Whether ranges of `seq` can be read apart, and their results joined.
    pub fn is_divisible(&self) -> bool {
        self.limit.is_none() && !self.latest && !self.newest_first
    }

    /// These apply after `latest`, so that a topic's newest message may be missing from its result.
    pub fn has_filters(&self) -> bool {
        !self.include.is_empty() || !self.exclude.is_empty()
    }

    /// Whether only topics, connection, verdict, times and `seq` decide. A criterion that is not named here
    /// leaves the work to the SQL in `select`.
    pub fn is_only_a_scope(&self) -> bool {
        let Self { topics, connection, verdict, since, until, after, through, .. } = self.clone();
        let Self { newest_first, by_arrival, without, hidden, pushdown, .. } = self.clone();
        let order_and_columns =
            Self { newest_first, by_arrival, without, hidden, pushdown, ..Self::default() };
        *self == Self { topics, connection, verdict, since, until, after, through, ..order_and_columns }
    }

    /// For criteria that are only a scope, and rows within their range of `seq`.
    pub fn keep_matching(&self, rows: &Table) -> Result<Table> {
        let filters =
            self.topics.as_ref().map(|filters| FilterSet::new(filters.iter().map(String::as_bytes)));
        let matching = |batch: &RecordBatch| -> BooleanArray {
            let [topics, connections, verdicts] =
                ["topic", "connection", "verdict"].map(|name| batch[name].as_string::<i32>());
            let times = batch["time"].as_primitive::<TimestampMicrosecondType>();
            let matches = |row| {
                filters.as_ref().is_none_or(|filters| filters.matches(topics.value(row).as_bytes()))
                    && self.connection.as_deref().is_none_or(|name| name == connections.value(row))
                    && self.verdict.is_none_or(|verdict| verdict.as_str() == verdicts.value(row))
                    && self.since.is_none_or(|since| times.value(row) >= since)
                    && self.until.is_none_or(|until| times.value(row) < until)
            };
            (0..batch.num_rows()).map(|row| Some(matches(row))).collect()
        };
        gather(|on_batch| {
            let kept = |batch| arrow_select::filter::filter_record_batch(batch, &matching(batch));
            rows.batches.iter().try_for_each(|batch| on_batch(kept(batch)?).map(drop))
        })
    }
}
