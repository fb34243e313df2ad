//! `skip_existing`: which of an import's rows a stash has already, by their time, topic and payload.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use foldhash::{HashMap, HashSet};
use model::cancel::Cancel;
use model::error::Result;
use model::topic::filter_for;
use values::{Extent, Page};

use query::Criteria;
use query::Source;

/// Beyond so many, naming a batch's topics saves no time.
const MOST_TOPICS: usize = 1000;

pub struct ExistingRows {
    source: Arc<dyn Source>,
    /// A bit for each `seq` that has stood for a row. So a message that the file has twice is there twice in the end.
    matched: HashMap<i64, u64>,
    pub count: u64,
}

impl ExistingRows {
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, matched: HashMap::default(), count: 0 }
    }

    pub fn leave_out(&mut self, rows: RecordBatch, cancel: &Cancel) -> Result<RecordBatch> {
        let (mut by_time, mut topics) =
            (HashMap::<i64, HashMap<_, VecDeque<_>>>::default(), HashSet::default());
        Page { batches: vec![rows.clone()], ..Page::default() }.for_each_row(|row| {
            let key = (row.topic().to_owned(), row.encoded().payload.to_owned());
            topics.extend((topics.len() <= MOST_TOPICS).then(|| filter_for(row.topic())));
            by_time.entry(row.time()).or_default().entry(key).or_default().push_back(row.index);
        });
        let Some((first, last)) = Extent::from_iter(by_time.keys().copied()).ends() else { return Ok(rows) };
        let topics = (topics.len() <= MOST_TOPICS).then(|| topics.into_iter().collect());
        let mut criteria =
            Criteria { topics, since: Some(first), until: Some(last + 1), ..Criteria::default() };
        let (source, mut is_new) =
            (self.source.clone().snapshot(&mut criteria, Some(first), cancel)?, vec![true; rows.num_rows()]);
        source.scan(criteria.with_columns(&["time", "topic", "payload"]), cancel, &mut |stored| {
            Page { batches: vec![stored], ..Page::default() }.for_each_row(|row| {
                let (Some(alike), (_, seq)) = (by_time.get_mut(&row.time()), row.position()) else { return };
                let (bits, bit) = (self.matched.entry(seq / 64).or_default(), 1 << (seq % 64));
                let key = (row.topic().to_owned(), row.encoded().payload.to_owned());
                if let Some(index) =
                    alike.get_mut(&key).filter(|_| *bits & bit == 0).and_then(VecDeque::pop_front)
                {
                    (*bits, is_new[index], self.count) = (*bits | bit, false, self.count + 1);
                }
            });
            Ok(true)
        })?;
        Ok(filter_record_batch(&rows, &BooleanArray::from(is_new))?)
    }
}
