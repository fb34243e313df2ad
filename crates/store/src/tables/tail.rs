//! Messages that are still only in the journal. Temporary views add them to the tables' rows, so every query sees both.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use columns::Table;
use duck::{Connection, Query};
use model::cancel::Cancel;
use model::error::Result;
use model::topic::FilterSet;

use super::writer::CATALOG;
use crate::catalog::Catalog;
use query::sql::SIZED;

#[derive(Clone, Default)]
pub struct TailRows {
    /// How many of the journal's rows precede them.
    pub after: u64,
    /// With the message columns and `live`.
    pub batches: Vec<RecordBatch>,
}

impl TailRows {
    /// A query takes twice as long with them, so it is worth a look.
    pub fn has_any_topic(&self, filters: Option<&[String]>) -> bool {
        let filters = filters.map(|all| FilterSet::new(all.iter().map(String::as_bytes)));
        let mut topics = self.batches.iter().flat_map(|batch| batch["topic"].as_string::<i32>()).flatten();
        topics.any(|topic| filters.as_ref().is_none_or(|filters| filters.matches(topic.as_bytes())))
    }

    fn without_first(&self, mut rows: usize) -> Table {
        let rest = self.batches.iter().map(|batch| {
            let skipped = rows.min(batch.num_rows());
            rows -= skipped;
            batch.slice(skipped, batch.num_rows() - skipped)
        });
        Table { schema: columns::WITH_LIVE.clone(), batches: rest.collect() }
    }

    /// For a connection that has the views, in an open transaction. The tables may have taken some of the rows by now.
    pub(super) fn lend<T>(&self, connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let sql = "SELECT arg_max(value, serial) FROM notes WHERE key = $1";
        let query = Query { recurring: true, ..Query::new(sql, [CATALOG.into()]) };
        let found = connection.execute_until(&query, &Cancel::default())?;
        let catalog: Catalog =
            serde_json::from_str(found.rows().next().and_then(|row| row.text(0)).unwrap_or("{}"))?;
        let moved = catalog.moved().rows.saturating_sub(self.after);
        connection.lend(Arc::new(self.without_first(moved as usize)), work)
    }
}

/// From then on, the connection's queries need `TailRows::lend`.
pub(super) fn define_views(connection: &Connection) -> Result<()> {
    let found = connection.execute("SELECT current_database()", [])?;
    let database = found.rows().next().and_then(|row| row.text(0)).unwrap_or_default().replace('"', "\"\"");
    let views = [("messages", ""), (SIZED, ", octet_length(payload), NULL::BIGINT, live")];
    connection.lend(Arc::new(TailRows::default().without_first(0)), || {
        views.iter().try_for_each(|(view, hidden)| {
            let sql = format!(
                "CREATE TEMP VIEW {view} AS FROM \"{database}\".main.{view}
                UNION ALL SELECT * EXCLUDE (live){hidden} FROM {}",
                connection.lent_rows(0)
            );
            connection.execute(&sql, []).map(drop)
        })
    })
}
