//! The messages that `keep_latest` spares from retention. Only new messages are read to keep track of them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use duck::{Connection, Query};
use model::cancel::Cancel;
use model::error::Result;
use model::message::Verdict;

use super::totals::coverage;
use query::Criteria;
use query::sql::{SIZED, totals};

/// One topic's accepted messages. A `seq` of 0 stands for none.
#[derive(Clone, Copy)]
struct Latest {
    /// The time and the `seq` of the newest, as `model::newest` defines it.
    newest: (i64, i64),
    greatest_time: i64,
    last_live: i64,
    /// The last row of an earlier format, which does not tell whether it was live.
    last_undecided: i64,
}

impl Latest {
    const NONE: Self =
        Self { newest: (i64::MIN, 0), greatest_time: i64::MIN, last_live: 0, last_undecided: 0 };

    /// Beside the newest, one more may have to stay:
    /// - The last live message, if it keeps an earlier one with a later time from becoming the newest.
    /// - The last row of an earlier format, which is the newest if it was live, until a live one follows.
    fn spared(&self) -> [i64; 2] {
        let other = match self.last_live {
            0 => self.last_undecided,
            live if self.greatest_time > self.newest.0 => live,
            _ => 0,
        };
        [self.newest.1, other]
    }
}

#[derive(Default)]
pub struct Spared {
    /// It knows the messages up to this `seq`.
    through: i64,
    /// By 128 bits of each topic's hash, as there may be millions.
    topics: BTreeMap<[u64; 2], Latest>,
    hashers: [RandomState; 2],
    seqs: BTreeSet<i64>,
    /// All messages up to this `seq` are spared, so retention need not look at them.
    pub all_through: i64,
}

impl Spared {
    pub fn count(&self) -> usize {
        self.seqs.len()
    }

    pub fn update(&mut self, connection: &Connection, stash: &str, last_seq: i64) -> Result<()> {
        if self.through < last_seq {
            let after = Some(self.through);
            let criteria = Criteria { verdict: Some(Verdict::Accept), after, ..Criteria::default() };
            let (coverage, mut query) = (coverage(connection, stash, &criteria)?, Query::default());
            let rows = totals::select(&criteria, stash, coverage.unwrap_or_default(), &mut query);
            // Whether a message with its own time counts depends on the last live one.
            for kind in ["live", "live IS NOT TRUE"] {
                query.sql = format!(
                    "SELECT topic, live, epoch_us(newest_time), newest_seq, epoch_us(last_time), last_seq
                    FROM ({rows}) WHERE {kind}"
                );
                connection.read(&query, &Cancel::default(), &mut |batch| {
                    let (topics, live) = (batch.column(0).as_string::<i32>(), batch.column(1).as_boolean());
                    let numbers = [2, 3, 4, 5].map(|place| batch.column(place).as_primitive::<Int64Type>());
                    for (row, live) in live.iter().enumerate() {
                        self.see(topics.value(row), live, numbers.map(|column| column.value(row)));
                    }
                    Ok(true)
                })?;
            }
            self.through = last_seq;
        }
        if self.seqs.last() > Some(&self.all_through) {
            let later = format!("SELECT seq FROM {SIZED} WHERE stash = $1 AND seq > $2");
            let first =
                self.unspared(connection, &Query::new(later, [stash.into(), self.all_through.into()]), 1)?;
            self.all_through = first.first().map_or(last_seq, |seq| seq - 1);
        }
        Ok(())
    }

    /// Takes in a row of totals.
    fn see(&mut self, topic: &str, live: Option<bool>, [time, seq, greatest_time, last_seq]: [i64; 4]) {
        let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(topic));
        let latest = self.topics.entry(key).or_insert(Latest::NONE);
        let before = latest.spared();
        match live {
            _ if seq < latest.last_live => {}
            Some(true) => (latest.newest, latest.last_live) = ((time, seq), seq),
            _ => latest.newest = latest.newest.max((time, seq)),
        }
        latest.greatest_time = latest.greatest_time.max(greatest_time);
        latest.last_undecided = latest.last_undecided.max(if live.is_none() { last_seq } else { 0 });
        let now = latest.spared();
        for released in before.into_iter().filter(|seq| *seq > 0 && !now.contains(seq)) {
            self.seqs.remove(&released);
            self.all_through = self.all_through.min(released - 1);
        }
        self.seqs.extend(now.into_iter().filter(|seq| *seq > 0));
    }

    /// The first `most` that are not spared, among the `seq`s that `query` yields.
    pub fn unspared(&self, connection: &Connection, query: &Query, most: usize) -> Result<Vec<i64>> {
        let mut found = Vec::new();
        connection.read(query, &Cancel::default(), &mut |batch| {
            let unspared = columns::seqs(&batch).iter().filter(|seq| !self.seqs.contains(seq));
            found.extend(unspared.take(most - found.len()));
            Ok(found.len() < most)
        })?;
        Ok(found)
    }
}
