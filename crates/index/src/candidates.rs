//! Narrowing a scan to the messages that may meet `where`.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use decode::Value;
use model::error::Result;
use process::parallel;
use values::{Known, KnownField, ValueFilter};

use crate::block_reader::BlockReader;
use crate::cell::Tag;
use crate::names::{Names, Relation};
use crate::rows::Payload;
use crate::view::{Block, Chunk, Index, Unindexed};

/// Where more than one in so many messages is left, or more than so many, scanning them all is as quick.
const DENSEST: u64 = 8;
pub const MOST_CANDIDATES: u64 = 1 << 21;
const TASK_BLOCKS: usize = 64;

impl Index {
    /// Passes on all that `candidates` leaves of each file, and the holes, in `seq` order, for as long as `take` says so.
    fn narrow(
        &self,
        candidates: impl Fn(usize) -> Result<Option<Vec<i64>>>,
        take: &mut dyn FnMut(Unindexed) -> Result<bool>,
    ) -> Result<()> {
        let files = self
            .files
            .iter()
            .zip(0..)
            .map(|(file, number)| (file.entry.after..file.entry.through, Some(number)));
        let mut parts: Vec<_> = files.chain(self.holes().map(|hole| (hole, None))).collect();
        parts.sort_by_key(|(seqs, _)| seqs.start);
        for (seqs, file) in parts {
            let found = match file.map(|file| (candidates(file), &self.files[file])) {
                Some((Err(_), file)) if file.has_failed() => None,
                Some((found, _)) => found?,
                None => None,
            };
            let sorted = |mut seqs: Vec<i64>| {
                seqs.sort_unstable();
                Unindexed::Seqs(seqs)
            };
            if !take(found.map_or(Unindexed::Range(seqs), sorted))? {
                break;
            }
        }
        Ok(())
    }

    /// Passes on the holes and these messages, in `seq` order. `seqs` are in order.
    pub fn narrow_to(&self, seqs: &[i64], take: &mut dyn FnMut(Unindexed) -> Result<bool>) -> Result<()> {
        let of_file = |file: usize| {
            let entry = &self.files[file].entry;
            let [start, end] =
                [entry.after, entry.through].map(|bound| seqs.partition_point(|seq| *seq <= bound));
            Ok(Some(seqs[start..end].into()))
        };
        self.narrow(of_file, take)
    }

    /// `rows_left` gives the rows of a block's selected chunks that must be read. `None` if those are too many.
    fn candidates(
        &self,
        file: usize,
        arrivals: &Range<i64>,
        rows_left: impl Fn(Block, &[Chunk], &BlockReader) -> Result<Vec<usize>> + Sync,
    ) -> Result<Option<Vec<i64>>> {
        let (reader, add_selected, count) =
            (&self.files[file], self.chunk_filter(arrivals), AtomicUsize::new(0));
        let (valid, most) =
            (reader.entry.after + 1..=reader.entry.through, MOST_CANDIDATES.min(reader.entry.rows / DENSEST));
        let has_room = || count.load(Ordering::Relaxed) as u64 <= most.max(TASK_BLOCKS as u64);
        let parts = parallel::map(self.blocks_in(file, arrivals)?.chunks(TASK_BLOCKS), |numbers| {
            let (mut found, mut chunks) = (Vec::new(), Vec::new());
            for number in numbers.iter().take_while(|_| has_room()) {
                self.cancel.check()?;
                let block = self.block(file, *number)?;
                chunks.clear();
                add_selected(block, &mut chunks);
                let unpacked = BlockReader::new(reader, *number, block.header)?;
                let rows = if chunks.is_empty() { Vec::new() } else { rows_left(block, &chunks, &unpacked)? };
                let seqs = if rows.is_empty() { &[] } else { unpacked.seqs()? };
                count.fetch_add(rows.len(), Ordering::Relaxed);
                found.extend(rows.into_iter().map(|row| seqs[row]).filter(|seq| valid.contains(seq)));
            }
            Ok(found)
        })?;
        Ok(has_room().then(|| parts.concat()))
    }

