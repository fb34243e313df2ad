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

    use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray};
    use jiff::tz::TimeZone;

    use super::*;
    use crate::{Levels, ValueFilter};

    /// Templates are learnt only where there are many messages.
    const FIRST: i64 = 1000;

    /// The `seq`s that stay of these messages, which follow many others.
    fn kept(reducer: &dyn Reducer, last: &[(&str, &str)]) -> Vec<i64> {
        let all = || std::iter::repeat_n(&("other", r#"{"v":0}"#), FIRST as usize).chain(last);
        let columns: [(_, ArrayRef); 3] = [
            ("seq", Arc::new(Int64Array::from_iter_values(-FIRST..last.len() as i64))),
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
    fn only_messages_that_surely_do_not_match_are_left_out() {
        let filter = ValueFilter::new(Some(("v > 5", &[])), None, Levels::default(), &TimeZone::UTC).unwrap();
        let matching = Matching::new(filter, DefaultDecoding::except(&["ruled".into()])).unwrap();
        let payloads = [r#"{"v":1}"#, r#"{"v":9}"#, r#"{"v":null}"#, r#"{"v":"hot"}"#, r#"{"v":1"#];
        let messages = [&payloads.map(|payload| ("a", payload))[..], &[("ruled", r#"{"v":1}"#)]].concat();
        assert_eq!(kept(&matching, &messages), [1, 3, 4, 5]);
    }
}
