//! Building one of the index's files from any source's messages.

use std::ops::Range;

use index::{Batch, FileEntry, Folder};
use model::cancel::Cancel;
use model::error::Result;
use model::topic::filter_for;

use super::Pinned;
use crate::{Criteria, Summary};

/// No batch holds more messages, so a build need not plan for more.
pub const MOST_BATCH_SEQS: i64 = 1 << 20;

impl Pinned {
    /// Writes the file for `draft`. Its range ends earlier if that has more messages than a batch.
    pub fn build_index_file(&self, draft: FileEntry, folder: &Folder, cancel: &Cancel) -> Result<FileEntry> {
        let (seqs, mut batch) = (draft.after..draft.through, Batch::default());
        let criteria = Criteria { by_arrival: true, ..self.criteria.within(seqs.clone()) }
            .with_columns(&Batch::columns());
        self.map_unfiltered(criteria, cancel, |page| Ok(index::decode(&page)), |rows| Ok(batch.add(rows)))?;
        let pays =
            batch.lone_topics().map_or(Ok(true), |topics| self.repeat_around(&topics, &seqs, cancel))?;
        batch.write(
            FileEntry { decoders: self.decoders.fingerprint(), ..draft },
            pays,
            folder,
            self.privacy(),
            cancel,
        )
    }

    /// Whether these topics come twice on average, in and around this range.
    fn repeat_around(&self, topics: &[&str], seqs: &Range<i64>, cancel: &Cancel) -> Result<bool> {
        let criteria = Criteria {
            topics: Some(topics.iter().map(|topic| filter_for(topic)).collect()),
            ..self.criteria.within(seqs.start - 2 * MOST_BATCH_SEQS..seqs.end + MOST_BATCH_SEQS)
        };
        let count = self.source.summarize(criteria, Summary::Count, cancel)?.integer().unwrap_or(0);
        Ok(count >= 2 * topics.len() as i64)
    }
}
