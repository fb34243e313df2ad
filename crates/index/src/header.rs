//! What a file says of its blocks, and a block of its chunks and columns. A read plans by these alone.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use values::{Extent, FieldStats};

use crate::cell::Path;
use crate::rows::Kind;

/// Some bytes, counted from the start of their block.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Place {
    pub offset: u32,
    pub length: u32,
    pub checksum: u32,
}

impl Place {
    /// Of what `bytes` has from `start` on.
    pub fn from(bytes: &[u8], start: usize) -> Self {
        Self {
            offset: start as u32,
            length: (bytes.len() - start) as u32,
            checksum: crc32fast::hash(&bytes[start..]),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Footer {
    pub paths: Vec<Path>,
    pub blocks: Vec<BlockEntry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct BlockEntry {
    pub start: u64,
    pub header: Place,
    pub first_topic: String,
    pub last_topic: String,
    /// Of arrivals and of Sparkplug's own times.
    pub times: Extent,
}

#[derive(Default, Serialize, Deserialize)]
pub struct BlockHeader {
    pub chunks: Vec<ChunkHeader>,
    pub layouts: Vec<Layout>,
    pub kinds: Vec<Kind>,
    pub columns: Vec<ColumnHeader>,
    pub arrivals: Place,
    pub seqs: Place,
    pub kind_of_row: Place,
    pub sent_at: Place,
}

impl BlockHeader {
    pub fn rows(&self) -> usize {
        self.chunks.last().map_or(0, |last| last.rows.end as usize)
    }
}

impl ColumnHeader {
    /// The least and the greatest, if it has nothing but numbers and nulls, and at most one for each row.
    pub fn numbers(&self) -> Option<(f64, f64)> {
        self.stats.as_ref().filter(|_| self.is_numeric)?.range
    }

    /// Whether each row of its block has one value, which is not null.
    pub fn is_full(&self, block: &BlockHeader) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.count == block.rows() as u64)
    }
}

/// One topic's messages in a block.
#[derive(Serialize, Deserialize)]
pub struct ChunkHeader {
    pub topic: Box<str>,
    pub rows: Range<u32>,
    pub layout: u32,
    pub seqs: Extent,
    pub arrivals: Extent,
    /// For Sparkplug, when its readings were taken.
    pub own_times: Option<Extent>,
}

impl ChunkHeader {
    pub fn rows(&self) -> Range<usize> {
        self.rows.start as usize..self.rows.end as usize
    }

    /// Those of its readings, unless `time=` names others.
    pub fn times(&self) -> Extent {
        self.own_times.unwrap_or(self.arrivals)
    }
}

/// What a chunk holds. Most of a block's chunks share theirs.
#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// As `Decoders::fingerprint_for` gives it.
    pub decoder: u64,
    /// No message arrived before the one that was stored before it.
    pub is_in_order: bool,
    /// Places among the block's kinds.
    pub kinds: Vec<u32>,
    /// Places among the block's columns.
    pub fields: Vec<(u32, Shape)>,
}

/// What one field's cells in a chunk are like. The earlier a shape stands here, the faster it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// Only numbers, in the order of their times.
    Numbers,
    /// In the order of their times, and none says "unknown".
    Known,
    /// In the order of their times.
    InOrder,
    Any,
    /// The index lacks the value of some.
    Omitted,
}

#[derive(Serialize, Deserialize)]
pub struct ColumnHeader {
    /// Its place among the file's paths.
    pub path: u32,
    pub cells: u32,
    pub packed: Place,
    pub summaries: Place,
    /// Unless only the messages can tell them.
    pub stats: Option<FieldStats>,
    /// It has nothing but numbers and nulls.
    pub is_numeric: bool,
    /// Includes each time that one of its values may be read as.
    pub instants: Option<Extent>,
}
