//! `fields`, `diff` and `silent`.

use model::cancel::Cancel;
use model::error::{Result, bail};
use model::{clock, topic};
use values::{Arrivals, FieldSummary, Holds, Page, Skipped, States, Undecoded};

use super::{Found, Pinned};
use crate::selection::{Condition, Criteria};

impl Pinned {
    /// With the topics that did not decode.
    pub fn fields(&self, cancel: &Cancel) -> Result<(Found, Vec<(String, Undecoded)>)> {
        let mut summary = FieldSummary::default();
        self.map_selected(
            &Page::COLUMNS,
            cancel,
            |page| Ok(FieldSummary::of(&page, &self.filter)),
            |part| summary.merge(part).map(|()| true),
        )?;
        let table = summary.table(&self.filter)?;
        Ok((Found { skipped: summary.skipped, ..table.into() }, summary.undecoded.into_iter().collect()))
    }

    /// The selected Sparkplug messages of all times, if there can be any.
    pub(super) fn sparkplug_criteria(&self) -> Option<Criteria> {
        let filters = self.decoders.sparkplug_filters();
        let overlaps = |selected: &String| filters.iter().any(|filter| topic::overlap(filter, selected));
        let may_exist = self.criteria.topics.as_ref().is_none_or(|selected| selected.iter().any(overlaps));
        may_exist.then(|| Criteria {
            within_topics: Some(filters),
            since: None,
            until: None,
            ..self.criteria.clone()
        })
    }

    /// The gaps, and the deaths of Sparkplug nodes and devices, whether those are selected or not.
    pub(super) fn holds(&self, cancel: &Cancel) -> Result<Holds> {
        let mut holds = Holds::new(self.source.recording_gaps(cancel)?);
        if let Some(Criteria { within_topics, through, verdict, .. }) = self.sparkplug_criteria() {
            let include = vec![Condition::TopicContains("DEATH/".into())];
            let deaths = Criteria { within_topics, through, verdict, include, ..Criteria::default() };
            self.source.scan(deaths.with_columns(&Page::COLUMNS), cancel, &mut |batch| {
                holds.add_deaths(&self.decoders.page(vec![batch], cancel)?);
                Ok(true)
            })?;
        }
        Ok(holds)
    }

    /// A message at one of the moments counts towards it.
    pub fn diff(&self, moments: [i64; 2], cancel: &Cancel) -> Result<Found> {
        if moments[0] > moments[1] {
            bail!(
                InvalidInput,
                "before ({}) is later than after ({})",
                clock::iso(moments[0]),
                clock::iso(moments[1])
            );
        }
        let (holds, mut states) = (self.holds(cancel)?, States::default());
        let columns = [&Page::COLUMNS[..], &self.filter.columns(), holds.columns()].concat();
        let mut merge = |part| {
            states.merge(part);
            Ok(true)
        };
        for (side, moment) in moments.into_iter().enumerate() {
            let last = Criteria { latest: true, until: Some(moment + 1), ..self.criteria.clone() }
                .with_columns(&columns);
            self.map_unfiltered(
                last,
                cancel,
                |page| Ok(States::of_last_messages(&page, side, &self.filter)),
                &mut merge,
            )?;
        }
        if let Some(all) = self.sparkplug_criteria() {
            let all = Criteria { until: Some(moments[1] + 1), ..all }.with_columns(&columns);
            self.map_unfiltered(
                all,
                cancel,
                |page| Ok(States::of_sparkplug(&page, moments, &self.filter, &holds)),
                &mut merge,
            )?;
        }
        let table = states.differences()?;
        Ok(Found { skipped: states.skipped, ..table.into() })
    }

    pub fn silent(mut self, at: i64, longer_than: Option<i64>, cancel: &Cancel) -> Result<Found> {
        self.criteria.until = Some(at + 1);
        let (mut arrivals, mut skipped) = (Arrivals::default(), Skipped::default());
        let work = |page| {
            let mut skipped = Skipped::default();
            Ok((Arrivals::of(&self.filter.apply(page, &mut skipped)?.0), skipped))
        };
        self.map_selected(&Arrivals::COLUMNS, cancel, work, |(part, skipped_there)| {
            arrivals.merge(part);
            skipped.merge(skipped_there);
            Ok(true)
        })?;
        let table = arrivals.overdue(at, longer_than, &Holds::new(self.source.recording_gaps(cancel)?))?;
        Ok(Found { skipped, ..table.into() })
    }
}
