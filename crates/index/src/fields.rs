//! `fields` from the columns' stats. Only the messages that may have a field's last value are read.

use std::cmp::Reverse;
use std::ops::Range;

use decode::DEEPEST_FIELD;
use foldhash::HashMap;
use model::error::Result;
use values::FieldSummary;

use crate::candidates::MOST_CANDIDATES;
use crate::cell::{Path, Tag};
use crate::rows::Payload;
use crate::view::{Chunk, Index, Newer, Unpacker};

pub struct IndexedFields {
    /// Without last values.
    pub summary: FieldSummary,
    /// The messages that must be read, in order.
    pub unread: Vec<i64>,
    /// Those of them that `summary` counts already, in order.
    pub counted: Vec<i64>,
}

/// What the chunks of some blocks come to.
#[derive(Default)]
struct Part<'i> {
    summary: FieldSummary,
    summed: Vec<Chunk<'i>>,
    unread: Vec<i64>,
}

fn name_of(path: &Path) -> String {
    if path.is_empty() { "value".into() } else { path.join(".") }
}

impl Index {
    /// `None` if too many messages would have to be read.
    pub fn fields(&self, arrivals: &Range<i64>) -> Result<Option<IndexedFields>> {
        let mut chunks = self.chunks(arrivals)?;
        chunks.retain(|chunk| chunk.header.arrivals.overlaps(arrivals));
        chunks.sort_by_key(|chunk| (chunk.block.file, chunk.block.number));
        let same_block = |one: &Chunk, other: &Chunk| std::ptr::eq(one.block.header, other.block.header);
        let blocks = chunks.chunk_by(same_block).collect();
        let parts = self.map_tasks(
            blocks,
            |chunks| chunks[0].block.header.rows(),
            |blocks, unpacker| {
                let mut part = Part::default();
                for chunks in blocks {
                    if part.unread.len() as u64 <= MOST_CANDIDATES {
                        part.add_block(chunks, arrivals, unpacker)?;
                    }
                }
                Ok(part)
            },
        )?;
        let mut all = Part::default();
        for part in parts {
            all.summary.merge(part.summary)?;
            all.summed.extend(part.summed);
            all.unread.extend(part.unread);
        }
        if all.unread.len() as u64 > MOST_CANDIDATES {
            return Ok(None);
        }
        let counted = newest_of_each_field(all.summed, arrivals, &mut Unpacker::new(self))?;
        all.unread.extend(&counted);
        all.unread.sort_unstable();
        Ok(Some(IndexedFields { summary: all.summary, unread: all.unread, counted }))
    }
}

