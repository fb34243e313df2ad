//! One field's cells in a block, packed and unpacked.

use std::cell::OnceCell;
use std::ops::Range;

use decode::Value;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use model::error::Result;
use values::FieldStats;
use values::readings::Content;

use crate::cell::{Cell, Tag};
use crate::packing::{self, Integers, Trend};

/// Texts that hardly repeat would make the index as large as the store. These are packed bytes: in all, and for each.
const COSTLY_TEXTS: (usize, usize) = (4096, 8);
const HISTORICAL: i64 = 8;

/// Each list has an item for each cell.
#[derive(Default)]
pub struct ColumnBuilder<'a> {
    rows: Vec<i64>,
    /// The tag, and `HISTORICAL`.
    flags: Vec<i64>,
    /// A cell without a number repeats the last, which packs to nothing.
    numbers: Vec<f64>,
    delays: Vec<i64>,
    /// Places in `dictionary`.
    words: Vec<i64>,
    dictionary: IndexSet<(u8, &'a [u8]), RandomState>,
}

fn tag_of(flags: i64) -> Tag {
    Tag::ALL.get((flags % HISTORICAL) as usize).copied().unwrap_or(Tag::Omitted)
}

impl<'a> ColumnBuilder<'a> {
    #[inline]
    pub fn push(&mut self, row: usize, cell: Cell, store: &'a [u8]) {
        let (mut number, mut word) =
            (self.numbers.last().copied().unwrap_or(0.0), self.words.last().copied().unwrap_or(0));
        match cell.tag {
            Tag::Float | Tag::Integer | Tag::Flag => number = cell.number(),
            Tag::Text | Tag::Other => {
                let entry = (cell.tag as u8, cell.bytes(store));
                if self.dictionary.get_index(word as usize) != Some(&entry) {
                    word = self.dictionary.insert_full(entry).0 as i64;
                }
            }
            Tag::Null | Tag::Omitted => {}
        }
        self.rows.push(row as i64);
        self.flags.push(cell.tag as i64 + i64::from(cell.is_historical) * HISTORICAL);
        self.numbers.push(number);
        self.delays.push(cell.delay);
        self.words.push(word);
    }

    /// Omits the texts first if they are costly.
    pub fn pack(mut self, out: &mut Vec<u8>) -> Result<Column> {
        let (mut plain, mut texts) = (Vec::new(), Vec::new());
        packing::put(
            &mut plain,
            &Vec::from_iter(self.dictionary.iter().map(|(tag, bytes)| (*tag, bytes.len()))),
        )?;
        self.dictionary.iter().for_each(|(_, bytes)| plain.extend_from_slice(bytes));
        packing::put_compressed(&mut texts, &plain)?;
        if texts.len() > COSTLY_TEXTS.0.max(COSTLY_TEXTS.1 * self.rows.len()) {
            let with_bytes = self.flags.iter_mut().filter(|flags| tag_of(**flags).has_bytes());
            with_bytes.for_each(|flags| *flags = Tag::Omitted as i64);
            self.words.fill(0);
            self.dictionary.clear();
            return self.pack(out);
        }
        packing::put_integers(out, &self.rows, Trend::Near)?;
        packing::put_integers(out, &self.flags, Trend::None)?;
        packing::put_floats(out, &self.numbers)?;
        packing::put_integers(out, &self.delays, Trend::None)?;
        // Words are numbered as they come, so those that never repeat count up.
        let trend = if 8 * self.dictionary.len() > self.words.len() { Trend::Near } else { Trend::None };
        packing::put_integers(out, &self.words, trend)?;
        out.extend(texts);
        let [rows, flags, delays, words] =
            [self.rows, self.flags, self.delays, self.words].map(Integers::Listed);
        let (dictionary, bytes) = take_dictionary(&plain)?;
        Ok(Column { rows, flags, numbers: self.numbers, delays, words, dictionary, bytes })
    }
}

struct Word {
    tag: Tag,
    bytes: Range<usize>,
    content: OnceCell<Result<Content, &'static str>>,
}

pub struct Column {
    rows: Integers,
    flags: Integers,
    pub numbers: Vec<f64>,
    delays: Integers,
    words: Integers,
    dictionary: Vec<Word>,
    bytes: Vec<u8>,
}

fn take_dictionary(mut bytes: &[u8]) -> Result<(Vec<Word>, Vec<u8>)> {
    let mut end = 0;
    let word = |(tag, length): (u8, usize)| {
        end += length;
        Word { tag: tag_of(tag.into()), bytes: end - length..end, content: OnceCell::new() }
    };
    Ok((packing::take::<Vec<_>>(&mut bytes)?.into_iter().map(word).collect(), bytes.into()))
}

