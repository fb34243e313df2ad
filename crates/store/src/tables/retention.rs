//! Deletes what a stash's limits on age, count and bytes no longer allow.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use duck::{Param, Query};
use model::cancel::Cancel;
use model::clock;
use model::error::Result;

use super::index_list::Deleter;
use super::spared::spare_latest;
use super::{Transaction, totals};
use crate::catalog::StashInfo;
use journal::{Event, EventKind};
use query::sql::SIZED;

const BYTES: &str = "strlen(topic) + payload_bytes";
/// The most rows that one transaction deletes from a stash, for which a reader may have to wait.
const STEP: i64 = 1 << 17;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub messages: i64,
    pub bytes: i64,
}

/// Says whether it stopped after a `STEP`, and so must be called again.
pub fn apply(transaction: &mut Transaction) -> Result<bool> {
    let mut is_cut_short = false;
    let limited = transaction.catalog().stashes.iter().filter(|(_, stash)| stash.has_retention());
    for (name, stash) in limited.map(|(name, stash)| (name.clone(), stash.clone())).collect::<Vec<_>>() {
        // What an archive or a forward's target does not have yet is never deleted.
        let safe = stash.passed_on();
        let spared = stash.keep_latest.then(|| spare_latest(transaction, &name, &stash)).transpose()?;
        let unless_spared: String =
            spared.iter().map(|table| format!(" AND seq NOT IN (FROM {table})")).collect();
        let up_to = |seq: i64| {
            Query::new(
                format!("stash = $1 AND seq <= $2{unless_spared}"),
                [name.as_str().into(), seq.min(safe).into()],
            )
        };
        if let Some(age) = stash.max_age {
            let (mut expired, cutoff) = (up_to(safe), transaction.catalog().clock.cutoff(clock::now(), age));
            let bound = expired.bind(Param::Time(cutoff));
            expired.sql += &format!(" AND time < {bound}");
            for (after, through) in stash.misdated.younger_than(cutoff) {
                expired.sql += &format!(" AND (seq <= {after} OR seq > {through})");
            }
            if stash.misdated.has_expired(cutoff) {
                transaction.edit().stash_mut(&name)?.misdated.forget_expired(cutoff);
            }
            if trim(transaction, &name, expired, "max_age")? {
                is_cut_short = true;
                continue;
            }
        }
        if let Some((last, limit)) = last_in_excess(transaction, &name, &stash, spared.as_deref())? {
            is_cut_short |= trim(transaction, &name, up_to(last), limit)?;
        }
    }
    Ok(is_cut_short)
}

/// The size of the rows that meet `condition`, as far as the clause `limit` allows, their last `seq` and greatest time.
fn measure(transaction: &Transaction, condition: &Query, limit: &str) -> Result<(Size, i64, i64)> {
    let sql = format!(
        "SELECT count(*), sum(bytes)::BIGINT, max(seq), epoch_us(max(time))
        FROM (SELECT seq, time, {BYTES} AS bytes FROM {SIZED} WHERE {} {limit})",
        condition.sql
    );
    let found = transaction.connection.execute(&sql, condition.params.clone())?;
    let cell = |column| found.rows().next().and_then(|row| row.integer(column)).unwrap_or(0);
    Ok((Size { messages: cell(0), bytes: cell(1) }, cell(2), cell(3)))
}

/// Says whether rows may be left that meet `condition`.
fn trim(transaction: &mut Transaction, name: &str, mut condition: Query, limit: &str) -> Result<bool> {
    let (gone, last, until) = measure(transaction, &condition, &format!("LIMIT {STEP}"))?;
    let is_cut_short = gone.messages == STEP;
    condition.sql += &format!(" AND seq <= {last}");
    if gone.messages > 0 {
        transaction.delete(name, &condition, Deleter::Retention, &Cancel::default())?;
        if let Some(size) = transaction.cache.sizes.get_mut(name) {
            *size = Size { messages: size.messages - gone.messages, bytes: size.bytes - gone.bytes };
        }
        // A stash that is alone empties whole row groups, which are freed without merging.
        if transaction.catalog().stashes.len() > 1 {
            transaction.edit().vacuum.wasted(gone.bytes as u64);
        }
        let stash = transaction.edit().stash_mut(name)?;
        stash.trimmed = stash.trimmed.max(last);
        stash.trimmed_until = stash.trimmed_until.max(Some(until));
        totals::void_through(transaction, name, last)?;
        let (detail, count) = (format!("{limit} of {name}"), Some(gone.messages));
        transaction.add_events(&[Event {
            time: clock::now(),
            connection: None,
            kind: EventKind::Retention,
            detail,
            count,
        }])?;
    }
    Ok(is_cut_short)
}

/// The `seq` up to which the oldest messages must go to meet the limits on count and bytes, and the limit's name.
/// It looks no further than one `STEP` reaches.
fn last_in_excess(
    transaction: &mut Transaction,
    name: &str,
    stash: &StashInfo,
    spared: Option<&str>,
) -> Result<Option<(i64, &'static str)>> {
    if stash.max_messages.or(stash.max_bytes).is_none() {
        return Ok(None);
    }
    let mut size = match transaction.cache.sizes.get(name) {
        Some(size) => *size,
        None => measure(transaction, &Query::new("stash = $1", [name.into()]), "")?.0,
    };
    transaction.cache.sizes.insert(name.to_owned(), size);
    let exceeded = |size: Size| {
        let limits =
            [("max_messages", stash.max_messages, size.messages), ("max_bytes", stash.max_bytes, size.bytes)];
        limits
            .into_iter()
            .find(|(_, most, now)| most.is_some_and(|most| *now > most))
            .map(|(limit, ..)| limit)
    };
    let mut last = None;
    if exceeded(size).is_some() {
        let count = |table| transaction.connection.execute(&format!("SELECT count(*) FROM {table}"), []);
        let spared = spared.map(count).transpose()?.and_then(|found| found.integer()).unwrap_or(0);
        let left_after_step = size.messages - STEP - spared;
        // Rows come in the order in which they were appended.
        let oldest = Query::new(format!("SELECT seq, {BYTES} FROM {SIZED} WHERE stash = $1"), [name.into()]);
        transaction.connection.read(&oldest, &Cancel::default(), &mut |batch| {
            let [seqs, bytes] =
                [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
            for (seq, bytes) in seqs.iter().zip(bytes) {
                if let Some(limit) = exceeded(size) {
                    (size, last) = (
                        Size { messages: size.messages - 1, bytes: size.bytes - bytes },
                        Some((*seq, limit)),
                    );
                }
            }
            Ok(exceeded(size).is_some() && size.messages > left_after_step)
        })?;
    }
    Ok(last)
}
