//! What can be asked about selected messages, short of reading them.

use duck::Query;
use serde::{Deserialize, Serialize};

use super::parts::SIZED;
use super::select::{self, Rows};
use super::totals::{self, Coverage};
use crate::selection::Criteria;

/// Times and widths are in microseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Summary {
    Count,
    /// By topic: `count`, `bytes`, `first_time`, `last_time` and `last_payload`.
    Topics,
    /// The `first` and the `last` time of each `topic`, the busiest first.
    TopicSpans,
    /// The number `n` of messages in each bucket `at`.
    Rate {
        start: i64,
        width: i64,
    },
    /// For each `topic` and bucket, the `low` and the `high` of a field, with their `low_time` and `high_time`.
    Extremes {
        field: String,
        start: i64,
        width: i64,
    },
}

impl Summary {
    /// `selected` is the SQL for the messages, whose parameters `query` already has.
    pub(crate) fn sql(&self, selected: &str, query: &mut Query) -> String {
        let mut bucket = |start: i64, width: i64| {
            format!("(epoch_us(time) - {}) // {}", query.bind(start), query.bind(width))
        };
        let summary = match self {
            Self::Count => "SELECT count(*) FROM selected".to_owned(),
            Self::Topics => "SELECT topic, count(*) AS count, sum(octet_length(payload))::BIGINT AS bytes,
                    min(time) AS first_time, max(time) AS last_time, arg_max(payload, (time, seq)) AS last_payload
                FROM selected GROUP BY topic ORDER BY topic"
                .to_owned(),
            Self::TopicSpans => "SELECT topic, epoch_us(min(time)) AS first, epoch_us(max(time)) AS last
                FROM selected GROUP BY topic ORDER BY count(*) DESC, topic"
                .to_owned(),
            Self::Rate { start, width } => {
                format!("SELECT {} AS at, count(*) AS n FROM selected GROUP BY ALL", bucket(*start, *width))
            }
            Self::Extremes { field, start, width } => {
                let bucket = bucket(*start, *width);
                format!(
                    "SELECT topic, arg_min(time, value) AS low_time, min(value) AS low,
                        arg_max(time, value) AS high_time, max(value) AS high
                    FROM (SELECT topic, time, mqtt_number(payload, {}) AS value FROM selected)
                    GROUP BY topic, {bucket} HAVING low IS NOT NULL ORDER BY topic, low_time",
                    query.bind(field.as_str())
                )
            }
        };
        format!("WITH selected AS NOT MATERIALIZED ({selected}) FROM ({summary})")
    }
}

/// `Summary::Topics` in the order of `seq`, which reads no payload but each topic's last.
pub fn topics_of_stash(
    criteria: &Criteria,
    name: &str,
    coverage: Option<Coverage>,
    query: &mut Query,
) -> String {
    let totals = match coverage.filter(|_| criteria.is_only_a_scope()) {
        Some(coverage) => totals::select(criteria, name, coverage, query),
        None => {
            select::select(criteria, totals::OF_MESSAGE, Rows::Stash { name, view: SIZED, coverage }, query)
        }
    };
    format!(
        "SELECT topic, count, bytes, first_time, last_time, payload AS last_payload
        FROM (SELECT seq, payload FROM messages WHERE stash = {}) JOIN (
            SELECT topic, sum(messages)::BIGINT AS count, sum(bytes)::BIGINT AS bytes,
                min(first_time) AS first_time, max(last_time) AS last_time, max(last_seq) AS seq
            FROM ({totals}) GROUP BY topic
        ) USING (seq) ORDER BY topic",
        query.bind(name)
    )
}
