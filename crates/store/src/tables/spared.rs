//! The messages that `keep_latest` spares from retention.

use duck::Query;
use model::error::Result;
use model::message::Verdict;

use super::Transaction;
use super::totals::coverage;
use crate::catalog::StashInfo;
use query::Criteria;
use query::sql::newest;
use query::sql::totals::{self, VALUES};

/// Names a table that has the `seq` of each topic's newest accepted message.
pub fn spare_latest(transaction: &mut Transaction, name: &str, stash: &StashInfo) -> Result<String> {
    let suffix: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
    let (seen, spared) = (format!("_seen_{suffix}"), format!("_spared_{suffix}"));
    let known = transaction.cache.spared.insert(name.to_owned(), stash.last_seq);
    if known != Some(stash.last_seq) {
        // Only the messages since the last pass are read.
        let criteria = Criteria { verdict: Some(Verdict::Accept), after: known, ..Criteria::default() };
        let (connection, mut query) = (transaction.connection, Query::default());
        let coverage = coverage(connection, name, &criteria)?.unwrap_or_default();
        let new = totals::select(&criteria, name, coverage, &mut query);
        let earlier = known.map_or(String::new(), |_| format!("UNION ALL FROM {seen}"));
        let totals = totals::add_up(&format!("SELECT topic, {VALUES} FROM ({new}) {earlier}"), "topic");
        connection.execute(&format!("CREATE OR REPLACE TEMP TABLE {seen} AS {totals}"), query.params)?;
        connection
            .execute(&format!("CREATE OR REPLACE TEMP TABLE {spared} AS {}", seqs_to_spare(&seen)), [])?;
    }
    Ok(spared)
}

/// Beside the newest, two more may have to stay:
/// - The last live message, if it keeps an earlier one with a later time from becoming the newest.
/// - The last row of an earlier format, which is the newest if it was live, until a live one follows.
fn seqs_to_spare(totals: &str) -> String {
    let newest = newest::of_each(&format!("FROM {totals}"), "topic", &[("max", "last_time")]);
    format!(
        "WITH newest AS MATERIALIZED ({newest}) SELECT newest_seq FROM newest
        UNION ALL SELECT last_seq FROM {totals}
            WHERE live AND topic IN (SELECT topic FROM newest WHERE last_time > newest_time)
        UNION ALL SELECT last_seq FROM {totals}
            WHERE live IS NULL AND topic NOT IN (SELECT topic FROM {totals} WHERE live)"
    )
}
