//! A stash together with what retention has left only in its archive.
//!
//! The archive gives every `seq` that it has been sent, but for those that `delete` has removed, and the store the rest.
//! So each message comes once, and the two parts follow each other.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{BooleanArray, RecordBatch};
use columns::{OnBatch, Table};
use decode::{Decoders, DecodersByStash, Decoding};
use foldhash::HashMap;
use model::cancel::Cancel;
use model::confirmation::Confirmation;
use model::error::{Result, bail, quoted};
use model::newest::{Block, Newest, NewestFirst, Stamp};
use process::privacy::Privacy;
use values::RecordingGap;

use super::newest_first::{STAMP_COLUMNS, arranged, bounds, from_the_end, within};
use super::{StashSource, pages};
use crate::catalog::{ArchiveMark, StashInfo};
use crate::tables::Read;
use archive::{ArchiveSource, DeletedSeqs};
use query::Criteria;
use query::Summary;
use query::{IndexFiles, Source, Submit, gaps_in_order, pass_on, split_as_scanned};

/// The most rows that `newest_first` puts in order at once.
const PAGE_ROWS: usize = 1 << 16;
/// Each range of `seq` in which it looks for the newest is so many times as long as the one before.
const WINDOW_GROWTH: i64 = 8;

/// A range of `seq`, and where it is read.
struct Segment {
    source: Arc<dyn Source>,
    after: i64,
    through: i64,
}

pub struct History {
    stash: Arc<StashSource>,
    /// In order. The last is the store's.
    segments: Vec<Segment>,
    /// Retention must not pass this `seq` while the store's segment is read.
    safe_through: i64,
}

impl History {
    /// Whether a call that names this time reaches back into the archive.
    pub fn is_needed(stash: &StashSource, info: &StashInfo, time: i64, cancel: &Cancel) -> Result<bool> {
        if info.trimmed == 0 || info.archives.values().all(|mark| mark.through == 0) {
            return Ok(false);
        } else if info.trimmed_until.is_some_and(|last| time <= last) {
            return Ok(true);
        }
        let left = Criteria {
            after: Some(info.trimmed),
            through: Some(info.last_seq),
            limit: Some(1),
            ..Criteria::default()
        };
        let first = stash.read(left.with_columns(&STAMP_COLUMNS), cancel)?;
        Ok(first.batches.iter().flat_map(columns::stamps).all(|first| time < first.time))
    }

    pub fn new(stash: Arc<StashSource>, info: &StashInfo, cancel: &Cancel) -> Result<Self> {
        let deleted = Arc::new(DeletedSeqs::new(
            &stash.store.read(Read::Deleted { stash: stash.name.clone() }, cancel)?,
        ));
        let of_archive = |(folder, mark): (&String, &ArchiveMark)| {
            archived_segments(&stash, info, Path::new(folder), mark, &deleted, cancel).map_err(|error| {
                error.context(format_args!(
                    "the older messages of {} are in the archive {folder}, which cannot be read; \
                     restore it, name a later time, or give it up with forget_archive",
                    quoted(&stash.name)
                ))
            })
        };
        let mut all = info
            .archives
            .iter()
            .filter(|(_, mark)| mark.through > 0)
            .map(of_archive)
            .collect::<Result<Vec<_>>>()?;
        // Retention waits for every archive, so the one with the most of what it has deleted has all that the others have.
        let count = |segment: &Segment| {
            let gone = Criteria {
                after: Some(segment.after),
                through: Some(segment.through.min(info.trimmed)),
                ..Criteria::default()
            };
            Ok(segment.source.summarize(gone, Summary::Count, cancel)?.integer().unwrap_or(0))
        };
        let counts = all.iter().filter(|_| all.len() > 1).map(|segments| segments.iter().map(count).sum());
        let fullest = counts.collect::<Result<Vec<i64>>>()?.into_iter().zip(0..).max();
        let mut segments = all.swap_remove(fullest.map_or(0, |(_, place)| place));
        let after = segments.last().map_or(0, |last| last.through);
        segments.push(Segment { source: stash.clone(), after, through: info.last_seq });
        Ok(Self { stash, segments, safe_through: after.max(info.trimmed) })
    }

