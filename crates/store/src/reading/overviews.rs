//! `fields`, `diff` and `silent`.

use decode::sparkplug::Births;
use model::cancel::Cancel;
use model::error::{Result, bail};
use model::{clock, topic};
use values::readings::{Origin, ValidityIntervals};
use values::{Arrivals, DiffRules, FieldSummary, Page, Skipped, States, Undecoded};

use super::{Found, Pinned};
use crate::selection::Criteria;

impl Pinned {
    /// With the topics that did not decode.
    pub fn fields(mut self, cancel: &Cancel) -> Result<(Found, Vec<(String, Undecoded)>)> {
        let (mut summary, mut columns) = (FieldSummary::default(), Page::COLUMNS.to_vec());
        // With a limit the order decides which messages count. Then their times alone tell the last value.
        if self.criteria.limit.is_none() {
            (self.criteria.by_arrival, self.criteria.newest_first) = (true, false);
            columns.extend(Page::STAMP_COLUMNS);
        }
        self.map_selected(
            &columns,
            cancel,
            |page| Ok(FieldSummary::of(&page, &self.filter)),
            |part| summary.merge(part).map(|()| true),
        )?;
        let table = summary.table(&self.filter)?;
        Ok((Found { skipped: summary.skipped, ..table.into() }, summary.undecoded.into_iter().collect()))
    }

    fn states(
        &self,
        criteria: Criteria,
        origin: Origin,
        rules: &DiffRules,
        cancel: &Cancel,
    ) -> Result<States> {
        let columns =
            [&Page::COLUMNS[..], &Page::STAMP_COLUMNS, &self.filter.columns(), rules.holds.columns()];
        let mut states = States::default();
        self.map_unfiltered(
            Criteria { by_arrival: true, ..criteria }.with_columns(&columns.concat()),
            cancel,
            |page| Ok(States::of(&page, origin, rules)),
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
        let holds = &self.holds(across_gaps, cancel)?;
        let (rules, [start, end]) =
            (DiffRules { moments, filter: &self.filter, holds }, moments.map(|moment| moment + 1));
        let all = Criteria { until: Some(end), ..self.criteria.clone() };
        let plain = |criteria| self.states(criteria, Origin::NotSparkplug, &rules, cancel);
        // A gap also changes the fields that only older messages have.
        let mut states = if holds.has_gap_within(start..end) || all.has_filters() {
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
        if let within_topics @ Some(_) = self.sparkplug_filters() {
            let topics = all.topics.as_deref().map(Births::add_to_filters);
            states.merge(self.states(
                Criteria { topics, within_topics, ..all },
                Origin::Sparkplug,
                &rules,
                cancel,
            )?);
        }
        let skipped = std::mem::take(&mut states.skipped);
        Ok(Found { skipped, ..states.differences()?.into() })
    }

    pub fn silent(mut self, at: i64, longer_than: Option<i64>, cancel: &Cancel) -> Result<Found> {
        (self.criteria.until, self.criteria.by_arrival) = (Some(at + 1), true);
        let holds = ValidityIntervals::new(self.source.recording_gaps(cancel)?, Vec::new());
        let (mut arrivals, mut skipped) = (Arrivals::default(), Skipped::default());
        let work = |page| {
            let mut skipped = Skipped::default();
            Ok((Arrivals::of(&self.filter.apply(page, &mut skipped)?.0, &holds), skipped))
        };
        self.map_selected(&Arrivals::COLUMNS, cancel, work, |(part, skipped_there)| {
            arrivals.merge(part);
            skipped.merge(skipped_there);
            Ok(true)
        })?;
        Ok(Found { skipped, ..arrivals.overdue(at, longer_than, &holds)?.into() })
    }
}
