//! Building the index, one file at a time: in the owner's background, or at once for a user.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use decode::Decoders;
use index::{FileEntry, Job, Thoroughness};
use model::cancel::Cancel;
use model::error::{Kind, Result, quoted};
use process::files::folder_of;
use process::log::{Level, log};

use crate::catalog::StashInfo;
use crate::change::Change;
use crate::locks::claim::{Claim, beside, index_folder};
use crate::owner::Owner;
use crate::source::StashSource;
use crate::store::Store;
use crate::tables::IndexStep;
use process::space::sparing_space;
use query::Pinned;
use query::Source;
use query::{MOST_BATCH_SEQS, Selection};

/// As long as the journal may wait to be moved, so that nothing new comes sooner.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// The owner's background job.
pub fn keep_up(owner: &Arc<Owner>, stop: &Cancel) {
    let (stopping, stopped) = mpsc::channel();
    let _hook = stop.on_cancel(move || _ = stopping.send(()));
    Store::within(owner, |store| {
        let (mut pause, mut last_failure) = (PAUSE, None);
        while stopped.recv_timeout(pause).is_err() {
            pause = PAUSE;
            for name in owner.catalog().stashes.keys() {
                match Indexer::new(store, name, stop)
                    .and_then(|indexer| indexer.step(i64::MAX, Thoroughness::Background))
                {
                    Ok(has_worked) => pause = if has_worked { Duration::ZERO } else { pause },
                    // The stash was dropped, or retention was faster.
                    Err(error)
                        if matches!(error.kind, Kind::Closed | Kind::NotFound | Kind::CursorOvertaken) => {}
                    Err(error) => {
                        if last_failure.replace(error.kind) != Some(error.kind) {
                            log(
                                Level::Warning,
                                format!("the index of {} waits, so reads are slower: {error}", quoted(name)),
                            );
                        }
                        pause = if pause.is_zero() { pause } else { PAUSE_AFTER_FAILURE };
                    }
                }
            }
        }
    });
}

impl Store {
    /// Brings a stash's index up to date, and builds again what is damaged. `done` counts the messages that it takes.
    pub fn index(self: &Arc<Self>, stash: &str, done: &AtomicU64, cancel: &Cancel) -> Result<()> {
        self.check_writable()?;
        let first = self.synced_catalog(cancel)?.stash(stash)?.clone();
        self.while_open(cancel, |cancel| {
            let indexer = Indexer::new(self, stash, cancel)?;
            indexer.pinned()?.verify_index(cancel)?;
            let mut lag = first.index_lag();
            loop {
                match indexer.step(first.last_seq, Thoroughness::Everything(&first.index)) {
                    Ok(false) => return Ok(()),
                    Err(error) if error.kind != Kind::CursorOvertaken => return Err(error),
                    _ => {}
                }
                let left = StashInfo { last_seq: first.last_seq, ..indexer.info()? }.index_lag();
                done.fetch_add((std::mem::replace(&mut lag, left) - left).max(0) as u64, Ordering::Relaxed);
            }
        })
    }
}

struct Indexer<'a> {
    source: Arc<StashSource>,
    cancel: &'a Cancel,
}

/// What there is to do next.
enum Work {
    Forget(Vec<u64>),
    Write(Job),
}

impl<'a> Indexer<'a> {
    fn new(store: &Arc<Store>, stash: &str, cancel: &'a Cancel) -> Result<Self> {
        Ok(Self { source: StashSource::new(&store.bound_to(stash, cancel)?, stash), cancel })
    }

    fn info(&self) -> Result<StashInfo> {
        self.source.store.catalog_without_sync(self.cancel)?.stash(&self.source.name).cloned()
    }

    fn pinned(&self) -> Result<Pinned> {
        Pinned::as_stored(self.source.clone(), self.info()?.last_seq, &Selection::default(), self.cancel)
    }

    fn change(&self, step: IndexStep) -> Result<()> {
        self.source
            .store
            .change(Change::Index { stash: self.source.name.clone(), step }, self.cancel)
            .map(drop)
    }

