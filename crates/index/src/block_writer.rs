//! Packing rows into a block.

use std::ops::Range;
use std::sync::Arc;

use decode::{Value, is_unknown};
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use jiff::tz::TimeZone;
use model::clock::{DAY, EARLIEST_PLAUSIBLE, SECOND};
use model::error::Result;
use values::Extent;
use values::readings::{Points, metric_times};

use crate::cell::{Path, Tag};
use crate::column::{Column, ColumnBuilder};
use crate::file::PackedBlock;
use crate::header::{BlockHeader, ChunkHeader, ColumnHeader, Layout, Place, Shape};
use crate::packing::{self, Trend};
use crate::rows::{DecodedRows, Kind, Message, Payload, TopicRows, timestamps};
use crate::summaries;

/// A chunk with more fields than this is left to the scan, if each is both rare and has fewer cells than this.
const MANY_FIELDS: usize = 256;
const FEW_CELLS: usize = 16;

/// Some of the rows of one topic.
pub struct Piece {
    pub source: Arc<DecodedRows>,
    pub topic: usize,
    pub rows: Range<usize>,
}

impl Piece {
    fn topic(&self) -> &TopicRows {
        &self.source.topics[self.topic]
    }

    fn messages(&self) -> &[Message] {
        &self.source.messages[self.rows.clone()]
    }
}

#[derive(Default)]
struct BlockBuilder<'a> {
    arrivals: Vec<i64>,
    seqs: Vec<i64>,
    sent_at: Vec<i64>,
    kind_of_row: Vec<i64>,
    kinds: IndexSet<Kind, RandomState>,
    columns: IndexMap<&'a Path, ColumnBuilder<'a>, RandomState>,
    /// For each source, the column of each of its paths that has come up.
    places: HashMap<*const DecodedRows, Vec<Option<u32>>>,
}

/// `pieces` are in the order of their topics, and then of `seq`.
pub fn pack(pieces: &[Piece]) -> Result<PackedBlock> {
    let (mut block, mut header) = (BlockBuilder::default(), BlockHeader::default());
    let mut layouts = Vec::new();
    for chunk in pieces.chunk_by(|one, other| one.topic().topic == other.topic().topic) {
        let (start, topic, keeps_fields) =
            (block.arrivals.len(), chunk[0].topic(), !has_scattered_keys(chunk));
        chunk.iter().for_each(|piece| block.add(piece, keeps_fields));
        let (arrivals, mut kinds) = (&block.arrivals[start..], block.kind_of_row[start..].to_vec());
        kinds.sort_unstable();
        kinds.dedup();
        layouts.push(Layout {
            decoder: topic.decoder,
            is_in_order: arrivals.is_sorted(),
            kinds: kinds.into_iter().map(|kind| kind as u32).collect(),
            fields: Vec::new(),
        });
        header.chunks.push(ChunkHeader {
            topic: topic.topic.as_str().into(),
            rows: start as u32..block.arrivals.len() as u32,
            layout: 0,
            seqs: block.seqs[start..].iter().copied().collect(),
            arrivals: arrivals.iter().copied().collect(),
            own_times: topic.has_metrics.then(|| own_times(chunk)),
        });
    }
    let mut bytes = Vec::new();
    for (place, integers, trend) in [
        (&mut header.arrivals, &block.arrivals, Trend::Rising),
        (&mut header.seqs, &block.seqs, Trend::Near),
        (&mut header.kind_of_row, &block.kind_of_row, Trend::None),
        (&mut header.sent_at, &block.sent_at, Trend::Rising),
    ] {
        let start = bytes.len();
        packing::put_integers(&mut bytes, integers, trend)?;
        *place = Place::from(&bytes, start);
    }
    let (paths, columns): (Vec<_>, Vec<_>) = std::mem::take(&mut block.columns).into_iter().unzip();
    for (column, place) in columns.into_iter().zip(0..) {
        let start = bytes.len();
        let column = column.pack(&mut bytes)?;
        let (packed, start, all) = (Place::from(&bytes, start), bytes.len(), 0..column.count());
        block.describe(&column, place, &header.chunks, &mut layouts, &mut bytes)?;
        header.columns.push(ColumnHeader {
            path: place,
            cells: all.len() as u32,
            packed,
            summaries: Place::from(&bytes, start),
            stats: column.stats(all.clone(), paths[place as usize].is_empty()),
            is_numeric: all
                .into_iter()
                .all(|cell| matches!(column.tag(cell), Tag::Float | Tag::Integer | Tag::Null)),
            instants: block.instants(&column),
        });
    }
    let mut distinct = IndexSet::<_, RandomState>::default();
    for (chunk, layout) in header.chunks.iter_mut().zip(layouts) {
        chunk.layout = distinct.insert_full(layout).0 as u32;
    }
    (header.layouts, header.kinds) = (distinct.into_iter().collect(), block.kinds.into_iter().collect());
    Ok(PackedBlock { bytes, header, paths: paths.into_iter().cloned().collect() })
}

/// As where a payload uses ids for keys. A column for each would be larger than the messages.
fn has_scattered_keys(chunk: &[Piece]) -> bool {
    let cells = || {
        chunk.iter().flat_map(|piece| {
            let own = piece.messages().iter().flat_map(|message| piece.source.cells_of(message));
            own.map(|cell| &piece.source.paths[cell.path as usize])
        })
    };
    let (rows, paths) =
        chunk.iter().fold((0, 0), |sum, piece| (sum.0 + piece.rows.len(), sum.1 + piece.source.paths.len()));
    let count = if paths > MANY_FIELDS { cells().count() } else { 0 };
    // Where every message has them all, the keys are few.
    let most_if_rare = MANY_FIELDS.max(count / FEW_CELLS).max(FEW_CELLS * count / rows);
    paths > most_if_rare && cells().collect::<HashSet<_>>().len() > most_if_rare
}

