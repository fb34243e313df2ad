//! What can be asked about selected messages, short of reading them.

use duck::Query;
use serde::{Deserialize, Serialize};

use super::parts::SIZED;
use super::select::{self, Rows};
use super::totals::{self, Coverage};
use crate::selection::Criteria;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Summary {
    Count,
    /// Each topic's last message, with `count`, `bytes`, `first_time` and `last_time`.
    Topics,
    /// For each run of 4,096 `seq`s that has messages, in order: the first `seq`, the last, and the count.
    Runs,
    /// The number of each `width` of time from `start` on, a connection, and its count of messages there.
    Arrivals {
        start: i64,
        width: i64,
    },
}

impl Summary {
    /// `selected` is the SQL for the messages.
    pub(crate) fn sql(&self, selected: &str) -> String {
        let summary = match self {
            Self::Count => "SELECT count(*) FROM selected",
            Self::Topics => {
                "SELECT topic, count(*) AS count, sum(octet_length(payload))::BIGINT AS bytes,
                    min(time) AS first_time, max(time) AS last_time,
                    unnest(arg_max(struct_pack(stash, seq, time, payload, content_type), (time, seq)))
                FROM selected GROUP BY topic"
            }
            Self::Runs => "SELECT min(seq), max(seq), count(*) FROM selected GROUP BY seq >> 12 ORDER BY 1",
            Self::Arrivals { start, width } => &format!(
                "SELECT floor((epoch_us(time) - ({start})) / {width})::BIGINT, connection, count(*)
                FROM selected GROUP BY ALL"
            ),
        };
        format!("WITH selected AS NOT MATERIALIZED ({selected}) {summary}")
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
        "SELECT topic, count, bytes, first_time, last_time, seq, time, payload, content_type
        FROM (SELECT seq, time, payload, content_type FROM messages WHERE stash = {}) JOIN (
            SELECT topic, sum(messages)::BIGINT AS count, sum(bytes)::BIGINT AS bytes,
                min(first_time) AS first_time, max(last_time) AS last_time, max(last_seq) AS seq
            FROM ({totals}) GROUP BY topic
        ) USING (seq)",
        query.bind(name)
    )
}
