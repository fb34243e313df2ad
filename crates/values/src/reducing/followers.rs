//! The later messages of a topic that differ from one message in nothing but their time, `seq` and numbers.
//!
//! Each is a record of fixed length, with a kind and eight bytes for each field that is asked for.

use arrow_buffer::Buffer;
use decode::Position;

use crate::readings::Content;

/// The column that has each message's records.
pub const COLUMN: &str = "followers";

const HEAD: usize = 16;
const FIELD: usize = 9;

/// As in the message that it follows.
const SAME: u8 = 0;
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;

pub fn width(fields: usize) -> usize {
    HEAD + fields * FIELD
}

#[inline]
pub fn write_head(record: &mut Vec<u8>, (time, seq): Position) {
    record.extend_from_slice([time, seq].map(i64::to_le_bytes).as_flattened());
}

/// `number` comes with whether it is an integer.
#[inline]
pub fn write_field(record: &mut Vec<u8>, number: Option<(f64, bool)>) {
    let (number, kind) =
        number.map_or((0.0, SAME), |(number, is_integer)| (number, FLOAT - u8::from(is_integer)));
    record.push(kind);
    record.extend_from_slice(&number.to_le_bytes());
}

/// What one field is in each. There is at least one, and they are in order.
#[derive(Clone)]
pub struct Followers {
    records: Buffer,
    width: usize,
    field_at: usize,
}

#[derive(Clone, Copy)]
pub struct Follower<'a> {
    record: &'a [u8],
    field_at: usize,
}

impl Followers {
    /// For one of so many fields, and those before `end`.
    pub fn new(records: Buffer, field: usize, fields: usize, end: i64) -> Option<Self> {
        let all = Self { records, width: width(fields), field_at: width(field) };
        let count = all.iter().rposition(|follower| follower.time() < end)? + 1;
        Some(Self { records: all.records.slice_with_length(0, count * all.width), ..all })
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Follower<'_>> + ExactSizeIterator {
        self.records.chunks_exact(self.width).map(|record| Follower { record, field_at: self.field_at })
    }

    pub fn at(&self, place: usize) -> Follower<'_> {
        Follower { record: &self.records[place * self.width..], field_at: self.field_at }
    }

    pub fn last(&self) -> Follower<'_> {
        self.at(self.iter().len() - 1)
    }
}

impl Follower<'_> {
    #[inline]
    fn word(self, at: usize) -> [u8; 8] {
        self.record[at..].first_chunk().copied().unwrap_or_default()
    }

    #[inline]
    pub fn time(self) -> i64 {
        i64::from_le_bytes(self.word(0))
    }

    #[inline]
    pub fn seq(self) -> i64 {
        i64::from_le_bytes(self.word(8))
    }

    /// If the message that it follows has one.
    #[inline]
    pub fn number(self) -> f64 {
        f64::from_le_bytes(self.word(self.field_at + 1))
    }

    /// `None` if it is that of the message that it follows.
    #[inline]
    pub fn content(self) -> Option<Content> {
        match self.record[self.field_at] {
            INTEGER => Some(Content::Integer(self.number() as i64)),
            FLOAT => Some(Content::Float(self.number())),
            _ => None,
        }
    }
}
