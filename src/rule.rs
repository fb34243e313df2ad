//! A rule, and the counts of what the rules did.

use std::collections::BTreeMap;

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

pub fn counts(stats: Stats) -> BTreeMap<&'static str, u64> {
    let Stats { received, published, stashed, pending, unmatched, denied, duplicates, dropped, reconnects } =
        stats;
    BTreeMap::from([
        ("received", received),
        ("published", published),
        ("stashed", stashed),
        ("pending", pending),
        ("unmatched", unmatched),
        ("denied", denied),
        ("duplicates", duplicates),
        ("dropped", dropped),
        ("reconnects", reconnects),
    ])
}
