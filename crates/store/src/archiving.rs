//! Writing what is new. A part is announced in the store, written, and then marked as done:
//! after a kill the same rows go to the same file names, so none is missing or doubled.
//! Where the archive has files that the store does not know of, as after a restore, the messages are compared.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use archive::{
    Archive, ArchiveWriter, Archived, Fingerprint, Location, PART_SEQS, StashNotes, StorageOptions, part_name,
};
use model::cancel::{Cancel, POLL};
use model::clock;
use model::error::{Kind, Result, bail, quoted};
use parking_lot::Mutex;
use process::fork::PerProcess;
use process::log::{Level, log};
use query::{Criteria, Source};
use uuid::Uuid;

use crate::catalog::{ArchiveMark, StashInfo};
use crate::change::Change;
use crate::locks::claim::{Claim, beside};
use crate::source::StashSource;
use crate::store::Store;
use crate::tables::Read;

static ARCHIVING: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);

pub struct Archiving {
    /// A folder or a URL.
    pub location: PathBuf,
    pub storage_options: Option<StorageOptions>,
    /// In microseconds.
    pub max_age: Option<i64>,
    /// For how long it may go on to merge and to index. The next time takes up what is left.
    pub upkeep: Option<Duration>,
}

/// One stash and one archive, for the time of one call.
struct Run<'a> {
    store: Arc<Store>,
    stash: &'a str,
    info: StashInfo,
    archive: Arc<Archive>,
    mark: ArchiveMark,
    cancel: &'a Cancel,
}

impl Store {
    /// Returns the number of messages written.
    pub fn archive(self: &Arc<Self>, stash: &str, how: &Archiving, cancel: &Cancel) -> Result<usize> {
        if how.max_age.is_some_and(|age| age <= 0) {
            bail!(InvalidInput, "an archive's max_age must be above zero");
        }
        self.with_archive(stash, how, cancel, |mut run| {
            run.begin()?;
            let (archive, id) = (run.archive.clone(), run.info.id.clone());
            let mut writer = ArchiveWriter::new(&archive, stash, &id, self.privacy(), cancel)?;
            let written = run.write(&mut writer)?;
            run.keep_up(&writer, how).map(|()| written)
        })
    }

    /// Only holds retention back for an archive. For a bucket it does so even if that cannot be reached now.
    pub fn register_archive(self: &Arc<Self>, stash: &str, how: &Archiving, cancel: &Cancel) -> Result<()> {
        self.with_archive(stash, how, cancel, |mut run| {
            let location = &run.archive.location;
            if matches!(location, Location::Bucket(_))
                && !run.info.archives.contains_key(&location.to_string())
            {
                run.save()?;
            }
            run.begin()?;
            run.look_for_restore().map(drop)
        })
    }

    /// Stops holding retention back for an archive.
    pub fn forget_archive(&self, stash: &str, location: &Path, cancel: &Cancel) -> Result<()> {
        let folder = Location::parse(location)?.to_string();
        self.change(Change::ForgetArchive { stash: stash.into(), folder }, cancel).map(drop)
    }

    fn with_archive<T>(
        self: &Arc<Self>,
        stash: &str,
        how: &Archiving,
        cancel: &Cancel,
        work: impl FnOnce(Run) -> Result<T>,
    ) -> Result<T> {
        let _one_at_a_time = loop {
            match ARCHIVING.try_lock_for(POLL) {
                Some(guard) => break guard,
                None => cancel.check()?,
            }
        };
        let archive = self.archives.get(&how.location, how.storage_options.clone())?;
        self.writing(cancel)?;
        let store = self.bound_to(stash, cancel)?;
        // Processes, too, take turns.
        let _claim =
            store.path().map(|path| Claim::wait_for(&beside(path, ".archiving"), cancel)).transpose()?;
        store.catalog_for(stash, cancel)?;
        let info = store.synced_catalog(cancel)?.stash(stash)?.clone();
        work(Run { store, stash, info, archive, mark: ArchiveMark::default(), cancel })
    }
}

