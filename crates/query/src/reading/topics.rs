//! `topics`.

use columns::Table;
use model::cancel::Cancel;
use model::clock;
use model::error::Result;
use values::{Skipped, TopicOrder, TopicTotals};

use super::{Found, Pinned};
use crate::Summary;
use crate::selection::Criteria;

impl Pinned {
    pub(super) fn topic_totals(&self, criteria: Criteria, cancel: &Cancel) -> Result<TopicTotals> {
        self.source.summarize(criteria, Summary::Topics, cancel).map(TopicTotals::of_summary)
    }

    /// The totals, and row for row each one's newest message.
    pub fn topics(&self, depth: Option<usize>, order: TopicOrder, cancel: &Cancel) -> Result<(Found, Table)> {
        let takes_newest_few = self.criteria.newest_first && self.criteria.limit.is_some();
        let (totals, skipped) = match self.filter.keeps_all() && !takes_newest_few {
            true => (self.topic_totals(self.criteria.clone(), cancel)?, Skipped::default()),
            false => self.scan_topic_totals(cancel)?,
        };
        let (table, newest) = totals.tables(depth, order, clock::now())?;
        Ok((
            Found { skipped, decoders: self.decoders.needed_for(&newest.batches, cancel)?, ..table.into() },
            newest,
        ))
    }

    fn scan_topic_totals(&self, cancel: &Cancel) -> Result<(TopicTotals, Skipped)> {
        let (mut totals, mut skipped, mut batches) = (TopicTotals::default(), Skipped::default(), Vec::new());
        // With a limit the order decides which messages count, so they are added only once all are there.
        let (mut selected, may_reorder) = (self.clone(), self.criteria.limit.is_none());
        if may_reorder {
            (selected.criteria.by_arrival, selected.criteria.newest_first) = (true, false);
        }
        selected.scan_matching(&TopicTotals::COLUMNS, cancel, |page, _, skipped_there| {
            batches.extend(page.batches);
            if may_reorder {
                totals.add_messages(&std::mem::take(&mut batches));
            }
            skipped.merge(skipped_there);
            Ok(true)
        })?;
        totals.add_messages(&batches);
        Ok((totals, skipped))
    }
}
