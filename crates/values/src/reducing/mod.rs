//! Making messages fewer as they leave the database, without changing what a question finds in them.
//!
//! Only JSON that `JsonTemplates` can read is touched. All else stays whole, for the reader to decode.

mod folding;
mod followers;
mod matching;

use arrow_array::RecordBatch;
use columns::Table;
use model::error::Result;
use model::topic::FilterSet;

pub use folding::Folding;
pub(crate) use followers::{COLUMN as FOLLOWERS, Follower, Followers};
pub use matching::Matching;

use crate::Row;

/// For the rows of one query, on one stash.
pub trait Reducer: Send + Sync {
    /// On any thread, and in any order.
    fn reduce(&self, batch: RecordBatch) -> Result<RecordBatch>;

    /// `kept` is all that `reduce` gave.
    fn finish(&self, kept: Table) -> Result<Table> {
        Ok(kept)
    }
}

/// Tells which messages have the default decoder, in a process that does not know the reader's.
pub struct DefaultDecoding {
    ruled: Option<FilterSet>,
}

impl DefaultDecoding {
    /// `ruled` are the reader's `Decoders::ruled_filters`.
    pub fn except(ruled: &[String]) -> Self {
        Self { ruled: (!ruled.is_empty()).then(|| FilterSet::new(ruled.iter().map(String::as_bytes))) }
    }

    #[inline]
    fn applies_to(&self, row: Row) -> bool {
        row.decoders().is_default(&row.encoded())
            && !self.ruled.as_ref().is_some_and(|ruled| ruled.matches(row.topic().as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray, TimestampMicrosecondArray};
    use decode::Position;
    use jiff::tz::TimeZone;

    use super::*;
    use crate::{Levels, ValueFilter};

    /// Templates are learnt only where there are many messages.
    const FIRST: i64 = 1000;

    /// The `seq`s that stay of these messages, which follow many others.
    fn kept(reducer: &dyn Reducer, last: &[(&str, &str)]) -> Vec<i64> {
        kept_at(reducer, last, &Vec::from_iter((0..last.len() as i64).map(|seq| (0, seq))))
    }

    fn kept_at(reducer: &dyn Reducer, last: &[(&str, &str)], positions: &[Position]) -> Vec<i64> {
        let all = || std::iter::repeat_n(&("other", r#"{"v":0}"#), FIRST as usize).chain(last);
        let (times, seqs): (Vec<_>, Vec<_>) =
            (-FIRST..0).map(|seq| (0, seq)).chain(positions.to_vec()).unzip();
        let columns: [(_, ArrayRef); 4] = [
            ("seq", Arc::new(Int64Array::from(seqs))),
            ("time", Arc::new(TimestampMicrosecondArray::from(times))),
            ("topic", Arc::new(StringArray::from_iter_values(all().map(|(topic, _)| topic)))),
            ("payload", Arc::new(BinaryArray::from_iter_values(all().map(|(_, payload)| payload)))),
        ];
        let batch = reducer.reduce(RecordBatch::try_from_iter(columns).unwrap()).unwrap();
        let table = reducer.finish(Table::of(batch)).unwrap();
        table.batches.iter().flat_map(columns::seqs).copied().filter(|seq| *seq >= 0).collect()
    }

    #[test]
    fn only_messages_that_are_like_the_one_before_are_folded() {
        let folding = Folding::new(vec!["v".into()], DefaultDecoding::except(&["ruled".into()]));
        let values =
            ["1", "2.5", "\"on\"", "\"on\"", "\"unavailable\"", "\"unavailable\"", "3", "4,", "5", "6"];
        let payloads = values.map(|value| format!(r#"{{"v":{value}}}"#));
        let ruled = [("ruled", r#"{"v":1}"#); 2];
        let messages = Vec::from_iter(payloads.iter().map(|payload| ("a", payload.as_str())).chain(ruled));
        assert_eq!(kept(&folding, &messages), [0, 2, 4, 5, 6, 7, 8, 10, 11]);
    }

    #[test]
    fn a_message_stays_whole_if_it_is_earlier_much_later_or_behind_the_rows_of_another_thread() {
        const REACH: i64 = 1 << 42;
        let folding = Folding::new(vec!["v".into()], DefaultDecoding::except(&[]));
        let times = [5, 6, 5, 4 + REACH, 5 + REACH, 5 + REACH, 5 + REACH, i64::MIN, i64::MAX];
        let positions = Vec::from_iter(times.into_iter().zip([0, 1, 2, 3, 4, 5, 99_000, 99_001, 99_002]));
        let kept = kept_at(&folding, &[("a", r#"{"v":1}"#); 9], &positions);
        assert_eq!(kept, [0, 2, 4, 99_000, 99_001, 99_002]);
    }

    #[test]
    fn only_messages_that_surely_do_not_match_are_left_out() {
        let filter = ValueFilter::new(Some(("v > 5", &[])), None, Levels::default(), &TimeZone::UTC).unwrap();
        let matching = Matching::new(filter, DefaultDecoding::except(&["ruled".into()])).unwrap();
        let payloads = [r#"{"v":1}"#, r#"{"v":9}"#, r#"{"v":null}"#, r#"{"v":"hot"}"#, r#"{"v":1"#];
        let messages = [&payloads.map(|payload| ("a", payload))[..], &[("ruled", r#"{"v":1}"#)]].concat();
        assert_eq!(kept(&matching, &messages), [1, 3, 4, 5]);
    }
}
