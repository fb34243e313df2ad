//! Going through a stash's messages in bounded memory.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow_array::RecordBatch;
use columns::{OnBatch, Table};
use duck::{CHUNK_ROWS, Memory};
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};
use model::topic::has_wildcard;

use super::StashSource;
use super::constant_columns::ConstantColumns;
use super::newest_first::needs_stamps;
use super::pages::{self, Pager};
use crate::catalog::Catalog;
use crate::tables::Read;
use query::Criteria;
use query::Summary;
use query::{PAGE_BYTES, Pushdown, Source, Submit, database, pass_on};

/// What one thread reads and works on at a time.
const TASK_ROWS: usize = 30_000;
/// Where a pushdown leaves little of them, a task takes up to so many times as many, to spare DuckDB some planning.
const MOST_JOINED: usize = 8;
/// What is left of them, at most. Folded messages take six times as much if their reader has to unfold them.
const JOINED_BYTES: usize = 5 << 20;

pub(super) struct StashScan {
    source: StashSource,
    catalog: Arc<Catalog>,
    cancel: Cancel,
    constants: ConstantColumns,
    /// Only for tasks. A stream counts on getting the rows that it asks for.
    pushdown: Option<Box<Pushdown>>,
    /// What retention had deleted by the end of the first page was never part of the scan.
    gone_at_start: OnceLock<i64>,
}

impl StashScan {
    /// Takes the pushdown, and the columns that need not be read, out of `criteria`.
    pub fn new(
        source: &StashSource,
        catalog: Arc<Catalog>,
        criteria: &mut Criteria,
        cancel: &Cancel,
    ) -> Self {
        let constants = ConstantColumns::leave_out(&catalog, &source.name, criteria);
        Self {
            source: source.clone(),
            catalog,
            cancel: cancel.clone(),
            constants,
            pushdown: criteria.pushdown.take(),
            gone_at_start: OnceLock::new(),
        }
    }

