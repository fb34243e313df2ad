//! Reading a stash in the order of `newest_first`, where that is not just the reverse of `seq`.
//!
//! The order is worked out from stamps, block by block from the end, and the messages are fetched by `seq`.

use arrow_array::RecordBatch;
use columns::Table;
use duck::Memory;
use foldhash::HashMap;
use model::error::Result;
use model::newest::{Block, NewestFirst, Stamp};

use super::pages::Pager;
use crate::catalog::Catalog;
use crate::part::Part;
use crate::tables::{Extent, Read};
use query::Criteria;
use query::PAGE_BYTES;
use query::Summary;

pub const STAMP_COLUMNS: [&str; 3] = ["time", "live", "recorder"];
/// The newest few mostly lie within so many of the end. Each further window is `WINDOW_GROWTH` times as long.
const FIRST_WINDOW: i64 = 50_000;
const WINDOW_GROWTH: i64 = 32;
const BLOCK_ROWS: std::ops::RangeInclusive<usize> = 2048..=65_536;
/// Reading past this many rows costs less than another query.
const SKIPPED_ROWS: i64 = 16_384;
const MOST_QUERIES_A_PAGE: i64 = 256;

/// `after` and `through`.
type SeqRange = (i64, i64);

/// Whether the order is other than `seq` or its reverse.
pub fn needs_stamps(catalog: &Catalog, criteria: &Criteria) -> bool {
    criteria.newest_first && !criteria.by_arrival && !catalog.parts.iter().all(Part::is_all_live)
}

/// Ever longer ranges that cover the criteria's, as the newest few mostly lie in the first.
pub fn from_the_end(
    criteria: &Criteria,
    mut length: i64,
    growth: i64,
) -> impl Iterator<Item = SeqRange> + use<> {
    let (start, mut end) = (criteria.after.unwrap_or(0), criteria.through.unwrap_or(0));
    std::iter::from_fn(move || {
        let window = (start.max(end.saturating_sub(length)), end);
        (end, length) = (window.0, length.saturating_mul(growth));
        (window.0 < window.1).then_some(window)
    })
}

pub fn within(criteria: &Criteria, (after, through): SeqRange) -> Criteria {
    Criteria {
        after: Some(after),
        through: Some(through),
        limit: None,
        newest_first: false,
        ..criteria.clone()
    }
}

