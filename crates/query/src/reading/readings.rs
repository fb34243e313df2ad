//! Which messages must be read to find a selection's readings, and for how long each holds.

use std::ops::Range;

use model::cancel::Cancel;
use model::clock::{DAY, HOUR};
use model::error::Result;
use model::topic::{self, filter_for, has_wildcard};
use values::Page;
use values::readings::{
    BulkTrack, Columns, Origin, ReadingOptions, ReadingRules, Readings, ValidityIntervals,
};

use super::Pinned;
use super::indexed::{Narrow, arrivals_of};
use crate::selection::{Condition, Criteria, Needed};

/// The topic of every Sparkplug death has this.
const DEATH: &str = "DEATH/";

/// Where how things stand depends on readings outside the range, a read looks this far beyond it, in turn.
const REACHES: [i64; 3] = [HOUR, DAY, 32 * DAY];
/// As the resolution of a read that has no rows.
pub(super) const NO_ROWS: Option<i64> = Some(i64::MAX);

/// Times ever further from `time`: before it if `sign` is -1, and after it if 1. The last is the end of all time.
pub(super) fn ever_further(time: i64, sign: i64) -> impl Iterator<Item = i64> {
    let times = REACHES.map(|reach| time.saturating_add(sign * reach));
    times.into_iter().chain([if sign < 0 { i64::MIN } else { i64::MAX }])
}

pub(super) type Scan = (Criteria, Origin);

pub(super) struct ReadingPlan {
    pub rules: ReadingRules,
    /// With the births that holds need.
    pub selected: Criteria,
    pub scans: Vec<Scan>,
}

fn if_selected(filters: Vec<String>, topics: Option<&[String]>) -> Option<Vec<String>> {
    let overlaps = |selected: &String| filters.iter().any(|filter| topic::overlap(filter, selected));
    topics.is_none_or(|selected| selected.iter().any(overlaps)).then_some(filters)
}

impl Pinned {
    pub(super) fn reading_rules(&self, options: ReadingOptions) -> ReadingRules {
        ReadingRules::new(options, self.filter.clone(), self.zone.clone(), arrivals_of(&self.criteria))
    }

    /// Topic filters for all messages that have metrics, if any can be selected.
    pub(super) fn metric_filters(&self) -> Option<Vec<String>> {
        if_selected(self.decoders.metric_filters(), self.criteria.topics.as_deref())
    }

    /// The same for Sparkplug alone, within these topics.
    pub(super) fn sparkplug_filters(&self, topics: Option<&[String]>) -> Option<Vec<String>> {
        if_selected(self.decoders.sparkplug_filters(), topics)
    }

    /// With the deaths of Sparkplug nodes and devices, whether those are selected or not.
    pub(super) fn holds(&self, across_gaps: bool, cancel: &Cancel) -> Result<ValidityIntervals> {
        let gaps = if across_gaps { Vec::new() } else { self.source.recording_gaps(cancel)? };
        let confirmed = gaps.iter().any(|gap| gap.end.is_some());
        let confirmed = confirmed.then(|| self.source.confirmations(self.criteria.topics.as_deref(), cancel));
        let mut holds = ValidityIntervals::new(gaps, confirmed.transpose()?.unwrap_or_default());
        if let topics @ Some(_) = self.sparkplug_filters(self.criteria.topics.as_deref()) {
            let Criteria { through, verdict, .. } = self.criteria;
            let include = vec![Condition::TopicContains(DEATH.into())];
            let deaths =
                Criteria { topics, through, verdict, include, by_arrival: true, ..Criteria::default() };
            let narrow: Narrow = &|index, take| index.narrow_to_sparkplug(DEATH, take);
            self.map_narrowed(deaths.with_columns(&Page::COLUMNS), narrow, cancel, Ok, |page| {
                holds.add_deaths(&page);
                Ok(true)
            })?;
        }
        Ok(holds)
    }

    pub(super) fn plan_readings(
        &self,
        options: ReadingOptions,
        needs_holds: bool,
        looks_back: bool,
        cancel: &Cancel,
    ) -> Result<ReadingPlan> {
        let (across_gaps, mut selected) = (options.across_gaps, self.criteria.clone());
        let mut rules = self.reading_rules(options);
        if needs_holds {
            selected.topics = rules.with_holds(self.holds(across_gaps, cancel)?, selected.topics.as_deref());
        }
        rules.takes_earlier = looks_back;
        let selected = selected.with_columns(&rules.columns());
        // A reading that has its own time may have arrived at any later one.
        let since = selected.since.filter(|_| !looks_back).map(|since| since - ReadingRules::MOST_AHEAD);
        let by_own_time = Criteria { since, until: None, ..selected.clone() };
        let scans = match self.metric_filters() {
            _ if rules.time_field.is_some() => vec![(by_own_time, Origin::Any)],
            within_topics @ Some(_) if selected.since.or(selected.until).is_some() => {
                vec![
                    (selected.clone(), Origin::NotMetrics),
                    (Criteria { within_topics, ..by_own_time }, Origin::Metrics),
                ]
            }
            _ => vec![(selected.clone(), Origin::Any)],
        };
        Ok(ReadingPlan { rules, selected, scans })
    }

