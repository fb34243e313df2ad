//! A selection as SQL. Users' values are only ever parameters.

use std::sync::Arc;

use arrow_schema::{Fields, Schema, SchemaRef};

use super::Selection;
use super::filter::any;
use crate::columns::SCHEMA;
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
    fn scope(&self, query: &mut Query, within: &str) -> Result<String> {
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
        let mut conditions: Vec<_> = [within.to_owned()].into_iter().chain(given).collect();
        if let Some(filters) = &self.topics {
            conditions.push(any(filters
                .iter()
                .map(|filter| topic_sql(filter, query))
                .collect::<Result<Vec<_>>>()?));
        }
        conditions.extend(self.retained_only.then(|| "retain".into()));
        Ok(conditions.join(" AND "))
    }

    /// Continues a condition.
    fn filters(&self, query: &mut Query) -> Result<String> {
        let mut any_of = |filters: &[super::Filter]| {
            filters
                .iter()
                .map(|filter| filter.sql(query, self.tz.as_deref()))
                .collect::<Result<Vec<_>>>()
                .map(any)
        };
        let tests = [("AND", &self.include), ("AND NOT", &self.exclude)];
        let given = tests.into_iter().filter(|(_, filters)| !filters.is_empty());
        given.map(|(joint, filters)| Ok(format!(" {joint} {}", any_of(filters)?))).collect()
    }

    /// The selected ones among the rows of `from` that are `within` a condition. It has the columns of `messages`.
    pub fn select(&self, query: &mut Query, from: &str, within: &str, order: Order) -> Result<String> {
        let (scope, filters) = (self.scope(query, within)?, self.filters(query)?);
        let rows = match (self.latest, order) {
            (false, _) => format!("{from} WHERE {scope}{filters}"),
            (true, Order::Seq) => {
                format!("{from} WHERE {within} AND seq IN (SELECT max(seq) FROM {from} WHERE {scope} GROUP BY topic){filters}")
            }
            (true, Order::Time) => format!(
                "(FROM {from} WHERE {scope}
                  QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time DESC, seq DESC) = 1) WHERE true{filters}"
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
        let within = format!("stash = {}", query.bind(stash));
        self.select(query, "messages", &within, Order::Seq)
    }

    /// The result's columns, if it is every selected row in `seq` order.
    pub fn whole_schema(&self) -> Option<SchemaRef> {
        let is_whole = self.limit.is_none() && !self.latest && !self.newest_first;
        let fields = SCHEMA.fields().iter().filter(|field| !self.without.contains(&field.name().as_str()));
        is_whole.then(|| Arc::new(Schema::new(fields.cloned().collect::<Fields>())))
    }

    pub fn query(&self, stash: &str) -> Result<Query> {
        let mut query = Query { recurring: true, ..Query::default() };
        query.sql = self.select_from_stash(&mut query, stash)?;
        Ok(query)
    }
}