    fn pager(&self) -> Pager<'_> {
        Pager {
            store: &self.source.store,
            stash: &self.source.name,
            catalog: &self.catalog,
            cancel: &self.cancel,
        }
    }

    /// Fails if retention has deleted messages that were `unread` before this page, and follow `page_after`.
    fn finish_page(&self, page: Table, unread: &Criteria, page_after: i64) -> Result<Vec<RecordBatch>> {
        let Pager { store, stash, cancel, .. } = self.pager();
        let trimmed = pages::trimmed(store, stash, cancel)?;
        let start = unread.after.unwrap_or(0).max(*self.gone_at_start.get_or_init(|| trimmed));
        let end = trimmed.min(unread.through.unwrap_or(0));
        if end > start.max(page_after) {
            bail!(
                CursorOvertaken,
                "retention in {} overtook this reader: it missed {} messages between seq {start} and {end}",
                quoted(stash),
                pages::missing(store, stash, start, end, cancel)?
            );
        }
        Ok(self.constants.restore(page)?.batches)
    }

    pub fn stream(&self, mut rest: Criteria, on_batch: OnBatch) -> Result<()> {
        let mut on_page =
            |page, unread: &Criteria, after| pass_on(self.finish_page(page, unread, after)?, &mut *on_batch);
        if needs_stamps(&self.catalog, &rest) {
            return self.pager().newest_first(&rest, |page, after| on_page(page, &rest, after));
        }
        while rest.limit != Some(0) && rest.span() > 0 {
            let (unread, page) = (rest.clone(), self.pager().next(&mut rest)?);
            if !on_page(page, &unread, if rest.newest_first { rest.through.unwrap_or(0) } else { 0 })? {
                break;
            }
        }
        Ok(())
    }

    /// Each task reads its own range of `seq`.
    pub fn split(self, criteria: Criteria, submit: Submit) -> Result<()> {
        let page_ends = self.ends_of_large_pages(&criteria)?;
        // Named topics often have so few messages that finding them costs as much as reading them.
        if criteria.topics.as_ref().is_some_and(|filters| !filters.iter().any(|filter| has_wildcard(filter)))
            && page_ends.is_empty()
            && criteria.seqs.is_none()
            && let page = self.pager().read(
                Criteria { limit: Some(CHUNK_ROWS), ..criteria.clone() },
                None,
                Memory::Keep,
            )?
            && page.len() < CHUNK_ROWS
        {
            return submit(Box::new(move || Ok(self.constants.restore(page)?.batches))).map(drop);
        }
        let ranges: Vec<_> =
            self.ranges(&criteria)?.into_iter().flat_map(|range| cut_at(range, &page_ends)).collect();
        let most_joined = if self.pushdown.is_some() { self.most_joined() } else { 1 };
        let (scan, memory) = (Arc::new(self), if ranges.len() > 1 { Memory::Lower } else { Memory::Keep });
        let joined = Arc::new(AtomicUsize::new(1));
        let page_of = |(_, through): &(i64, i64)| page_ends.partition_point(|end| end < through);
        let tasks = ranges.chunk_by(|one, next| page_of(one) == page_of(next)).flat_map(|mut rest| {
            let joined = &joined;
            std::iter::from_fn(move || {
                rest.split_off(..joined.load(Ordering::Relaxed).min(rest.len()).max(1))
            })
        });
        for own in tasks {
            let (scan, joined, count) = (scan.clone(), joined.clone(), own.len());
            let range =
                Criteria { pushdown: scan.pushdown.clone(), ..criteria.within(own[0].0..own[count - 1].1) };
            let task = move || {
                let page = scan.pager().read(range.clone(), None, memory)?;
                let bytes: usize = page.batches.iter().map(duck::content_size).sum();
                joined.store((count * JOINED_BYTES / bytes.max(1)).min(most_joined), Ordering::Relaxed);
                scan.finish_page(page, &range, 0)
            };
            if !submit(Box::new(task))? {
                break;
            }
        }
        Ok(())
    }

    /// The next messages may be of a kind that stays whole, so the machine must have room for those.
    fn most_joined(&self) -> usize {
        let pages = (database::total() / 16 / database::threads() / PAGE_BYTES).clamp(4, MOST_JOINED);
        (pages * self.rows_in_a_page() / TASK_ROWS).clamp(1, MOST_JOINED)
    }

    /// Not counting large payloads.
    fn rows_in_a_page(&self) -> usize {
        PAGE_BYTES / self.catalog.sizes.widest.max(1) * CHUNK_ROWS
    }

    /// The `seq`s at which large payloads have filled a page.
    fn ends_of_large_pages(&self, criteria: &Criteria) -> Result<Vec<i64>> {
        if self.catalog.sizes.widest_large == 0 {
            return Ok(Vec::new());
        }
        let (stash, limit, mut bytes) = (self.source.name.clone(), criteria.span() as usize, 0);
        let large = self
            .source
            .store
            .read(Read::LargePayloads { stash, criteria: criteria.clone(), limit }, &self.cancel)?;
        let filling = large.rows().filter(|row| {
            bytes = if bytes >= PAGE_BYTES { 0 } else { bytes } + row.integer(1).unwrap_or(0) as usize;
            bytes >= PAGE_BYTES
        });
        Ok(filling.filter_map(|row| row.integer(0)).collect())
    }

    /// Ranges of `seq`, as `after` and `through`, that hold all of the messages and about a task's worth each.
    fn ranges(&self, criteria: &Criteria) -> Result<Vec<(i64, i64)>> {
        let rows = TASK_ROWS.min(self.rows_in_a_page()) as i64;
        if let Some(seqs) = &criteria.seqs {
            return Ok(seqs.chunks(rows as usize).map(|some| (some[0] - 1, some[some.len() - 1])).collect());
        }
        // Filters may read payloads, which takes as long as the scan itself.
        let unfiltered = Criteria { include: Vec::new(), exclude: Vec::new(), ..criteria.clone() };
        let (mut ranges, mut room) = (Vec::<(i64, i64)>::new(), 0);
        for run in self.source.summarize(unfiltered, Summary::Runs, &self.cancel)?.rows() {
            let [first, last, count] = [0, 1, 2].map(|column| run.integer(column).unwrap_or(0));
            match ranges.last_mut().filter(|_| count <= room) {
                Some(range) => (range.1, room) = (last, room - count),
                None => {
                    ranges.push((first - 1, last));
                    room = rows - count;
                }
            }
        }
        Ok(ranges)
    }
}

/// `ends` are in order.
fn cut_at((after, through): (i64, i64), ends: &[i64]) -> impl Iterator<Item = (i64, i64)> {
    let within = &ends[ends.partition_point(|end| *end <= after)..ends.partition_point(|end| *end < through)];
    [after].into_iter().chain(within.iter().copied()).zip(within.iter().copied().chain([through]))
}
