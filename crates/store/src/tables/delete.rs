//! Deleting messages.

use std::sync::Arc;

use arrow_array::{Int64Array, RecordBatch};
use duck::Query;
use model::cancel::Cancel;
use model::error::Result;

use super::index_list::Deleter;
use super::{Transaction, births, confirmations, deleted, totals};
use crate::part::Part;
use query::Criteria;
use query::sql::select;

/// The most rows for one transaction. DuckDB keeps about 12 bytes of each in memory until it commits.
pub const MOST_DELETED: i64 = 4_000_000;

pub enum Chosen<'a> {
    Matching(&'a Criteria),
    Seqs(&'a [i64]),
}

impl Transaction<'_> {
    /// Deletes the rows that meet `condition`, which may name `stash`, `seq` and `time`. Says how many.
    pub(super) fn delete(
        &mut self,
        stash: &str,
        condition: &Query,
        by: Deleter,
        cancel: &Cancel,
    ) -> Result<i64> {
        self.remove_from_index(stash, condition, by, cancel)?;
        births::keep(self.connection, stash, condition, cancel)?;
        confirmations::delete(self.connection, condition)?;
        self.cache.has_deleted = true;
        let from_part = |part: &Part| {
            let (table, seq, met) = (&part.table, part.seq(), &condition.sql);
            let sql = match part.seq_offset {
                0 => format!("DELETE FROM {table} WHERE {met}"),
                _ => format!(
                    "DELETE FROM {table} WHERE rowid IN (
                        SELECT place FROM (SELECT rowid AS place, stash, {seq}, time FROM {table}) WHERE {met})"
                ),
            };
            let query = Query::new(sql, condition.params.clone());
            Ok(self.connection.execute_until(&query, cancel)?.integer().unwrap_or(0))
        };
        self.catalog().parts.iter().map(from_part).sum()
    }

    /// For a stash that is dropped.
    pub fn forget_deleted(&mut self, stash: &str) -> Result<()> {
        deleted::forget(self.connection, stash)
    }

    /// Deletes at a user's request.
    pub fn delete_selected(&mut self, stash: &str, chosen: Chosen, cancel: &Cancel) -> Result<i64> {
        self.engine.raise_memory()?;
        self.connection.execute("CREATE TEMP TABLE _chosen (seq BIGINT)", [])?;
        match chosen {
            // Fixed first, because `latest` and `limit` would select other rows once one table has lost some.
            Chosen::Matching(criteria) => {
                let mut query = Query::default();
                query.sql = format!(
                    "INSERT INTO _chosen SELECT seq FROM ({})",
                    select::from_stash(criteria, stash, None, &mut query)
                );
                self.connection.execute_until(&query, cancel)?;
            }
            Chosen::Seqs(seqs) => {
                let seqs =
                    RecordBatch::try_from_iter([("seq", Arc::new(Int64Array::from(seqs.to_vec())) as _)])?;
                self.connection.append("_chosen", &seqs)?;
            }
        }
        let count = self.delete(
            stash,
            &Query::new("stash = $1 AND seq IN (FROM _chosen)", [stash.into()]),
            Deleter::User,
            cancel,
        )?;
        if !self.catalog().stash(stash)?.archives.is_empty() {
            deleted::add(self.connection, stash, "_chosen")?;
        }
        self.connection.execute("DROP TABLE _chosen", [])?;
        if count > 0 {
            self.cache.sizes.remove(stash);
            let id = self.catalog().stash(stash)?.id.clone();
            self.cache.kept.remove(&id);
            totals::start_over(self, stash)?;
            let catalog = self.edit();
            catalog.vacuum.wasted((count as u64).saturating_mul(catalog.sizes.largest as u64));
        }
        Ok(count)
    }
}
