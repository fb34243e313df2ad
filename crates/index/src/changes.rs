//! The few messages that decide a `diff`: for each topic and field, the newest up to each of the two moments.

use std::ops::Range;

use decode::{DEEPEST_FIELD, Value, is_unknown};
use foldhash::HashMap;
use model::error::Result;

use crate::candidates::MOST_CANDIDATES;
use crate::cell::{Path, Tag};
use crate::header::Shape;
use crate::rows::Payload;
use crate::view::{Chunk, Index, Newer, Unpacker, by_topic};

impl Index {
    /// In order, and with the messages between the moments that do not decode. `None` if they are too many.
    pub fn deciding_changes(&self, moments: [i64; 2]) -> Result<Option<Vec<i64>>> {
        let (chunks, [start, end]) =
            (self.chunks(&(i64::MIN..moments[1] + 1))?, moments.map(|moment| moment + 1));
        let has_room = |seqs: &Vec<i64>| seqs.len() as u64 <= MOST_CANDIDATES;
        let parts = self.map_tasks(
            by_topic(&chunks),
            |chunks| chunks[0].rows(),
            |topics, unpacker| {
                let mut seqs = Vec::new();
                for chunks in topics {
                    let mut newest = [HashMap::default(), HashMap::default()];
                    for chunk in chunks.iter().rev() {
                        for (newest, end) in newest.iter_mut().zip([start, end]) {
                            add_newest(chunk, &(i64::MIN..end), newest, &mut seqs, unpacker)?;
                        }
                        add_undecodable(chunk, &(start..end), &mut seqs, unpacker)?;
                        if !has_room(&seqs) {
                            return Ok(seqs);
                        }
                    }
                }
                Ok(seqs)
            },
        )?;
        let mut seqs = Some(parts.concat()).filter(has_room);
        if let Some(seqs) = &mut seqs {
            seqs.sort_unstable();
            seqs.dedup();
        }
        Ok(seqs)
    }
}

/// `newest` has what the topic's later chunks said of each field. A payload that says "unknown" counts apart from a
/// bare value, as it ends all fields.
fn add_newest<'i>(
    chunk: &Chunk<'i>,
    arrivals: &Range<i64>,
    newest: &mut HashMap<(&'i Path, bool), Newer>,
    seqs: &mut Vec<i64>,
    unpacker: &mut Unpacker<'i>,
) -> Result<()> {
    let index = unpacker.index;
    if !chunk.header.arrivals.overlaps(arrivals) {
        return Ok(());
    } else if index.lacks_fields(chunk) {
        return unpacker.seqs(chunk, arrivals).map(|all| seqs.extend(all));
    }
    for (place, shape) in chunk.layout().fields.iter().map(|(column, shape)| (*column as usize, *shape)) {
        let path = index.path(&chunk.block, place)?;
        let may_clear = path.is_empty() && shape > Shape::Known;
        let is_outdated =
            |clears| newest.get(&(path, clears)).is_some_and(|later| chunk.is_outdated_by(*later));
        if is_outdated(false) && (!may_clear || is_outdated(true)) {
            continue;
        }
        let mut note = |(seq, time): (i64, i64), is_live: bool, clears: bool| {
            let known = newest.entry((path, clears)).or_insert(Newer { time: i64::MIN, is_live: false });
            // A message counts unless a later one of its field is as new and, if it is live, live too.
            if time > known.time || (is_live && !known.is_live) {
                seqs.extend((seqs.last() != Some(&seq)).then_some(seq));
                *known = Newer { time: time.max(known.time), is_live: is_live || known.is_live };
            }
        };
        let is_plain =
            !may_clear && shape <= Shape::InOrder && chunk.block.header.columns[place].stats.is_some();
        if let Some(kind) = chunk.regular_kind().filter(|_| is_plain) {
            let rows = unpacker.rows_within(chunk, arrivals)?;
            if let Some(row) = unpacker.last_row(chunk, place, &rows, |_| true)? {
                note(unpacker.position(chunk, row)?, kind.is_live, false);
            }
            continue;
        }
        let (rows, block) = (unpacker.selected_rows(chunk, arrivals)?, unpacker.open(chunk)?);
        let (column, kinds, all_seqs, times) =
            (block.column(place)?, block.kind_of_row()?, block.seqs()?, block.arrivals()?);
        for cell in column.cells_in(&chunk.header.rows()).rev() {
            let (row, value) = (column.row(cell), column.value(cell));
            // An empty object is no field, and a historical Sparkplug value says nothing of the present.
            let says_nothing =
                (matches!(value, Value::Map(_)) && path.len() <= DEEPEST_FIELD) || column.is_historical(cell);
            if !says_nothing && rows.binary_search(&row).is_ok() {
                let clears = may_clear && column.tag(cell) != Tag::Omitted && is_unknown(&value);
                note((all_seqs[row], times[row]), block.header.kinds[kinds.at(row) as usize].is_live, clears);
            }
        }
    }
    Ok(())
}

fn add_undecodable<'i>(
    chunk: &Chunk<'i>,
    arrivals: &Range<i64>,
    seqs: &mut Vec<i64>,
    unpacker: &mut Unpacker<'i>,
) -> Result<()> {
    if chunk.header.arrivals.overlaps(arrivals) && chunk.kinds().any(|kind| kind.payload != Payload::Decoded)
    {
        let (rows, block) = (unpacker.selected_rows(chunk, arrivals)?, unpacker.open(chunk)?);
        let (kinds, all_seqs) = (block.kind_of_row()?, block.seqs()?);
        let is_faulty = |row: &usize| block.header.kinds[kinds.at(*row) as usize].payload != Payload::Decoded;
        seqs.extend(rows.into_iter().filter(is_faulty).map(|row| all_seqs[row]));
    }
    Ok(())
}
