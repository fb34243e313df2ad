//! Criteria as SQL. Users' values are only ever parameters.

use columns::SCHEMA;
use duck::{Param, Query};

use crate::selection::{BytesField, BytesTest, Condition, Criteria};

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// A stash, whose rows lie in `seq` order already.
    Seq,
    /// An archive, which mixes recorders.
    Time,
}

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
fn scope(criteria: &Criteria, within: &str, query: &mut Query) -> String {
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
    conditions.extend(
        criteria.topics.as_ref().map(|filters| any(filters.iter().map(|filter| topic_filter(filter, query)))),
    );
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

/// The selected ones among the rows of `from` that are `within` a condition. `from` has the message columns.
pub fn select(criteria: &Criteria, from: &str, within: &str, order: Order, query: &mut Query) -> String {
    let (scope, filters) = (scope(criteria, within, query), filters(criteria, query));
    let rows = match (criteria.latest, order) {
        (false, _) => format!("{from} WHERE {scope}{filters}"),
        (true, Order::Seq) => {
            format!("{from} WHERE {within} AND seq IN (SELECT max(seq) FROM {from} WHERE {scope} GROUP BY topic){filters}")
        }
        (true, Order::Time) => format!(
            "(FROM {from} WHERE {scope}
              QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time DESC, seq DESC) = 1) WHERE true{filters}"
        ),
    };
    let order = match (order, criteria.newest_first) {
        (Order::Seq, false) if !criteria.latest => "",
        (Order::Seq, false) => "ORDER BY seq",
        (Order::Seq, true) => "ORDER BY seq DESC",
        (Order::Time, false) => "ORDER BY time, seq",
        (Order::Time, true) => "ORDER BY time DESC, seq DESC",
    };
    let limit = criteria.limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
    let columns =
        SCHEMA.fields().iter().map(|field| field.name().as_str()).filter(|name| !criteria.leaves_out(name));
    format!("SELECT {} FROM {rows} {order} {limit}", columns.collect::<Vec<_>>().join(", "))
}

pub fn from_stash(criteria: &Criteria, stash: &str, query: &mut Query) -> String {
    let within = format!("stash = {}", query.bind(stash));
    select(criteria, "messages", &within, Order::Seq, query)
}
