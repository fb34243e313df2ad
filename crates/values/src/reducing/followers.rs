//! The later messages of a topic that differ from one message in nothing but their time, `seq` and numbers.
//!
//! Each is a record of fixed length: how far it lies behind that message, and a kind and eight bytes for each field
//! that is asked for.

use arrow_buffer::Buffer;
use decode::Position;

use crate::readings::Content;

/// The column that has each message's records.
pub const COLUMN: &str = "followers";

const HEAD: usize = 8;
/// The head's low bits are for `seq`. The others hold 50 days of microseconds.
const SEQ_BITS: u32 = 22;
const FIELD: usize = 9;

/// As in the message that it follows.
const SAME: u8 = 0;
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;

pub fn width(fields: usize) -> usize {
    HEAD + fields * FIELD
}

/// `None` if the follower lies before its leader, or too far behind.
#[inline]
pub fn head(leader: Position, follower: Position) -> Option<[u8; HEAD]> {
    let (time, seq) = (follower.0.checked_sub(leader.0)? as u64, follower.1.checked_sub(leader.1)? as u64);
    (time < 1 << (u64::BITS - SEQ_BITS) && seq < 1 << SEQ_BITS)
        .then(|| (time << SEQ_BITS | seq).to_le_bytes())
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
    leader: Position,
    records: Buffer,
    width: usize,
    field_at: usize,
}

#[derive(Clone, Copy)]
pub struct Follower<'a> {
    leader: Position,
    record: &'a [u8],
    field_at: usize,
}

impl Followers {
    /// For one of so many fields, and those before `end`.
    pub fn new(leader: Position, records: Buffer, field: usize, fields: usize, end: i64) -> Option<Self> {
        let all = Self { leader, records, width: width(fields), field_at: width(field) };
        let count = all.iter().rposition(|follower| follower.time() < end)? + 1;
        Some(Self { records: all.records.slice_with_length(0, count * all.width), ..all })
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Follower<'_>> + ExactSizeIterator {
        self.records.chunks_exact(self.width).map(|record| Follower {
            leader: self.leader,
            record,
            field_at: self.field_at,
        })
    }

    pub fn at(&self, place: usize) -> Follower<'_> {
        Follower { leader: self.leader, record: &self.records[place * self.width..], field_at: self.field_at }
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
        self.leader.0 + (u64::from_le_bytes(self.word(0)) >> SEQ_BITS) as i64
    }

    #[inline]
    pub fn seq(self) -> i64 {
        self.leader.1 + (u64::from_le_bytes(self.word(0)) % (1 << SEQ_BITS)) as i64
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_farthest_follower_keeps_its_time_and_seq() {
        let (leader, farthest) = ((-7, 3), ((1 << 42) - 8, (1 << 22) + 2));
        let mut record = head(leader, farthest).unwrap().to_vec();
        write_field(&mut record, None);
        let followers = Followers::new(leader, record.into(), 0, 1, i64::MAX).unwrap();
        assert_eq!((followers.last().time(), followers.last().seq()), farthest);
        assert_eq!(head(leader, (farthest.0 + 1, farthest.1)), None);
        assert_eq!(head(leader, (farthest.0, farthest.1 + 1)), None);
    }
}
