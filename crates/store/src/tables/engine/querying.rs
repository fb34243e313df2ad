//! Running a reader's query, on the tables and the journal's tail.

use columns::{OnBatch, Table, gather};
use decode::DecodersByStash;
use duck::{Connection, Memory, Query};
use model::cancel::Cancel;
use model::error::Result;
use sql::Permissions;

use super::Engine;
use crate::tables::{Read, TailRows, tail, totals};
use process::space::sparing_memory;
use query::Pushdown;
use query::sql::user_sql::{self, UserSql};

impl Engine {
    pub fn table(&self, read: &Read, tail: Option<&TailRows>, cancel: &Cancel) -> Result<Table> {
        self.querying(read, tail, cancel, |connection, query, cancel| match &query.messages {
            Some(schema) => match read.pushdown().map(Pushdown::reducer).transpose()? {
                Some(reducer) => {
                    let lent = reducer.clone();
                    reducer.finish(connection.collect(
                        query,
                        schema,
                        Box::new(move |rows| lent.reduce(rows)),
                        cancel,
                    )?)
                }
                None => connection.collect(query, schema, Box::new(Ok), cancel),
            },
            None => gather(|on_batch| connection.read(query, cancel, on_batch)),
        })
    }

    pub fn stream(
        &self,
        read: &Read,
        tail: Option<&TailRows>,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        self.querying(read, tail, cancel, |connection, query, cancel| {
            connection.read(query, cancel, on_batch)
        })
    }

    fn querying<T>(
        &self,
        read: &Read,
        tail: Option<&TailRows>,
        cancel: &Cancel,
        work: impl FnOnce(&Connection, &Query, &Cancel) -> Result<T>,
    ) -> Result<T> {
        let (cancel, _hooks) = self.until_closing(cancel);
        let user_sql = match read {
            Read::Sql { text, params, stashes } => {
                let mut sql = UserSql::parse(text, params, self.permissions()?)?;
                let of_stash = |(name, stash): (&String, _)| {
                    let read = |read| self.table(&read, tail, &cancel);
                    Ok((name.clone(), self.births.decoders(name, stash, &Default::default(), &read)?))
                };
                let are_set = stashes.values().any(|stash| !stash.decoding.is_empty());
                sql.lend(are_set, || {
                    stashes.iter().map(of_stash).collect::<Result<_>>().map(DecodersByStash)
                })?;
                Some(sql)
            }
            _ => None,
        };
        let raises = read.memory() == Memory::Raise;
        let adjusted = self.adjust_memory(|memory| {
            if raises {
                memory.begin_query();
            }
            memory.last_query.take_if(|_| read.memory() == Memory::Lower);
        });
        let totals = read.served_by_totals();
        let query = |connection: &Connection| match &user_sql {
            Some(sql) => {
                sparing_memory(&cancel, |cancel| work(connection, &sql.query(connection, cancel)?, cancel))
            }
            None => {
                let coverage = totals.map(|(stash, criteria)| totals::coverage(connection, stash, criteria));
                work(connection, &read.query(connection, coverage.transpose()?.flatten())?, &cancel)
            }
        };
        // In one transaction, so that neither the tail nor the totals change between two queries.
        let run = |connection: &Connection| match tail {
            Some(tail) => in_transaction(connection, || tail.lend(connection, || query(connection))),
            None if totals.is_some() => in_transaction(connection, || query(connection)),
            None => query(connection),
        };
        // A user's query may leave temporary objects behind.
        let outcome = adjusted.and_then(|()| self.connected(tail.is_some(), user_sql.is_none(), run));
        if raises {
            self.memory.lock().end_query();
        }
        outcome
    }

    pub(super) fn with_connection<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.connected(false, true, work)
    }

    fn connected<T>(
        &self,
        has_tail: bool,
        is_reused: bool,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let open = self.open.read();
        let open = open.as_ref().ok_or_else(|| self.not_open())?;
        let idle = if has_tail { &open.idle_for_tails } else { &open.idle };
        let connect = || {
            let connection = open.database.connect()?;
            if has_tail { tail::define_views(&connection).map(|()| connection) } else { Ok(connection) }
        };
        let connection = is_reused.then(|| idle.lock().pop()).flatten().map_or_else(connect, Ok)?;
        let outcome = work(&connection);
        idle.lock().extend(is_reused.then_some(connection));
        outcome
    }

    fn permissions(&self) -> Result<&Permissions> {
        match self.permissions.get() {
            Some(known) => Ok(known),
            None => self
                .with_connection(user_sql::permissions)
                .map(|found| self.permissions.get_or_init(|| found)),
        }
    }
}

fn in_transaction<T>(connection: &Connection, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let run =
        |sql| connection.execute_until(&Query { recurring: true, ..Query::new(sql, []) }, &Cancel::default());
    run("BEGIN")?;
    let (outcome, ended) = (work(), run("ROLLBACK"));
    outcome.and_then(|value| ended.map(|_| value))
}
