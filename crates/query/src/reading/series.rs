//! `series`, `states`, and what a plot draws.

use std::collections::{BTreeMap, BTreeSet};

use model::cancel::Cancel;
use model::error::{Result, bail, error, quoted};
use values::readings::{BulkTrack, Columns, ReadingOptions, Subject};
use values::series::{Aggregate, Axis, Fill, Frame, Line, StateTimes, Style, Trace};
use values::{ArrivalCounts, RecordingGap, Skipped};

use super::indexed::arrivals_of;
use super::readings::ReadingPlan;
use super::{Found, Pinned};
use crate::Summary;
use crate::selection::Criteria;

/// So many of the newest messages are read first, to see how long a series will be.
const NEWEST: usize = 200;

#[derive(Clone)]
pub struct Bucketing {
    pub every: Option<String>,
    pub offset: Option<String>,
    /// Without `until`, the rows reach the present even if the readings do not.
    pub ends_now: bool,
}

/// The name of the column that `by` makes, in a result that has these others.
pub(super) fn group_column(options: &ReadingOptions, others: &[&str]) -> Option<String> {
    let name = options.by.as_ref()?.replace('\0', "\u{fffd}");
    Some(if others.contains(&&*name) { format!("by.{name}") } else { name })
}

impl Pinned {
    /// Fails if a field, also of `where`, does not exist on the topics that it is asked of.
    pub fn check_fields(&self, options: &ReadingOptions, cancel: &Cancel) -> Result<()> {
        let of_filter = self.look_for(self.filter.field_names(), cancel)?;
        if let Some(error) = of_filter.error() {
            let name = of_filter.missing.first();
            let Some(entry) = options
                .entries
                .iter()
                .find(|entry| entry.label.as_ref() == name && name != Some(&entry.field))
            else {
                return Err(error);
            };
            bail!(
                NotFound,
                "{} is a column of the result, and where tests the fields of each message; write {} in its place, \
                 or to choose rows filter the result",
                quoted(entry.label.as_deref().unwrap_or_default()),
                quoted(&entry.field)
            );
        }
        let shared = self.reading_rules(ReadingOptions { entries: Vec::new(), ..options.clone() });
        let mut by_topics = BTreeMap::from([(&self.criteria.topics, Vec::from_iter(shared.field_names()))]);
        for entry in options.entries.iter().filter(|_| options.subject != Subject::Messages) {
            by_topics
                .entry(if entry.topics.is_some() { &entry.topics } else { &self.criteria.topics })
                .or_default()
                .push(&entry.field);
        }
        by_topics.into_iter().try_for_each(|(topics, names)| {
            let narrowed = Self {
                criteria: Criteria { topics: topics.clone(), ..self.criteria.clone() },
                ..self.clone()
            };
            narrowed.look_for(names.into_iter(), cancel)?.error().map_or(Ok(()), Err)
        })
    }

    fn axis(&self, bucketing: &Bucketing) -> Result<Axis> {
        let Bucketing { every, offset, ends_now } = bucketing;
        let mut axis =
            Axis::new(every.as_deref(), offset.as_deref(), self.zone.clone(), arrivals_of(&self.criteria))?;
        axis.most_cells = self.most_cells;
        if *ends_now || (axis.is_one_bucket() && self.criteria.since.is_some()) {
            axis.reach_now();
        }
        Ok(axis)
    }

    /// `aggregates` has one for each entry.
    pub fn series(
        &self,
        options: ReadingOptions,
        bucketing: &Bucketing,
        aggregates: Vec<Option<Aggregate>>,
        fill: Option<Fill>,
        cancel: &Cancel,
    ) -> Result<Found> {
        self.check_fields(&options, cancel)?;
        let frame = Frame::new(self.axis(bucketing)?, aggregates, fill)?;
        let mut plan =
            self.plan_readings(options.clone(), frame.needs_holds(), frame.needs_holds(), cancel)?;
        // Each instant is then a row, and they must be counted as they come.
        if bucketing.every.is_none() {
            plan.rules.folded_names.clear();
        }
        let read = |earlier| self.by_bucket(&plan, frame.blank_column(earlier), &frame.axis, cancel);
        let columns = match frame.has_counters() {
            true => self.with_counters(&options, &frame, read, cancel)?,
            false => read(Default::default())?,
        };
        let (table, skipped, notes) = frame.finish(columns, &plan.rules)?;
        Ok(Found { skipped, notes, ..table.into() })
    }

    /// For one entry. Without `every` there is one bucket, which reaches the present.
    pub fn state_times(
        &self,
        options: ReadingOptions,
        bucketing: &Bucketing,
        cancel: &Cancel,
    ) -> Result<Found> {
        self.check_fields(&options, cancel)?;
        let every = bucketing.every.clone().or_else(|| Some("all".into()));
        let mut axis = self.axis(&Bucketing { every, ..bucketing.clone() })?;
        if axis.is_one_bucket() {
            axis.reach_now();
        }
        let (range, group) =
            (arrivals_of(&self.criteria), group_column(&options, &["time", "state", "duration", "count"]));
        let blank = StateTimes::new(&axis, range.start)
            .ok_or_else(|| error!(InternalError, "states has no buckets"))?;
        let wider = self.during(range.start.saturating_sub(1)..range.end);
        let plan =
            wider.plan_readings(ReadingOptions { subject: Subject::State, ..options }, true, true, cancel)?;
        let columns = wider.by_bucket(&plan, blank, &axis, cancel)?;
        let (table, skipped) = StateTimes::table(columns, axis, &plan.rules, group.as_deref())?;
        Ok(Found { skipped, ..table.into() })
    }