impl Run<'_> {
    fn change(&self, change: Change) -> Result<()> {
        self.store.change(change, self.cancel).map(drop)
    }

    fn save(&self) -> Result<()> {
        // A folder that has just been made may have a link in its path.
        let folder = Location::parse(Path::new(&self.archive.location.to_string()))?.to_string();
        self.change(Change::SaveArchive { stash: self.stash.into(), folder, mark: self.mark.clone() })
    }

    /// An archive that was moved keeps its place. One that was emptied starts again.
    fn begin(&mut self) -> Result<()> {
        let ids = self.archive.establish(self.store.privacy(), self.cancel)?;
        let known = self.info.archives.values().find(|mark| ids.contains(&mark.id)).cloned();
        self.mark = known.unwrap_or_else(|| ArchiveMark { id: ids[0].clone(), ..ArchiveMark::default() });
        self.save()
    }

    /// What its files' names begin with.
    fn id(&self) -> &str {
        self.mark.aliases.last().unwrap_or(&self.info.id)
    }

    fn archived(&self) -> Result<Archived> {
        let begun = self.mark.begun.as_ref().map(|(_, name)| name.as_str());
        Archived::list(&self.archive, self.stash, self.id(), begun, self.cancel)
    }

    fn note_restore(&self, used: i64, since: i64) -> Result<()> {
        self.change(Change::NoteRestore { stash: self.stash.into(), used, since })
    }

    fn look_for_restore(&self) -> Result<Archived> {
        let archived = self.archived()?;
        if let Some(lost) = archived.reach(self.mark.through, self.info.last_seq, self.cancel)? {
            self.note_restore(lost.last_seq, lost.first_time)?;
        }
        Ok(archived)
    }

    fn write(&mut self, writer: &mut ArchiveWriter) -> Result<usize> {
        let (store, stash, cancel) = (self.store.clone(), self.stash, self.cancel);
        let (source, mut archived, mut written) =
            (StashSource::new(&store, stash), self.look_for_restore()?, 0);
        let unknown = archived.reach(self.mark.through, 0, cancel)?.unwrap_or_default();
        let notes = StashNotes {
            stash: stash.into(),
            decoding: self.info.decoding.clone(),
            recorded_until: unknown.last_times.into_iter().collect(),
            ..StashNotes::default()
        };
        let with_gaps = || source.recording_gaps(cancel).map(|gaps| StashNotes { gaps, ..notes.clone() });
        writer.save_notes(with_gaps()?)?;
        writer.save_confirmations(store.confirmation_logs(stash, None, cancel)?)?;
        let criteria =
            Criteria { after: Some(self.mark.through), without: vec!["stash".into()], ..Criteria::default() };
        let births =
            store.read(Read::Births { stash: stash.into(), criteria, only_deleted: true }, cancel)?;
        writer.save_births(&births, self.mark.through)?;
        self.mark.found_through = self.mark.found_through.max(unknown.last_seq);
        let StashInfo { last_seq, skipped, .. } = store.catalog_without_sync(cancel)?.stash(stash)?.clone();
        while self.mark.through < last_seq {
            let after = skipped.past(self.mark.through);
            let through =
                self.mark.begun.as_ref().map_or(last_seq.min(after + PART_SEQS), |(through, _)| *through);
            let part = if after < self.mark.found_through {
                Part::compare(&source, &archived, after, through, cancel)?
            } else {
                Part::whole(after, through)
            };
            if let Some(first) = part.first {
                let begun = self.mark.begun.take();
                let name = begun.map_or_else(|| part_name(self.id(), first, part.through), |(_, name)| name);
                self.mark.begun = Some((part.through, name.clone()));
                self.save()?;
                written += writer.write_part(&*source, (after, part.through), &part.archived, &name)?;
            }
            (self.mark.through, self.mark.begun) = (part.through, None);
            if let Some((ours, theirs)) = part.clash {
                self.note_restore(0, theirs.time)?;
                writer.save_notes(with_gaps()?)?;
                self.mark.aliases.push(alias(&self.info, ours));
                archived = self.archived()?;
                self.mark.found_through =
                    archived.reach(self.mark.through, 0, cancel)?.unwrap_or_default().last_seq;
            }
            self.save()?;
        }
        Ok(written)
    }

    /// Deletes, merges and indexes. Each recorder does that for its own files.
    fn keep_up(&mut self, writer: &ArchiveWriter, how: &Archiving) -> Result<()> {
        let (catalog, deadline) =
            (self.store.catalog_without_sync(self.cancel)?, how.upkeep.map(|time| Instant::now() + time));
        for id in [vec![self.info.id.clone()], self.mark.aliases.clone()].concat() {
            if let Some(age) = how.max_age {
                let cutoff = catalog.clock.cutoff(clock::now(), age);
                let spared = Vec::from_iter(catalog.stash(self.stash)?.misdated.younger_than(cutoff));
                writer.expire(&id, cutoff, &spared, |last| {
                    self.mark.expired_through = self.mark.expired_through.max(last.min(self.mark.through));
                    self.save()
                })?;
            }
            writer.merge(&id, deadline)?;
            // Another copy of the store may still be writing under an earlier id.
            let through = if id == self.id() { self.mark.through } else { 0 };
            match writer.index(&id, through, &self.info.decoding, deadline) {
                Err(error) if error.kind != Kind::Closed => log(
                    Level::Warning,
                    format!(
                        "the archive's index of {} waits, so reads are slower: {error}",
                        quoted(self.stash)
                    ),
                ),
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

/// What to write next.
struct Part {
    /// No message before this `seq` is to be written. `None` if none at all is.
    first: Option<i64>,
    through: i64,
    /// The `seq`s that the archive has already.
    archived: BTreeSet<i64>,
    /// The message that follows it, and another that the archive has under the same `seq`.
    clash: Option<(Fingerprint, Fingerprint)>,
}

impl Part {
    fn whole(after: i64, through: i64) -> Self {
        Self {
            first: (after < through).then_some(after + 1),
            through,
            archived: BTreeSet::new(),
            clash: None,
        }
    }

    fn compare(
        source: &StashSource,
        archived: &Archived,
        after: i64,
        through: i64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let all_theirs = archived.fingerprints(after, through, cancel)?;
        let mut part = Self { first: None, ..Self::whole(after, through) };
        let range = Criteria { after: Some(after), through: Some(through), ..Criteria::default() };
        source.scan(range.with_columns(&Fingerprint::COLUMNS), cancel, &mut |batch| {
            for ours in Fingerprint::of_each(&batch) {
                let from = Fingerprint { time: i64::MIN, checksum: 0, ..ours };
                if all_theirs.contains(&ours) {
                    part.archived.insert(ours.seq);
                } else if let Some(theirs) =
                    all_theirs.range(from..).next().filter(|next| next.seq == ours.seq)
                {
                    (part.through, part.clash) = (ours.seq - 1, Some((ours, *theirs)));
                    return Ok(false);
                } else {
                    part.first.get_or_insert(ours.seq);
                }
            }
            Ok(true)
        })?;
        Ok(part)
    }
}

/// A later copy of this store comes to the same alias, and so finds what is archived under it.
fn alias(stash: &StashInfo, Fingerprint { seq, time, checksum }: Fingerprint) -> String {
    let name = format!("{}/{seq}/{time}/{checksum}", stash.id);
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).simple().to_string()
}
