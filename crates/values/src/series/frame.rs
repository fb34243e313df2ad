//! Columns aligned into rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use columns::Table;
use foldhash::HashSet;
use model::error::{Result, bail, quoted};
use process::parallel;

use super::axis::Rows;
use super::{Aggregate, Axis, Cells, EarlierCounters, Fill};
use crate::Skipped;
use crate::readings::{Column, ColumnKey, Columns, Content, ReadingRules};
use crate::unpack::check_size;

/// What a thread turns into Arrow at a time, where an array itself takes as long as so many cells.
const TASK_CELLS: usize = 1 << 15;
const CELLS_FOR_A_COLUMN: usize = 50;
const MOST_NOTES: usize = 3;

pub struct Frame {
    pub axis: Axis,
    /// For each entry. By default the mean of numbers and the last of texts.
    aggregates: Vec<Option<Aggregate>>,
    fill: Option<Fill>,
}

impl Frame {
    pub fn new(axis: Axis, aggregates: Vec<Option<Aggregate>>, fill: Option<Fill>) -> Result<Self> {
        aggregates
            .iter()
            .flatten()
            .try_for_each(|aggregate| aggregate.check(fill, axis.buckets.is_some()))?;
        Ok(Self { axis, aggregates, fill })
    }

    /// Whether it matters for how long a value holds.
    pub fn needs_holds(&self) -> bool {
        self.fill.is_some() || self.aggregates.iter().flatten().any(|aggregate| aggregate.weighs_by_time())
    }

    pub fn is_counter(&self, key: &ColumnKey) -> bool {
        self.aggregates[key.entry] == Some(Aggregate::Increase)
    }

    pub fn has_counters(&self) -> bool {
        self.aggregates.contains(&Some(Aggregate::Increase))
    }

    pub fn blank_column(&self, earlier: EarlierCounters) -> Cells {
        let aggregates = self.aggregates.iter().map(|aggregate| aggregate.unwrap_or(Aggregate::Mean));
        Cells::new(self.axis.buckets.clone(), aggregates.collect(), self.fill, earlier)
    }

    fn refuse_arithmetic_on_text(&self, columns: &[Column<Cells>], rules: &ReadingRules) -> Result<()> {
        let aggregate =
            |column: &Column<Cells>| self.aggregates[column.key.entry].filter(|own| own.needs_numbers());
        let mut with_values =
            columns.iter().filter(|column| !column.census.is_empty() && aggregate(column).is_some());
        if with_values.clone().all(|column| !column.census.is_numeric())
            && let Some(column) = with_values.next()
            && let Some(aggregate) = aggregate(column)
        {
            bail!(
                InvalidInput,
                "agg='{aggregate}' needs numbers, and the column {} is text; use agg='last', 'first' or 'count'",
                quoted(&rules.name(&column.key))
            );
        }
        Ok(())
    }

    fn values(&self, Column { key, census, track }: Column<Cells>, rows: &Rows) -> Result<ArrayRef> {
        let counts = |counts: Vec<Option<f64>>| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                counts.into_iter().map(|count| count.unwrap_or(0.0) as i64),
            ))
        };
        Ok(match (census.is_numeric(), self.aggregates[key.entry]) {
            (is_numeric, Some(Aggregate::Coverage)) => {
                let share = |(row, known): (usize, i64)| {
                    Some(known as f64 / rows.length(row) as f64).filter(|share| share.is_finite())
                };
                Arc::new(Float64Array::from_iter(track.known(rows, is_numeric).enumerate().map(share)))
            }
            (true, Some(Aggregate::Count)) => counts(track.numbers(rows)),
            (true, _) => Arc::new(Float64Array::from(track.numbers(rows))),
            (false, Some(Aggregate::Count)) => {
                counts(track.texts(rows).map(|count| count?.number()).collect())
            }
            (false, _) => {
                let texts: Vec<_> =
                    track.texts(rows).map(|content| content.and_then(Content::text)).collect();
                check_size(texts.iter().flatten().map(|text| text.len()).sum())?;
                Arc::new(StringArray::from_iter(texts))
            }
        })
    }

    /// Says which integrals and means by time cover only a part of their time. The least known come first.
    fn notes(&self, columns: &[Column<Cells>], names: &[String], rows: &Rows) -> Vec<String> {
        let length = rows.covered.end.saturating_sub(rows.covered.start);
        let unknown = |(column, name): (&Column<Cells>, &String)| {
            let is_by_time =
                matches!(self.aggregates[column.key.entry]?, Aggregate::Integral | Aggregate::TimeMean);
            let is_checked = is_by_time && column.census.is_numeric() && !rows.starts.is_empty();
            let known: i64 = is_checked.then(|| column.track.known(rows, true).sum())?;
            (known < length).then(|| (known, name.clone()))
        };
        let mut partial = Vec::from_iter(columns.iter().zip(names).filter_map(unknown));
        partial.sort_unstable();
        let describe = |(known, name): &(i64, String)| {
            let percent = 100.0 * (length - known) as f64 / length as f64;
            let share = if percent < 0.1 { "under 0.1".into() } else { format!("{percent:.1}") };
            format!(
                "{} was unknown for {share}% of the time, which is left out; agg='coverage' shows when",
                quoted(name)
            )
        };
        let more = partial.len().checked_sub(MOST_NOTES).filter(|more| *more > 0);
        let more = more.map(|more| format!("further columns that were partly unknown: {more}"));
        partial.iter().take(MOST_NOTES).map(describe).chain(more).collect()
    }

    /// With its notes.
    pub fn finish(
        mut self,
        columns: Columns<Cells>,
        rules: &ReadingRules,
    ) -> Result<(Table, Skipped, Vec<String>)> {
        let present = columns.present();
        let end = self.axis.settle(&columns, present);
        // A value that holds beyond the rows still gets its column.
        let held_until = if self.axis.is_one_bucket() { end } else { present };
        let (mut columns, skipped) = columns.finish(rules, held_until)?;
        self.refuse_arithmetic_on_text(&columns, rules)?;
        columns.iter_mut().for_each(|column| column.track.finish());
        let instants = columns.iter().flat_map(|column| column.track.instants(column.census.is_numeric()));
        let rows = self.axis.rows(columns.len(), end, instants)?;
        let (mut names, mut taken) = (Vec::new(), HashSet::from_iter(["time".to_owned()]));
        for column in &columns {
            let mut name = rules.name(&column.key).replace('\0', "\u{fffd}");
            while !taken.insert(name.clone()) {
                name = format!("value.{name}");
            }
            names.push(name);
        }
        let notes = self.notes(&columns, &names, &rows);
        let per_task = TASK_CELLS.div_ceil(rows.starts.len() + CELLS_FOR_A_COLUMN);
        let arrays = parallel::map_each(columns, per_task, |column| self.values(column, &rows));
        let mut named = names
            .into_iter()
            .zip(arrays?)
            .map(|(name, array)| Ok((name, array?, true)))
            .collect::<Result<Vec<_>>>()?;
        let times = self.axis.time_column((0..rows.starts.len()).map(|row| rows.label(row)));
        named.insert(0, ("time".into(), Arc::new(times), false));
        Ok((Table::of(RecordBatch::try_from_iter_with_nullable(named)?), skipped, notes))
    }
}
