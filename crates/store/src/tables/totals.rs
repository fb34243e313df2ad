//! Totals by topic for blocks of a stash, from which `topics` and `latest` are answered without a scan.
//!
//! They only save time. The blocks cover one unbroken range of `seq`, and rows outside it are scanned.

use duck::{Connection, Param};
use model::error::Result;

use query::sql::SIZED;
use query::sql::totals::{Coverage, KEYS, VALUES, add_up, of_message};

use super::Transaction;
use crate::catalog::TotalsMark;
use query::Criteria;

pub const CREATE: &str = "CREATE TABLE _topic_totals (
    stash VARCHAR, block_after BIGINT, block_through BIGINT, topic VARCHAR, connection VARCHAR, verdict VARCHAR,
    messages BIGINT, bytes BIGINT, first_time TIMESTAMPTZ, last_time TIMESTAMPTZ, last_seq BIGINT,
    live BOOLEAN, newest_time TIMESTAMPTZ, newest_seq BIGINT)";

/// Deleting any row invalidates its block's totals, so this many rows may have to be scanned.
const BLOCK_ROWS: i64 = 2_000_000;
/// The last block grows in steps, each of which holds the writer.
const SMALLEST_STEP: i64 = 1 << 15;
const LARGEST_STEP: i64 = 1 << 18;
const STEP_BYTES: usize = 64 << 20;
/// Where topics hardly repeat, totals would be as large as the messages.
const MOST_TOPICS: i64 = 120_000;

pub fn coverage(connection: &Connection, stash: &str, criteria: &Criteria) -> Result<Option<Coverage>> {
    let sql = "SELECT min(block_after), max(block_through) FROM _topic_totals
        WHERE stash = $1 AND block_after >= $2 AND block_through <= $3";
    let range = [criteria.after.unwrap_or(0), criteria.through.unwrap_or(i64::MAX)];
    let found = connection.execute(sql, [stash.into(), range[0].into(), range[1].into()])?;
    Ok(found
        .rows()
        .next()
        .and_then(|row| Some(Coverage { after: row.integer(0)?, through: row.integer(1)? })))
}

/// The next stash whose totals lag enough to be worth a step, and the `seq` that the step reaches.
pub fn next_step(catalog: &crate::catalog::Catalog) -> Option<(String, i64)> {
    let most = ((STEP_BYTES * 4096 / catalog.sizes.widest.max(1)) as i64).clamp(2048, LARGEST_STEP);
    catalog.stashes.iter().find_map(|(name, stash)| {
        let TotalsMark { through, topics, .. } = stash.totals;
        // A step writes the block's totals again, which must cost less than its new rows.
        let is_due = topics <= MOST_TOPICS
            && stash.skipped.used_between(through, stash.last_seq) >= SMALLEST_STEP.max(8 * topics);
        is_due.then(|| (name.clone(), stash.last_seq.min(stash.skipped.past(through) + most)))
    })
}

pub fn step(transaction: &mut Transaction) -> Result<()> {
    let Some((stash, through)) = next_step(transaction.catalog()) else { return Ok(()) };
    let (connection, mark) = (transaction.connection, &mut transaction.edit().stash_mut(&stash)?.totals);
    let params: [Param; 4] =
        [stash.as_str().into(), mark.block_after.into(), mark.through.into(), through.into()];
    let rows = format!(
        "SELECT {KEYS}, {VALUES} FROM _topic_totals WHERE stash = $1 AND block_after = $2
        UNION ALL SELECT {} FROM {SIZED} WHERE stash = $1 AND seq > $3 AND seq <= $4",
        of_message("seq")
    );
    let sql = format!("INSERT INTO _topic_totals SELECT $1, $2, $4, * FROM ({})", add_up(&rows, KEYS));
    let topics = connection.execute(&sql, params.clone())?.integer().unwrap_or(0);
    let (kept, dropped) =
        if topics > MOST_TOPICS { (mark.through, through) } else { (through, mark.through) };
    let sql = "DELETE FROM _topic_totals WHERE stash = $1 AND block_after = $2 AND block_through = $3";
    connection.execute(sql, [&params[..2], &[dropped.into()]].concat())?;
    let is_whole = kept - mark.block_after >= BLOCK_ROWS;
    *mark = if is_whole { TotalsMark::at(kept) } else { TotalsMark { through: kept, topics, ..*mark } };
    Ok(())
}

/// Voids the blocks that reach back to `seq` or before it.
pub fn void_through(transaction: &mut Transaction, stash: &str, seq: i64) -> Result<()> {
    let (connection, mark) = (transaction.connection, &mut transaction.edit().stash_mut(stash)?.totals);
    if mark.through > 0 {
        connection.execute(
            "DELETE FROM _topic_totals WHERE stash = $1 AND block_after < $2",
            [stash.into(), seq.into()],
        )?;
    }
    if mark.block_after < seq {
        *mark = TotalsMark::at(mark.through);
    }
    Ok(())
}

/// After a deletion anywhere in the stash.
pub fn start_over(transaction: &mut Transaction, stash: &str) -> Result<()> {
    void_through(transaction, stash, i64::MAX)?;
    let stash = transaction.edit().stash_mut(stash)?;
    stash.totals = TotalsMark::at(stash.trimmed);
    Ok(())
}
