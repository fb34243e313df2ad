//! `states`: for how long each value held in each bucket, and how often it began.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, DurationMicrosecondArray, Int64Array, RecordBatch, StringArray};
use columns::Table;
use foldhash::HashMap;
use model::error::{Result, bail, quoted};

use super::axis::Rows;
use super::{Axis, Buckets, MOST_CELLS};
use crate::Skipped;
use crate::readings::{BulkTrack, Columns, Content, Points, Reading, ReadingRules, Stretch, Track};
use crate::unpack::check_size;

/// A field with more different values is a measurement.
const MOST_STATES: usize = 1000;

#[derive(Clone, Copy)]
struct Tally {
    bucket: i64,
    /// Its place among the column's states. `None` is unknown, whose duration is what the others leave.
    state: Option<usize>,
    duration: i64,
    count: i64,
}

/// Those of one column.
#[derive(Clone)]
pub struct StateTimes {
    buckets: Buckets,
    /// It hears of the moment before this too, which tells whether a state begins or goes on.
    since: i64,
    states: HashMap<Content, usize>,
    /// The state that has held without a break and is not tallied yet.
    run: Option<(Range<i64>, Content)>,
    tallies: Vec<Tally>,
    /// For each state, its last tally.
    last_tallies: HashMap<Option<usize>, usize>,
    /// What held throughout the buckets that have no tally.
    held_between: Vec<(Range<i64>, usize)>,
}

impl Track for StateTimes {
    #[inline]
    fn hold(&mut self, during: Range<i64>, reading: &Reading) {
        self.add(during, &reading.content);
    }
}

impl BulkTrack for StateTimes {
    fn points(&mut self, points: Points, _: &Reading, _: bool) {
        let holds = points.times.windows(2).zip(points.values).filter(|(pair, _)| pair[0] < pair[1]);
        holds.for_each(|(pair, value)| self.add(pair[0]..pair[1], &Content::Float(*value)));
    }

    fn takes(&mut self, stretch: &Stretch) -> bool {
        stretch.samples.low == stretch.samples.high
    }

    fn stretch(&mut self, Stretch { samples, .. }: &Stretch, _: &Reading, _: bool) {
        if samples.first.0 < samples.last.0 {
            self.add(samples.first.0..samples.last.0, &Content::Float(samples.low));
        }
    }
}

/// 3 and 3.0 are one state.
fn label(state: &Content) -> String {
    match state {
        Content::Float(number) => (number + 0.0).to_string(),
        _ => state.text().unwrap_or_default().into_owned(),
    }
}

impl StateTimes {
    /// `None` without buckets.
    pub fn new(axis: &Axis, since: i64) -> Option<Self> {
        let (buckets, states, last_tallies) = (axis.buckets.clone()?, HashMap::default(), HashMap::default());
        Some(Self {
            buckets,
            since,
            states,
            run: None,
            tallies: Vec::new(),
            last_tallies,
            held_between: Vec::new(),
        })
    }

    #[inline]
    fn add(&mut self, during: Range<i64>, content: &Content) {
        match &mut self.run {
            Some((run, state)) if run.end == during.start && state == content => run.end = during.end,
            _ => {
                self.end_run(during.start);
                self.run = Some((during, content.clone()));
            }
        }
    }

    fn tally(&mut self, bucket: i64, state: Option<usize>, duration: i64, begins: bool) {
        let place = self.last_tallies.entry(state).or_insert(usize::MAX);
        if self.tallies.get(*place).is_none_or(|tally| tally.bucket != bucket) {
            *place = self.tallies.len();
            self.tallies.push(Tally { bucket, state, duration: 0, count: 0 });
        }
        let tally = &mut self.tallies[*place];
        (tally.duration, tally.count) = (tally.duration + duration, tally.count + i64::from(begins));
    }

    /// Nothing holds from its end until `next`.
    fn end_run(&mut self, next: i64) {
        let Some((run, content)) = self.run.take().filter(|_| self.states.len() <= MOST_STATES) else {
            return;
        };
        let start = run.start.max(self.since);
        if start < run.end {
            let known = self.states.len();
            let state = *self.states.entry(content).or_insert(known);
            let (first, last) = (self.buckets.containing(start), self.buckets.containing(run.end - 1));
            self.tally(first.start, Some(state), first.end.min(run.end) - start, start == run.start);
            if first != last {
                self.held_between.extend((first.end < last.start).then_some((first.end..last.start, state)));
                self.tally(last.start, Some(state), run.end - last.start, false);
            }
        }
        if run.end < next {
            let bucket = self.buckets.containing(run.end).start;
            self.tally(bucket, None, 0, true);
        }
    }