    /// What is left has all messages of this time that match `filter`, and all that it counts as skipped.
    pub fn narrow_by_filter(
        &self,
        filter: &ValueFilter,
        arrivals: &Range<i64>,
        take: &mut dyn FnMut(Unindexed) -> Result<bool>,
    ) -> Result<()> {
        let names = self.names(filter.field_names());
        let rows_left = |block: Block, chunks: &[Chunk], unpacked: &BlockReader| {
            let columns = self.columns_by_name(&names, block)?;
            let of_name = |name: &str| {
                names.names.iter().position(|known| *known == name).map_or(&[][..], |at| &columns[at])
            };
            let of_rows = match filter.may_matter(1, &mut |name| Ok(of_block(block, of_name(name))))?[0] {
                true => {
                    filter.may_matter(block.header.rows(), &mut |name| of_rows(unpacked, of_name(name)))?
                }
                false => Vec::new(),
            };
            let mut left = Vec::new();
            for chunk in chunks {
                if self.lacks_fields(chunk) {
                    left.extend(chunk.header.rows());
                } else if chunk.kinds().any(|kind| kind.payload != Payload::Decoded) {
                    let kinds = unpacked.kind_of_row()?;
                    let is_faulty =
                        |row: usize| block.header.kinds[kinds.at(row) as usize].payload != Payload::Decoded;
                    left.extend(
                        chunk.header.rows().filter(|row| of_rows.get(*row) == Some(&true) || is_faulty(*row)),
                    );
                } else if !of_rows.is_empty() {
                    left.extend(chunk.header.rows().filter(|row| of_rows[*row]));
                }
            }
            Ok(left)
        };
        self.narrow(|file| self.candidates(file, arrivals, rows_left), take)
    }

    /// What is left has all Sparkplug messages whose topic has this text.
    pub fn narrow_to_sparkplug(
        &self,
        text: &str,
        take: &mut dyn FnMut(Unindexed) -> Result<bool>,
    ) -> Result<()> {
        let rows_left = |_: Block, chunks: &[Chunk], _: &BlockReader| {
            Ok(chunks
                .iter()
                .filter(|chunk| chunk.topic().contains(text))
                .flat_map(|chunk| chunk.header.rows())
                .collect())
        };
        let has_other_decoders = self.has_other_decoders();
        let candidates = |file: usize| match self.files[file].entry.sparkplug {
            None if !has_other_decoders => Ok(Some(Vec::new())),
            _ => self.candidates(file, &(i64::MIN..i64::MAX), rows_left),
        };
        self.narrow(candidates, take)
    }

    /// For each name, the block's columns that it may lead to.
    fn columns_by_name(&self, names: &Names, block: Block) -> Result<Vec<Vec<(usize, Relation)>>> {
        let (related, mut found) =
            (names.in_file(block.file, &self.files[block.file])?, vec![Vec::new(); names.names.len()]);
        for (place, column) in block.header.columns.iter().enumerate() {
            let uses = related(column.path).iter().filter(|(_, relation)| *relation != Relation::Payload);
            uses.for_each(|(name, relation)| found[*name].push((place, *relation)));
        }
        Ok(found)
    }
}

/// As one row that stands for all.
fn of_block(block: Block, columns: &[(usize, Relation)]) -> KnownField<'static> {
    let known = match *columns {
        [] => Known::Missing,
        [(only, Relation::Exact)] => match block.header.columns[only].numbers() {
            Some((low, high)) if block.header.columns[only].is_full(block.header) => {
                Known::Numbers(low, high)
            }
            Some((low, high)) => Known::NumbersOrMissing(low, high),
            None => Known::Anything,
        },
        _ => Known::Anything,
    };
    KnownField { rows: vec![known], values: Vec::new() }
}

fn of_rows<'b>(block: &'b BlockReader, columns: &[(usize, Relation)]) -> Result<KnownField<'b>> {
    let mut field =
        KnownField { rows: Vec::new(), values: vec![Value::Bool(false), Value::Bool(true), Value::Null] };
    if let [(only, Relation::Exact)] = *columns
        && block.header.columns[only].is_full(block.header)
        && block.header.columns[only].is_numeric
    {
        field.rows.extend(block.column(only)?.numbers.iter().map(|number| Known::Numbers(*number, *number)));
        return Ok(field);
    }
    field.rows = vec![Known::Missing; block.header.rows()];
    for (place, relation) in columns {
        let (column, first_word) = (block.column(*place)?, field.values.len());
        field.values.extend(column.word_values());
        for (cell, number) in column.numbers.iter().enumerate() {
            let known = &mut field.rows[column.row(cell)];
            *known = match column.tag(cell) {
                _ if *relation != Relation::Exact || !matches!(known, Known::Missing) => Known::Anything,
                Tag::Float | Tag::Integer => Known::Numbers(*number, *number),
                Tag::Flag => Known::Value(*number as u32),
                Tag::Null => Known::Value(2),
                Tag::Text | Tag::Other => Known::Value((first_word + column.word(cell)) as u32),
                Tag::Omitted => Known::Anything,
            };
        }
    }
    Ok(field)
}
