//! The tables behind `model::confirmation`.

use std::collections::BTreeMap;

use columns::Table;
use duck::{Connection, Query};
use model::confirmation::{ConfirmationLog, PrecedingGap, Run};
use model::error::Result;
use serde::Serialize;

use crate::gaps::GapStarts;
use query::Criteria;
use query::sql::select;

pub const TABLES: [&str; 2] = ["_snapshots", "_confirmations"];
pub const CREATE: [&str; 2] = [
    "CREATE TABLE _snapshots (connection VARCHAR, number BIGINT, gap_event BIGINT)",
    "CREATE TABLE _confirmations (stash VARCHAR, seq BIGINT, time TIMESTAMPTZ, topic VARCHAR, connection VARCHAR,
        first_snapshot BIGINT, last_snapshot BIGINT)",
];

/// For each connection. `events` remembers no more gaps than this.
const MOST_SNAPSHOTS: i64 = 50_000;

/// A snapshot has repeated this stored message.
pub(super) struct Repeat<'a> {
    pub stash: &'a str,
    pub connection: &'a str,
    pub topic: &'a str,
    pub seq: i64,
    pub time: i64,
    /// The time of the event that began the gap before it, unless that is the connection's last in `events`.
    pub gap_event: Option<i64>,
}

#[derive(Serialize)]
struct NewRun<'a> {
    stash: &'a str,
    connection: &'a str,
    #[serde(flatten)]
    run: Run,
}

const NEW_RUNS: &str = r#"SELECT unnest(from_json($1, '[{"stash": "VARCHAR", "connection": "VARCHAR", "topic": "VARCHAR",
    "seq": "BIGINT", "time": "BIGINT", "first": "BIGINT", "last": "BIGINT"}]'), recursive := true)"#;

/// `repeats` are in the order of their arrival.
pub(super) fn record(connection: &Connection, repeats: &[Repeat]) -> Result<()> {
    if repeats.is_empty() {
        return Ok(());
    }
    let (mut numberings, mut runs) = (BTreeMap::new(), BTreeMap::<_, Vec<NewRun>>::new());
    for &Repeat { stash, connection: name, topic, seq, time, gap_event } in repeats {
        let mut numbering = numberings.remove(name).map_or_else(|| Numbering::load(connection, name), Ok)?;
        let number = numbering.number_after(gap_event, connection, name)?;
        numberings.insert(name, numbering);
        let Some(number) = number else { continue };
        let of_message = runs.entry((stash, seq)).or_default();
        match of_message.last_mut().filter(|new| new.run.last + 1 >= number) {
            Some(new) => new.run.last = number,
            None => {
                let run = Run { topic: topic.into(), seq, time, first: number, last: number };
                of_message.push(NewRun { stash, connection: name, run });
            }
        }
    }
    let runs = serde_json::to_string(&runs.into_values().flatten().collect::<Vec<_>>())?;
    let adjoins = "old.stash = new.stash AND old.seq = new.seq AND old.last_snapshot + 1 >= new.first";
    let lengthen = format!(
        "UPDATE _confirmations AS old SET last_snapshot = new.last FROM ({NEW_RUNS}) AS new WHERE {adjoins}"
    );
    let add = format!(
        "INSERT INTO _confirmations
        SELECT stash, seq, make_timestamptz(time), topic, connection, first, last FROM ({NEW_RUNS}) AS new
        ANTI JOIN _confirmations AS old ON {adjoins}"
    );
    [lengthen, add].iter().try_for_each(|sql| connection.execute(sql, [runs.as_str().into()]).map(drop))
}

/// Numbers one connection's snapshots.
struct Numbering {
    stored_gap_event: Option<i64>,
    last: i64,
    last_gap_event: Option<i64>,
}

impl Numbering {
    fn load(connection: &Connection, name: &str) -> Result<Self> {
        let kinds = journal::BEGIN_A_GAP.map(|kind| format!("'{}'", kind.as_str())).join(", ");
        let sql = format!(
            "SELECT (SELECT epoch_us(arg_max(time, rowid)) FROM events WHERE connection = $1 AND event IN ({kinds})),
                max(number), arg_max(gap_event, number) FROM _snapshots WHERE connection = $1"
        );
        let found = connection.execute(&sql, [name.into()])?;
        let cell = |column| found.rows().next().and_then(|row| row.integer(column));
        Ok(Self { stored_gap_event: cell(0), last: cell(1).unwrap_or(0), last_gap_event: cell(2) })
    }

    /// `None` before the connection's first gap, when there is nothing to confirm.
    fn number_after(
        &mut self,
        gap_event: Option<i64>,
        connection: &Connection,
        name: &str,
    ) -> Result<Option<i64>> {
        let Some(gap_event) = gap_event.or(self.stored_gap_event) else { return Ok(None) };
        if self.last_gap_event.replace(gap_event) != Some(gap_event) {
            self.last += 1;
            let row = [name.into(), self.last.into(), gap_event.into()];
            connection.execute("INSERT INTO _snapshots VALUES ($1, $2, $3)", row)?;
            let forgotten = [name.into(), (self.last - MOST_SNAPSHOTS).into()];
            connection.execute("DELETE FROM _snapshots WHERE connection = $1 AND number <= $2", forgotten)?;
        }
        Ok(Some(self.last))
    }
}

/// Those of the messages that meet `condition`, which may name `stash`, `seq` and `time`.
pub(super) fn delete(connection: &Connection, condition: &Query) -> Result<()> {
    let sql = format!("DELETE FROM _confirmations WHERE {}", condition.sql);
    connection.execute(&sql, condition.params.clone()).map(drop)
}

/// The runs, and then as rows without a topic the snapshots of their connections.
pub(super) fn select(stash: &str, topics: Option<Vec<String>>, query: &mut Query) -> String {
    let within = format!("stash = {}", query.bind(stash));
    let scope = select::scope(&Criteria { topics, ..Criteria::default() }, &within, query);
    format!(
        "WITH runs AS MATERIALIZED (FROM _confirmations WHERE {scope})
        SELECT connection, topic, seq, epoch_us(time), first_snapshot, last_snapshot FROM runs
        UNION ALL SELECT connection, NULL, number, gap_event, NULL, NULL FROM _snapshots
            WHERE connection IN (SELECT connection FROM runs)"
    )
}

/// Reads the result of `Read::Confirmations`.
pub fn logs_in(table: &Table, gap_starts: &GapStarts) -> Vec<ConfirmationLog> {
    let mut logs = BTreeMap::new();
    for row in table.rows() {
        let name = row.text(0).unwrap_or_default();
        let new = || ConfirmationLog { connection: name.into(), ..ConfirmationLog::default() };
        let log = logs.entry(name).or_insert_with(new);
        let [seq, time, first, last] = [2, 3, 4, 5].map(|column| row.integer(column).unwrap_or(0));
        match row.text(1) {
            Some(topic) => log.runs.push(Run { topic: topic.into(), seq, time, first, last }),
            None => {
                let (number, event_time) = (seq, time);
                let start = gap_starts.get(name).and_then(|starts| starts.get(&event_time));
                log.snapshots.extend(start.map(|&start| (number, PrecedingGap { event_time, start })));
            }
        }
    }
    logs.into_values().collect()
}
