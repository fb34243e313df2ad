//! Leaves out the retained messages that a broker repeats, unchanged, at each subscription.

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use foldhash::{HashMap, HashMapExt};

use super::Transaction;
use crate::journal::Snapshot;
use model::error::{Error, Result};

/// How many messages were left out, by `Snapshot::counter`.
pub type Repeats = HashMap<u64, u64>;

pub struct SnapshotRow {
    pub row: usize,
    pub snapshot: Snapshot,
}

/// The payload of the last row, and of the last one with the retain flag.
#[derive(Default)]
struct Last<'a> {
    any: Option<&'a [u8]>,
    flagged: Option<&'a [u8]>,
}

pub fn append_changed<'n>(
    transaction: &mut Transaction,
    runs: impl Iterator<Item = (&'n str, usize)>,
    rows: &RecordBatch,
    snapshots: &[SnapshotRow],
    repeats: &mut Repeats,
) -> Result<()> {
    let stashes: Vec<&str> = runs.flat_map(|(stash, count)| std::iter::repeat_n(stash, count)).collect();
    let (topics, payloads) = (rows["topic"].as_string::<i32>(), rows["payload"].as_binary::<i32>());
    let (connections, flags) = (rows["connection"].as_string::<i32>(), rows["retain"].as_boolean());
    let key = |row| (stashes[row], connections.value(row), topics.value(row));
    let asked: Vec<_> = snapshots.iter().map(|snapshot| topics.value(snapshot.row)).collect();
    let sql = "WITH last AS (
            SELECT stash, max(seq) AS any_seq, max(seq) FILTER (retain) AS flagged_seq FROM messages
            WHERE topic IN (SELECT unnest(from_json($1, '[\"VARCHAR\"]'))) GROUP BY stash, connection, topic)
        SELECT stash, connection, topic, payload, retain::BIGINT FROM messages
        WHERE (stash, seq) IN (SELECT (stash, unnest([any_seq, flagged_seq])) FROM last)
            AND seq IN (SELECT unnest([any_seq, flagged_seq]) FROM last)
        ORDER BY seq";
    let stored = transaction.connection.execute(sql, [serde_json::to_string(&asked)?.as_str().into()])?;
    let mut known: HashMap<_, Last> = HashMap::new();
    for row in stored.rows() {
        let text = |column| row.text(column).unwrap_or_default();
        known.entry((text(0), text(1), text(2))).or_default().see(row.bytes(3), row.integer(4) == Some(1));
    }
    let mut snapshots = snapshots.iter().peekable();
    let mut counted = None;
    let keep = (0..rows.num_rows()).map(|row| {
        let (last, payload) = (known.entry(key(row)).or_default(), Some(payloads.value(row)));
        if let Some(SnapshotRow { snapshot, .. }) = snapshots.next_if(|snapshot| snapshot.row == row)
            && payload == if snapshot.flags_kept { last.flagged } else { last.any }
        {
            // One message, however many stashes it is left out of.
            if counted.replace(topics.value(row)) != Some(topics.value(row)) {
                *repeats.entry(snapshot.counter).or_default() += 1;
            }
            return false;
        }
        last.see(payload, flags.value(row));
        true
    });
    let keep: Vec<bool> = keep.collect();
    let runs = stashes.iter().zip(&keep).filter(|(_, keep)| **keep).map(|(stash, _)| (*stash, 1));
    let rows = arrow_select::filter::filter_record_batch(rows, &BooleanArray::from(keep.clone()))
        .map_err(Error::from)?;
    transaction.append(runs, &rows)
}

impl<'a> Last<'a> {
    fn see(&mut self, payload: Option<&'a [u8]>, flagged: bool) {
        *self = Self { any: payload, flagged: if flagged { payload } else { self.flagged } };
    }
}
