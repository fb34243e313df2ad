//! Going through many messages in bounded memory. On a stash, the criteria must have a fixed end.

use std::sync::OnceLock;

use arrow_array::RecordBatch;
use columns::OnBatch;
use duck::{CHUNK_ROWS, Memory};
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};
use model::topic::has_wildcard;
use process::parallel::map_in_order;

use super::Source;
use super::constant_columns::ConstantColumns;
use super::newest_first::needs_stamps;
use super::pages::{self, PAGE_BYTES, Pager};
use crate::selection::Criteria;
use crate::tables::Summary;

/// What one thread reads and works on at a time.
const TASK_ROWS: usize = 30_000;
/// The same for rows that one thread reads for all.
const SHARED_TASK_ROWS: usize = 16_384;

/// Notices if retention deletes messages that a scan has yet to read.
struct RetentionWatch<'a> {
    pager: &'a Pager<'a>,
    /// What retention had deleted by the end of the first page was never part of the scan.
    gone_at_start: OnceLock<i64>,
}

impl RetentionWatch<'_> {
    /// Called after a page is read. `unread` is what was left before that.
    fn check(&self, unread: &Criteria, page_after: i64) -> Result<()> {
        let Pager { store, stash, cancel, .. } = *self.pager;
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
        Ok(())
    }
}

impl Source {
    /// Streams the stored columns.
    pub(crate) fn scan(&self, mut rest: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let (store, stash) = match self {
            Self::Stash(store, stash) => (store, stash),
            Self::Archive(archive, stash) => return archive.scan(stash.as_deref(), &rest, cancel, on_batch),
        };
        let catalog = &store.catalog_as_it_is(cancel)?;
        let (constants, pager) =
            (ConstantColumns::leave_out(catalog, stash, &mut rest), Pager { store, stash, catalog, cancel });
        let watch = RetentionWatch { pager: &pager, gone_at_start: OnceLock::new() };
        let mut pass_on = |page, unread: &Criteria, page_after| {
            watch.check(unread, page_after)?;
            let mut wanted = constants.restore(page)?.batches.into_iter().map(&mut *on_batch);
            wanted.find(|wanted| wanted != &Ok(true)).unwrap_or(Ok(true))
        };
        if needs_stamps(catalog, &rest) {
            return pager.newest_first(&rest, |page, after| pass_on(page, &rest, after));
        }
        while rest.limit != Some(0) && rest.span() > 0 {
            let (unread, page) = (rest.clone(), pager.next(&mut rest)?);
            if !pass_on(page, &unread, if rest.newest_first { rest.through.unwrap_or(0) } else { 0 })? {
                break;
            }
        }
        Ok(())
    }

    /// Runs `work` on all cores, on runs of the messages, and passes its results to `consume` in their order.
    pub(super) fn map<T: Send>(
        &self,
        mut criteria: Criteria,
        cancel: &Cancel,
        work: impl Fn(Vec<RecordBatch>) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let is_plain = criteria.limit.is_none() && !criteria.latest && !criteria.newest_first;
        if let Self::Stash(store, stash) = self
            && is_plain
            && criteria.span() > SHARED_TASK_ROWS as i64
            && let catalog = &store.catalog_as_it_is(cancel)?
            && pages::has_narrow_rows(catalog)
        {
            let (constants, pager) = (
                ConstantColumns::leave_out(catalog, stash, &mut criteria),
                Pager { store, stash, catalog, cancel },
            );
            let watch = RetentionWatch { pager: &pager, gone_at_start: OnceLock::new() };
            // Named topics often have so few messages that finding them costs as much as reading them.
            if criteria
                .topics
                .as_ref()
                .is_some_and(|filters| !filters.iter().any(|filter| has_wildcard(filter)))
                && let page = pager.read(
                    Criteria { limit: Some(CHUNK_ROWS), ..criteria.clone() },
                    None,
                    Memory::Keep,
                )?
                && page.len() < CHUNK_ROWS
            {
                return if page.is_empty() {
                    Ok(())
                } else {
                    consume(work(constants.restore(page)?.batches)?).map(drop)
                };
            }
            let task_rows = TASK_ROWS.min(PAGE_BYTES / catalog.sizes.widest.max(1) * CHUNK_ROWS);
            let ranges = self.split(&criteria, task_rows, cancel)?;
            let memory = if ranges.len() > 1 { Memory::Lower } else { Memory::Keep };
            let read_and_work = |(first, last): (i64, i64)| {
                let range = Criteria { after: Some(first - 1), through: Some(last), ..criteria.clone() };
                let page = pager.read(range.clone(), None, memory)?;
                watch.check(&range, 0)?;
                work(constants.restore(page)?.batches)
            };
            let produce = |submit: &mut dyn FnMut(_) -> _| {
                ranges.into_iter().map(submit).find(|wanted| wanted != &Ok(true)).transpose().map(drop)
            };
            return map_in_order(produce, read_and_work, consume);
        }
        let produce = |submit: &mut dyn FnMut(Vec<RecordBatch>) -> Result<bool>| {
            let (mut batches, mut rows, mut bytes, mut is_wanted) = (Vec::new(), 0, 0, true);
            self.scan(criteria, cancel, &mut |batch| {
                (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
                batches.push(batch);
                if rows >= SHARED_TASK_ROWS || bytes >= PAGE_BYTES {
                    (rows, bytes, is_wanted) = (0, 0, submit(std::mem::take(&mut batches))?);
                }
                Ok(is_wanted)
            })?;
            if batches.is_empty() { Ok(()) } else { submit(batches).map(drop) }
        };
        map_in_order(produce, work, consume)
    }

    /// Ranges of `seq`, as the first and the last, that hold all of the messages and about `rows` each.
    fn split(&self, criteria: &Criteria, rows: usize, cancel: &Cancel) -> Result<Vec<(i64, i64)>> {
        // Filters may read payloads, which takes as long as the scan itself.
        let unfiltered = Criteria { include: Vec::new(), exclude: Vec::new(), ..criteria.clone() };
        let (mut ranges, mut room) = (Vec::<(i64, i64)>::new(), 0);
        for run in self.summarize(unfiltered, Summary::Runs, cancel)?.rows() {
            let [first, last, count] = [0, 1, 2].map(|column| run.integer(column).unwrap_or(0));
            match ranges.last_mut().filter(|_| count <= room) {
                Some(range) => (range.1, room) = (last, room - count),
                None => {
                    ranges.push((first, last));
                    room = rows as i64 - count;
                }
            }
        }
        Ok(ranges)
    }
}
