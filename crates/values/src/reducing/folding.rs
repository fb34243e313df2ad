//! Folding a topic's messages into an earlier one that is like them. The rules for readings then run only for that one.

use std::sync::Arc;

use arrow_array::{BinaryArray, BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::concat::concat_batches;
use arrow_select::filter::filter_record_batch;
use columns::Table;
use decode::{DecodersByStash, JsonTemplates, LONGEST_EXACT, Position, Value, short_number, strict_json};
use foldhash::HashMap;
use model::error::Result;
use model::message::Delivery;
use process::parallel::PerThread;

use super::followers::{self, COLUMN};
use super::{DefaultDecoding, Reducer};
use crate::Row;
use crate::page::Rows;
use crate::readings::Content;

/// With more, a topic has too few messages in one query for folding to pay.
const MOST_TOPICS: usize = 1 << 12;
/// After a longer step in `seq`, another thread may have had the rows between. Followers on both sides of those
/// would have to be unfolded again.
const LONGEST_STEP: u64 = 1 << 13;
/// Neither of these bytes occurs in UTF-8.
const NUMBER: u8 = 0xfe;
const END_OF_TEXT: u8 = 0xff;

pub struct Folding {
    names: Vec<String>,
    default_decoding: DefaultDecoding,
    folders: PerThread<Folder>,
}

/// A message that stays whole, and may be followed.
struct Leader {
    seq: i64,
    followers: usize,
}

/// What a topic's next message must be like, and come after, to be a follower.
#[derive(Clone, Copy)]
struct Open {
    leader: u32,
    likeness: u32,
    first: Position,
    last: Position,
}

/// Numbers for all that a message's readings depend on, apart from its topic, time and numbers.
#[derive(Default)]
struct Likenesses {
    next: Vec<u8>,
    last: (Vec<u8>, u32),
    numbers: HashMap<Vec<u8>, u32>,
}

impl Likenesses {
    #[inline(always)]
    fn add_text(&mut self, text: &[u8]) {
        if !text.is_empty() {
            self.next.extend_from_slice(text);
        }
        self.next.push(END_OF_TEXT);
    }

    #[inline]
    fn number_of_next(&mut self) -> u32 {
        if !self.next.iter().eq(&self.last.0) {
            let new = self.numbers.len() as u32;
            let known = self.numbers.get(&self.next).copied();
            self.last.1 = known.unwrap_or_else(|| *self.numbers.entry(self.next.clone()).or_insert(new));
            std::mem::swap(&mut self.last.0, &mut self.next);
        }
        self.last.1
    }
}

struct Folder {
    templates: JsonTemplates,
    likenesses: Likenesses,
    /// Each one's place in `open`.
    topics: HashMap<Box<str>, u32>,
    open: Vec<Option<Open>>,
    last_seq: i64,
    leaders: Vec<Leader>,
    /// Those of this batch's followers as they come, and each one's leader.
    records: Vec<u8>,
    followed: Vec<u32>,
    /// The same for each earlier batch. One growing buffer would take twice the memory.
    earlier: Vec<(Vec<u8>, Vec<u32>)>,
}

impl Folder {
    fn new(names: &[String]) -> Self {
        let (likenesses, topics, open, leaders, records, followed, earlier) = Default::default();
        Self {
            templates: JsonTemplates::new(names.into()),
            likenesses,
            topics,
            open,
            last_seq: 0,
            leaders,
            records,
            followed,
            earlier,
        }
    }

    #[inline]
    fn place_of_topic(&mut self, row: Row) -> Option<u32> {
        self.topics.get(row.topic()).copied().or_else(|| {
            (self.open.len() < MOST_TOPICS && row.encoded().payload.starts_with(b"{")).then(|| {
                self.open.push(None);
                *self.topics.entry(row.topic().into()).or_insert(self.open.len() as u32 - 1)
            })
        })
    }

    /// Writes the fields of its record, and gives its likeness. `None` if it must stay whole.
    #[inline]
    fn describe(&mut self, row: Row, names: usize) -> Option<u32> {
        // A retained snapshot may repeat the value before it, and so is no plain sample.
        let delivery = Some(row.delivery()).filter(|delivery| *delivery != Delivery::Retained)?;
        let (fields, likeness) = (row.scalar_fields(&mut self.templates)?, &mut self.likenesses);
        likeness.next.clear();
        likeness.next.extend_from_slice(&[delivery as u8, row.qos(), row.stamp().live.into()]);
        likeness.add_text(row.connection().as_bytes());
        likeness.add_text(row.content_type().unwrap_or_default().as_bytes());
        for text in (0..names).map(|name| fields.text(name)) {
            let number = match text {
                Some(text) => {
                    short_number(text).map_or_else(|| other_number(text), |short| Some(Some(short)))?
                }
                None => None,
            };
            followers::write_field(&mut self.records, number);
            match number {
                Some(_) => likeness.next.push(NUMBER),
                None => likeness.add_text(text.unwrap_or_default()),
            }
        }
        Some(likeness.number_of_next())
    }
}

/// As `short_number`, for any value. The outer `None` is for one that counts as a fault in each message.
fn other_number(text: &[u8]) -> Option<Option<(f64, bool)>> {
    match strict_json(text)? {
        Value::Float(number) => Some(Some((number, false))),
        Value::Integer(number) if number.unsigned_abs() <= LONGEST_EXACT => Some(Some((number as f64, true))),
        other => Content::check(&other).ok().map(|()| None),
    }
}

impl Folding {
    /// A record has room for each field, whether its topic has that or not.
    pub const MOST_FIELDS: usize = 8;

    pub fn new(names: Vec<String>, default_decoding: DefaultDecoding) -> Self {
        Self { names, default_decoding, folders: PerThread::default() }
    }

    /// Says whether the message has become a follower.
    #[inline]
    fn fold(&self, row: Row, topic: usize, folder: &mut Folder) -> bool {
        let (position, known) = (row.position(), folder.records.len());
        if position.1.abs_diff(std::mem::replace(&mut folder.last_seq, position.1)) > LONGEST_STEP {
            folder.open.fill(None);
        }
        let head = folder.open[topic]
            .filter(|open| position.0 >= open.last.0 && position.1 > open.last.1)
            .and_then(|open| followers::head(open.first, position));
        folder.records.extend_from_slice(&head.unwrap_or_default());
        match (folder.describe(row, self.names.len()), &mut folder.open[topic]) {
            (Some(likeness), Some(open)) if head.is_some() && likeness == open.likeness => {
                open.last = position;
                folder.leaders[open.leader as usize].followers += 1;
                folder.followed.push(open.leader);
                true
            }
            (likeness, open) => {
                folder.records.truncate(known);
                *open = likeness.filter(|_| self.default_decoding.applies_to(row)).map(|likeness| {
                    folder.leaders.push(Leader { seq: position.1, followers: 0 });
                    Open {
                        leader: folder.leaders.len() as u32 - 1,
                        likeness,
                        first: position,
                        last: position,
                    }
                });
                false
            }
        }
    }
}

impl Reducer for Folding {
    fn reduce(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let decoders = DecodersByStash::default();
        let rows = Rows::of(&batch, &decoders);
        let is_kept = self.folders.with(
            || Folder::new(&self.names),
            |folder| {
                // In a loop of their own, the lookups wait for memory side by side.
                let topics: Vec<_> = rows.iter().map(|row| folder.place_of_topic(row)).collect();
                let is_kept = BooleanBuffer::collect_bool(topics.len(), |index| {
                    topics[index].is_none_or(|topic| !self.fold(rows.at(index), topic as usize, folder))
                });
                folder.earlier.push((folder.records.clone(), folder.followed.clone()));
                folder.records.clear();
                folder.followed.clear();
                is_kept
            },
        );
        Ok(filter_record_batch(&batch, &BooleanArray::new(is_kept, None))?)
    }

    fn finish(&self, kept: Table) -> Result<Table> {
        let (folders, width) = (Vec::from_iter(self.folders.take_all()), followers::width(self.names.len()));
        if folders.iter().flat_map(|folder| &folder.leaders).all(|leader| leader.followers == 0) {
            return Ok(kept);
        }
        let kept = concat_batches(&kept.schema, &kept.batches)?;
        let (seqs, leaders) = (columns::seqs(&kept), folders.iter().flat_map(|folder| &folder.leaders));
        let row_of = |leader: &Leader| seqs.partition_point(|seq| *seq < leader.seq);
        let mut lengths = vec![0; seqs.len()];
        leaders.for_each(|leader| lengths[row_of(leader)] = leader.followers * width);
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let mut sorted = vec![0; offsets[seqs.len()] as usize];
        for Folder { leaders, earlier, .. } in folders {
            let mut ends = Vec::from_iter(leaders.iter().map(|leader| offsets[row_of(leader)] as usize));
            let all =
                earlier.iter().flat_map(|(records, followed)| records.chunks_exact(width).zip(followed));
            for (record, leader) in all {
                let end = &mut ends[*leader as usize];
                sorted[*end..][..width].copy_from_slice(record);
                *end += width;
            }
        }
        let column = Arc::new(Field::new(COLUMN, DataType::Binary, false));
        let schema = Arc::new(Schema::new([&kept.schema_ref().fields()[..], &[column]].concat()));
        let column = Arc::new(BinaryArray::try_new(offsets, sorted.into(), None)?);
        let batch = RecordBatch::try_new(schema.clone(), [kept.columns(), &[column]].concat())?;
        Ok(Table { schema, batches: vec![batch] })
    }
}
