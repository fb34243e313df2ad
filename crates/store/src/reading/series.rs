//! Which messages a series or a plot must read.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use model::topic::filter_for;
use values::series::{Aggregate, Entry, Fill, Frame, Origin, ReadingRules, Readings, Trace, Traces};
use values::{RecordingGap, Skipped, Strictness};

use super::{Found, Pinned};
use crate::selection::Criteria;
use crate::tables::Summary;

/// So many of the newest messages are read first, to see how long a series will be.
const NEWEST: usize = 200;

/// Which readings, and in which columns.
#[derive(Clone)]
pub struct SeriesOptions {
    pub entries: Vec<Entry>,
    pub by: Option<String>,
    /// The field that holds a reading's time.
    pub time: Option<String>,
}

impl Pinned {
    fn reading_rules(&self, SeriesOptions { entries, by, time }: SeriesOptions) -> ReadingRules {
        let mut rules =
            ReadingRules::new(entries, by.as_deref(), time, self.filter.clone(), self.zone.clone());
        rules.range = self.criteria.since.unwrap_or(i64::MIN)..self.criteria.until.unwrap_or(i64::MAX);
        rules
    }

    /// Fails if a field does not exist on the topics that it is asked of.
    pub fn check_fields(&self, options: &SeriesOptions, cancel: &Cancel) -> Result<()> {
        let shared = self.reading_rules(SeriesOptions { entries: Vec::new(), ..options.clone() });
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
            narrowed.check_names(names.into_iter(), Strictness::Required, cancel)
        })
    }

    /// A reading that has its own time may have arrived at any other.
    fn scans(&self, rules: &ReadingRules) -> Vec<(Criteria, Origin)> {
        let (selected, is_bounded) =
            (self.criteria.clone(), self.criteria.since.or(self.criteria.until).is_some());
        match self.sparkplug_criteria() {
            _ if rules.time_field.is_some() => {
                vec![(Criteria { since: None, until: None, ..selected }, Origin::Any)]
            }
            Some(sparkplug) if is_bounded => {
                vec![(selected, Origin::NotSparkplug), (sparkplug, Origin::Sparkplug)]
            }
            _ => vec![(selected, Origin::Any)],
        }
    }

    fn scan_readings(
        &self,
        rules: &ReadingRules,
        scans: &[(Criteria, Origin)],
        cancel: &Cancel,
        mut consume: impl FnMut(Readings) -> Result<()>,
    ) -> Result<()> {
        scans.iter().try_for_each(|(criteria, origin)| {
            let criteria = criteria.clone().with_columns(&rules.columns());
            self.map_unfiltered(
                criteria,
                cancel,
                |page| Ok(rules.read(&page, *origin)),
                |page| consume(page).map(|()| true),
            )
        })
    }

    /// The scans for the last readings before `since`. Most often, each topic's last message has them.
    fn earlier_scans(&self, rules: &ReadingRules, cancel: &Cancel) -> Result<Vec<(Criteria, Origin)>> {
        if !rules.takes_earlier || rules.time_field.is_some() || self.criteria.since.is_none() {
            return Ok(Vec::new());
        }
        let earlier = Criteria { since: None, until: self.criteria.since, ..self.criteria.clone() };
        if !rules.has_one_column_per_topic() {
            return Ok(vec![(earlier, Origin::NotSparkplug)]);
        }
        let (last, mut complete) = (Criteria { latest: true, ..earlier.clone() }, HashMap::default());
        self.map_unfiltered(
            last.clone().with_columns(&rules.columns()),
            cancel,
            |page| Ok(rules.complete_messages(&page)),
            |found| {
                complete.extend(found);
                Ok(true)
            },
        )?;
        let totals = self.topic_totals(earlier.clone(), cancel)?;
        let wanting = totals.spans().filter(|(topic, _, last_time)| complete.get(*topic) != Some(last_time));
        let wanting: Vec<_> = wanting.map(|(topic, ..)| filter_for(topic)).collect();
        let rest = (!wanting.is_empty()).then_some(Criteria { within_topics: Some(wanting), ..earlier });
        Ok([last].into_iter().chain(rest).map(|criteria| (criteria, Origin::NotSparkplug)).collect())
    }

    /// With `every`, the rows reach `end` even if the readings do not.
    pub fn series(
        &self,
        options: SeriesOptions,
        every: Option<&str>,
        aggregate: Aggregate,
        fill: Option<Fill>,
        end: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Found> {
        let mut rules = self.reading_rules(options);
        let mut frame = Frame::new(&mut rules, every, aggregate, fill, self.zone.clone())?;
        if frame.needs_holds() {
            rules.holds = self.holds(cancel)?;
        }
        let scans = self.scans(&rules);
        let bounds = [self.criteria.since, self.criteria.until.map(|until| until - 1).or(end)];
        bounds
            .into_iter()
            .flatten()
            .filter(|time| rules.range.contains(time))
            .for_each(|time| frame.cover(time));
        for (criteria, origin) in &scans {
            let newest = Criteria { newest_first: true, limit: Some(NEWEST), ..criteria.clone() };
            let newest = self.source.read_stored(newest.with_columns(&rules.columns()), cancel)?;
            frame.cover_all(&rules, &rules.read(&self.decoders.page(newest.batches, cancel)?, *origin));
        }
        let all = [self.earlier_scans(&rules, cancel)?, scans.clone()].concat();
        self.scan_readings(&rules, &all, cancel, |page| {
            frame.add(&rules, page);
            if !frame.is_too_large() {
                return Ok(());
            }
            let topics = if rules.is_by_topic() {
                self.topic_totals(self.criteria.clone(), cancel)?.spans().count()
            } else {
                1
            };
            Err(frame.refusal(topics * rules.entries.len()))
        })?;
        if frame.needs_second_scan() {
            self.scan_readings(&rules, &scans, cancel, |page| {
                frame.add_again(&rules, page);
                Ok(())
            })?;
        }
        let (table, skipped) = frame.finish(&rules)?;
        Ok(Found { skipped, ..table.into() })
    }

    pub fn traces(
        &self,
        options: SeriesOptions,
        cancel: &Cancel,
    ) -> Result<(Vec<Trace>, Vec<RecordingGap>, Skipped)> {
        let mut rules = self.reading_rules(options);
        rules.holds = self.holds(cancel)?;
        let mut traces = Traces::new(&rules);
        self.scan_readings(&rules, &self.scans(&rules), cancel, |page| {
            traces.add(&rules, page);
            Ok(())
        })?;
        Ok(traces.finish(&rules))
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
            let summary = Summary::Arrivals { start, width };
            for row in self.source.summarize(self.criteria.clone(), summary, cancel)?.rows() {
                let [bucket, count] = [0, 2].map(|column| row.integer(column).unwrap_or(0));
                arrivals.add(bucket, row.text(1).unwrap_or_default(), count as u64);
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
                part.counts
                    .into_iter()
                    .for_each(|(bucket, count)| *arrivals.counts.entry(bucket).or_default() += count);
                arrivals.connections.extend(part.connections);
                Ok(true)
            })?;
        }
        let mut gaps = self.source.recording_gaps(cancel)?;
        let ArrivalCounts { counts, connections } = arrivals;
        gaps.retain(|gap| {
            counts.is_empty() || gap.connection.as_ref().is_none_or(|name| connections.contains(name))
        });
        Ok((counts, gaps))
    }
}

#[derive(Default)]
struct ArrivalCounts {
    counts: BTreeMap<i64, u64>,
    connections: BTreeSet<String>,
}

impl ArrivalCounts {
    fn add(&mut self, bucket: i64, connection: &str, count: u64) {
        *self.counts.entry(bucket).or_default() += count;
        if !self.connections.contains(connection) {
            self.connections.insert(connection.into());
        }
    }
}
