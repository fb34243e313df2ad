//! Deletes what a stash's limits on age, count and bytes no longer allow.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;

use super::Transaction;
use crate::catalog::StashInfo;
use duck::{Param, Query};
use model::cancel::Cancel;
use model::clock;
use model::error::Result;

const BYTES: &str = "strlen(topic) + octet_length(payload)";

#[derive(Clone, Copy, Default)]
pub struct Size {
    pub messages: i64,
    pub bytes: i64,
}

pub fn apply(transaction: &mut Transaction) -> Result<()> {
    let limited = transaction.catalog().stashes.iter().filter(|(_, stash)| stash.has_retention());
    for (name, stash) in limited.map(|(name, stash)| (name.clone(), stash.clone())).collect::<Vec<_>>() {
        // What an archive does not hold yet is never deleted.
        let safe = stash.archives.values().map(|mark| mark.through).min().unwrap_or(stash.last_seq);
        if let Some(age) = stash.max_age {
            let params = [name.as_str().into(), safe.into(), Param::Time(clock::now().saturating_sub(age))];
            trim(transaction, &name, Query::new("stash = $1 AND seq <= $2 AND time < $3", params))?;
        }
        if let Some(last) = last_in_excess(transaction, &name, &stash)? {
            let params = [name.as_str().into(), last.min(safe).into()];
            trim(transaction, &name, Query::new("stash = $1 AND seq <= $2", params))?;
        }
    }
    Ok(())
}

/// The size and the last `seq` of the rows that meet `condition`.
fn measure(transaction: &Transaction, condition: &Query) -> Result<(Size, i64)> {
    let sql =
        format!("SELECT count(*), sum({BYTES})::BIGINT, max(seq) FROM messages WHERE {}", condition.sql);
    let found = transaction.connection.execute(&sql, condition.params.clone())?;
    let cell = |column| found.rows().next().and_then(|row| row.integer(column)).unwrap_or(0);
    Ok((Size { messages: cell(0), bytes: cell(1) }, cell(2)))
}

fn trim(transaction: &mut Transaction, name: &str, condition: Query) -> Result<()> {
    let (gone, last) = measure(transaction, &condition)?;
    if gone.messages > 0 {
        let size = transaction.cache.sizes.get(name).copied();
        transaction.delete(name, &condition, &Cancel::default())?;
        let left =
            size.map(|size| Size { messages: size.messages - gone.messages, bytes: size.bytes - gone.bytes });
        transaction.cache.sizes.extend(left.map(|left| (name.to_owned(), left)));
        // A stash that is alone empties whole row groups, which are freed without merging.
        if transaction.catalog().stashes.len() > 1 {
            transaction.edit().vacuum.wasted(gone.bytes as u64);
        }
        let stash = transaction.edit().stash_mut(name)?;
        stash.trimmed = stash.trimmed.max(last);
    }
    Ok(())
}

/// The `seq` up to which the oldest messages must go to meet the limits on count and bytes.
fn last_in_excess(transaction: &mut Transaction, name: &str, stash: &StashInfo) -> Result<Option<i64>> {
    if stash.max_messages.or(stash.max_bytes).is_none() {
        return Ok(None);
    }
    let mut size = match transaction.cache.sizes.get(name) {
        Some(size) => *size,
        None => measure(transaction, &Query::new("stash = $1", [name.into()]))?.0,
    };
    transaction.cache.sizes.insert(name.to_owned(), size);
    let over = |size: Size| {
        stash.max_messages.is_some_and(|most| size.messages > most)
            || stash.max_bytes.is_some_and(|most| size.bytes > most)
    };
    let mut last = None;
    if over(size) {
        // Rows come in the order in which they were appended.
        let oldest = Query::new(format!("SELECT seq, {BYTES} FROM messages WHERE stash = $1"), [name.into()]);
        transaction.connection.read(&oldest, &Cancel::default(), &mut |batch| {
            let [seqs, bytes] =
                [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
            for (seq, bytes) in seqs.iter().zip(bytes) {
                if over(size) {
                    (size, last) =
                        (Size { messages: size.messages - 1, bytes: size.bytes - bytes }, Some(*seq));
                }
            }
            Ok(over(size))
        })?;
    }
    Ok(last)
}
