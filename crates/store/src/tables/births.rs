//! Sparkplug births, without which later messages cannot be decoded. So they outlive their deletion, in a table apart.

use std::sync::Arc;

use columns::Table;
use decode::sparkplug::Births;
use decode::{Decoders, Decoding};
use duck::{Connection, Query};
use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use parking_lot::Mutex;
use values::Page;

use query::births::{add_all, criteria};
use query::sql::no_messages;
use query::sql::select::{self, Rows};

use super::{Read, Transaction};
use crate::catalog::StashInfo;
use query::Criteria;

/// It exists from the first deleted birth on.
const TABLE: &str = "_deleted_births";
const IS_BIRTH: &str =
    "contains(topic, 'BIRTH/') AND regexp_matches(topic, '/(NBIRTH/[^/]*|DBIRTH/[^/]*/[^/]*)$')";

/// The table's full name, as it may lie in an attached file.
fn find_table(connection: &Connection) -> Result<Option<String>> {
    let found = connection
        .execute("SELECT database_name FROM duckdb_tables() WHERE table_name = $1", [TABLE.into()])?;
    let database = found.rows().next().and_then(|row| row.text(0));
    Ok(database.map(|name| format!("\"{}\".main.{TABLE}", name.replace('"', "\"\""))))
}

pub(super) fn select(
    connection: &Connection,
    stash: &str,
    criteria: &Criteria,
    only_deleted: bool,
    query: &mut Query,
) -> Result<String> {
    let deleted = find_table(connection)?.map_or_else(no_messages, |table| format!("FROM {table}"));
    let stored = if only_deleted { "" } else { "UNION ALL FROM messages" };
    // Births take their place by time.
    let view = format!("(SELECT *, false AS live FROM ({deleted} {stored}))");
    Ok(select::messages(criteria, Rows::Stash { name: stash, view: &view, coverage: None }, query))
}

/// Copies the births among the rows that are about to be deleted.
pub(super) fn keep(connection: &Connection, stash: &str, deleted: &Query, cancel: &Cancel) -> Result<()> {
    let run = |sql: String| connection.execute_until(&Query::new(sql, deleted.params.clone()), cancel);
    let births = format!("FROM messages WHERE {} AND {IS_BIRTH}", deleted.sql);
    if run(format!("SELECT count(*) {births}"))?.integer() == Some(0) {
        return Ok(());
    }
    connection.execute(&format!("CREATE TABLE IF NOT EXISTS {TABLE} AS {}", no_messages()), [])?;
    run(format!("INSERT INTO {TABLE} {births}"))?;
    // Of those from before the first message, only each topic's last is still in force.
    let superseded = format!(
        "DELETE FROM {TABLE} WHERE stash = $1 AND seq IN (
            SELECT seq FROM {TABLE} WHERE stash = $1 AND time < (SELECT min(time) FROM messages WHERE stash = $1)
            QUALIFY row_number() OVER (PARTITION BY topic ORDER BY time DESC, seq DESC) > 1)"
    );
    connection.execute_until(&Query::new(superseded, [stash.into()]), cancel).map(drop)
}

impl Transaction<'_> {
    pub fn forget_births(&mut self, stash: &str) -> Result<()> {
        let forget =
            |table| self.connection.execute(&format!("DELETE FROM {table} WHERE stash = $1"), [stash.into()]);
        find_table(self.connection)?.map(forget).transpose().map(drop)
    }
}

/// The births that have been read so far, by the stash's id.
#[derive(Default)]
pub struct BirthCache(Mutex<HashMap<String, KnownBirths>>);

#[derive(Clone, Default)]
struct KnownBirths {
    filters: Vec<String>,
    through: i64,
    births: Arc<Births>,
}

impl BirthCache {
    /// `overrides` and then the stash's own decoders, with the births up to its `last_seq`.
    pub fn decoders(
        &self,
        name: &str,
        stash: &StashInfo,
        overrides: &Decoding,
        read: &dyn Fn(Read) -> Result<Table>,
    ) -> Result<Decoders> {
        let mut decoders = Decoders::new(&[overrides, &stash.decoding])?;
        let filters = decoders.sparkplug_filters();
        let known = self.0.lock().get(&stash.id).filter(|known| known.filters == filters).cloned();
        let mut known = known.unwrap_or(KnownBirths { filters, ..KnownBirths::default() });
        if known.through < stash.last_seq {
            let criteria =
                Criteria { after: Some(known.through), through: Some(stash.last_seq), ..criteria(&decoders) };
            let new = read(Read::Births {
                stash: name.into(),
                criteria: criteria.with_columns(&Page::COLUMNS),
                only_deleted: false,
            })?;
            if !new.is_empty() {
                add_all(Arc::make_mut(&mut known.births), new.batches);
            }
            known.through = stash.last_seq;
            self.0.lock().insert(stash.id.clone(), known.clone());
        }
        decoders.births = known.births;
        Ok(decoders)
    }
}
