//! The table `events`.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::{Table, TableRow};
use duck::Query;
use model::error::Result;

use super::Transaction;
use journal::{Event, EventKind};

/// The newest this many stay as they are.
const DETAILED: i64 = 2_000;
pub const MOST_ROWS: i64 = 100_000;

pub(super) fn query(connection: Option<&str>) -> Query {
    let sql = "SELECT epoch_us(time), connection, event, detail, count FROM events
        WHERE connection = coalesce($1, connection) OR event IN ('clock_stepped', 'restored')";
    Query::new(sql, [connection.into()])
}

/// Reads the result of `Read::Events`.
pub fn all_in(table: &Table) -> Vec<Event> {
    let read = |row: TableRow| {
        Some(Event {
            time: row.integer(0)?,
            connection: row.text(1).map(Into::into),
            kind: EventKind::parse(row.text(2)?).ok()?,
            detail: row.text(3)?.into(),
            count: row.integer(4),
        })
    };
    table.rows().filter_map(read).collect()
}

fn to_rows(events: &[Event]) -> Result<RecordBatch> {
    let texts = |text: fn(&Event) -> Option<&str>| Arc::new(events.iter().map(text).collect::<StringArray>());
    let times = TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| event.time));
    let columns: [(_, ArrayRef); 5] = [
        ("time", Arc::new(times.with_timezone("UTC"))),
        ("connection", texts(|event| event.connection.as_deref())),
        ("event", texts(|event| Some(event.kind.as_str()))),
        ("detail", texts(|event| Some(&event.detail))),
        ("count", Arc::new(events.iter().map(|event| event.count).collect::<Int64Array>())),
    ];
    Ok(RecordBatch::try_from_iter(columns)?)
}

impl Transaction<'_> {
    pub fn add_events(&mut self, events: &[Event]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let catalog = self.edit();
        for (event, name) in events.iter().filter_map(|event| Some((event, event.connection.as_ref()?))) {
            match event.kind {
                EventKind::Connected | EventKind::Resumed => catalog.alive.insert(name.clone(), event.time),
                EventKind::Disconnected | EventKind::Killed | EventKind::Incomplete => {
                    catalog.alive.remove(name)
                }
                _ => None,
            };
        }
        catalog.gap_changes += i64::from(events.iter().any(Event::bears_on_gaps));
        catalog.new_events += events.len() as i64;
        self.connection.append("events", &to_rows(events)?)
    }

    pub fn last_event(&self) -> Result<Option<Event>> {
        let sql =
            "SELECT epoch_us(time), connection, event, detail, count FROM events ORDER BY rowid DESC LIMIT 1";
        Ok(all_in(&self.connection.execute(sql, [])?).pop())
    }

    /// Adds up the older events that recur with a count, by the hour, and drops the oldest beyond `MOST_ROWS`.
    pub fn compact_events(&mut self) -> Result<()> {
        if self.catalog().new_events < DETAILED {
            return Ok(());
        }
        self.edit().new_events = 0;
        let compacted = format!(
            "CREATE TEMP TABLE _compacted AS
            WITH numbered AS (SELECT *, row_number() OVER (ORDER BY rowid DESC) AS age FROM events)
            SELECT min(time) AS time, connection, event, detail, sum(count)::BIGINT AS count, max(age) AS oldest
            FROM numbered GROUP BY connection, event, detail, epoch_us(time) // 3600000000,
                if(age > {DETAILED} AND event IN ('dropped', 'broker_dropped', 'retention'), 0, age)
            ORDER BY oldest LIMIT {MOST_ROWS}"
        );
        // A new table, because deleted rows keep their space for as long as others of their row group are left.
        let replace = "CREATE OR REPLACE TABLE events AS SELECT * EXCLUDE (oldest) FROM _compacted ORDER BY oldest DESC";
        [&compacted, replace, "DROP TABLE _compacted"]
            .iter()
            .try_for_each(|sql| self.connection.execute(sql, []).map(drop))
    }
}
