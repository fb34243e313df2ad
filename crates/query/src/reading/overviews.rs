//! `fields`, `diff` and `silent`.

use decode::sparkplug::Births;
use index::IndexedFields;
use model::cancel::Cancel;
use model::error::{Result, bail};
use model::topic::FilterSet;
use model::{clock, topic};
use values::readings::{Origin, ValidityIntervals};
use values::{Arrivals, DiffRules, FieldSummary, Page, Row, Skipped, States, Undecoded};

use super::indexed::arrivals_of;
use super::{Found, Pinned};
use crate::Summary;
use crate::selection::Criteria;

/// With the index, `diff` decodes all earlier messages that it lacks. Beyond so many, the scan's ways are quicker.
const MOST_UNINDEXED: i64 = 200_000;

impl Pinned {
    /// With the topics that did not decode.
    pub fn fields(mut self, cancel: &Cancel) -> Result<(Found, Vec<(String, Undecoded)>)> {
        let mut columns = Page::COLUMNS.to_vec();
        // With a limit the order decides which messages count. Then their times alone tell the last value.
        if self.criteria.limit.is_none() {
            (self.criteria.by_arrival, self.criteria.newest_first) = (true, false);
            columns.extend(Page::STAMP_COLUMNS);
        }
        let by_scan = || {
            let mut summary = FieldSummary::default();
            let work = |page| Ok(FieldSummary::of(&page, &self.filter, &[]));
            self.map_selected(&columns, cancel, work, |part| summary.merge(part).map(|()| true))
                .map(|()| summary)
        };
        let summary = self.indexed_fields(&columns, cancel)?.map_or_else(by_scan, Ok)?;
        let table = summary.table(&self.filter)?;
        let (notes, undecoded) = (summary.advice(), summary.undecoded.into_iter().collect());
        Ok((Found { skipped: summary.skipped, notes, ..table.into() }, undecoded))
    }

    fn indexed_fields(&self, columns: &[&str], cancel: &Cancel) -> Result<Option<FieldSummary>> {
        let criteria = self.criteria.clone().with_columns(columns);
        self.with_index(&criteria, cancel, |index| {
            let found = self.filter.keeps_all().then(|| index.fields(&arrivals_of(&criteria))).transpose()?;
            let Some(IndexedFields { mut summary, unread, counted }) = found.flatten() else {
                return Ok(None);
            };
            let work = |page| Ok(FieldSummary::of(&page, &self.filter, &counted));
            let consume = |part| summary.merge(part).map(|()| true);
            self.map_left(
                index,
                &criteria,
                &|index, take| index.narrow_to(&unread, take),
                cancel,
                work,
                consume,
            )?;
            Ok(Some(summary))
        })
    }

    fn state_criteria(&self, criteria: Criteria, rules: &DiffRules) -> Criteria {
        let columns =
            [&Page::COLUMNS[..], &Page::STAMP_COLUMNS, &self.filter.columns(), rules.holds.columns()];
        Criteria { by_arrival: true, ..criteria }.with_columns(&columns.concat())
    }

    /// `all` has every message up to the second moment.
    fn indexed_states(&self, all: &Criteria, rules: &DiffRules, cancel: &Cancel) -> Result<Option<States>> {
        let topics = all.topics.as_deref().map(Births::add_to_filters);
        let criteria = self.state_criteria(Criteria { topics, ..all.clone() }, rules);
        self.with_index(&criteria, cancel, |index| {
            let count = |hole| self.source.summarize(criteria.within(hole), Summary::Count, cancel);
            let large = index.holes().filter(|hole| hole.end - hole.start > MOST_UNINDEXED);
            let unindexed =
                large.map(|hole| Ok(count(hole)?.rows().filter_map(|row| row.integer(0)).sum::<i64>()));
            if !self.filter.keeps_all() || unindexed.sum::<Result<i64>>()? > MOST_UNINDEXED {
                return Ok(None);
            }
            let (Some(seqs), mut states) = (index.deciding_changes(rules.moments)?, States::default()) else {
                return Ok(None);
            };
            // Of the births' topics, only Sparkplug's are wanted.
            let selected = all.topics.as_ref().map(|all| FilterSet::new(all.iter().map(String::as_bytes)));
            let is_wanted = |row: Row| {
                row.is_sparkplug() || selected.as_ref().is_none_or(|all| all.matches(row.topic().as_bytes()))
            };
            let work = |page| Ok(States::of(&page, is_wanted, rules));
            self.map_left(
                index,
                &criteria,
                &|index, take| index.narrow_to(&seqs, take),
                cancel,
                work,
                |part| {
                    states.merge(part);
                    Ok(true)
                },
            )?;
            Ok(Some(states))
        })
    }

    fn states(
        &self,
        criteria: Criteria,
        origin: Origin,
        rules: &DiffRules,
        cancel: &Cancel,
    ) -> Result<States> {
        let mut states = States::default();
        self.map_unfiltered(
            self.state_criteria(criteria, rules),
            cancel,
            |page| Ok(States::of(&page, |row| origin.includes(row.has_metrics()), rules)),
            |part| {
                states.merge(part);
                Ok(true)
            },
        )?;
        Ok(states)
    }

