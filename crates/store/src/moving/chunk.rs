//! A batch is decoded and appended in chunks, whose memory is small enough to be reused.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use columns::Builder;
use model::clock;
use model::error::Result;
use model::message::Delivery;
use process::log::{Level, log};

use super::{BATCH_BYTES, BATCH_ROWS, concerned};
use crate::catalog::{Catalog, JournalMark, StashSettings};
use crate::tables::snapshots::{self, Repeats, SnapshotRow};
use crate::tables::{Notes, Transaction, parts, unreleased};
use journal::{BEGIN_A_GAP, Event, EventKind};
use journal::{Entry, EntryRow, Frame, JournalPosition, Resend, UnreleasedChanges};
use journal::{ForwardMark, ForwardStep};

const CHUNK_ROWS: usize = BATCH_ROWS / 10;
const CHUNK_BYTES: usize = BATCH_BYTES / 8;

/// By stash and name.
type Forwards = BTreeMap<(String, String), ForwardMark>;

#[derive(Default)]
pub struct Chunk {
    rows: Builder,
    runs: Vec<(Arc<str>, usize)>,
    snapshots: Vec<SnapshotRow>,
    /// By their row.
    resends: BTreeMap<usize, Resend>,
    notes: Notes,
    unreleased: BTreeMap<String, UnreleasedChanges>,
    events: Vec<Event>,
    forwards: Forwards,
    /// The rows that are lost, if it stands for a damaged stretch.
    lost: Option<u64>,
    end: JournalPosition,
    time: i64,
}

/// The chunks of one batch.
pub struct Chunks<NextFrom> {
    next_from: NextFrom,
    position: JournalPosition,
    /// The frame that `position` lies in, with its rows from there on.
    open: Option<(Frame, Entry)>,
    rows_left: usize,
    bytes_left: usize,
}

impl<NextFrom: FnMut(u64) -> Result<Option<Frame>>> Chunks<NextFrom> {
    pub fn new(position: JournalPosition, next_from: NextFrom) -> Self {
        Self { next_from, position, open: None, rows_left: BATCH_ROWS, bytes_left: BATCH_BYTES }
    }

    fn gather(&mut self) -> Result<Option<Chunk>> {
        let start = self.position;
        let mut chunk = Chunk { end: start, ..Chunk::default() };
        while !chunk.is_full() && self.rows_left > 0 && (self.bytes_left > 0 || self.open.is_some()) {
            let (frame, mut entry) = match self.open.take() {
                Some(open) => open,
                None => match (self.next_from)(chunk.end.offset)? {
                    Some(frame) if frame.start.offset == chunk.end.offset => {
                        self.open_frame(frame, chunk.end)?
                    }
                    Some(frame) if chunk.end == start => {
                        chunk = Chunk::lost(start, frame.start, frame.time);
                        break;
                    }
                    _ => break,
                },
            };
            chunk.time = frame.time;
            let frame_events = entry.facts.events.clone();
            while !chunk.is_full()
                && self.rows_left > 0
                && let Some(row) = entry.next_row()?
            {
                chunk.push(row, &frame_events);
                self.rows_left -= 1;
            }
            if chunk.end.rows < frame.end().rows {
                self.open = Some((frame, entry));
            } else {
                chunk.finish(&frame, entry);
            }
        }
        self.position = chunk.end;
        Ok((chunk.end != start).then_some(chunk))
    }

    fn open_frame(&mut self, frame: Frame, position: JournalPosition) -> Result<(Frame, Entry)> {
        let mut entry = Entry::of(&frame)?;
        (frame.start.rows..position.rows).try_for_each(|_| entry.next_row().map(drop))?;
        self.bytes_left = self.bytes_left.saturating_sub(frame.bytes.len());
        Ok((frame, entry))
    }
}

impl<NextFrom: FnMut(u64) -> Result<Option<Frame>>> Iterator for Chunks<NextFrom> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.gather().transpose()
    }
}

