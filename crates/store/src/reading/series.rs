//! `series`, and what a plot draws.

use std::collections::{BTreeMap, BTreeSet};

use model::cancel::Cancel;
use model::error::{Result, bail, quoted};
use values::readings::{Columns, ReadingOptions};
use values::series::{Aggregate, Cells, Fill, Frame, Line, Style, Trace};
use values::{ArrivalCounts, RecordingGap, Skipped};

use super::indexed::arrivals_of;
use super::readings::ReadingPlan;
use super::{Found, Pinned};
use crate::selection::Criteria;
use crate::tables::Summary;

/// So many of the newest messages are read first, to see how long a series will be.
const NEWEST: usize = 200;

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
        for entry in &options.entries {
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

    /// With `every`, the rows reach `end` even if the readings do not.
    pub fn series(
        &self,
        options: ReadingOptions,
        every: Option<&str>,
        aggregate: Option<Aggregate>,
        fill: Option<Fill>,
        end: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Found> {
        self.check_fields(&options, cancel)?;
        let mut frame = Frame::new(every, aggregate, fill, self.zone.clone())?;
        let plan = self.plan_readings(options, frame.needs_holds(), frame.needs_holds(), cancel)?;
        let rules = &plan.rules;
        let bounds = [self.criteria.since, self.criteria.until.map(|until| until - 1).or(end)];
        bounds
            .into_iter()
            .flatten()
            .filter(|time| rules.range.contains(time))
            .for_each(|time| frame.cover(time));
        let indexed =
            self.indexed_readings(&plan, &frame.blank_column(), Some(frame.resolution()), cancel)?;
        let columns = indexed.map_or_else(|| self.scan_series(&plan, &mut frame, cancel), Ok)?;
        let (table, skipped) = frame.finish(columns, rules)?;
        Ok(Found { skipped, ..table.into() })
    }

    /// Fails as soon as it is clear that the series would be too large.
    fn scan_series(&self, plan: &ReadingPlan, frame: &mut Frame, cancel: &Cancel) -> Result<Columns<Cells>> {
        let rules = &plan.rules;
        for (criteria, origin) in &plan.scans {
            let newest =
                Criteria { newest_first: true, by_arrival: true, limit: Some(NEWEST), ..criteria.clone() };
            let newest = self.source.read(newest, cancel)?;
            frame.expect_span(&rules.read(&self.decoders.page(newest.batches, cancel)?, *origin));
        }
        let mut columns = Columns::new(rules, frame.blank_column());
        self.collect_readings(plan, &mut columns, cancel, |page, known_columns| {
            frame.expect_rows(page);
            if !frame.is_too_large(known_columns) {
                return Ok(());
            }
            let topics = if rules.is_by_topic() {
                self.topic_totals(self.criteria.clone(), cancel)?.topic_count()
            } else {
                1
            };
            Err(frame.refusal(known_columns.max(topics * rules.entries.len())))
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
        let blank = Trace::new(holds.clone());
        let scan = || {
            let mut columns = Columns::new(&plan.rules, blank.clone());
            self.collect_readings(&plan, &mut columns, cancel, |_, _| Ok(())).map(|()| columns)
        };
        let columns = self.indexed_readings(&plan, &blank, None, cancel)?.map_or_else(scan, Ok)?;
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