    /// Calls `visit` with a row, a state, its duration and its count. In each row the longest comes first, and unknown last.
    fn for_each<'l>(
        &self,
        rows: &Rows,
        labels: &'l [String],
        mut visit: impl FnMut(usize, Option<&'l str>, i64, i64),
    ) {
        let (mut tallies, mut held) = (self.tallies.iter().peekable(), self.held_between.iter().peekable());
        let mut own = Vec::new();
        for (row, &bucket) in rows.starts.iter().enumerate() {
            while held.next_if(|(during, _)| during.end <= bucket).is_some() {}
            let throughout = held.peek().filter(|(during, _)| during.start <= bucket);
            own.extend(throughout.map(|(_, state)| Tally {
                bucket,
                state: Some(*state),
                duration: rows.length(row),
                count: 0,
            }));
            own.extend(std::iter::from_fn(|| tallies.next_if(|tally| tally.bucket == bucket)));
            own.sort_by_key(|tally| (-tally.duration, tally.state.map(|state| &labels[state])));
            let (mut unknown, mut times_unknown) = (rows.length(row), 0);
            for Tally { state, duration, count, .. } in own.drain(..) {
                unknown -= duration;
                match state {
                    Some(state) => visit(row, Some(&labels[state]), duration, count),
                    None => times_unknown = count,
                }
            }
            if unknown > 0 {
                visit(row, None, unknown, times_unknown);
            }
        }
    }

    /// `group` names the column that `by` makes.
    pub fn table(
        columns: Columns<Self>,
        mut axis: Axis,
        rules: &ReadingRules,
        group: Option<&str>,
    ) -> Result<(Table, Skipped)> {
        let end = axis.settle(&columns, columns.present());
        let (mut columns, skipped) = columns.finish(rules, end)?;
        let (rows, mut labels) = (axis.rows(columns.len(), end, [].into_iter())?, Vec::new());
        for column in &mut columns {
            column.track.end_run(end);
            if column.track.states.len() > MOST_STATES {
                let (field, group) = (quoted(&rules.entries[0].field), quoted(&column.key.group));
                bail!(
                    InvalidInput,
                    "{field} has more than 1,000 different values on {group}, so it is no state; use series or episodes"
                );
            }
            let own = labels.push_mut(vec![String::new(); column.track.states.len()]);
            column.track.states.iter().for_each(|(state, place)| own[*place] = label(state));
        }
        if columns.iter().map(|column| column.track.tallies.len() as i64).sum::<i64>() > MOST_CELLS {
            return Err(axis.refusal(labels.iter().map(Vec::len).sum()));
        }
        let mut all = Vec::new();
        for (column, labels) in columns.iter().zip(&labels) {
            let name = column.key.group.as_str();
            column.track.for_each(&rows, labels, |row, state, duration, count| {
                all.push((row, name, state, duration, count))
            });
        }
        all.sort_by_key(|(row, ..)| *row);
        check_size(all.iter().map(|(_, name, state, ..)| name.len() + state.map_or(0, str::len)).sum())?;
        let groups = group.map(|name| {
            (name, Arc::new(StringArray::from_iter_values(all.iter().map(|row| row.1))) as ArrayRef)
        });
        let time: ArrayRef = Arc::new(axis.time_column(all.iter().map(|row| rows.label(row.0))));
        let others: [(_, ArrayRef); 3] = [
            ("state", Arc::new(StringArray::from_iter(all.iter().map(|row| row.2)))),
            ("duration", Arc::new(DurationMicrosecondArray::from_iter_values(all.iter().map(|row| row.3)))),
            ("count", Arc::new(Int64Array::from_iter_values(all.iter().map(|row| row.4)))),
        ];
        let named = [("time", time)].into_iter().chain(groups).chain(others);
        let batch = RecordBatch::try_from_iter_with_nullable(
            named.map(|(name, array)| (name, array, name == "state")),
        )?;
        Ok((Table::of(batch), skipped))
    }
}
