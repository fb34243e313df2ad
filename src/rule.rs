//! A rule, and the counts of what the rules did.

use model::rules::{Action, Rule, When};
use net::Stats;
use pyo3::prelude::*;

use crate::error::Result;

#[pyclass(frozen, name = "Rule", module = "mqttstash._native")]
pub struct PyRule(Rule);

#[pymethods]
impl PyRule {
    #[new]
    #[pyo3(signature = (topic, *, stash, action, priority, when, client_id, username, source_ip, enabled))]
    fn new(
        topic: String,
        stash: Option<String>,
        action: &str,
        priority: i64,
        when: Option<&str>,
        client_id: Option<String>,
        username: Option<String>,
        source_ip: Option<String>,
        enabled: bool,
    ) -> Result<Self> {
        let (action, when) = (Action::parse(action)?, when.map(When::parse).transpose()?);
        let rule = Rule { topic, stash, action, priority, when, client_id, username, source_ip, enabled };
        rule.check()?;
        Ok(Self(rule))
    }
}

pub fn rules(given: Vec<PyRef<PyRule>>) -> Vec<Rule> {
    given.iter().map(|rule| rule.0.clone()).collect()
}

#[derive(IntoPyObject)]
pub struct Counts {
    received: u64,
    published: u64,
    stashed: u64,
    pending: u64,
    unmatched: u64,
    denied: u64,
    duplicates: u64,
    dropped: u64,
    reconnects: u64,
    denied_unstashed: u64,
    undelivered: u64,
    broker_dropped: Option<u64>,
    /// In microseconds.
    last_received: Option<i64>,
}

pub fn counts(stats: Stats) -> Counts {
    Counts {
        received: stats.received,
        published: stats.published,
        stashed: stats.stashed,
        pending: stats.pending,
        unmatched: stats.unmatched,
        denied: stats.denied,
        duplicates: stats.duplicates,
        dropped: stats.dropped,
        reconnects: stats.reconnects,
        denied_unstashed: stats.denied_unstashed,
        undelivered: stats.undelivered,
        broker_dropped: stats.broker_dropped,
        last_received: stats.last_received,
    }
}