    /// Each segment that has a share of `criteria`, with that share. They must be neither `latest` nor `newest_first`.
    fn shares(&self, criteria: &Criteria) -> impl DoubleEndedIterator<Item = (&dyn Source, Criteria)> {
        self.segments.iter().filter_map(move |Segment { source, after, through }| {
            let (after, through) =
                (criteria.after.max(Some(*after)), criteria.through.unwrap_or(i64::MAX).min(*through));
            let share = Criteria { after, through: Some(through), by_arrival: true, ..criteria.clone() };
            (share.span() > 0).then_some((&**source, share))
        })
    }

    /// Called after the store's segment is read.
    fn check_retention(&self, cancel: &Cancel) -> Result<()> {
        if pages::trimmed(&self.stash.store, &self.stash.name, cancel)? > self.safe_through {
            bail!(
                CursorOvertaken,
                "retention in {} overtook this reader; read again",
                quoted(&self.stash.name)
            );
        }
        Ok(())
    }

    /// The stamp of each topic's newest message in a segment.
    fn for_each_latest(
        (source, share): &(&dyn Source, Criteria),
        live_only: bool,
        cancel: &Cancel,
        mut visit: impl FnMut(&str, Stamp),
    ) -> Result<()> {
        let (include, exclude, live_only) = (Vec::new(), Vec::new(), live_only || share.live_only);
        let scope = Criteria {
            latest: true,
            live_only,
            include,
            exclude,
            limit: None,
            newest_first: false,
            ..share.clone()
        };
        source.scan(scope.with_columns(&["topic", "time", "live", "recorder"]), cancel, &mut |batch| {
            let topics = batch["topic"].as_string::<i32>().iter().flatten();
            topics.zip(columns::stamps(&batch)).for_each(|(topic, stamp)| visit(topic, stamp));
            Ok(true)
        })
    }

    /// The same messages, named by their `seq`.
    fn without_latest(&self, criteria: Criteria, cancel: &Cancel) -> Result<Criteria> {
        if !criteria.latest {
            return Ok(criteria);
        }
        let mut newest = HashMap::<String, Newest<()>>::default();
        for (place, share) in self.shares(&criteria).enumerate() {
            // A live message overrules the earlier segments, also where one with its own time has followed it.
            for live_only in [true, false].into_iter().skip(usize::from(place == 0)) {
                let see = |topic: &str, stamp| newest.entry(topic.into()).or_default().see(stamp, || ());
                Self::for_each_latest(&share, live_only, cancel, see)?;
            }
        }
        let stamps: Vec<_> = newest.into_values().filter_map(|newest| Some(newest.finish()?.0)).collect();
        Ok(only(&stamps, &criteria))
    }

    fn scan_by_seq(&self, mut criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let mut shares: Vec<_> = self.shares(&criteria).collect();
        if criteria.newest_first {
            shares.reverse();
        }
        let mut left = criteria.limit.take();
        pass_on(shares, |(source, share)| {
            let mut is_wanted = true;
            source.scan(Criteria { limit: left, ..share }, cancel, &mut |batch| {
                left = left.map(|left| left - batch.num_rows());
                is_wanted = on_batch(batch)?;
                Ok(is_wanted)
            })?;
            Ok(is_wanted && left != Some(0))
        })?;
        self.check_retention(cancel)
    }

