//! Criteria as SQL. Users' values are only ever parameters.

use duck::{Param, Query};

use super::SIZED;
use super::newest;
use super::totals::{self, Coverage};
use crate::selection::{BytesField, BytesTest, Condition, Criteria};

/// More topic filters than this are looked up in a set, instead of being tested one by one.
const FEW_FILTERS: usize = 8;

fn integers(all: &[i64], query: &mut Query) -> String {
    format!("from_json({}, '[\"BIGINT\"]')", query.bind(format!("{all:?}").as_str()))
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
pub fn scope(criteria: &Criteria, within: &str, query: &mut Query) -> String {
    // Without `..`, so that a new criterion cannot be forgotten. `select` applies those left out.
    #[rustfmt::skip]
    let Criteria {
        topics, within_topics, connection, verdict, since, until, after, through, seqs, retained_only, live_only,
        include: _, exclude: _, latest: _, limit: _, newest_first: _, by_arrival: _, without: _, hidden: _,
        pushdown: _,
    } = criteria;
    let comparisons = [
        ("connection =", connection.as_deref().map(Param::from)),
        ("verdict =", verdict.map(|verdict| verdict.as_str().into())),
        ("time >=", since.map(Param::Time)),
        ("time <", until.map(Param::Time)),
        ("seq >", after.map(Param::from)),
        ("seq <=", through.map(Param::from)),
    ];
    let given =
        comparisons.into_iter().filter_map(|(test, value)| Some(format!("{test} {}", query.bind(value?))));
    let mut conditions: Vec<_> = [within.to_owned()].into_iter().chain(given).collect();
    conditions.extend([topics, within_topics].into_iter().flatten().map(|filters| match filters.len() {
        0..=FEW_FILTERS => any(filters.iter().map(|filter| topic_filter(filter, query))),
        _ => format!("mqtt_topic_matches_any(topic, {})", query.bind(Param::Blob(filters.join("\0").into()))),
    }));
    conditions.extend(seqs.iter().map(|seqs| format!("seq IN (SELECT unnest({}))", integers(seqs, query))));
    conditions.extend(retained_only.then(|| "retain".into()));
    conditions.extend(live_only.then(|| "live".into()));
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

/// The rows that a selection is made from. They have at least the message columns and `live`.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// They lie in `seq` order already.
    Stash { name: &'a str, view: &'a str, coverage: Option<Coverage> },
    /// The SQL for an archive's messages, which are read in the order of time. They also have `recorder`, and
    /// `arrival`, which is unique and in the order of each recorder's `seq`.
    Archive { sql: &'a str, has_one_recorder: bool },
}

impl<'a> Rows<'a> {
    pub fn of_stash(name: &'a str, coverage: Option<Coverage>) -> Self {
        Self::Stash { name, view: SIZED, coverage }
    }

    /// What follows FROM, and the condition that all its rows must meet.
    pub fn source(self, query: &mut Query) -> (&'a str, String) {
        match self {
            Self::Stash { name, view, .. } => (view, format!("stash = {}", query.bind(name))),
            Self::Archive { sql, .. } => (sql, "true".into()),
        }
    }

    /// The column that tells one message from all others, in the order in which they were stored.
    pub fn number(self) -> &'static str {
        match self {
            Self::Stash { .. } => "seq",
            Self::Archive { .. } => "arrival",
        }
    }

    /// The columns that `criteria` ask for.
    pub fn columns(self, criteria: &Criteria) -> String {
        let schema = criteria.schema();
        let columns = schema.fields().iter().map(|field| match (field.name().as_str(), self) {
            ("live", _) => "live IS TRUE AS live",
            ("recorder", Self::Stash { .. }) => "0::UINTEGER AS recorder",
            (name, _) => name,
        });
        columns.collect::<Vec<_>>().join(", ")
    }

    /// For each topic of the selected rows: `topic`, the `number` of its newest as `newest_seq`, and `others`.
    pub fn newest_by_topic(self, criteria: &Criteria, others: &[(&str, &str)], query: &mut Query) -> String {
        let of_message = totals::of_message(self.number());
        let rows = match self {
            Self::Stash { name, coverage: Some(coverage), .. } if criteria.is_only_a_scope() => {
                totals::select(criteria, name, coverage, query)
            }
            Self::Stash { .. } => unordered(criteria, &of_message, self, query),
            Self::Archive { sql, has_one_recorder } => {
                let rows = unordered(criteria, &format!("recorder, seq, {of_message}"), self, query);
                let rows = format!("SELECT * REPLACE (seq AS last_seq) FROM ({rows})");
                let of_recorders = newest::of_each(&rows, "topic, recorder", others);
                if has_one_recorder {
                    return of_recorders;
                }
                return format!(
                    "SELECT topic, arg_max(newest_seq, (newest_time, seq, recorder)) AS newest_seq{} FROM ({of_recorders})
                    JOIN (SELECT arrival AS newest_seq, seq FROM {sql}) USING (newest_seq) GROUP BY topic",
                    newest::aggregates(others)
                );
            }
        };
        newest::of_each(&rows, "topic", others)
    }
}

/// As `select`, but sorted only if a limit needs that.
fn unordered(criteria: &Criteria, columns: &str, rows: Rows, query: &mut Query) -> String {
    match criteria.limit {
        Some(_) => select(criteria, columns, rows, query),
        None => format!("SELECT {columns} FROM {}", selected(criteria, rows, query)),
    }
}

/// What follows FROM for the selected rows, up to the end of WHERE. It leaves out order and limit.
pub fn selected(criteria: &Criteria, rows: Rows, query: &mut Query) -> String {
    let (from, within) = rows.source(query);
    let chosen = if criteria.latest {
        let newest = rows.newest_by_topic(&criteria.before_latest(), &[], query);
        format!("{within} AND {} IN (SELECT newest_seq FROM ({newest}))", rows.number())
    } else {
        scope(criteria, &within, query)
    };
    format!("{from} WHERE {chosen}{}", filters(criteria, query))
}

/// Whether the criteria can leave out a message. The SQL itself says so, and a criterion that it lacks does not count.
pub fn narrows(criteria: &Criteria) -> bool {
    let sql = |criteria: &Criteria| selected(criteria, Rows::of_stash("", None), &mut Query::default());
    let (all, after) = (Criteria::default(), criteria.after.filter(|after| *after > 0));
    let criteria = Criteria { after, ..criteria.clone() };
    criteria.limit.is_some() || sql(&criteria) != sql(&all)
}

/// `columns` of the selected rows. Here `newest_first` only reverses the order; `Source::scan` does the rest.
pub fn select(criteria: &Criteria, columns: &str, rows: Rows, query: &mut Query) -> String {
    let order = match (rows, criteria.newest_first) {
        // A scan keeps the order of the rows, and a join with a list of them need not.
        (Rows::Stash { .. }, false) if !criteria.latest && criteria.seqs.is_none() => "",
        (Rows::Stash { .. }, false) => "ORDER BY seq",
        (Rows::Stash { .. }, true) => "ORDER BY seq DESC",
        (Rows::Archive { .. }, false) if criteria.by_arrival => "ORDER BY arrival",
        (Rows::Archive { .. }, true) => "ORDER BY arrival DESC",
        (Rows::Archive { has_one_recorder: true, .. }, false) if criteria.latest => "ORDER BY seq",
        (Rows::Archive { .. }, false) => "ORDER BY time, seq",
    };
    let limit = criteria.limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
    format!("SELECT {columns} FROM {} {order} {limit}", selected(criteria, rows, query))
}

/// The selected rows, with the columns that `criteria` ask for.
pub fn messages(criteria: &Criteria, rows: Rows, query: &mut Query) -> String {
    select(criteria, &rows.columns(criteria), rows, query)
}

/// Those of the selected rows whose `number` is among `numbers`, with the columns that `criteria` ask for.
pub fn in_this_order(criteria: &Criteria, rows: Rows, numbers: &[i64], query: &mut Query) -> String {
    let (columns, number, numbers) = (rows.columns(criteria), rows.number(), integers(numbers, query));
    format!(
        "SELECT {columns} FROM (FROM {}) JOIN unnest({numbers}) WITH ORDINALITY AS places({number}, place)
        USING ({number}) ORDER BY place",
        selected(criteria, rows, query)
    )
}

pub fn from_stash(criteria: &Criteria, name: &str, coverage: Option<Coverage>, query: &mut Query) -> String {
    messages(criteria, Rows::of_stash(name, coverage), query)
}

/// For the places in which SQL takes no parameter.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