impl Chunk {
    /// Stands for the frames between two places, which cannot be read.
    pub fn lost(start: JournalPosition, end: JournalPosition, time: i64) -> Self {
        Self { lost: Some(end.rows.saturating_sub(start.rows)), end, time, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= CHUNK_ROWS || self.rows.bytes >= CHUNK_BYTES
    }

    fn push(&mut self, row: EntryRow, frame_events: &[Event]) {
        if let Some(snapshot) = row.snapshot {
            // A frame keeps no order between its rows and its events.
            let earlier = frame_events.iter().filter(|event| event.time < row.rest.time);
            let gap_event = self.events.iter().chain(earlier).rfind(|event| {
                BEGIN_A_GAP.contains(&event.kind)
                    && event.connection.as_deref() == Some(&*row.route.connection)
            });
            let gap_event = gap_event.map(|event| event.time);
            self.snapshots.push(SnapshotRow { row: self.rows.len(), snapshot, gap_event });
        }
        self.resends.extend(row.route.resend.map(|resend| (self.rows.len(), resend)));
        self.rows.push_with(&row.route.connection, row.topic, row.payload, row.rest);
        match self.runs.last_mut() {
            Some((last, count)) if *last == row.route.stash => *count += 1,
            _ => self.runs.push((row.route.stash.clone(), 1)),
        }
        self.end.rows += 1;
    }

    /// All else of a frame goes with its last row.
    fn finish(&mut self, frame: &Frame, entry: Entry) {
        self.notes.extend(entry.facts.notes);
        for (key, changes) in entry.facts.unreleased {
            self.unreleased.entry(key).or_default().extend(changes);
        }
        self.events.extend(entry.facts.events);
        self.forwards
            .extend(entry.facts.forwards.into_iter().map(|(stash, name, mark)| ((stash, name), mark)));
        self.end = frame.end();
    }

    pub fn write(self, transaction: &mut Transaction, repeats: &mut Repeats) -> Result<()> {
        if let Some(lost) = self.lost {
            report_damage(transaction, lost, self.time)?;
        }
        for (stash, _) in &self.runs {
            if !transaction.catalog().stashes.contains_key(&**stash) {
                // It is missing if it was dropped at the very moment at which a rule named it.
                transaction.edit().define(stash, &StashSettings::default())?;
            }
        }
        let (runs, rows) = (self.runs.iter().map(|(stash, count)| (&**stash, *count)), finish(self.rows)?);
        if self.snapshots.is_empty() && self.resends.is_empty() {
            transaction.append(runs, &rows)?;
        } else {
            let stashes = Vec::from_iter(runs.flat_map(|(stash, count)| std::iter::repeat_n(stash, count)));
            let mut keep = transaction.find_new(&stashes, &rows, &self.resends, repeats)?;
            snapshots::leave_out_repeats(transaction, &stashes, &rows, &self.snapshots, &mut keep, repeats)?;
            let runs = stashes.iter().zip(&keep).filter(|(_, keep)| **keep).map(|(stash, _)| (*stash, 1));
            transaction.append(runs, &filter_record_batch(&rows, &BooleanArray::from(keep.clone()))?)?;
        }
        self.notes.into_iter().for_each(|(key, value)| transaction.note(key, value));
        for (key, changes) in self.unreleased {
            unreleased::apply(transaction, key, changes)?;
        }
        transaction.add_events(&self.events)?;
        advance(transaction.edit(), self.forwards, self.end, self.time);
        Ok(())
    }

    /// The catalog and the numbered rows that `write` would come to. `None` if only that can tell.
    pub fn foresee(
        self,
        catalog: &Catalog,
        importing: Option<&str>,
    ) -> Result<Option<(Catalog, RecordBatch)>> {
        let may_repeat = !self.snapshots.is_empty() || !self.resends.is_empty();
        if self.lost.is_some() || may_repeat || self.events.iter().any(Event::bears_on_gaps) {
            return Ok(None);
        }
        let (mut catalog, mut names, mut seqs) = (catalog.clone(), StringBuilder::new(), Vec::new());
        for (name, count) in &self.runs {
            let Some(stash) = catalog.stashes.get_mut(&**name).filter(|_| importing != Some(name)) else {
                return Ok(None);
            };
            names.append_value_n(name, *count);
            seqs.extend(stash.last_seq + 1..=stash.last_seq + *count as i64);
            stash.last_seq += *count as i64;
        }
        let (rows, live) = columns::split_live(&finish(self.rows)?);
        let rows = columns::numbered(names.finish(), seqs, &rows)?;
        // Readers leave out the columns that no table has.
        if !parts::have_columns_for(&catalog.parts, &rows, &live) {
            return Ok(None);
        }
        advance(&mut catalog, self.forwards, self.end, self.time);
        Ok(Some((catalog, columns::with_live(&rows, live.values().iter().collect())?)))
    }
}

/// A forwarded message brings its own time, and so is not live.
fn finish(rows: Builder) -> Result<RecordBatch> {
    let live = rows.deliveries().iter().map(|delivery| *delivery != Delivery::Forwarded).collect();
    columns::with_live(&rows.finish()?, live)
}

fn advance(catalog: &mut Catalog, forwards: Forwards, moved: JournalPosition, time: i64) {
    for ((stash, name), mark) in forwards {
        // Its stash may have been dropped since.
        catalog.step_forward(&stash, &name, ForwardStep::Move(mark)).ok();
    }
    catalog.alive.values_mut().for_each(|alive| *alive = time);
    catalog.journal = catalog.journal.map(|mark| JournalMark { moved, complete_until: time, ..mark });
}

fn report_damage(transaction: &mut Transaction, lost: u64, until: i64) -> Result<()> {
    let since = transaction.catalog().journal.map_or(until, |mark| mark.complete_until);
    let (first, last) = (clock::iso(since), clock::iso(until));
    log(
        Level::Error,
        format!("the journal is damaged: {lost} messages from between {first} and {last} are lost"),
    );
    let (mut events, mut count) = (Vec::new(), Some(lost as i64));
    for connection in concerned(transaction) {
        let event = |time, kind, count| Event {
            time,
            connection: connection.clone(),
            kind,
            detail: String::new(),
            count,
        };
        events.extend([
            event(since, EventKind::JournalDamaged, count.take()),
            event(until, EventKind::JournalIntact, None),
        ]);
    }
    transaction.add_events(&events)
}