    fn scan_newest_first(&self, criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let forward = Criteria { newest_first: false, limit: None, ..criteria };
        let windows = self.shares(&forward).rev().flat_map(|(source, share)| {
            from_the_end(&share, PAGE_ROWS as i64, WINDOW_GROWTH)
                .map(move |window| (source, within(&share, window)))
        });
        let blocks = windows.map(|place| Ok(Block { place, latest_own_time: None }));
        let order = NewestFirst::new(blocks, |(source, share): (&dyn Source, Criteria)| {
            let found = source.read(share.with_columns(&STAMP_COLUMNS), cancel)?;
            Ok(found.batches.iter().flat_map(columns::stamps).map(|stamp| (stamp, ())).collect())
        });
        let mut order = order.map(|next| Ok(next?.0)).take(criteria.limit.unwrap_or(usize::MAX));
        loop {
            let page = order.by_ref().take(PAGE_ROWS).collect::<Result<Vec<_>>>()?;
            let seqs: Vec<_> = page.iter().map(|stamp| stamp.seq).collect();
            let rows = arranged(self.read(only(&page, &forward), cancel)?, &seqs)?;
            if !pass_on(rows.batches, &mut *on_batch)? || page.len() < PAGE_ROWS {
                return Ok(());
            }
        }
    }
}

/// Narrows `criteria` to these messages.
fn only(stamps: &[Stamp], criteria: &Criteria) -> Criteria {
    let seqs: Vec<_> = stamps.iter().map(|stamp| stamp.seq).collect();
    let ((after, through), times) = (bounds(&seqs), stamps.iter().map(|stamp| stamp.time));
    Criteria {
        after: Some(after),
        through: Some(through),
        since: times.clone().min(),
        until: times.max().map(|last| last + 1),
        seqs: Some(seqs),
        latest: false,
        ..criteria.clone()
    }
}

/// After a restore, the stash goes on under an alias, from the `seq` at which it parted from the archive.
fn archived_segments(
    stash: &StashSource,
    info: &StashInfo,
    location: &Path,
    mark: &ArchiveMark,
    deleted: &Arc<DeletedSeqs>,
    cancel: &Cancel,
) -> Result<Vec<Segment>> {
    let (archive, mut segments) = (stash.store.archives.get(location, None)?, Vec::new());
    // The store may keep its messages for longer than the archive does.
    let mut through =
        if mark.expired_through > info.trimmed { info.trimmed.min(mark.through) } else { mark.through };
    for (place, id) in [&info.id].into_iter().chain(&mark.aliases).rev().enumerate() {
        let source = Arc::new(ArchiveSource::of_recorder(&archive, &stash.name, id, deleted.clone()));
        if place == 0 {
            source.check_id(&mark.id, cancel)?;
        }
        if let Some(first) = source.first_seq(cancel)?.filter(|first| *first <= through) {
            segments.insert(0, Segment { source, after: first - 1, through });
            through = first - 1;
        }
    }
    Ok(segments)
}

impl Source for History {
    fn snapshot(self: Arc<Self>, _: &mut Criteria, _: Option<i64>, _: &Cancel) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn scan(&self, criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        match self.without_latest(criteria, cancel)? {
            criteria if criteria.newest_first && !criteria.by_arrival => {
                self.scan_newest_first(criteria, cancel, on_batch)
            }
            criteria => self.scan_by_seq(criteria, cancel, on_batch),
        }
    }

    fn split(&self, criteria: Criteria, cancel: &Cancel, submit: Submit) -> Result<()> {
        if !criteria.is_divisible() {
            return split_as_scanned(self, criteria, cancel, submit);
        }
        pass_on(self.shares(&criteria), |(source, share)| {
            let mut is_wanted = true;
            source.split(share, cancel, &mut |task| {
                is_wanted = submit(task)?;
                Ok(is_wanted)
            })?;
            Ok(is_wanted)
        })?;
        self.check_retention(cancel)
    }

