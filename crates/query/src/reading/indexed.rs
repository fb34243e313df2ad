//! Reading through the index. What it lacks is scanned in the same read, and where it is of no help the scan answers.

use std::ops::Range;

use index::{Index, IndexFile, MOST_WAITING, Scope, Unindexed};
use model::cancel::Cancel;
use model::error::Result;
use model::topic::filter_for;
use process::parallel::map_in_order;
use values::Page;
use values::readings::{BulkTrack, Columns, Origin};

use super::Pinned;
use super::readings::{ReadingPlan, Scan};
use crate::selection::Criteria;
use crate::source::{IndexFiles, Submit, Task};

/// Narrows a read, by passing on what is left of it.
pub(super) type Narrow<'a> = &'a dyn Fn(&Index, &mut dyn FnMut(Unindexed) -> Result<bool>) -> Result<()>;

pub(super) fn arrivals_of(criteria: &Criteria) -> Range<i64> {
    criteria.since.unwrap_or(i64::MIN)..criteria.until.unwrap_or(i64::MAX)
}

/// `None` if nothing is left.
fn narrowed(criteria: &Criteria, part: Unindexed) -> Option<Criteria> {
    match part {
        Unindexed::Range(seqs) => Some(criteria.within(seqs)),
        Unindexed::Seqs(seqs) => {
            let range = seqs.first()? - 1..*seqs.last()?;
            Some(Criteria { seqs: Some(seqs), pushdown: None, ..criteria.within(range) })
        }
    }
}

impl Pinned {
    /// For the topics, connection, verdict and range of `seq` of `criteria`. It does without the files in `failed`.
    fn index(
        &self,
        criteria: &Criteria,
        failed: &[u64],
        keeps_order: bool,
        cancel: &Cancel,
    ) -> Result<Option<Index>> {
        let files =
            self.source.index_files(criteria, cancel)?.filter(|files| !(keeps_order && files.is_by_time));
        // A slow reader must be told if retention overtakes it, which only the scan notices.
        let Some(IndexFiles { mut files, .. }) =
            files.filter(|files| !(self.is_streamed && files.trimmed.is_some()))
        else {
            return Ok(None);
        };
        let may_select_sparkplug = || self.sparkplug_filters(criteria.topics.as_deref()).is_some();
        let needs_births = files.iter().any(|file| file.entry.sparkplug.is_some()) && may_select_sparkplug();
        let decoders = self.decoders.get(needs_births, cancel)?;
        let births: Vec<_> = decoders.of(None).births.effects().collect();
        files.retain(|IndexFile { entry, .. }| !failed.contains(&entry.id) && !entry.misses_any(&births));
        let Criteria { topics, connection, verdict, after, through, .. } = criteria;
        let seqs = after.unwrap_or(0)..through.unwrap_or(i64::MAX);
        let scope = Scope { topics: topics.clone(), connection: connection.clone(), verdict: *verdict, seqs };
        let index = Index::new(files, scope, decoders, cancel);
        Ok(Some(index).filter(|index| !index.is_empty()))
    }

    /// Runs `work` again without any file that it has found missing or damaged. `None` if the scan must answer.
    pub(super) fn with_index<T>(
        &self,
        criteria: &Criteria,
        cancel: &Cancel,
        work: impl Fn(&Index) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut failed = Vec::new();
        while let Some(index) = criteria
            .is_only_a_scope()
            .then(|| self.index(criteria, &failed, false, cancel))
            .transpose()?
            .flatten()
        {
            let (outcome, known) = (work(&index), failed.len());
            failed.extend(index.failed_files());
            if outcome.is_ok() || failed.len() == known {
                return outcome;
            }
        }
        Ok(None)
    }

    /// Removes the files that are damaged.
    pub fn verify_index(&self, cancel: &Cancel) -> Result<()> {
        self.index(&self.criteria, &[], false, cancel)?.map_or(Ok(()), |index| index.verify())
    }

    /// As `map_unfiltered`, but without the messages that `narrow` can rule out.
    pub(super) fn map_narrowed<T: Send>(
        &self,
        criteria: Criteria,
        narrow: Narrow,
        cancel: &Cancel,
        work: impl Fn(Page) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let may_narrow = criteria.is_divisible() && criteria.seqs.is_none();
        let Some(index) = may_narrow
            .then(|| self.index(&criteria, &[], !criteria.by_arrival, cancel))
            .transpose()?
            .flatten()
        else {
            return self.map_unfiltered(criteria, cancel, work, consume);
        };
        self.map_left(&index, &criteria, narrow, cancel, work, consume)
    }

    /// For an index of the same `criteria`.
    pub(super) fn map_left<T: Send>(
        &self,
        index: &Index,
        criteria: &Criteria,
        narrow: Narrow,
        cancel: &Cancel,
        work: impl Fn(Page) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let split = |submit: Submit| {
            narrow(index, &mut |part| {
                let mut is_wanted = true;
                narrowed(criteria, part).into_iter().try_for_each(|part| {
                    self.source
                        .split(part, cancel, &mut |task| submit(task).inspect(|more| is_wanted = *more))
                })?;
                Ok(is_wanted)
            })
        };
        map_in_order(split, |task: Task| work(self.decoders.page(task()?, cancel)?), consume)
    }

    /// `resolution` is as for `ReadingPlan::collect`. `None` if the scan must answer.
    pub(super) fn indexed_readings<T: BulkTrack>(
        &self,
        ReadingPlan { rules, selected, scans }: &ReadingPlan,
        blank: &T,
        resolution: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Option<Columns<T>>> {
        self.with_index(selected, cancel, |index| {
            let (mut scanned, mut count) = (Vec::new(), 0);
            // Says whether there is still room.
            let mut scan = |scanned: &mut Vec<_>, scans: Vec<Scan>| {
                for scan in scans {
                    if count <= MOST_WAITING {
                        self.scan_readings(rules, scan, cancel, |page| {
                            count += page.count();
                            scanned.push(page);
                            Ok(count <= MOST_WAITING)
                        })?;
                    }
                }
                Result::<_>::Ok(count <= MOST_WAITING)
            };
            let within = |hole: Range<i64>| {
                scans.iter().map(move |(criteria, origin)| (criteria.within(hole.clone()), *origin))
            };
            let has_room = scan(&mut scanned, index.holes().flat_map(within).collect())?;
            let Some(plan) = has_room.then(|| index.plan_readings(rules, &scanned)).transpose()?.flatten()
            else {
                return Ok(None);
            };
            let at_any_time = Criteria { since: None, until: None, ..selected.clone() };
            let mut rest = Vec::from_iter(
                narrowed(&at_any_time, Unindexed::Seqs(plan.unindexed.clone())).map(|all| (all, Origin::Any)),
            );
            let looked_back = (!rules.takes_earlier)
                .then(|| plan.snapshot_topics.iter().map(|topic| filter_for(topic)).collect());
            for hole in index.holes() {
                rest.extend(self.earlier_scans(
                    &self.criteria.within(hole),
                    rules,
                    Option::clone(&looked_back),
                    cancel,
                )?);
            }
            if scan(&mut scanned, rest)? { plan.collect(scanned, blank, resolution) } else { Ok(None) }
        })
    }
}
