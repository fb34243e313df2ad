//! Leaves out the retained messages that a broker repeats, unchanged, at each subscription.

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use columns::Table;
use duck::Connection;
use foldhash::{HashMap, HashMapExt};

use super::Transaction;
use super::confirmations::{self, Repeat};
use journal::Snapshot;
use model::error::Result;
use query::sql::SIZED;
use query::sql::{newest, totals};

/// How many messages were left out, by `Snapshot::counter`.
pub type Repeats = HashMap<u64, u64>;

pub struct SnapshotRow {
    pub row: usize,
    pub snapshot: Snapshot,
    /// The time of the event that began the gap before it, if `events` does not have that yet.
    pub gap_event: Option<i64>,
}

#[derive(Clone, Copy)]
struct Stored<'a> {
    seq: i64,
    time: i64,
    payload: &'a [u8],
}

/// The newest message of a stash, connection and topic, and the newest with the retain flag.
#[derive(Default)]
struct Newest<'a> {
    any: Option<Stored<'a>>,
    flagged: Option<Stored<'a>>,
}

/// Of the rows that `keep` has, it takes out those that are repeats. `stashes` has each row's stash.
pub fn leave_out_repeats(
    transaction: &mut Transaction,
    stashes: &[&str],
    rows: &RecordBatch,
    snapshots: &[SnapshotRow],
    keep: &mut [bool],
    repeats: &mut Repeats,
) -> Result<()> {
    if snapshots.is_empty() {
        return Ok(());
    }
    let (topics, payloads) = (rows["topic"].as_string::<i32>(), rows["payload"].as_binary::<i32>());
    let (connections, flags) = (rows["connection"].as_string::<i32>(), rows["retain"].as_boolean());
    let times = rows["time"].as_primitive::<TimestampMicrosecondType>();
    let asked: Vec<_> = snapshots.iter().map(|snapshot| topics.value(snapshot.row)).collect();
    let stored = read_newest(transaction.connection, &asked)?;
    let mut known = by_topic(&stored);
    let mut last_seqs: HashMap<_, _> =
        transaction.catalog().stashes.iter().map(|(name, stash)| (name.as_str(), stash.last_seq)).collect();
    let (mut snapshots, mut counted, mut confirmed) = (snapshots.iter().peekable(), None, Vec::new());
    for (row, keep) in keep.iter_mut().enumerate() {
        let (stash, connection, topic) = (stashes[row], connections.value(row), topics.value(row));
        let (newest, payload) = (known.entry((stash, connection, topic)).or_default(), payloads.value(row));
        let is_repeated = |stored: &Stored| stored.payload == payload;
        if let Some(&SnapshotRow { snapshot, gap_event, .. }) =
            snapshots.next_if(|snapshot| snapshot.row == row)
            && if snapshot.flags_kept { newest.flagged } else { newest.any }.as_ref().is_some_and(is_repeated)
        {
            // One message, however many stashes it is left out of.
            if counted.replace(topic) != Some(topic) && *keep {
                *repeats.entry(snapshot.counter).or_default() += 1;
            }
            // The broker cannot vouch for another value that came later without the flag.
            if let Some(Stored { seq, time, .. }) = newest.any.filter(is_repeated) {
                confirmed.push(Repeat { stash, connection, topic, seq, time, gap_event });
            }
            *keep = false;
        }
        if !*keep {
            continue;
        }
        let seq = last_seqs.entry(stash).or_default();
        *seq += 1;
        newest.any = Some(Stored { seq: *seq, time: times.value(row), payload });
        newest.flagged = if flags.value(row) { newest.any } else { newest.flagged };
    }
    confirmations::record(transaction.connection, &confirmed)?;
    if !confirmed.is_empty() {
        transaction.edit().gap_changes += 1;
    }
    Ok(())
}

fn read_newest(connection: &Connection, topics: &[&str]) -> Result<Table> {
    const KEYS: &str = "stash, connection, topic";
    // Without its size, which would take reading each payload.
    let rows = format!(
        "SELECT stash, retain, {} FROM (SELECT * REPLACE (0 AS payload_bytes) FROM {SIZED})
        WHERE topic IN (SELECT unnest(from_json($1, '[\"VARCHAR\"]')))",
        totals::of_message("seq")
    );
    let totals = totals::add_up(&rows, &format!("{KEYS}, retain"));
    let [any, flagged] =
        ["FROM totals", "FROM totals WHERE retain"].map(|rows| newest::of_each(rows, KEYS, &[]));
    let sql = format!(
        "WITH totals AS MATERIALIZED ({totals}), newest AS MATERIALIZED (
            SELECT stash, newest_seq AS seq, 0::BIGINT AS is_of_flagged FROM ({any})
            UNION ALL SELECT stash, newest_seq, 1 FROM ({flagged}))
        SELECT {KEYS}, is_of_flagged, seq, epoch_us(time), payload
        FROM (FROM messages WHERE seq IN (SELECT seq FROM newest)) JOIN newest USING (stash, seq)"
    );
    connection.execute(&sql, [serde_json::to_string(topics)?.as_str().into()])
}

fn by_topic(stored: &Table) -> HashMap<(&str, &str, &str), Newest<'_>> {
    let mut known = HashMap::<_, Newest>::new();
    for row in stored.rows() {
        let [is_of_flagged, seq, time] = [3, 4, 5].map(|column| row.integer(column).unwrap_or(0));
        let newest =
            known.entry([0, 1, 2].map(|column| row.text(column).unwrap_or_default()).into()).or_default();
        let place = if is_of_flagged == 1 { &mut newest.flagged } else { &mut newest.any };
        *place = row.bytes(6).map(|payload| Stored { seq, time, payload });
    }
    known
}