    fn summarize(&self, mut criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table> {
        if criteria.latest || criteria.limit.is_some() {
            let found = self.read(criteria.clone().with_columns(&STAMP_COLUMNS), cancel)?;
            criteria = only(&found.batches.iter().flat_map(columns::stamps).collect::<Vec<_>>(), &criteria);
        }
        let (criteria, mut all) = (Criteria { limit: None, newest_first: false, ..criteria }, Table::empty());
        for (source, share) in self.shares(&criteria) {
            let mut part = source.summarize(share.clone(), summary.clone(), cancel)?;
            if matches!(summary, Summary::Topics) && !all.is_empty() {
                let live =
                    source.summarize(Criteria { live_only: true, ..share }, Summary::Topics, cancel)?;
                let topics = live.rows().filter_map(|row| row.text(0)).collect();
                part.batches =
                    part.batches.iter().map(|batch| overruling(batch, &topics)).collect::<Result<_>>()?;
            }
            all.batches.extend(part.batches);
            all.schema = part.schema;
        }
        self.check_retention(cancel).map(|()| all)
    }

    fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>> {
        let mut all = self.stash.recording_gaps(cancel)?;
        // Otherwise it knows better, as it dates gaps anew when the clock is corrected.
        if !self.stash.store.may_have_forgotten_gaps(cancel)? {
            return Ok(all);
        }
        let first = all.first().map_or(i64::MAX, |gap| gap.start);
        let archived = self.segments[0].source.recording_gaps(cancel)?;
        all.extend(archived.into_iter().filter(|gap| gap.end.is_some_and(|end| end <= first)));
        Ok(gaps_in_order(all))
    }

    fn confirmations(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<Vec<Confirmation>> {
        let all = self.segments.iter().map(|segment| segment.source.confirmations(topics, cancel));
        Ok(all.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn decoders(&self, overrides: &Decoding, cancel: &Cancel) -> Result<DecodersByStash> {
        self.stash.decoders(overrides, cancel)
    }

    fn add_births(
        &self,
        stash: &str,
        decoders: &mut Decoders,
        overrides: &Decoding,
        cancel: &Cancel,
    ) -> Result<()> {
        self.stash.add_births(stash, decoders, overrides, cancel)
    }

    fn read_births(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        self.stash.read_births(stash, criteria, cancel)
    }

    /// The store's index knows nothing of what retention has deleted, even within its files' ranges. The archive's does.
    fn index_files(&self, criteria: &Criteria, cancel: &Cancel) -> Result<Option<IndexFiles>> {
        let stored = self.stash.index_files(criteria, cancel)?;
        let trimmed = stored.as_ref().map_or(self.safe_through, |stored| stored.trimmed.unwrap_or(0));
        let mut files = Vec::new();
        for Segment { source, after, through } in &self.segments[..self.segments.len() - 1] {
            for mut file in source.index_files(criteria, cancel)?.into_iter().flat_map(|all| all.files) {
                (file.entry.after, file.entry.through) =
                    (file.entry.after.max(*after), file.entry.through.min(trimmed).min(*through));
                files.extend((file.entry.after < file.entry.through).then_some(file));
            }
        }
        let stored = stored.into_iter().flat_map(|stored| stored.files);
        files.extend(stored.filter_map(|mut file| file.entry.survives((0, trimmed), true).then_some(file)));
        Ok(Some(IndexFiles { files, is_by_time: false, trimmed: Some(trimmed) }))
    }

    fn privacy(&self) -> Privacy {
        self.stash.privacy()
    }
}

/// Marks the newest message of each of these topics as live, so that it takes the place of an earlier segment's.
fn overruling(summary: &RecordBatch, topics: &HashSet<&str>) -> Result<RecordBatch> {
    let names = summary["topic"].as_string::<i32>().iter();
    let live: BooleanArray = names.map(|topic| Some(topics.contains(topic?))).collect();
    let mut columns = summary.columns().to_vec();
    columns[summary.schema_ref().index_of("live")?] = Arc::new(live);
    Ok(RecordBatch::try_new(summary.schema(), columns)?)
}
