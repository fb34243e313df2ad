//! What can be asked about selected messages, short of reading them.

use duck::Query;
use serde::{Deserialize, Serialize};

use super::select::{self, Rows};
use super::totals;
use crate::selection::Criteria;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Summary {
    Count,
    /// Each topic's newest message with its hidden columns, and the topic's `count`, `bytes`, its least and
    /// greatest time as `first_time` and `last_time`, and `last_seq`, which is that of the one stored last.
    Topics,
    /// For each run of 4,096 `seq`s that has messages, in order: the first `seq`, the last, and the count.
    Runs,
    /// The same from the end on, and the greatest time if none is live. The criteria must ask for `time` and `live`.
    StampRuns,
    /// The number of each `width` of time from `start` on, a connection, and its count of messages there.
    Arrivals {
        start: i64,
        width: i64,
    },
}

impl Summary {
    pub fn sql(&self, criteria: &Criteria, rows: Rows, query: &mut Query) -> String {
        let summary = match self {
            Self::Topics => return topics(criteria, rows, query),
            Self::Count => "SELECT count(*) FROM selected",
            Self::Runs => "SELECT min(seq), max(seq), count(*) FROM selected GROUP BY seq >> 12 ORDER BY 1",
            Self::StampRuns => {
                "SELECT min(seq), max(seq), count(*), if(bool_or(live), NULL, epoch_us(max(time)))
                FROM selected GROUP BY seq >> 12 ORDER BY 1 DESC"
            }
            Self::Arrivals { start, width } => &format!(
                "SELECT floor((epoch_us(time) - ({start})) / {width})::BIGINT, connection, count(*)
                FROM selected GROUP BY ALL"
            ),
        };
        format!("WITH selected AS NOT MATERIALIZED ({}) {summary}", select::messages(criteria, rows, query))
    }
}

/// On a stash, it reads no payload but each topic's newest.
fn topics(criteria: &Criteria, rows: Rows, query: &mut Query) -> String {
    let of_newest =
        Criteria::default().with_columns(&["stash", "time", "payload", "content_type", "live", "recorder"]);
    let (columns, number, (from, within)) = (rows.columns(&of_newest), rows.number(), rows.source(query));
    format!(
        "SELECT topic, messages::BIGINT AS count, bytes::BIGINT AS bytes, first_time, last_time, last_seq, newest.*
        FROM (SELECT {columns}, {number} AS newest_seq FROM {from} WHERE {within}) AS newest
        JOIN ({}) USING (newest_seq)",
        rows.newest_by_topic(criteria, &totals::SUMS, query)
    )
}
