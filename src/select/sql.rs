//! A selection as SQL. Users' values are only ever parameters.

use super::Selection;
use super::filter::any;
use crate::duck::{Param, Query};
use crate::error::Result;
use crate::topic;

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// A stash, whose rows lie in `seq` order already.
    Seq,
    /// An archive, which mixes recorders.
    Time,
}

/// Exact topics and prefixes stay plain SQL, which DuckDB can prune by.
fn topic_sql(filter: &str, query: &mut Query) -> Result<String> {
    topic::check_filter(filter)?;
    let Some(wildcard) = filter.find(['+', '#']) else {
        return Ok(format!("topic = {}", query.bind(filter)));
    };
    let parent = filter[..wildcard].strip_suffix('/');
    Ok(match (parent, &filter[wildcard..]) {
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
    })
}

impl Selection {
    /// What `latest` looks within.
    fn scope(&self, query: &mut Query) -> Result<String> {
        let (since, until) = self.range()?;
        let comparisons = [
            ("connection =", self.connection.as_deref().map(Param::from)),
            ("verdict =", self.verdict.map(|verdict| verdict.as_str().into())),
            ("time >=", since.map(Param::Time)),
            ("time <", until.map(Param::Time)),
            ("seq >", self.after.map(Param::from)),
            ("seq <=", self.through.map(Param::from)),
        ];
        let given = comparisons
            .into_iter()
            .filter_map(|(test, value)| Some(format!("{test} {}", query.bind(value?))));
        let mut conditions: Vec<_> = given.collect();
        if let Some(filters) = &self.topics {
            conditions.push(any(filters
                .iter()
                .map(|filter| topic_sql(filter, query))
                .collect::<Result<Vec<_>>>()?));
        }
        conditions.push(if self.retained_only { "retain" } else { "true" }.into());
        Ok(conditions.join(" AND "))
    }

    fn filters(&self, query: &mut Query) -> Result<String> {
        let mut any_of = |filters: &[super::Filter]| {
            filters
                .iter()
                .map(|filter| filter.sql(query, self.tz.as_deref()))
                .collect::<Result<Vec<_>>>()
                .map(any)
        };
        let include = if self.include.is_empty() { "true".into() } else { any_of(&self.include)? };
        Ok(format!("{include} AND NOT {}", any_of(&self.exclude)?))
    }

    /// The selected rows of `from`, a table or a subquery with the columns of `messages`.
    pub fn select(&self, query: &mut Query, from: &str, order: Order) -> Result<String> {
        let (scope, filters) = (self.scope(query)?, self.filters(query)?);
        let rows = match (self.latest, order) {
            (false, _) => format!("{from} WHERE {scope} AND {filters}"),
            (true, Order::Seq) => {
                format!("{from} WHERE seq IN (SELECT max(seq) FROM {from} WHERE {scope} GROUP BY topic) AND {filters}")
            }
            (true, Order::Time) => format!(
                "(FROM {from} WHERE {scope}
                  QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time DESC, seq DESC) = 1) WHERE {filters}"
            ),
        };
        let order = match (order, self.newest_first) {
            (Order::Seq, false) if !self.latest => "",
            (Order::Seq, false) => "ORDER BY seq",
            (Order::Seq, true) => "ORDER BY seq DESC",
            (Order::Time, false) => "ORDER BY time, seq",
            (Order::Time, true) => "ORDER BY time DESC, seq DESC",
        };
        let limit = self.limit.map_or(String::new(), |limit| format!("LIMIT {limit}"));
        let without = if self.without.is_empty() {
            String::new()
        } else {
            format!("EXCLUDE ({})", self.without.join(", "))
        };
        Ok(format!("SELECT * {without} FROM {rows} {order} {limit}"))
    }

    /// The selected rows of one stash.
    pub fn select_from_stash(&self, query: &mut Query, stash: &str) -> Result<String> {
        let from = format!("(FROM messages WHERE stash = {})", query.bind(stash));
        self.select(query, &from, Order::Seq)
    }

    pub fn query(&self, stash: &str, budget: Option<usize>) -> Result<Query> {
        let scattered = budget.is_none() && (self.topics.is_some() || !self.include.is_empty());
        let mut query = Query { budget, scattered, ..Query::default() };
        query.sql = self.select_from_stash(&mut query, stash)?;
        Ok(query)
    }
}