/// Includes each time that the reading of one of these Sparkplug messages can get.
fn own_times(chunk: &[Piece]) -> Extent {
    let mut all = Extent::default();
    for (piece, message) in
        chunk.iter().flat_map(|piece| piece.messages().iter().map(move |message| (piece, message)))
    {
        for cell in piece.source.cells_of(message) {
            let [time, sent_at] = timestamps(message.sent_at, cell.delay);
            let (time, sent_at) = metric_times(time, sent_at, message.arrival);
            all.include(sent_at);
            all.include(time.unwrap_or(if cell.is_historical { message.arrival } else { sent_at }));
        }
    }
    all
}

/// When a Sparkplug metric that is not historical was read.
#[inline]
pub fn current_time(sent_at: i64, delay: i64, arrival: i64) -> i64 {
    let [time, sent_at] = timestamps(sent_at, delay);
    let (time, sent_at) = metric_times(time, sent_at, arrival);
    time.unwrap_or(sent_at)
}

impl<'a> BlockBuilder<'a> {
    fn add(&mut self, piece: &'a Piece, keeps_fields: bool) {
        let (source, mut last_kind) = (&*piece.source, None);
        let places = self.places.entry(source).or_insert_with(|| vec![None; source.paths.len()]);
        for message in piece.messages() {
            for cell in source.cells_of(message).iter().filter(|_| keeps_fields) {
                let place = *places[cell.path as usize].get_or_insert_with(|| {
                    let entry = self.columns.entry(&source.paths[cell.path as usize]);
                    let place = entry.index() as u32;
                    entry.or_default();
                    place
                });
                self.columns[place as usize].push(self.arrivals.len(), *cell, &source.bytes);
            }
            let (_, kind) = last_kind.filter(|(own, _)| *own == message.kind).unwrap_or_else(|| {
                let kind = &source.kinds[message.kind as usize];
                let kind =
                    if keeps_fields { kind } else { &Kind { payload: Payload::Omitted, ..kind.clone() } };
                (
                    message.kind,
                    self.kinds.get_index_of(kind).unwrap_or_else(|| self.kinds.insert_full(kind.clone()).0),
                )
            });
            last_kind = Some((message.kind, kind));
            self.arrivals.push(message.arrival);
            self.seqs.push(message.seq);
            self.sent_at.push(message.sent_at);
            self.kind_of_row.push(kind as i64);
        }
    }

    /// Adds it to the `layouts` of the chunks that have it, and appends its summaries.
    fn describe(
        &self,
        column: &Column,
        place: u32,
        chunks: &[ChunkHeader],
        layouts: &mut [Layout],
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let unknown_words: Vec<_> = column.word_values().map(|value| is_unknown(&value)).collect();
        let of_cell = |cell: usize| match column.tag(cell) {
            Tag::Omitted => Shape::Omitted,
            _ if column.is_historical(cell) => Shape::Any,
            Tag::Float | Tag::Integer => Shape::Numbers,
            Tag::Null => Shape::InOrder,
            Tag::Text | Tag::Other if unknown_words[column.word(cell)] => Shape::InOrder,
            _ => Shape::Known,
        };
        let (mut cells, mut times) = (0..0, Vec::new());
        while cells.end < column.count() {
            let number = chunks.partition_point(|chunk| chunk.rows().end <= column.row(cells.end));
            let chunk = &chunks[number];
            cells = column.cells_in(&chunk.rows());
            times.clear();
            times.extend(cells.clone().map(|cell| {
                let (row, delay) = (column.row(cell), column.delay(cell));
                let arrival = self.arrivals[row];
                chunk.own_times.map_or(arrival, |_| current_time(self.sent_at[row], delay, arrival))
            }));
            // Sparkplug's readings at one instant may be repeats, which do not count.
            let has_each_once = || {
                times.is_sorted_by(|one, other| one < other)
                    && cells.clone().is_sorted_by(|one, other| column.row(*one) < column.row(*other))
            };
            let is_in_order = layouts[number].is_in_order && (chunk.own_times.is_none() || has_each_once());
            let shape = cells
                .clone()
                .map(of_cell)
                .fold(if is_in_order { Shape::Numbers } else { Shape::Any }, Shape::max);
            layouts[number].fields.push((place, shape));
            if shape == Shape::Numbers {
                let points = Points { times: &times, values: &column.numbers[cells.clone()] };
                summaries::put(
                    out,
                    number,
                    chunk.times().least,
                    points,
                    self.seqs[column.row(cells.end - 1)],
                )?;
            }
        }
        Ok(())
    }

    fn instants(&self, column: &Column) -> Option<Extent> {
        let instant = |value: &Value| value.instant(&TimeZone::UTC, self.arrivals[0]);
        let is_large = |cell: &usize| {
            column.numbers[*cell] >= (EARLIEST_PLAUSIBLE / SECOND) as f64 && column.tag(*cell).is_number()
        };
        let mut all: Extent =
            (0..column.count()).filter(is_large).filter_map(|cell| instant(&column.value(cell))).collect();
        for (value, time) in
            column.word_values().filter_map(|value| instant(&value).map(|time| (value, time)))
        {
            // Text may be in the reader's zone.
            let slack = if matches!(value, Value::Text(_)) { DAY } else { 0 };
            all = all.hull(Extent { least: time - slack, greatest: time + slack });
        }
        all.ends().map(|_| all)
    }
}
