//! Deletes what a stash's limits on age, count and bytes no longer allow.

use std::ops::{Add, Sub};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use duck::{Param, Query};
use model::cancel::Cancel;
use model::clock;
use model::error::Result;

use super::index_list::Deleter;
use super::spared::Spared;
use super::{Transaction, totals};
use crate::catalog::StashInfo;
use journal::{Event, EventKind};
use query::Criteria;
use query::sql::{SIZED, select};

const BYTES: &str = "strlen(topic) + payload_bytes";
/// The most rows that one transaction deletes from a stash, for which a reader may have to wait.
const STEP: i64 = 1 << 17;

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub messages: i64,
    pub bytes: i64,
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { messages: self.messages + other.messages, bytes: self.bytes + other.bytes }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { messages: self.messages - other.messages, bytes: self.bytes - other.bytes }
    }
}

/// What `keep_latest` spares in one stash, and the size of the messages up to its `all_through`.
#[derive(Default)]
pub struct Kept {
    spared: Spared,
    leading: Size,
}

impl Kept {
    fn update(&mut self, transaction: &Transaction, name: &str, last_seq: i64) -> Result<()> {
        let before = self.spared.all_through;
        self.spared.update(transaction.connection, name, last_seq)?;
        let now = self.spared.all_through;
        if now != before {
            let range = [name.into(), before.min(now).into(), before.max(now).into()];
            let between =
                measure(transaction, &Query::new("stash = $1 AND seq > $2 AND seq <= $3", range), "")?.0;
            self.leading = if now > before { self.leading + between } else { self.leading - between };
        }
        Ok(())
    }
}

/// Says whether it stopped after a `STEP`, and so must be called again.
pub fn apply(transaction: &mut Transaction) -> Result<bool> {
    let (mut is_cut_short, mut earlier) = (false, std::mem::take(&mut transaction.cache.kept));
    let limited = transaction.catalog().stashes.iter().filter(|(_, stash)| stash.has_retention());
    for (name, stash) in limited.map(|(name, stash)| (name.clone(), stash.clone())).collect::<Vec<_>>() {
        let mut kept = stash.keep_latest.then(|| earlier.remove(&stash.id).unwrap_or_default());
        kept.iter_mut().try_for_each(|kept| kept.update(transaction, &name, stash.last_seq))?;
        is_cut_short |= apply_to(transaction, &name, &stash, kept.as_ref())?;
        transaction.cache.kept.extend(kept.map(|kept| (stash.id, kept)));
    }
    Ok(is_cut_short)
}

fn apply_to(
    transaction: &mut Transaction,
    name: &str,
    stash: &StashInfo,
    kept: Option<&Kept>,
) -> Result<bool> {
    // What an archive or a forward's target does not have yet is never deleted.
    let (safe, after) = (stash.passed_on(), kept.map_or(0, |kept| kept.spared.all_through));
    if after >= stash.last_seq {
        return Ok(false);
    }
    let up_to = |seq: i64| {
        Query::new("stash = $1 AND seq > $2 AND seq <= $3", [name.into(), after.into(), seq.min(safe).into()])
    };
    if let Some(age) = stash.max_age {
        let (mut expired, cutoff) = (up_to(safe), transaction.catalog().clock.cutoff(clock::now(), age));
        let bound = expired.bind(Param::Time(cutoff));
        expired.sql += &format!(" AND time < {bound}");
        for (after, through) in stash.misdated.younger_than(cutoff) {
            expired.sql += &format!(" AND (seq <= {after} OR seq > {through})");
        }
        if stash.misdated.has_expired(cutoff) {
            transaction.edit().stash_mut(name)?.misdated.forget_expired(cutoff);
        }
        if trim(transaction, name, expired, kept, "max_age")? {
            return Ok(true);
        }
    }
    match last_in_excess(transaction, name, stash, kept)? {
        Some((last, limit)) => trim(transaction, name, up_to(last), kept, limit),
        None => Ok(false),
    }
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
fn trim(
    transaction: &mut Transaction,
    name: &str,
    mut condition: Query,
    kept: Option<&Kept>,
    limit: &str,
) -> Result<bool> {
    if let Some(Kept { spared, .. }) = kept {
        condition.sql = format!("SELECT seq FROM {SIZED} WHERE {}", condition.sql);
        let seqs = spared.unspared(transaction.connection, &condition, STEP as usize)?;
        let (Some(first), through) = (seqs.first(), seqs.last().copied()) else { return Ok(false) };
        let chosen = Criteria { after: Some(first - 1), through, seqs: Some(seqs), ..Criteria::default() };
        condition = Query::new("", [name.into()]);
        condition.sql = select::scope(&chosen, "stash = $1", &mut condition);
    }
    let (gone, last, until) = measure(transaction, &condition, &format!("LIMIT {STEP}"))?;
    let is_cut_short = gone.messages == STEP;
    condition.sql += &format!(" AND seq <= {last}");
    if gone.messages > 0 {
        transaction.delete(name, &condition, Deleter::Retention, &Cancel::default())?;
        if let Some(size) = transaction.cache.sizes.get_mut(name) {
            *size = *size - gone;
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
    kept: Option<&Kept>,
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
    let (mut last, none) = (None, Kept::default());
    let Kept { spared, leading } = kept.unwrap_or(&none);
    size = size - *leading;
    if exceeded(size).is_some() {
        let left_after_step = size.messages - STEP - spared.count() as i64;
        // Rows come in the order in which they were appended.
        let oldest = format!("SELECT seq, {BYTES} FROM {SIZED} WHERE stash = $1 AND seq > $2");
        let oldest = Query::new(oldest, [name.into(), spared.all_through.into()]);
        transaction.connection.read(&oldest, &Cancel::default(), &mut |batch| {
            let [seqs, bytes] =
                [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
            for (seq, bytes) in seqs.iter().zip(bytes) {
                if let Some(limit) = exceeded(size) {
                    (size, last) = (size - Size { messages: 1, bytes: *bytes }, Some((*seq, limit)));
                }
            }
            Ok(exceeded(size).is_some() && size.messages > left_after_step)
        })?;
    }
    Ok(last)
}