impl Pager<'_> {
    /// Gives each page, and the `seq` after which the stash was read for it. `criteria` must have a fixed end.
    pub fn newest_first(
        &self,
        criteria: &Criteria,
        mut on_page: impl FnMut(Table, i64) -> Result<bool>,
    ) -> Result<()> {
        let mut order = NewestFirst::new(self.blocks(criteria), |range| self.stamps(criteria, range));
        let mut left = criteria.limit.unwrap_or(usize::MAX);
        while left > 0 {
            let rows = left.min(self.rows_per_page());
            let seqs = order.by_ref().take(rows).map(|next| Ok(next?.0.seq)).collect::<Result<Vec<_>>>()?;
            if seqs.is_empty() {
                return on_page(Table { schema: criteria.schema(), batches: Vec::new() }, 0).map(drop);
            }
            let is_last = seqs.len() < rows;
            left = if is_last { 0 } else { left - rows };
            let after = if is_last { 0 } else { bounds(&seqs).0 };
            for page in self.split_at_large_payloads(&seqs)? {
                if !on_page(self.fetch(criteria, page)?, after)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// From the end on.
    fn blocks(&self, criteria: &Criteria) -> impl Iterator<Item = Result<Block<SeqRange>>> {
        let windows =
            from_the_end(criteria, if criteria.latest { i64::MAX } else { FIRST_WINDOW }, WINDOW_GROWTH);
        windows.flat_map(move |window| match self.blocks_within(criteria, window) {
            Ok(blocks) => blocks.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        })
    }

    fn blocks_within(&self, criteria: &Criteria, window: SeqRange) -> Result<Vec<Block<SeqRange>>> {
        if criteria.latest {
            return Ok(vec![Block { place: window, latest_own_time: None }]);
        }
        let wanted =
            criteria.limit.unwrap_or(usize::MAX).clamp(*BLOCK_ROWS.start(), *BLOCK_ROWS.end()) as i64;
        let (stash, criteria) = (self.stash.into(), within(criteria, window).with_columns(&STAMP_COLUMNS));
        let runs =
            self.store.read(Read::Summary { stash, criteria, summary: Summary::StampRuns }, self.cancel)?;
        let (mut blocks, mut rows) = (Vec::<Block<SeqRange>>::new(), 0);
        for run in runs.rows() {
            let ([first, last, count], time) =
                ([0, 1, 2].map(|column| run.integer(column).unwrap_or(0)), run.integer(3));
            match blocks.last_mut().filter(|_| rows < wanted) {
                Some(block) => {
                    block.latest_own_time =
                        block.latest_own_time.zip(time).map(|(one, other)| one.max(other));
                    (block.place.0, rows) = (first - 1, rows + count);
                }
                None => {
                    blocks.push(Block { place: (first - 1, last), latest_own_time: time });
                    rows = count;
                }
            }
        }
        Ok(blocks)
    }

    fn stamps(&self, criteria: &Criteria, range: SeqRange) -> Result<Vec<(Stamp, ())>> {
        let criteria = within(criteria, range).with_columns(&STAMP_COLUMNS);
        let table = match criteria.latest {
            true => self.store.read(
                Read::Messages { stash: self.stash.into(), criteria, extent: Extent::Whole },
                self.cancel,
            )?,
            false => self.read(criteria, None, Memory::Keep)?,
        };
        Ok(table.batches.iter().flat_map(columns::stamps).map(|stamp| (stamp, ())).collect())
    }

    fn split_at_large_payloads<'s>(&self, seqs: &'s [i64]) -> Result<Vec<&'s [i64]>> {
        if self.catalog.sizes.widest_large == 0 {
            return Ok(vec![seqs]);
        }
        let criteria = Criteria { seqs: Some(seqs.into()), ..within(&Criteria::default(), bounds(seqs)) };
        let read = Read::LargePayloads { stash: self.stash.into(), criteria, limit: seqs.len() };
        let large = self.store.read(read, self.cancel)?;
        let sizes: HashMap<_, _> =
            large.rows().filter_map(|row| row.integer(0).zip(row.integer(1))).collect();
        let mut bytes = 0;
        let fills_a_page = |seq: &i64| {
            bytes += sizes.get(seq).map_or(0, |size| *size as usize);
            let is_full = bytes >= PAGE_BYTES;
            bytes = if is_full { 0 } else { bytes };
            is_full
        };
        Ok(seqs.split_inclusive(fills_a_page).collect())
    }

    fn fetch(&self, criteria: &Criteria, seqs: &[i64]) -> Result<Table> {
        let (mut sorted, (after, through)) = (seqs.to_vec(), bounds(seqs));
        sorted.sort_unstable();
        let skipped = SKIPPED_ROWS.max((through - after) / MOST_QUERIES_A_PAGE);
        let mut table = Table { schema: criteria.schema(), batches: Vec::new() };
        for near in sorted.chunk_by(|one, next| next - one <= skipped) {
            let range = within(criteria, bounds(near));
            let seqs = (range.span() > near.len() as i64).then(|| near.into());
            let wanted = Criteria { seqs, latest: false, limit: Some(near.len()), ..range };
            table.batches.extend(self.read(wanted, None, Memory::Keep)?.batches);
        }
        arranged(table, seqs)
    }
}

pub fn bounds(seqs: &[i64]) -> SeqRange {
    (seqs.iter().min().map_or(0, |first| first - 1), seqs.iter().max().copied().unwrap_or(0))
}

/// The rows with these `seq`s, in their order. One that was deleted meanwhile is left out.
pub fn arranged(Table { schema, batches }: Table, seqs: &[i64]) -> Result<Table> {
    let rows = batches.iter().enumerate().flat_map(|(batch, rows)| {
        columns::seqs(rows).iter().enumerate().map(move |(row, seq)| (*seq, (batch, row)))
    });
    let mut places: Vec<_> = rows.collect();
    places.sort_unstable();
    let place_of = |seq| places.binary_search_by_key(seq, |(seq, _)| *seq).ok().map(|index| places[index].1);
    let (order, sources): (Vec<_>, Vec<&RecordBatch>) =
        (seqs.iter().filter_map(place_of).collect(), batches.iter().collect());
    let rows_per_batch = batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0).max(1);
    let gather = |rows| arrow_select::interleave::interleave_record_batch(&sources, rows);
    Ok(Table { schema, batches: order.chunks(rows_per_batch).map(gather).collect::<Result<_, _>>()? })
}