    /// The scans for the newest readings before `since`. Most often, each topic's newest message has them.
    pub(super) fn earlier_scans(
        &self,
        criteria: &Criteria,
        rules: &ReadingRules,
        topics: Option<Vec<String>>,
        cancel: &Cancel,
    ) -> Result<Vec<Scan>> {
        if rules.time_field.is_some()
            || criteria.since.is_none()
            || topics.as_ref().is_some_and(Vec::is_empty)
        {
            return Ok(Vec::new());
        }
        let earlier =
            Criteria { since: None, until: criteria.since, within_topics: topics, ..criteria.clone() };
        let earlier = earlier.with_columns(&rules.columns());
        if !rules.has_one_column_per_topic() || earlier.has_filters() {
            return Ok(vec![(earlier, Origin::NotMetrics)]);
        }
        let (mut scans, mut incomplete) = (Vec::new(), Vec::new());
        let mut next = Some(Criteria { latest: true, ..earlier.clone() });
        while let Some(newest) = next {
            let mut not_live = Vec::new();
            let work = |page: Page| {
                let mut not_live = Vec::new();
                page.for_each_row(|row| {
                    not_live.extend((!row.stamp().live).then(|| filter_for(row.topic())))
                });
                Ok((rules.incomplete_topics(&page), not_live))
            };
            self.map_unfiltered(newest.clone(), cancel, work, |(topics, more_not_live)| {
                incomplete.extend(topics.iter().map(|topic| filter_for(topic)));
                not_live.extend(more_not_live);
                Ok(true)
            })?;
            // A topic's last live message overrules all that were stored before it, also those dated within the range.
            next = (!not_live.is_empty()).then(|| Criteria {
                live_only: true,
                within_topics: Some(not_live),
                ..newest.clone()
            });
            scans.push(newest);
        }
        scans.extend(
            (!incomplete.is_empty()).then_some(Criteria { within_topics: Some(incomplete), ..earlier }),
        );
        Ok(scans.into_iter().rev().map(|criteria| (criteria, Origin::NotMetrics)).collect())
    }

    pub(super) fn scan_readings(
        &self,
        rules: &ReadingRules,
        (criteria, origin): Scan,
        cancel: &Cancel,
        consume: impl FnMut(Readings) -> Result<bool>,
    ) -> Result<()> {
        // Where topics share a column, their readings would have to be unfolded again to be put in order.
        let are_named = criteria.topics.as_ref().is_some_and(|all| !all.iter().any(|one| has_wildcard(one)));
        let folds = !rules.folded_names.is_empty() && (rules.is_by_topic() || are_named);
        let needed = folds.then(|| Needed::Readings(rules.folded_names.clone()));
        let criteria = Criteria { pushdown: needed.map(|needed| self.decoders.pushdown(needed)), ..criteria };
        self.map_unfiltered(criteria, cancel, |page| Ok(rules.read(&page, origin)), consume)
    }

    /// The same selection, for another time. Its ends may be those of all time.
    pub(super) fn during(&self, Range { start, end }: Range<i64>) -> Self {
        let (since, until) = ((start > i64::MIN).then_some(start), (end < i64::MAX).then_some(end));
        Self { criteria: Criteria { since, until, ..self.criteria.clone() }, ..self.clone() }
    }

    /// From the index where that helps. `resolution` is as for `indexed_readings`.
    pub(super) fn readings<T: BulkTrack>(
        &self,
        plan: &ReadingPlan,
        blank: T,
        resolution: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Columns<T>> {
        if let Some(columns) = self.indexed_readings(plan, &blank, resolution, cancel)? {
            return Ok(columns);
        }
        let mut columns = Columns::new(&plan.rules, blank);
        self.collect_readings(plan, &mut columns, cancel, |_, _| Ok(())).map(|()| columns)
    }

    /// `inspect` sees each page once, with the number of columns so far.
    pub(super) fn collect_readings<T: BulkTrack>(
        &self,
        ReadingPlan { rules, scans, .. }: &ReadingPlan,
        columns: &mut Columns<T>,
        cancel: &Cancel,
        mut inspect: impl FnMut(&Readings, usize) -> Result<()>,
    ) -> Result<()> {
        let mut done = Vec::new();
        let mut run = |columns: &mut Columns<T>, scans: Vec<Scan>| {
            scans.into_iter().try_for_each(|scan| {
                done.push(scan.clone());
                self.scan_readings(rules, scan, cancel, |page| {
                    inspect(&page, columns.count())?;
                    columns.add(done.len() - 1, page);
                    Ok(true)
                })
            })
        };
        if rules.takes_earlier {
            run(columns, self.earlier_scans(&self.criteria, rules, None, cancel)?)?;
        }
        run(columns, scans.clone())?;
        if !rules.takes_earlier && rules.holds.is_none() {
            let topics =
                columns.topics_that_may_begin_with_a_repeat().iter().map(|topic| filter_for(topic)).collect();
            run(columns, self.earlier_scans(&self.criteria, rules, Some(topics), cancel)?)?;
        }
        for window in columns.begin_second_pass() {
            for (scan, arrivals) in &window.scans {
                let (criteria, origin) = &done[*scan];
                // In less time, another message would be the newest.
                let parts = arrivals.iter().map(|arrivals| Criteria {
                    since: criteria.since.max(Some(arrivals.start)),
                    until: Some(criteria.until.map_or(arrivals.end, |until| until.min(arrivals.end))),
                    ..criteria.clone()
                });
                for part in if criteria.latest { vec![criteria.clone()] } else { parts.collect() } {
                    self.scan_readings(rules, (part, *origin), cancel, |page| {
                        columns.add_again(&window, page);
                        Ok(true)
                    })?;
                }
            }
            columns.release_all();
        }
        Ok(())
    }
}