    /// A message at one of the moments counts towards it.
    pub fn diff(&self, moments: [i64; 2], across_gaps: bool, cancel: &Cancel) -> Result<Found> {
        if moments[0] > moments[1] {
            bail!(
                InvalidInput,
                "before ({}) is later than after ({})",
                clock::iso(moments[0]),
                clock::iso(moments[1])
            );
        }
        let rules = DiffRules { moments, filter: &self.filter, holds: &self.holds(across_gaps, cancel)? };
        let all = Criteria { until: Some(moments[1] + 1), ..self.criteria.clone() };
        let indexed = self.indexed_states(&all, &rules, cancel)?;
        let mut states = indexed.map_or_else(|| self.scanned_states(all, &rules, cancel), Ok)?;
        let skipped = std::mem::take(&mut states.skipped);
        Ok(Found { skipped, ..states.differences()?.into() })
    }

    fn scanned_states(&self, all: Criteria, rules: &DiffRules, cancel: &Cancel) -> Result<States> {
        let (holds, [start, end]) = (rules.holds, rules.moments.map(|moment| moment + 1));
        let plain = |criteria| self.states(criteria, Origin::NotMetrics, rules, cancel);
        // A gap or `max_hold` also changes the fields that only older messages have.
        let mut states = if holds.has_gap_within(start..end)
            || self.decoders.has_max_hold()
            || all.has_filters()
        {
            plain(all.clone())?
        } else {
            let mut states = plain(Criteria { latest: true, until: Some(start), ..all.clone() })?;
            let unsettled = states.merge_if_settled(plain(Criteria { since: Some(start), ..all.clone() })?);
            if !unsettled.is_empty() {
                let within_topics = Some(unsettled.iter().map(|topic| topic::filter_for(topic)).collect());
                let mut again = plain(Criteria { within_topics, ..all.clone() })?;
                again.retain(&unsettled);
                states.merge(again);
            }
            states
        };
        if let within_topics @ Some(_) = self.metric_filters() {
            let topics = all.topics.as_deref().map(Births::add_to_filters);
            states.merge(self.states(
                Criteria { topics, within_topics, ..all },
                Origin::Metrics,
                rules,
                cancel,
            )?);
        }
        Ok(states)
    }

    pub fn silent(mut self, at: i64, longer_than: Option<i64>, cancel: &Cancel) -> Result<Found> {
        let (arrivals, holds, skipped) = self.arrivals_up_to(at, cancel)?;
        Ok(Found { skipped, ..arrivals.overdue(at, longer_than, &holds)?.into() })
    }

    /// See `Arrivals::activity`.
    pub fn activity(mut self, at: i64, cancel: &Cancel) -> Result<(Found, Option<i64>)> {
        let (arrivals, holds, _) = self.arrivals_up_to(at, cancel)?;
        let window = Criteria { since: Some(at + 1 - values::RATE_WINDOW), ..self.criteria.clone() };
        let (table, quiet_since) = arrivals.activity(at, &self.topic_totals(window, cancel)?, &holds)?;
        Ok((table.into(), quiet_since))
    }

    fn arrivals_up_to(&mut self, at: i64, cancel: &Cancel) -> Result<(Arrivals, ValidityIntervals, Skipped)> {
        (self.criteria.until, self.criteria.by_arrival) = (Some(at + 1), true);
        let holds = ValidityIntervals::new(self.source.recording_gaps(cancel)?, Vec::new());
        let indexed = self.with_index(&self.criteria, cancel, |index| {
            let found = self.filter.keeps_all().then(|| index.arrivals(&arrivals_of(&self.criteria), &holds));
            Ok(found
                .transpose()?
                .map(|parts| (parts, index.holes().map(|hole| self.criteria.within(hole)).collect())))
        })?;
        let (mut parts, unindexed): (_, Vec<_>) =
            indexed.unwrap_or_else(|| (Vec::new(), vec![self.criteria.clone()]));
        let mut skipped = Skipped::default();
        for criteria in unindexed {
            let (after, mut arrivals) = (criteria.after.unwrap_or(0), Arrivals::default());
            let work = |page| {
                let mut skipped = Skipped::default();
                Ok((Arrivals::of(&self.filter.apply(page, &mut skipped)?.0, &holds), skipped))
            };
            Self { criteria, ..self.clone() }.map_selected(
                &Arrivals::COLUMNS,
                cancel,
                work,
                |(part, skipped_there)| {
                    arrivals.merge(part);
                    skipped.merge(skipped_there);
                    Ok(true)
                },
            )?;
            parts.push((after, arrivals));
        }
        parts.sort_by_key(|(after, _)| *after);
        let mut arrivals = Arrivals::default();
        parts.into_iter().for_each(|(_, part)| arrivals.merge(part));
        Ok((arrivals, holds, skipped))
    }
}