impl<'i> Part<'i> {
    fn add_block(
        &mut self,
        chunks: &[Chunk<'i>],
        arrivals: &Range<i64>,
        unpacker: &mut Unpacker<'i>,
    ) -> Result<()> {
        let (index, block) = (unpacker.index, chunks[0].block);
        let paths = (0..block.header.columns.len())
            .map(|column| index.path(&block, column))
            .collect::<Result<Vec<_>>>()?;
        let is_summable = |chunk: &Chunk| {
            let own = || chunk.layout().fields.iter().map(|(column, _)| paths[*column as usize]);
            // A key with a dot may take a nested field's name, which then gets another.
            let may_share_names =
                own().any(|path| path.len() > 1) && own().flatten().any(|key| key.contains('.'));
            chunk.layout().is_in_order
                && chunk.kinds().all(|kind| kind.payload == Payload::Decoded && index.selects(kind))
                && chunk.kinds().all(|kind| chunk.kinds().all(|other| other.is_live == kind.is_live))
                && !index.lacks_fields(chunk)
                && !may_share_names
                && own().all(|path| path.len() <= DEEPEST_FIELD)
        };
        let is_whole = |chunk: &Chunk| index.is_whole(chunk) && chunk.header.arrivals.is_within(arrivals);
        let stats =
            block.header.columns.iter().map(|column| column.stats.as_ref()).collect::<Option<Vec<_>>>();
        if let Some(stats) = stats.filter(|_| chunks.len() == block.header.chunks.len())
            && chunks.iter().all(|chunk| is_whole(chunk) && is_summable(chunk))
        {
            let mut topics = vec![Vec::new(); stats.len()];
            for chunk in chunks {
                chunk
                    .layout()
                    .fields
                    .iter()
                    .for_each(|(column, _)| topics[*column as usize].push(chunk.topic()));
            }
            for ((path, stats), topics) in paths.iter().zip(stats).zip(topics) {
                self.summary.add_stats(&name_of(path), stats, topics.into_iter(), index.decoders.of(None));
            }
            self.summed.extend(chunks);
            return Ok(());
        }
        for chunk in chunks {
            let stats = if is_summable(chunk) { stats_of(chunk, &paths, arrivals, unpacker)? } else { None };
            let Some(stats) = stats else {
                self.unread.extend(unpacker.seqs(chunk, arrivals)?);
                continue;
            };
            stats.iter().for_each(|(path, stats)| {
                self.summary.add_stats(
                    &name_of(path),
                    stats,
                    [chunk.topic()].into_iter(),
                    index.decoders.of(None),
                )
            });
            self.summed.push(*chunk);
        }
        Ok(())
    }
}

/// `None` if only its messages can tell.
fn stats_of<'i, 'p>(
    chunk: &Chunk<'i>,
    paths: &[&'p Path],
    arrivals: &Range<i64>,
    unpacker: &mut Unpacker<'i>,
) -> Result<Option<Vec<(&'p Path, values::FieldStats)>>> {
    let (rows, block, mut all) = (unpacker.rows_within(chunk, arrivals)?, unpacker.open(chunk)?, Vec::new());
    for place in chunk.layout().fields.iter().map(|(column, _)| *column as usize) {
        let (path, column) = (paths[place], block.column(place)?);
        let cells = column.cells_in(&rows);
        all.extend(
            (!cells.is_empty()).then(|| column.stats(cells, path.is_empty()).map(|stats| (path, stats))),
        );
    }
    Ok(all.into_iter().collect())
}

/// In order, the messages that may have a field's last value. Each chunk is in order, and all live or not at all.
fn newest_of_each_field<'i>(
    mut chunks: Vec<Chunk<'i>>,
    arrivals: &Range<i64>,
    unpacker: &mut Unpacker<'i>,
) -> Result<Vec<i64>> {
    chunks.sort_unstable_by_key(|chunk| Reverse(chunk.header.seqs.greatest));
    // For each field, the `seq` of each message that no other has been found to outdate.
    let mut found = HashMap::<&Path, Vec<(i64, Newer)>>::default();
    let outdates = |later: &(i64, Newer), earlier: &(i64, Newer)| {
        later.0 >= earlier.0 && (later.1.is_live || (!earlier.1.is_live && later.1.time >= earlier.1.time))
    };
    for chunk in &chunks {
        let is_live = chunk.kinds().any(|kind| kind.is_live);
        let at_best = (chunk.header.seqs.greatest, Newer { time: chunk.header.arrivals.greatest, is_live });
        for column in chunk.layout().fields.iter().map(|(column, _)| *column as usize) {
            let known = found.entry(unpacker.index.path(&chunk.block, column)?).or_default();
            let is_all_null =
                chunk.block.header.columns[column].stats.as_ref().is_some_and(|stats| stats.count == 0);
            if is_all_null || known.iter().any(|later| outdates(later, &at_best)) {
                continue;
            }
            let rows = unpacker.rows_within(chunk, arrivals)?;
            if let Some(row) = unpacker.last_row(chunk, column, &rows, |tag| tag != Tag::Null)? {
                let (seq, time) = unpacker.position(chunk, row)?;
                let own = (seq, Newer { time, is_live });
                known.retain(|other| !outdates(&own, other));
                known.extend((!known.iter().any(|other| outdates(other, &own))).then_some(own));
            }
        }
    }
    let mut seqs: Vec<_> = found.into_values().flatten().map(|(seq, _)| seq).collect();
    seqs.sort_unstable();
    seqs.dedup();
    Ok(seqs)
}
