//! The rows of `events`.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use columns::{Table, TableRow};
use duck::Query;
use model::error::Result;
use model::words;

words!(EventKind, "kind of event":
    Connected = "connected", Resumed = "resumed", Disconnected = "disconnected", Killed = "killed",
    SessionLost = "session_lost", Downgraded = "downgraded", Refused = "refused", Malformed = "malformed",
    Dropped = "dropped");

#[derive(Clone)]
pub struct Event {
    pub time: i64,
    pub connection: String,
    pub kind: EventKind,
    pub detail: String,
    pub count: Option<i64>,
}

impl Event {
    pub(super) fn query(connection: Option<&str>) -> Query {
        let sql = "SELECT epoch_us(time), connection, event, detail, count FROM events WHERE coalesce(connection = $1, true)";
        Query::new(sql, [connection.into()])
    }

    /// Reads the result of `Read::Events`.
    pub(crate) fn all_in(table: &Table) -> Vec<Self> {
        let read = |row: TableRow| {
            Some(Self {
                time: row.integer(0)?,
                connection: row.text(1)?.into(),
                kind: EventKind::parse(row.text(2)?).ok()?,
                detail: row.text(3)?.into(),
                count: row.integer(4),
            })
        };
        table.rows().filter_map(read).collect()
    }

    pub(super) fn to_rows(events: &[Self]) -> Result<RecordBatch> {
        let texts =
            |text: fn(&Self) -> &str| Arc::new(StringArray::from_iter_values(events.iter().map(text)));
        let times = TimestampMicrosecondArray::from_iter_values(events.iter().map(|event| event.time));
        let columns: [(_, ArrayRef); 5] = [
            ("time", Arc::new(times.with_timezone("UTC"))),
            ("connection", texts(|event| &event.connection)),
            ("event", texts(|event| event.kind.as_str())),
            ("detail", texts(|event| &event.detail)),
            ("count", Arc::new(events.iter().map(|event| event.count).collect::<Int64Array>())),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }
}
