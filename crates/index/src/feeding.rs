//! Passing a chunk's readings straight to their columns: as summaries, as arrays of numbers, or one by one.

use std::borrow::Cow;
use std::ops::Range;

use decode::sparkplug::Topic;
use model::error::Result;
use values::readings::{Alike, BulkTrack, Clock, Feed, Lane, Points, ReadingRules};

use crate::block_reader::BlockReader;
use crate::block_writer::current_time;
use crate::column::Column;
use crate::header::Shape;
use crate::names::Use;
use crate::reading_plan::{Step, own_times};
use crate::summaries::FEWEST_SUMMED;
use crate::view::Unpacker;

pub struct Feeder<'r, 'g> {
    pub rules: &'r ReadingRules,
    pub group: &'g str,
    /// Whether numbers may lose how they were written.
    pub in_bulk: bool,
    /// The least time between two rows of a series.
    pub resolution: Option<i64>,
}

impl Feeder<'_, '_> {
    /// For a direct step.
    pub fn feed<'i, T: BulkTrack>(
        &self,
        step: &Step<'i>,
        lane: &mut Lane<T>,
        unpacker: &mut Unpacker<'i>,
    ) -> Result<()> {
        let (chunk, index) = (&step.chunk, unpacker.index);
        let Some(kind) = chunk.only_kind() else { return Ok(()) };
        let sender = chunk.header.own_times.and_then(|_| Topic::parse(chunk.topic()));
        let decoders = index.decoders.of(None);
        let clock = match step.has_own_times() {
            true if step.time_column.is_none() && decoders.is_sparkplug(chunk.topic()) => Clock::Sparkplug,
            true => Clock::Field,
            false => Clock::Message,
        };
        let messages = Alike {
            topic: chunk.topic(),
            connection: &kind.connection,
            qos: kind.qos,
            delivery: kind.delivery,
            is_live: kind.is_live,
            clock,
            sparkplug: sender.as_ref().map(|sender| (sender, &*decoders.births)),
        };
        let summed_time = step.times.greatest.saturating_sub(step.times.least)
            / (chunk.rows() / FEWEST_SUMMED).max(1) as i64;
        let may_use_summaries = self.resolution.is_some_and(|width| width >= summed_time)
            && step.time_column.is_none()
            && chunk.rows() >= FEWEST_SUMMED
            && step.times.is_within(&self.rules.range)
            && index.is_whole(chunk);
        let block = unpacker.open(chunk)?;
        let of_field = step.time_column.map(|column| own_times(self.rules, block, chunk.header, column));
        let of_field = of_field.transpose()?.flatten();
        if of_field.is_some() && chunk.header.arrivals.overlaps(&self.rules.range) {
            lane.note_good_time();
        }
        for used in step.uses.iter() {
            let field = decoders.field(chunk.topic(), &self.rules.entries[used.name].field).cloned();
            let mut feed = lane.feed(self.group, used.name, field, messages);
            let in_bulk = self.in_bulk && used.shape == Shape::Numbers;
            if !(in_bulk && may_use_summaries && feed_summaries(step, used, block, &mut feed)?) {
                self.feed_cells(step, used, of_field.as_deref(), block, &mut feed)?;
            }
        }
        Ok(())
    }

    /// `of_field` has what `time=` says for each valid row.
    fn feed_cells<T: BulkTrack>(
        &self,
        step: &Step,
        used: &Use,
        of_field: Option<&[i64]>,
        block: &BlockReader,
        feed: &mut Feed<T>,
    ) -> Result<()> {
        let (header, column) = (step.chunk.header, block.column(used.column)?);
        let rows = block.valid_rows(header)?;
        let (cells, in_bulk) = (column.cells_in(&rows), self.in_bulk && used.shape == Shape::Numbers);
        let by_cell = |by_row| by_cell(by_row, column, &cells, rows.start);
        let arrivals = by_cell(&block.arrivals()?[rows.clone()]);
        let times: Cow<[i64]> = match header.own_times.map(|_| block.sent_at()).transpose()? {
            None => of_field.map_or(Cow::Borrowed(&arrivals), by_cell),
            Some(sent_at) => {
                let own = |(cell, arrival): (usize, &i64)| {
                    current_time(sent_at.at(column.row(cell)), column.delay(cell), *arrival)
                };
                cells.clone().zip(&*arrivals).map(own).collect()
            }
        };
        let seq = |place: usize| match column.row(cells.start + place) {
            row if row + 1 == header.rows.end as usize => Ok(header.seqs.greatest),
            row => block.seqs().map(|seqs| seqs[row]),
        };
        let range = &self.rules.range;
        let [mut start, end] =
            [range.start, range.end].map(|bound| times.partition_point(|time| *time < bound));
        let singles = start - usize::from(step.looks_back && start > 0)..if in_bulk { start } else { end };
        for place in singles {
            let seq = seq(place)?;
            feed.one(times[place], seq, column.content(cells.start + place), feed.hold(arrivals[place], seq));
        }
        while in_bulk && start < end {
            // With the least `seq`, a death at the very same time counts. That only cuts the points short.
            let until = feed.hold(arrivals[start], header.seqs.least).until;
            let unbroken = |all: &[i64]| start + all[start..end].partition_point(|time| *time < until).max(1);
            let run = start..start + feed.unbroken(&times[start..unbroken(&times).min(unbroken(&arrivals))]);
            let (values, seq) = (&column.numbers[cells.clone()][run.clone()], seq(run.end - 1)?);
            feed.points(
                Points { times: &times[run.clone()], values },
                seq,
                feed.hold(arrivals[run.end - 1], seq),
            );
            start = run.end;
        }
        Ok(())
    }
}

/// `by_row` begins with the row `first`.
fn by_cell<'a>(by_row: &'a [i64], column: &Column, cells: &Range<usize>, first: usize) -> Cow<'a, [i64]> {
    match cells.len() == by_row.len() {
        true => by_row.into(),
        false => cells.clone().map(|cell| by_row[column.row(cell) - first]).collect(),
    }
}

/// Says whether they were of use.
fn feed_summaries<T: BulkTrack>(
    step: &Step,
    used: &Use,
    block: &BlockReader,
    feed: &mut Feed<T>,
) -> Result<bool> {
    let header = step.chunk.header;
    if feed.hold(header.arrivals.least, header.seqs.least).until
        <= step.times.greatest.max(header.arrivals.greatest)
    {
        return Ok(false);
    }
    let Some(summaries) = block.summaries(used.column, step.chunk.number)? else { return Ok(false) };
    let Some(stretches) = summaries.coarsest(header.times().least, |stretch| feed.takes(stretch))? else {
        return Ok(false);
    };
    let hold = feed.hold(header.arrivals.greatest, summaries.last_seq);
    stretches.iter().for_each(|stretch| feed.stretch(stretch, summaries.last_seq, hold.clone()));
    Ok(true)
}
