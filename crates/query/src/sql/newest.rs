//! The newest of a group of messages, as `model::newest` defines it: of the last live one and those with their own
//! time that were stored after it, the one with the greatest time and `seq`.

/// `rows` has `keys`, `live`, `newest_time` and `newest_seq`. A row may stand for several messages that are all live, or
/// for several others that no live one of their group separates.
///
/// Gives `keys`, `newest_time`, `newest_seq`, and each of `others`, which are an aggregate function and its column.
pub fn of_each(rows: &str, keys: &str, others: &[(&str, &str)]) -> String {
    let aggregates = aggregates(others);
    let columns: String = others.iter().map(|(_, column)| format!(", own.{column}")).collect();
    // Each of the two passes skips the tables and files that have none of its kind.
    format!(
        "WITH last_live AS MATERIALIZED (SELECT {keys}, {OF_LIVE}{aggregates} FROM ({rows}) WHERE live GROUP BY {keys})
        SELECT {keys}, max(newest_time) FILTER (is_candidate) AS newest_time,
            arg_max(newest_seq, (newest_time, newest_seq)) FILTER (is_candidate) AS newest_seq{aggregates}
        FROM (SELECT true AS is_candidate, * FROM last_live UNION ALL
            SELECT coalesce(own.newest_seq > last_live.newest_seq, true), {keys}, own.newest_time, own.newest_seq{columns}
            FROM ({rows}) AS own LEFT JOIN last_live USING ({keys}) WHERE live IS NOT TRUE)
        GROUP BY {keys}"
    )
}

/// The newest among live messages.
pub const OF_LIVE: &str = "arg_max(newest_time, newest_seq) AS newest_time, max(newest_seq) AS newest_seq";
/// The newest among messages with their own time.
pub const BY_TIME: &str =
    "max(newest_time) AS newest_time, arg_max(newest_seq, (newest_time, newest_seq)) AS newest_seq";

/// Each under its column's name, and after a comma.
pub fn aggregates(all: &[(&str, &str)]) -> String {
    all.iter().map(|(function, column)| format!(", {function}({column}) AS {column}")).collect()
}
