//! The messages that `keep_latest` spares from retention.

use duck::Query;
use model::error::Result;
use model::message::Verdict;

use super::{Transaction, totals};
use crate::catalog::StashInfo;
use crate::selection::Criteria;

/// A further condition, which leaves out each topic's newest accepted message.
pub fn spare_latest(transaction: &mut Transaction, name: &str, stash: &StashInfo) -> Result<String> {
    let table = format!("_spared_{}", name.bytes().map(|byte| format!("{byte:02x}")).collect::<String>());
    let known = transaction.cache.spared.insert(name.to_owned(), stash.last_seq);
    if known != Some(stash.last_seq) {
        // Only the messages since the last pass are read.
        let criteria = Criteria { verdict: Some(Verdict::Accept), after: known, ..Criteria::default() };
        let (connection, mut query) = (transaction.connection, Query::default());
        let coverage = totals::coverage(connection, name, &criteria)?.unwrap_or_default();
        let totals = totals::select(&criteria, name, coverage, &mut query);
        let earlier = known.map_or(String::new(), |_| format!("UNION ALL FROM {table}"));
        let sql = format!(
            "CREATE OR REPLACE TEMP TABLE {table} AS SELECT topic, max(last_seq) AS last_seq
            FROM (SELECT topic, last_seq FROM ({totals}) {earlier}) GROUP BY topic"
        );
        connection.execute(&sql, query.params)?;
    }
    Ok(format!(" AND seq NOT IN (SELECT last_seq FROM {table})"))
}
