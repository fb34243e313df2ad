//! Deleting messages.

use duck::Query;
use model::cancel::Cancel;
use model::error::Result;

use super::{Transaction, select, totals};
use crate::selection::Criteria;

/// The most rows for one transaction. DuckDB keeps about 12 bytes of each in memory until it commits.
pub const MOST_DELETED: i64 = 4_000_000;

impl Transaction<'_> {
    /// Deletes the rows that meet `condition`, which may name `stash`, `seq` and `time`. Says how many.
    pub(super) fn delete(&mut self, condition: &Query, cancel: &Cancel) -> Result<i64> {
        self.cache.has_deleted = true;
        let from_part = |table: &str| {
            let query =
                Query::new(format!("DELETE FROM {table} WHERE {}", condition.sql), condition.params.clone());
            Ok(self.connection.execute_until(&query, cancel)?.integer().unwrap_or(0))
        };
        self.catalog().parts.iter().map(|part| from_part(&part.table)).sum()
    }

    /// Deletes at a user's request.
    pub fn delete_selected(&mut self, stash: &str, criteria: &Criteria, cancel: &Cancel) -> Result<i64> {
        self.engine.raise_memory()?;
        // Fixed first, because `latest` and `limit` would select other rows once one table has lost some.
        let mut chosen = Query::default();
        let selected = select::from_stash(criteria, stash, None, &mut chosen);
        chosen.sql = format!("CREATE TEMP TABLE _chosen AS SELECT seq FROM ({selected})");
        self.connection.execute_until(&chosen, cancel)?;
        let count =
            self.delete(&Query::new("stash = $1 AND seq IN (FROM _chosen)", [stash.into()]), cancel)?;
        self.connection.execute("DROP TABLE _chosen", [])?;
        if count > 0 {
            self.cache.sizes.remove(stash);
            totals::start_over(self, stash)?;
            let catalog = self.edit();
            catalog.vacuum.wasted((count as u64).saturating_mul(catalog.sizes.largest as u64));
        }
        Ok(count)
    }
}
