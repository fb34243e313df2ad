//! One group commit on disk: a header, and a body that the header's checksum covers too.

use bytes::{Buf, BufMut, Bytes};

use super::JournalPosition;

pub const HEADER: usize = 44;
const CHECKSUM_AT: usize = HEADER - 4;

/// Random, and new for each owner. Each frame begins with it, so no payload can pass for a frame.
pub type JournalId = u64;

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub start: JournalPosition,
    pub rows: u32,
    /// The recorder was running then.
    pub time: i64,
    /// With the header.
    pub bytes: Bytes,
}

fn checksum(frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&frame[..CHECKSUM_AT]);
    hasher.update(&frame[HEADER..]);
    hasher.finalize()
}

impl Frame {
    /// `bytes` is room for the header, and then the body.
    pub fn seal(mut bytes: Vec<u8>, id: JournalId, start: JournalPosition, rows: u32, time: i64) -> Self {
        let (length, mut header) = (bytes.len() as u32, &mut bytes[..]);
        header.put_u64_le(id);
        header.put_u64_le(start.offset);
        header.put_u32_le(length);
        header.put_u64_le(start.rows);
        header.put_u32_le(rows);
        header.put_i64_le(time);
        let checksum = checksum(&bytes);
        bytes[CHECKSUM_AT..HEADER].copy_from_slice(&checksum.to_le_bytes());
        Self { start, rows, time, bytes: bytes.into() }
    }

    /// The length that `header` claims, if it is one of this journal and belongs at `offset`.
    pub fn length(mut header: &[u8], id: JournalId, offset: u64) -> Option<usize> {
        let is_ours = header.len() >= HEADER && header.get_u64_le() == id && header.get_u64_le() == offset;
        is_ours.then(|| header.get_u32_le() as usize).filter(|length| *length >= HEADER)
    }

    /// The frame at the start of `bytes`, if it is whole and intact.
    pub fn read(bytes: &Bytes, id: JournalId, offset: u64) -> Option<Self> {
        let length = Self::length(bytes, id, offset).filter(|length| *length <= bytes.len())?;
        let (bytes, mut rest) = (bytes.slice(..length), &bytes[20..]);
        let start = JournalPosition { offset, rows: rest.get_u64_le() };
        let (rows, time) = (rest.get_u32_le(), rest.get_i64_le());
        (rest.get_u32_le() == checksum(&bytes)).then_some(Self { start, rows, time, bytes })
    }

    pub fn end(&self) -> JournalPosition {
        JournalPosition {
            offset: self.start.offset + self.bytes.len() as u64,
            rows: self.start.rows + u64::from(self.rows),
        }
    }
}
