//! When messages arrived, for `silent` and for the rate over time. Neither needs their fields.

use std::collections::BTreeMap;
use std::ops::Range;

use model::error::Result;
use model::newest::Stamp;
use values::readings::ValidityIntervals;
use values::{ArrivalCounts, Arrivals};

use crate::view::{Chunk, Index, Newer, Unpacker, by_topic};

impl Index {
    /// In parts that each lie between two holes, by the `seq` that they follow.
    pub fn arrivals(&self, arrivals: &Range<i64>, holds: &ValidityIntervals) -> Result<Vec<(i64, Arrivals)>> {
        let (chunks, hole_ends) = (self.chunks(arrivals)?, Vec::from_iter(self.holes().map(|hole| hole.end)));
        let part_of = |chunk: &Chunk| {
            hole_ends.iter().rfind(|end| **end < chunk.header.seqs.greatest).map_or(0, |end| *end)
        };
        let parts = self.map_tasks(
            by_topic(&chunks),
            |chunks| chunks[chunks.len() - 1].rows(),
            |topics, unpacker| {
                let mut parts = BTreeMap::<i64, Arrivals>::new();
                for chunks in topics {
                    let topic = chunks[0].topic();
                    if Arrivals::has_rhythm(topic, self.decoders.of(None).has_metrics(topic)) {
                        for chunk in newest_chunks(chunks, arrivals, unpacker)?.into_iter().rev() {
                            add_arrivals(
                                chunk,
                                arrivals,
                                holds,
                                parts.entry(part_of(chunk)).or_default(),
                                unpacker,
                            )?;
                        }
                    }
                }
                Ok(parts)
            },
        )?;
        Ok(parts.into_iter().flatten().collect())
    }

    /// By each `width` of time from `start` on.
    pub fn arrival_counts(&self, arrivals: &Range<i64>, start: i64, width: i64) -> Result<ArrivalCounts> {
        let mut chunks = self.chunks(arrivals)?;
        chunks.sort_by_key(|chunk| (chunk.block.file, chunk.block.number));
        let bucket = |time: i64| (time - start).div_euclid(width);
        let parts = self.map_tasks(chunks, Chunk::rows, |chunks, unpacker| {
            let mut counts = ArrivalCounts::default();
            for chunk in &chunks {
                let Some(kind) = chunk.regular_kind() else {
                    let (rows, block) = (unpacker.selected_rows(chunk, arrivals)?, unpacker.open(chunk)?);
                    let (times, kinds) = (block.arrivals()?, block.kind_of_row()?);
                    let connection = |row: usize| &block.header.kinds[kinds.at(row) as usize].connection;
                    rows.into_iter().for_each(|row| counts.add(bucket(times[row]), connection(row), 1));
                    continue;
                };
                let (mut rows, extent) = (unpacker.rows_within(chunk, arrivals)?, chunk.header.arrivals);
                if bucket(extent.least) == bucket(extent.greatest) && !rows.is_empty() {
                    counts.add(bucket(extent.least), &kind.connection, rows.len() as u64);
                    continue;
                }
                let times = unpacker.open(chunk)?.arrivals()?;
                while let Some(number) = times[rows.clone()].first().map(|time| bucket(*time)) {
                    let count =
                        times[rows.clone()].partition_point(|time| *time < start + (number + 1) * width);
                    counts.add(number, &kind.connection, count as u64);
                    rows.start += count;
                }
            }
            Ok(counts)
        })?;
        Ok(parts.into_iter().fold(ArrivalCounts::default(), ArrivalCounts::merged))
    }
}

/// Going back through one topic's chunks, those that may have its newest message or a part of its rhythm.
fn newest_chunks<'c, 'i>(
    chunks: &'c [Chunk<'i>],
    arrivals: &Range<i64>,
    unpacker: &mut Unpacker<'i>,
) -> Result<Vec<&'c Chunk<'i>>> {
    // How many different times the later chunks are sure to have, from which time on.
    let (mut needed, mut count, mut later) = (Vec::new(), 0, Newer { time: i64::MAX, is_live: false });
    for (place, chunk) in chunks.iter().enumerate().rev() {
        if !chunk.header.arrivals.overlaps(arrivals)
            || (count >= Arrivals::REMEMBERED && chunk.is_outdated_by(later))
        {
            continue;
        }
        needed.push(chunk);
        let is_on_time = chunk.layout().is_in_order
            && chunk.kinds().all(|kind| kind.delivery.is_dated() && unpacker.index.selects(kind));
        if is_on_time
            && place > 0
            && count < Arrivals::REMEMBERED
            && chunk.header.arrivals.greatest < later.time
        {
            let times = &unpacker
                .rows_within(chunk, arrivals)
                .and_then(|rows| Ok(&unpacker.open(chunk)?.arrivals()?[rows]))?;
            count += times.chunk_by(i64::eq).take(Arrivals::REMEMBERED).count();
            let is_live = later.is_live || (!times.is_empty() && chunk.kinds().all(|kind| kind.is_live));
            later = Newer { time: times.first().map_or(later.time, |first| *first), is_live };
        }
    }
    Ok(needed)
}

fn add_arrivals<'i>(
    chunk: &Chunk<'i>,
    arrivals: &Range<i64>,
    holds: &ValidityIntervals,
    all: &mut Arrivals,
    unpacker: &mut Unpacker<'i>,
) -> Result<()> {
    let own = all.of_topic(chunk.topic());
    if let Some(kind) = chunk.regular_kind() {
        let rows = unpacker.rows_within(chunk, arrivals)?;
        if let Some(last) = rows.clone().next_back() {
            let (seq, time) = unpacker.position(chunk, last)?;
            let stamp = Stamp { time, seq, recorder: 0, live: kind.is_live };
            own.add(&unpacker.open(chunk)?.arrivals()?[rows], stamp, kind.delivery, || {
                holds.connection(&kind.connection)
            });
        }
        return Ok(());
    }
    let (rows, block) = (unpacker.selected_rows(chunk, arrivals)?, unpacker.open(chunk)?);
    let (times, seqs, kinds) = (block.arrivals()?, block.seqs()?, block.kind_of_row()?);
    for row in rows {
        let kind = &block.header.kinds[kinds.at(row) as usize];
        let stamp = Stamp { time: times[row], seq: seqs[row], recorder: 0, live: kind.is_live };
        own.add(&[stamp.time], stamp, kind.delivery, || holds.connection(&kind.connection));
    }
    Ok(())
}
