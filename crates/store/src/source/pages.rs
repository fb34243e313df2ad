//! Streams are read in pages of bounded size: a query left open would hold up the writer's checkpoints.

use columns::Table;
use duck::{CHUNK_ROWS, Memory};
use model::cancel::Cancel;
use model::error::{Kind, Result};

use crate::catalog::Catalog;
use crate::store::Store;
use crate::tables::parts::LARGE_PAYLOAD;
use crate::tables::{Extent, Read};
use query::{Criteria, PAGE_BYTES, Summary};

/// In rows.
const LONG_STREAM: i64 = 100_000;
/// An Arrow batch holds under 2 GiB.
const BATCH_BYTES: usize = 1 << 30;

/// Whether 2,048 rows could be too much for one Arrow batch.
pub fn may_overflow_a_batch(catalog: &Catalog) -> bool {
    catalog.sizes.widest + catalog.sizes.widest_large > BATCH_BYTES
}

/// Whether any 2,048 rows fit a page with room to spare.
pub fn has_narrow_rows(catalog: &Catalog) -> bool {
    catalog.sizes.widest_large == 0 && catalog.sizes.widest <= PAGE_BYTES / 2
}

pub struct Pager<'a> {
    pub store: &'a Store,
    pub stash: &'a str,
    pub catalog: &'a Catalog,
    pub cancel: &'a Cancel,
}

impl Pager<'_> {
    /// Reads the next page of criteria with a fixed end, and narrows them to what is left.
    pub fn next(&self, rest: &mut Criteria) -> Result<Table> {
        let sizes = self.catalog.sizes;
        let memory =
            if rest.span() > LONG_STREAM || sizes.widest_large > 0 { Memory::Lower } else { Memory::Keep };
        let mut wanted = rest.clone();
        let table = if rest.latest {
            rest.after = rest.through;
            self.store.read(
                Read::Messages { stash: self.stash.into(), criteria: wanted, extent: Extent::Whole },
                self.cancel,
            )?
        } else if rest.newest_first
            && rest.limit.is_some_and(|limit| limit <= CHUNK_ROWS)
            && has_narrow_rows(self.catalog)
        {
            // One query, where a rare topic would take one for each range of `seq`.
            rest.through = rest.after.or(Some(0));
            self.read(wanted, None, Memory::Keep)?
        } else if rest.newest_first {
            let rows = self.rows_per_page();
            let through = self.catalog.stash(self.stash)?.skipped.before(rest.through.unwrap_or(0));
            wanted.after = Some(rest.after.unwrap_or(0).max(through - rows as i64));
            wanted.after = self.last_large_payload(&wanted)?.map(|seq| seq - 1).or(wanted.after);
            rest.through = wanted.after;
            self.read(wanted, None, memory)?
        } else {
            wanted.through = self.last_large_payload(&wanted)?.or(wanted.through);
            wanted.limit = rest.limit.into_iter().chain(self.rows_per_batch()).min();
            let table = self.read(wanted.clone(), Some(PAGE_BYTES), memory)?;
            let is_cut_short = duck::reaches(&table, PAGE_BYTES) || wanted.limit == Some(table.len());
            rest.after =
                table.batches.last().and_then(columns::last_seq).filter(|_| is_cut_short).or(wanted.through);
            table
        };
        rest.limit = rest.limit.map(|limit| limit - table.len());
        Ok(table)
    }

    /// Set if fewer than `CHUNK_ROWS` may fit.
    fn rows_per_batch(&self) -> Option<usize> {
        let sizes = self.catalog.sizes;
        (sizes.widest > BATCH_BYTES).then(|| (BATCH_BYTES / sizes.largest.max(1)).max(1))
    }

    /// Not counting large payloads.
    pub fn rows_per_page(&self) -> usize {
        let by_width = PAGE_BYTES * 4096 / self.catalog.sizes.widest.max(1);
        self.rows_per_batch().unwrap_or(by_width.clamp(2048, 1 << 16))
    }

    pub fn read(&self, criteria: Criteria, bytes: Option<usize>, memory: Memory) -> Result<Table> {
        let read = |memory| {
            let (stash, criteria, extent) =
                (self.stash.into(), criteria.clone(), Extent::Page { bytes, memory });
            self.store.read(Read::Messages { stash, criteria, extent }, self.cancel)
        };
        // The catalog of a migrated store may understate its rows' sizes.
        read(memory)
            .or_else(|error| if error.kind == Kind::QueryError { read(Memory::Raise) } else { Err(error) })
    }

    /// The `seq` of the large payload that fills a page, if one within the range does.
    fn last_large_payload(&self, criteria: &Criteria) -> Result<Option<i64>> {
        if self.catalog.sizes.widest_large == 0 {
            return Ok(None);
        }
        let read = Read::LargePayloads {
            stash: self.stash.into(),
            criteria: criteria.clone(),
            limit: PAGE_BYTES / LARGE_PAYLOAD,
        };
        let (large, mut bytes) = (self.store.read(read, self.cancel)?, 0);
        let filling = large.rows().find(|row| {
            bytes += row.integer(1).unwrap_or(0) as usize;
            bytes >= PAGE_BYTES
        });
        Ok(filling.and_then(|row| row.integer(0)))
    }
}

/// The highest `seq` that retention has deleted by now.
pub fn trimmed(store: &Store, stash: &str, cancel: &Cancel) -> Result<i64> {
    Ok(store.catalog_without_sync(cancel)?.stash(stash)?.trimmed)
}

/// How many of the messages in this range are gone.
pub fn missing(store: &Store, stash: &str, after: i64, through: i64, cancel: &Cancel) -> Result<i64> {
    let criteria = Criteria { after: Some(after), through: Some(through), ..Criteria::default() };
    let left =
        store.read(Read::Summary { stash: stash.into(), criteria, summary: Summary::Count }, cancel)?;
    let stored = store.catalog_without_sync(cancel)?.stash(stash)?.skipped.used_between(after, through);
    Ok(stored - left.integer().unwrap_or(0))
}
