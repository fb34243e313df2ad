//! A block, of which each part is unpacked when it is first needed.

use std::cell::OnceCell;
use std::ops::Range;

use model::error::Result;

use crate::cell::{Cell, Path, Tag};
use crate::column::Column;
use crate::file::FileReader;
use crate::header::{BlockHeader, ChunkHeader, Place};
use crate::packing::{self, Integers};
use crate::rows::{DecodedRows, Message, TopicRows};
use crate::summaries::Summaries;

pub struct BlockReader<'a> {
    file: &'a FileReader,
    start: u64,
    pub header: &'a BlockHeader,
    paths: &'a [Path],
    arrivals: OnceCell<Vec<i64>>,
    seqs: OnceCell<Vec<i64>>,
    kind_of_row: OnceCell<Integers>,
    sent_at: OnceCell<Integers>,
    columns: Vec<ColumnParts>,
}

#[derive(Default)]
struct ColumnParts {
    cells: OnceCell<Box<Column>>,
    summaries: OnceCell<Vec<u8>>,
}

#[inline]
fn get_or_try<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl<'a> BlockReader<'a> {
    pub fn new(file: &'a FileReader, block: usize, header: &'a BlockHeader) -> Result<Self> {
        let footer = &file.directory()?.footer;
        Ok(Self {
            file,
            start: footer.blocks[block].start,
            header,
            paths: &footer.paths,
            arrivals: OnceCell::new(),
            seqs: OnceCell::new(),
            kind_of_row: OnceCell::new(),
            sent_at: OnceCell::new(),
            columns: header.columns.iter().map(|_| ColumnParts::default()).collect(),
        })
    }

    fn integers(&self, place: Place) -> Result<Integers> {
        self.file.read(self.start, place, |bytes| packing::take_integers(&mut &bytes[..]))
    }

    #[inline]
    pub fn arrivals(&self) -> Result<&[i64]> {
        Ok(get_or_try(&self.arrivals, || {
            Ok(self.integers(self.header.arrivals)?.into_vec(self.header.rows()))
        })?)
    }

    #[inline]
    pub fn seqs(&self) -> Result<&[i64]> {
        Ok(get_or_try(&self.seqs, || Ok(self.integers(self.header.seqs)?.into_vec(self.header.rows())))?)
    }

    pub fn kind_of_row(&self) -> Result<&Integers> {
        get_or_try(&self.kind_of_row, || self.integers(self.header.kind_of_row))
    }

    pub fn sent_at(&self) -> Result<&Integers> {
        get_or_try(&self.sent_at, || self.integers(self.header.sent_at))
    }

    pub fn column(&self, column: usize) -> Result<&Column> {
        let header = &self.header.columns[column];
        let unpack = |bytes: Vec<u8>| Column::unpack(&bytes, header.cells as usize).map(Box::new);
        Ok(get_or_try(&self.columns[column].cells, || self.file.read(self.start, header.packed, unpack))?)
    }

    pub fn summaries(&self, column: usize, chunk: usize) -> Result<Option<Summaries<'_>>> {
        let place = self.header.columns[column].summaries;
        Summaries::find(
            get_or_try(&self.columns[column].summaries, || self.file.read(self.start, place, Ok))?,
            chunk,
        )
    }

    /// Those of a chunk's rows that the file's entry answers for.
    pub fn valid_rows(&self, chunk: &ChunkHeader) -> Result<Range<usize>> {
        let (rows, valid) = (chunk.rows(), self.file.entry.after + 1..self.file.entry.through + 1);
        if chunk.seqs.is_within(&valid) {
            return Ok(rows);
        }
        let seqs = &self.seqs()?[rows.clone()];
        let [start, end] =
            [valid.start, valid.end].map(|bound| rows.start + seqs.partition_point(|seq| *seq < bound));
        Ok(start..end)
    }

    /// Some rows of each of these chunks, in order, with their cells in these columns.
    pub fn rows(&self, chunks: &[(&ChunkHeader, Vec<usize>)], columns: &[usize]) -> Result<DecodedRows> {
        let mut found = DecodedRows { kinds: self.header.kinds.clone(), ..DecodedRows::default() };
        let chosen = || chunks.iter().flat_map(|(_, rows)| rows.iter().copied());
        let Some((first, last)) = chosen().next().zip(chosen().next_back()) else { return Ok(found) };
        let span = first..last + 1;
        let columns = columns.iter().map(|place| {
            found.paths.push(self.paths[self.header.columns[*place].path as usize].clone());
            self.column(*place).map(|column| (column, column.cells_in(&span)))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;

        // A counting sort of the cells by their rows. It has room for those of rows that are not chosen too.
        let mut ends = vec![0; span.len() + 1];
        columns.iter().for_each(|(column, cells)| {
            cells.clone().for_each(|cell| ends[column.row(cell) - first + 1] += 1)
        });
        (1..ends.len()).for_each(|row| ends[row] += ends[row - 1]);
        let (arrivals, seqs, kinds, sent_at) =
            (self.arrivals()?, self.seqs()?, self.kind_of_row()?, self.sent_at()?);
        found.messages.extend(chosen().map(|row| Message {
            arrival: arrivals[row],
            seq: seqs[row],
            sent_at: sent_at.at(row),
            kind: kinds.at(row) as u32,
            cells: ends[row - first]..ends[row - first + 1],
        }));
        found.cells = vec![Cell::new(0, Tag::Null, 0.0, &[], &mut found.bytes); ends[span.len()] as usize];
        for ((column, cells), path) in columns.into_iter().zip(0..) {
            for cell in cells {
                let next = &mut ends[column.row(cell) - first];
                found.cells[*next as usize] = column.cell(cell, path, &mut found.bytes);
                *next += 1;
            }
        }
        for (chunk, rows) in chunks.iter().filter(|(_, rows)| !rows.is_empty()) {
            let start = found.topics.last().map_or(0, |last| last.rows.end);
            found.topics.push(TopicRows {
                topic: chunk.topic.to_string(),
                decoder: self.header.layouts[chunk.layout as usize].decoder,
                has_metrics: chunk.own_times.is_some(),
                rows: start..start + rows.len(),
            });
        }
        Ok(found)
    }
}
