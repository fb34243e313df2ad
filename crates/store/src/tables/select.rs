//! Criteria as SQL. Users' values are only ever parameters.

use columns::SCHEMA;
use duck::{Param, Query};

use super::totals::{self, Coverage};
use crate::selection::{BytesField, BytesTest, Condition, Criteria};

/// More topic filters than this are looked up in a set, instead of being tested one by one.
const FEW_FILTERS: usize = 8;

/// Holds if one of `conditions` does.
fn any(conditions: impl IntoIterator<Item = String>) -> String {
    let conditions: Vec<_> = conditions.into_iter().map(|condition| format!("({condition})")).collect();
    if conditions.is_empty() { "false".into() } else { format!("({})", conditions.join(" OR ")) }
}

/// Exact topics and prefixes stay plain SQL, which DuckDB can prune by.
fn topic_filter(filter: &str, query: &mut Query) -> String {
    let Some(wildcard) = filter.find(['+', '#']) else { return format!("topic = {}", query.bind(filter)) };
    match (filter[..wildcard].strip_suffix('/'), &filter[wildcard..]) {
        (None, "#") => "NOT starts_with(topic, '$')".into(),
        (Some(parent), "#") => {
            let [parent, prefix] = [parent, &filter[..wildcard]].map(|text| query.bind(text));
            format!("topic = {parent} OR starts_with(topic, {prefix})")
        }
        _ => {
            // DuckDB tests these two once per distinct topic, which spares our function most rows.
            let suffix = filter.rsplit(['+', '#']).next().unwrap_or_default();
            let [prefix, suffix, filter] = [&filter[..wildcard], suffix, filter].map(|text| query.bind(text));
            format!(
                "starts_with(topic, {prefix}) AND ends_with(topic, {suffix}) AND mqtt_topic_matches(topic, {filter})"
            )
        }
    }
}

fn condition(condition: &Condition, query: &mut Query) -> String {
    match condition {
        Condition::TopicContains(text) => format!("contains(topic, {})", query.bind(text.as_str())),
        Condition::TopicIs(text) => format!("topic = {}", query.bind(text.as_str())),
        Condition::QosIn(levels) => any(levels.iter().map(|level| format!("qos = {level}"))),
        Condition::DirectionIn(all) => {
            any(all.iter().map(|direction| format!("direction = '{}'", direction.as_str())))
        }
        Condition::MillisecondIn(starts) => any(starts.iter().map(|start| {
            let [start, end] = [*start, start.saturating_add(1000)].map(|time| query.bind(Param::Time(time)));
            format!("time >= {start} AND time < {end}")
        })),
        Condition::Bytes(field, test) => {
            let field = match field {
                BytesField::Topic => "encode(topic)".into(),
                BytesField::Payload => "payload".into(),
                BytesField::TimeText(zone) => format!("mqtt_time_text(time, {})", query.bind(zone.as_str())),
            };
            match test {
                BytesTest::Contains(bytes) => {
                    format!("mqtt_contains({field}, {})", query.bind(Param::Blob(bytes.clone())))
                }
                BytesTest::Equals(bytes) => format!("{field} = {}", query.bind(Param::Blob(bytes.clone()))),
                BytesTest::Regex(pattern) => format!("mqtt_regex({field}, {})", query.bind(pattern.as_str())),
            }
        }
    }
}

/// What `latest` looks within.
pub fn scope(criteria: &Criteria, within: &str, query: &mut Query) -> String {
    let comparisons = [
        ("connection =", criteria.connection.as_deref().map(Param::from)),
        ("verdict =", criteria.verdict.map(|verdict| verdict.as_str().into())),
        ("time >=", criteria.since.map(Param::Time)),
        ("time <", criteria.until.map(Param::Time)),
        ("seq >", criteria.after.map(Param::from)),
        ("seq <=", criteria.through.map(Param::from)),
    ];
    let given =
        comparisons.into_iter().filter_map(|(test, value)| Some(format!("{test} {}", query.bind(value?))));
    let mut conditions: Vec<_> = [within.to_owned()].into_iter().chain(given).collect();
    conditions.extend([&criteria.topics, &criteria.within_topics].into_iter().flatten().map(|filters| {
        match filters.len() {
            0..=FEW_FILTERS => any(filters.iter().map(|filter| topic_filter(filter, query))),
            _ => format!(
                "mqtt_topic_matches_any(topic, {})",
                query.bind(Param::Blob(filters.join("\0").into()))
            ),
        }
    }));
    conditions.extend(criteria.retained_only.then(|| "retain".into()));
    conditions.join(" AND ")
}

/// `include` and `exclude`, to follow another condition.
fn filters(criteria: &Criteria, query: &mut Query) -> String {
    let given = [("AND", &criteria.include), ("AND NOT", &criteria.exclude)]
        .into_iter()
        .filter(|(_, all)| !all.is_empty());
    given
        .map(|(joint, all)| format!(" {joint} {}", any(all.iter().map(|one| condition(one, query)))))
        .collect()
}

/// The rows that a selection is made from.
pub enum Rows<'a> {
    /// They lie in `seq` order already. `view` has at least the message columns.
    Stash { name: &'a str, view: &'a str, coverage: Option<Coverage> },
    /// The SQL for an archive's messages, which mix recorders and so go by time.
    Archive(&'a str),
}

/// `columns` of the selected rows.
pub fn select(criteria: &Criteria, columns: &str, rows: Rows, query: &mut Query) -> String {
    let (from, within) = match rows {
        Rows::Stash { name, view, .. } => (view, format!("stash = {}", query.bind(name))),
        Rows::Archive(from) => (from, "true".into()),
    };
    let selected = match (criteria.latest, &rows) {
        (false, _) => format!("{from} WHERE {}", scope(criteria, &within, query)),
        (true, Rows::Stash { name, coverage, .. }) => {
            let last_seqs = match *coverage {
                Some(coverage) => {
                    format!("SELECT max(last_seq) FROM ({})", totals::select(criteria, name, coverage, query))
                }
                None => format!("SELECT max(seq) FROM {from} WHERE {}", scope(criteria, &within, query)),
            };
            format!("{from} WHERE {within} AND seq IN ({last_seqs} GROUP BY topic)")
        }
        (true, Rows::Archive(_)) => format!(
            "(FROM {from} WHERE {}
              QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time DESC, seq DESC) = 1) WHERE true",
            scope(criteria, &within, query)
        ),
    };
    let order = match (rows, criteria.newest_first) {
        (Rows::Stash { .. }, false) if !criteria.latest => "",
        (Rows::Stash { .. }, false) => "ORDER BY seq",
        (Rows::Stash { .. }, true) => "ORDER BY seq DESC",
        (Rows::Archive(_), false) => "ORDER BY time, seq",
        (Rows::Archive(_), true) => "ORDER BY time DESC, seq DESC",
    };
    let limit = criteria.limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
    format!("SELECT {columns} FROM {selected}{} {order} {limit}", filters(criteria, query))
}

/// The message columns that `criteria` do not leave out.
pub fn columns(criteria: &Criteria) -> String {
    let names = SCHEMA.fields().iter().map(|field| field.name().as_str());
    names.filter(|name| !criteria.leaves_out(name)).collect::<Vec<_>>().join(", ")
}

pub fn from_stash(criteria: &Criteria, name: &str, coverage: Option<Coverage>, query: &mut Query) -> String {
    select(criteria, &columns(criteria), Rows::Stash { name, view: "messages", coverage }, query)
}