    /// `files` are those in the index's folder.
    fn next_work(
        &self,
        info: &StashInfo,
        files: &[u64],
        through: i64,
        thoroughness: Thoroughness,
    ) -> Result<Option<Work>> {
        let mut decoders = Decoders::new(&[&info.decoding])?;
        if info.index.0.iter().any(|entry| entry.sparkplug.is_some_and(|(_, known)| known < info.last_seq)) {
            self.source.add_births(&self.source.name, &mut decoders, &Default::default(), self.cancel)?;
        }
        let births: Vec<_> = decoders.births.effects().collect();
        let is_unusable = |entry: &&FileEntry| {
            !entry.is_of_this_version()
                || entry.misses_any(&births)
                || (entry.bytes > 0 && !files.contains(&entry.id))
        };
        let unusable: Vec<_> = info.index.0.iter().filter(is_unusable).map(|entry| entry.id).collect();
        if !unusable.is_empty() {
            return Ok(Some(Work::Forget(unusable)));
        }
        let trimmed = info.trimmed_if_limited();
        Ok(info
            .index
            .next_job(info.last_seq.min(through), trimmed, decoders.fingerprint(), thoroughness)
            .map(Work::Write))
    }

    /// Does one piece of work on the messages up to `through`, and says whether there was any.
    fn step(&self, through: i64, thoroughness: Thoroughness) -> Result<bool> {
        let (store, cancel) = (&self.source.store, self.cancel);
        let Some(path) = store.path() else { return Ok(false) };
        let folder = index_folder(path);
        // The catalog first: a file is there before it is listed.
        let look = || {
            let (catalog, files) = (store.catalog_without_sync(cancel)?, folder.ids());
            let work = self.next_work(catalog.stash(&self.source.name)?, &files, through, thoroughness)?;
            let leftovers: Vec<_> = files.into_iter().filter(|id| !catalog.has_index_file(*id)).collect();
            Result::<_>::Ok((catalog, work, leftovers))
        };
        if folder.0.is_dir() {
            store.privacy().create_folder_alike(&folder.0)?;
        }
        if matches!(look()?, (_, None, leftovers) if leftovers.is_empty()) {
            return Ok(false);
        }
        // Only one process writes the index at a time, so what is not listed now is left over.
        let _turn = Claim::wait_for(&beside(path, ".indexing"), cancel)?;
        let (catalog, work, leftovers) = look()?;
        leftovers.into_iter().for_each(|id| folder.remove(id));
        match work {
            None => return Ok(false),
            Some(Work::Forget(ids)) => self.change(IndexStep::Forget(ids))?,
            Some(Work::Write(job)) => self.write(path, catalog.stash(&self.source.name)?, job)?,
        }
        Ok(true)
    }

    fn write(&self, store: &Path, info: &StashInfo, job: Job) -> Result<()> {
        let (folder, privacy) = (index_folder(store), self.source.privacy());
        let seqs = match &job {
            Job::Build(Range { start, end }) => {
                *start..(*end).min(info.skipped.past(info.trimmed.max(*start)) + MOST_BATCH_SEQS)
            }
            Job::Merge(entries) => entries[0].after..entries[entries.len() - 1].through,
        };
        let draft =
            FileEntry { sparkplug: Some((i64::MIN, info.last_seq)), ..FileEntry::draft(seqs.clone()) };
        self.change(IndexStep::Draft(draft.clone()))?;
        let written = sparing_space(folder_of(store), "the index", self.cancel, |cancel| match &job {
            Job::Build(whole) => {
                let draft = FileEntry { is_full: seqs.end < whole.end, ..draft };
                self.pinned()?.build_index_file(draft, &folder, cancel).map(Some)
            }
            Job::Merge(entries) => {
                // A deletion may have come before the draft, which then knows nothing of it.
                let listed = self.info()?.index;
                let stand = entries.iter().all(|entry| listed.0.contains(entry));
                stand
                    .then(|| index::merge(entries, draft, &folder, privacy, cancel))
                    .transpose()
                    .map(Option::flatten)
            }
        })?;
        written.map_or(Ok(()), |entry| self.change(IndexStep::Publish(entry)))
    }
}