    /// A scan fails as soon as it is clear that the result would be too large.
    fn by_bucket<T: BulkTrack>(
        &self,
        plan: &ReadingPlan,
        blank: T,
        axis: &Axis,
        cancel: &Cancel,
    ) -> Result<Columns<T>> {
        if let Some(columns) = self.indexed_readings(plan, &blank, Some(axis.resolution()), cancel)? {
            return Ok(columns);
        }
        let (rules, mut axis) = (&plan.rules, axis.clone());
        for (criteria, origin) in &plan.scans {
            let newest =
                Criteria { newest_first: true, by_arrival: true, limit: Some(NEWEST), ..criteria.clone() };
            let newest = self.source.read(newest, cancel)?;
            axis.expect_span(&rules.read(&self.decoders.page(newest.batches, cancel)?, *origin));
        }
        let mut columns = Columns::new(rules, blank);
        self.collect_readings(plan, &mut columns, cancel, |page, known_columns| {
            axis.expect_rows(page);
            if !axis.is_too_large(known_columns) {
                return Ok(());
            }
            let topics = if rules.is_by_topic() {
                self.topic_totals(self.criteria.clone(), cancel)?.topic_count()
            } else {
                1
            };
            Err(axis.refusal(known_columns.max(topics * rules.entries.len())))
        })?;
        Ok(columns)
    }

    /// With the gaps of the connections that the readings came from.
    /// If `fills_range`, values hold into the range and to its end. Otherwise the lines span just the readings.
    pub fn lines(
        &self,
        options: ReadingOptions,
        style: Option<Style>,
        fills_range: bool,
        cancel: &Cancel,
    ) -> Result<(Vec<Line>, Vec<RecordingGap>, Skipped)> {
        let plan = self.plan_readings(options, true, fills_range, cancel)?;
        let holds = plan.rules.holds.clone().unwrap_or_default();
        let columns = self.readings(&plan, Trace::new(holds.clone()), None, cancel)?;
        let end = columns.span().filter(|_| !fills_range).map_or(columns.present(), |(_, last)| last);
        let (columns, skipped) = columns.finish(&plan.rules, end)?;
        let connections: BTreeSet<_> =
            columns.iter().flat_map(|column| column.census.connections.clone()).collect();
        let lines = columns.into_iter().filter_map(|column| Line::of(column, style));
        let gaps = connections.into_iter().flat_map(|connection| holds.gaps_of(connection)).cloned();
        Ok((lines.collect(), gaps.collect(), skipped))
    }

    /// How many messages arrived in each `width` from `start` on, and the gaps of their connections.
    /// Without a message, the gaps of all connections.
    pub fn arrival_counts(
        &self,
        start: i64,
        width: i64,
        cancel: &Cancel,
    ) -> Result<(BTreeMap<i64, u64>, Vec<RecordingGap>)> {
        let mut arrivals = ArrivalCounts::default();
        if self.filter.keeps_all() {
            let indexed = self.with_index(&self.criteria, cancel, |index| {
                let holes = index.holes().map(|hole| self.criteria.within(hole)).collect();
                Ok(Some((index.arrival_counts(&arrivals_of(&self.criteria), start, width)?, holes)))
            })?;
            let unindexed: Vec<_>;
            (arrivals, unindexed) = indexed.unwrap_or_else(|| (arrivals, vec![self.criteria.clone()]));
            for criteria in unindexed {
                for row in self.source.summarize(criteria, Summary::Arrivals { start, width }, cancel)?.rows()
                {
                    let [bucket, count] = [0, 2].map(|column| row.integer(column).unwrap_or(0));
                    arrivals.add(bucket, row.text(1).unwrap_or_default(), count as u64);
                }
            }
        } else {
            let count = |page| {
                let mut part = ArrivalCounts::default();
                let (matching, _) = self.filter.apply(page, &mut Skipped::default())?;
                matching.for_each_row(|row| {
                    part.add((row.time() - start).div_euclid(width), row.connection(), 1)
                });
                Ok(part)
            };
            self.map_selected(&["time", "connection"], cancel, count, |part| {
                arrivals = std::mem::take(&mut arrivals).merged(part);
                Ok(true)
            })?;
        }
        let mut gaps = self.source.recording_gaps(cancel)?;
        let ArrivalCounts { counts, connections } = arrivals;
        gaps.retain(|gap| {
            counts.is_empty() || gap.connection.as_ref().is_none_or(|name| connections.contains(name))
        });
        Ok((counts.into_iter().collect(), gaps))
    }
}
