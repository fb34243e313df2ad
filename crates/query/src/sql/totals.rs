//! The SQL for totals by topic, which a store keeps for blocks of a stash.

use duck::Query;

use super::{SIZED, newest, select};
use crate::Criteria;

/// How the columns add up. `last_time` and `last_seq` are the greatest, whichever message is the newest.
pub const SUMS: [(&str, &str); 5] =
    [("sum", "messages"), ("sum", "bytes"), ("min", "first_time"), ("max", "last_time"), ("max", "last_seq")];
pub const KEYS: &str = "topic, connection, verdict";
pub const VALUES: &str = "messages, bytes, first_time, last_time, last_seq, live, newest_time, newest_seq";

/// A message as a row of totals. `seq` names the column that numbers the messages.
pub fn of_message(seq: &str) -> String {
    format!(
        "{KEYS}, 1::BIGINT AS messages, payload_bytes AS bytes, time AS first_time, time AS last_time,
        {seq} AS last_seq, live, time AS newest_time, {seq} AS newest_seq"
    )
}

/// Adds up rows of totals by `keys`, which include the topic.
///
/// Whichever connection and verdict a reader selects, it must find the newest of the messages after their last live
/// one. So those with their own time stay apart where the last live message of any of the topic's groups lies between.
pub fn add_up(rows: &str, keys: &str) -> String {
    let (sums, of_live, by_time) = (newest::aggregates(&SUMS), newest::OF_LIVE, newest::BY_TIME);
    format!(
        "WITH of_live AS MATERIALIZED (SELECT {keys}{sums}, live, {of_live} FROM ({rows}) WHERE live GROUP BY {keys}, live)
        FROM of_live UNION ALL SELECT {keys}{sums}, live, {by_time}
        FROM (SELECT *, len([bound FOR bound IN bounds IF bound < last_seq]) AS stretch FROM ({rows})
            LEFT JOIN (SELECT topic, list(last_seq) AS bounds FROM of_live GROUP BY topic) USING (topic)
            WHERE live IS NOT TRUE)
        GROUP BY {keys}, live, stretch"
    )
}

/// The range of `seq` that whole blocks cover.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub after: i64,
    pub through: i64,
}

/// Whether totals can tell the messages within the scope of `criteria` from the others.
pub fn can_answer(criteria: &Criteria) -> bool {
    criteria.since.is_none() && criteria.until.is_none() && criteria.before_latest().is_only_a_scope()
}

/// Rows of totals that add up to the messages within the scope of `criteria`.
pub fn select(
    criteria: &Criteria,
    stash: &str,
    Coverage { after, through }: Coverage,
    query: &mut Query,
) -> String {
    let within = format!("stash = {}", query.bind(stash));
    let rows = select::scope(criteria, &within, query);
    let blocks = select::scope(&Criteria { after: None, through: None, ..criteria.clone() }, &within, query);
    let of_message = of_message("seq");
    let uncovered = |seqs| format!("UNION ALL SELECT {of_message} FROM {SIZED} WHERE {rows} AND {seqs}");
    // Planning takes most of the time, and mostly there is nothing before the blocks.
    let before = if after > 0 { uncovered(format!("seq <= {after}")) } else { String::new() };
    format!(
        "SELECT {KEYS}, {VALUES} FROM _topic_totals WHERE {blocks} AND block_after >= {after} AND block_through <= {through}
        {before} {}",
        uncovered(format!("seq > {through}"))
    )
}