impl Column {
    pub fn unpack(mut packed: &[u8], cells: usize) -> Result<Self> {
        let packed = &mut packed;
        let (rows, flags) = (packing::take_integers(packed)?, packing::take_integers(packed)?);
        let (numbers, delays) = (packing::take_floats(packed, cells)?, packing::take_integers(packed)?);
        let (words, plain) = (packing::take_integers(packed)?, packing::take_compressed(packed)?);
        let (dictionary, bytes) = take_dictionary(&plain)?;
        Ok(Self { rows, flags, numbers, delays, words, dictionary, bytes })
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub fn is_historical(&self, cell: usize) -> bool {
        self.flags.at(cell) >= HISTORICAL
    }

    /// What `fields` makes of these cells. `None` if only their messages can tell. `is_payload` is for the empty path.
    pub fn stats(&self, cells: Range<usize>, is_payload: bool) -> Option<FieldStats> {
        let (mut stats, mut uses, mut last_row) =
            (FieldStats::default(), HashMap::<usize, (usize, u64)>::default(), None);
        // For each tag without bytes, how many there are, and the least and the greatest.
        let mut by_tag = [(0, f64::MAX, f64::MIN); 4];
        for cell in cells {
            match self.tag(cell) {
                // Of a Sparkplug metric's several values in one message, only one counts.
                _ if last_row.replace(self.row(cell)) == Some(self.row(cell)) => return None,
                Tag::Omitted => return None,
                Tag::Null if is_payload => return None,
                Tag::Text | Tag::Other => uses.entry(self.word(cell)).or_insert((cell, 0)).1 += 1,
                tag => {
                    let ((count, low, high), number) = (&mut by_tag[tag as usize], self.numbers[cell]);
                    (*count, *low, *high) = (*count + 1, low.min(number), high.max(number));
                }
            }
        }
        for (tag, (count, low, high)) in
            Tag::ALL.into_iter().zip(by_tag).filter(|(_, (count, ..))| *count > 0)
        {
            stats.add(&tag.value(low, &[]), count);
            stats.add(&tag.value(high, &[]), 0);
        }
        for (cell, count) in uses.into_values() {
            // An empty object is no field, and the newest invalid value is not the last.
            stats.add(
                &Some(self.value(cell)).filter(|value| !matches!(value, Value::Map(_) | Value::Invalid))?,
                count,
            );
        }
        Some(stats)
    }

    #[inline]
    pub fn row(&self, cell: usize) -> usize {
        self.rows.at(cell) as usize
    }

    /// The cells of these rows.
    pub fn cells_in(&self, rows: &Range<usize>) -> Range<usize> {
        let first_from = |row: usize| match self.rows {
            Integers::Listed(ref all) => all.partition_point(|own| *own < row as i64),
            Integers::Steps { first, .. } if row as i64 <= first => 0,
            Integers::Steps { step: 0, .. } => self.numbers.len(),
            Integers::Steps { first, step } => {
                (row - first as usize).div_ceil(step as usize).min(self.numbers.len())
            }
        };
        first_from(rows.start)..first_from(rows.end)
    }

    #[inline]
    pub fn tag(&self, cell: usize) -> Tag {
        tag_of(self.flags.at(cell))
    }

    #[inline]
    pub fn delay(&self, cell: usize) -> i64 {
        self.delays.at(cell)
    }

    /// Its place among `word_values`, if its tag has bytes.
    #[inline]
    pub fn word(&self, cell: usize) -> usize {
        self.words.at(cell) as usize
    }

    pub fn word_values(&self) -> impl Iterator<Item = Value<'_>> {
        self.dictionary.iter().map(|word| word.tag.value(0.0, &self.bytes[word.bytes.clone()]))
    }

    #[inline]
    fn bytes(&self, cell: usize) -> &[u8] {
        if self.tag(cell).has_bytes() {
            &self.bytes[self.dictionary[self.word(cell)].bytes.clone()]
        } else {
            &[]
        }
    }

    #[inline]
    pub fn value(&self, cell: usize) -> Value<'_> {
        self.tag(cell).value(self.numbers[cell], self.bytes(cell))
    }

    /// As `Content::of` gives it.
    #[inline]
    pub fn content(&self, cell: usize) -> Result<Content, &'static str> {
        let of_value = || Content::of(&self.value(cell));
        if self.tag(cell).has_bytes() {
            self.dictionary[self.word(cell)].content.get_or_init(of_value).clone()
        } else {
            of_value()
        }
    }

    #[inline]
    pub fn cell(&self, cell: usize, path: u32, store: &mut Vec<u8>) -> Cell {
        let plain = Cell::new(path, self.tag(cell), self.numbers[cell], self.bytes(cell), store);
        Cell { is_historical: self.is_historical(cell), delay: self.delay(cell), ..plain }
    }
}
