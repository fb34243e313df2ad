//! An archive as one call sees it. Each folder is listed once, when it is first needed, so later files never join.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use model::cancel::Cancel;
use model::clock::DAY;
use model::error::{Kind, Result, bail, quoted};
use parking_lot::Mutex;
use query::Criteria;
use serde::de::DeserializeOwned;

use crate::ahead::{Job, ahead};
use crate::archive::{Archive, stashes_in};
use crate::footer::Ancestor;
use crate::names::{FileName, SUFFIX, day_of, short_id, stash_folder};
use crate::notes::StashNotes;
use crate::rows::DeletedSeqs;
use crate::sidecar;
use crate::storage::{Contents, Object};

pub const ALL_DAYS: RangeInclusive<i64> = i64::MIN..=i64::MAX;
/// So many of the bits of `arrival` tell apart files that have the same `seq`, as copies of a store once wrote them.
const FILE_BITS: u32 = 8;

/// A file with messages.
#[derive(Clone)]
pub(crate) struct File {
    pub object: Object,
    pub stash: Arc<str>,
    pub id: String,
    pub day: i64,
    pub live: bool,
    pub generation: u32,
    /// They include those of its messages.
    pub seqs: RangeInclusive<i64>,
    pub recorder: u32,
    /// The `arrival` that its first `seq` has.
    first_arrival: i64,
}

impl File {
    pub fn new(
        object: Object,
        stash: &Arc<str>,
        day: i64,
        name: FileName,
        seqs: RangeInclusive<i64>,
    ) -> Self {
        let FileName { id, live, generation, .. } = name;
        Self { object, stash: stash.clone(), id, day, live, generation, seqs, recorder: 0, first_arrival: 0 }
    }

    /// Unique among the files that were numbered together, and in the order of recorder and `seq`.
    pub fn arrival(&self, seq: i64) -> i64 {
        self.first_arrival
            + ((seq.clamp(*self.seqs.start(), *self.seqs.end()) - self.seqs.start()) << FILE_BITS)
    }

    pub fn overlaps(&self, after: i64, through: i64) -> bool {
        *self.seqs.end() > after && *self.seqs.start() <= through
    }

    /// Only such files are merged with each other.
    pub fn kind(&self) -> (&str, i64, bool) {
        (&self.id, self.day, self.live)
    }
}

/// One stash's files.
#[derive(Clone, Default)]
pub(crate) struct Listed {
    pub files: Vec<File>,
    /// Their messages are in a merged file too.
    pub superseded: Vec<File>,
}

#[derive(Default)]
struct Seen {
    root: Option<Arc<Contents>>,
    /// By stash, as are the next.
    sidecars: BTreeMap<String, Vec<Object>>,
    days: BTreeMap<String, (RangeInclusive<i64>, Vec<File>)>,
    /// With their recorder's id.
    notes: Option<Arc<Vec<(String, StashNotes)>>>,
    recorders: BTreeMap<(String, String), u32>,
}

/// The messages of an archive, of one of its stashes, or of one recorder's stash.
pub struct ArchiveSource {
    pub(crate) archive: Arc<Archive>,
    pub(crate) stash: Option<String>,
    /// As in the names of its files.
    pub(crate) only_id: Option<String>,
    pub(crate) deleted: Arc<DeletedSeqs>,
    seen: Mutex<Seen>,
    /// By their ids.
    pub(crate) index_files: Mutex<BTreeMap<u64, index::Home>>,
}

impl ArchiveSource {
    /// Without a `stash` it has all.
    pub fn new(archive: &Arc<Archive>, stash: Option<String>) -> Self {
        let (only_id, deleted, seen, index_files) = Default::default();
        Self { archive: archive.clone(), stash, only_id, deleted, seen, index_files }
    }

    pub fn of_recorder(archive: &Arc<Archive>, stash: &str, id: &str, deleted: Arc<DeletedSeqs>) -> Self {
        Self { only_id: Some(short_id(id)), deleted, ..Self::new(archive, Some(stash.into())) }
    }

    /// The same messages, as they are now.
    pub(crate) fn afresh(&self) -> Self {
        Self {
            only_id: self.only_id.clone(),
            deleted: self.deleted.clone(),
            ..Self::new(&self.archive, self.stash.clone())
        }
    }

    pub(crate) fn root(&self, cancel: &Cancel) -> Result<Arc<Contents>> {
        let mut seen = self.seen.lock();
        let root =
            seen.root.take().map_or_else(|| self.archive.storage.list("", cancel).map(Arc::new), Ok)?;
        Ok(seen.root.insert(root).clone())
    }

    /// Fails unless this is the archive that got this id.
    pub fn check_id(&self, id: &str, cancel: &Cancel) -> Result<()> {
        match &self.archive.ids(&*self.root(cancel)?, cancel)?[..] {
            [] => bail!(MissingFile, "{} has no archive", self.archive.location),
            ids if !ids.iter().any(|own| own == id) => {
                bail!(FileError, "another archive has taken its place")
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn stashes(&self, cancel: &Cancel) -> Result<Vec<String>> {
        if let Some(stash) = self.stash.as_ref().filter(|_| self.only_id.is_some()) {
            return Ok(vec![stash.clone()]);
        }
        let all = stashes_in(&*self.root(cancel)?);
        match &self.stash {
            None => Ok(all.into_keys().collect()),
            Some(stash) if all.contains_key(stash) => Ok(vec![stash.clone()]),
            Some(stash) => {
                let known = Vec::from_iter(all.keys().map(|name| quoted(name)));
                bail!(NotFound, "no stash named {}; this archive has {}", quoted(stash), known.join(", "))
            }
        }
    }

    /// Runs the same request for each of `items`, many at once.
    pub(crate) fn for_each<Item: Send + 'static, T: Send + 'static>(
        &self,
        items: Vec<Item>,
        cancel: &Cancel,
        request: impl Fn(&Archive, Item, &Cancel) -> Result<T> + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let is_worth_it = items.len() > 1 && self.archive.storage.is_remote();
        let jobs = items.into_iter().map(move |item| {
            let (archive, request, cancel) = (self.archive.clone(), request.clone(), cancel.clone());
            (0, Box::new(move || request(&archive, item, &cancel)) as Job<T>)
        });
        ahead(jobs, is_worth_it).map(|job| job()).collect()
    }

    /// Those of one kind, each with its stash and the rest of its name.
    pub(crate) fn sidecars(&self, kind: &str, cancel: &Cancel) -> Result<Vec<(String, String, Object)>> {
        let stashes = self.stashes(cancel)?;
        let mut seen = self.seen.lock();
        if seen.sidecars.is_empty() {
            let list = |archive: &Archive, stash: String, cancel: &Cancel| {
                archive.storage.list(&sidecar::folder(&stash), cancel).map(|found| (stash, found.files))
            };
            seen.sidecars = self.for_each(stashes, cancel, list)?.into_iter().collect();
        }
        let all = seen.sidecars.iter().flat_map(|(stash, files)| files.iter().map(move |file| (stash, file)));
        let named = all.filter_map(|(stash, file)| {
            Some((stash.clone(), sidecar::id_in(file.name(), kind)?.to_owned(), file.clone()))
        });
        Ok(named.filter(|(_, id, _)| self.includes(id)).collect())
    }

    /// `name` begins with an id.
    fn includes(&self, name: &str) -> bool {
        self.only_id.as_ref().is_none_or(|id| name.starts_with(id))
    }

    /// Each recorder's file of notes, with its id.
    pub(crate) fn note_files(&self, cancel: &Cancel) -> Result<BTreeMap<String, Object>> {
        let root = self.root(cancel)?;
        // Up to version 0.2, they lay in the archive's own folder.
        let earlier = root.files.iter().filter_map(|file| {
            Some((file.key.strip_prefix("_stash-")?.strip_suffix(".json")?.to_owned(), file.clone()))
        });
        let current = self.sidecars(sidecar::NOTES, cancel)?.into_iter().map(|(_, id, file)| (id, file));
        Ok(earlier.filter(|(id, _)| self.includes(id)).chain(current).collect())
    }

    pub(crate) fn read_json<Key: Send + 'static, T: DeserializeOwned + Send + 'static>(
        &self,
        files: Vec<(Key, Object)>,
        cancel: &Cancel,
    ) -> Result<Vec<(Key, T)>> {
        self.for_each(files, cancel, |archive, (key, file), cancel| Ok((key, archive.json(&file, cancel)?)))
    }

    pub(crate) fn notes(&self, cancel: &Cancel) -> Result<Arc<Vec<(String, StashNotes)>>> {
        if let Some(known) = self.seen.lock().notes.clone() {
            return Ok(known);
        }
        let mut all: Vec<(_, StashNotes)> =
            self.read_json(self.note_files(cancel)?.into_iter().collect(), cancel)?;
        all.retain(|(_, notes)| self.stash.as_ref().is_none_or(|stash| *stash == notes.stash));
        Ok(self.seen.lock().notes.get_or_insert(Arc::new(all)).clone())
    }

    /// The first that is asked for is number 0, which is the only one that the index knows.
    pub(crate) fn recorder(&self, stash: &str, id: &str) -> u32 {
        let recorders = &mut self.seen.lock().recorders;
        let next = recorders.len() as u32;
        *recorders.entry((stash.into(), short_id(id))).or_insert(next)
    }

    /// Gives the first numbers to the recorders that have some of these topics.
    pub(crate) fn number_recorders(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<()> {
        for (_, notes) in self.notes(cancel)?.iter() {
            let having =
                notes.topics.iter().filter(|(_, known)| topics.is_none_or(|topics| known.may_match(topics)));
            having.for_each(|(id, _)| _ = self.recorder(&notes.stash, id));
        }
        Ok(())
    }

    /// Those for the times and topics of `criteria`, as `number` gives them.
    pub(crate) fn files(&self, criteria: &Criteria, cancel: &Cancel) -> Result<Vec<File>> {
        let day = |time: i64| time.div_euclid(DAY);
        let days =
            criteria.since.map_or(i64::MIN, day)..=criteria.until.map_or(i64::MAX, |until| day(until - 1));
        let mut files = self.files_of_days(&days, cancel)?;
        for filters in [&criteria.topics, &criteria.within_topics].into_iter().flatten() {
            for (_, notes) in self.notes(cancel)?.iter() {
                for (id, known) in notes.topics.iter().filter(|(_, known)| !known.may_match(filters)) {
                    files.retain(|file| {
                        (&*file.stash, &file.id) != (&notes.stash, id) || *file.seqs.start() < known.first_seq
                    });
                }
            }
        }
        let mut files = self.number(files);
        if criteria.after.is_some() && files.iter().any(|file| file.recorder != files[0].recorder) {
            bail!(
                InvalidInput,
                "this archive mixes stashes or stores, each with its own seq; use since instead of after"
            );
        }
        files.retain(|file| file.overlaps(criteria.after.unwrap_or(0), criteria.through.unwrap_or(i64::MAX)));
        Ok(files)
    }

    fn files_of_days(&self, days: &RangeInclusive<i64>, cancel: &Cancel) -> Result<Vec<File>> {
        let stashes = self.stashes(cancel)?;
        let mut seen = self.seen.lock();
        let unlisted =
            stashes.iter().filter(|_| !days.is_empty()).filter_map(|stash| match seen.days.get(stash) {
                Some((known, _)) if known.contains(days.start()) && known.contains(days.end()) => None,
                Some((known, _)) => {
                    Some((stash.clone(), *known.start().min(days.start())..=*known.end().max(days.end())))
                }
                None => Some((stash.clone(), days.clone())),
            });
        let only_id = self.only_id.clone();
        let list = move |archive: &Archive, (stash, days): (String, RangeInclusive<i64>), cancel: &Cancel| {
            archive.list(&stash, only_id.as_deref(), &days, cancel).map(|listed| (stash, days, listed.files))
        };
        for (stash, days, files) in self.for_each(unlisted.collect(), cancel, list)? {
            match seen.days.entry(stash) {
                Entry::Vacant(place) => _ = place.insert((days, files)),
                Entry::Occupied(mut place) => {
                    let (known, known_files) = place.get_mut();
                    known_files.extend(files.into_iter().filter(|file| !known.contains(&file.day)));
                    *known = days;
                }
            }
        }
        Ok(seen
            .days
            .values()
            .flat_map(|(_, files)| files)
            .filter(|file| days.contains(&file.day))
            .cloned()
            .collect())
    }

    /// Gives the files their recorder and their `arrival`s, and puts them in that order.
    pub(crate) fn number(&self, mut files: Vec<File>) -> Vec<File> {
        files.sort_by(|one, other| one.object.key.cmp(&other.object.key));
        files.iter_mut().for_each(|file| file.recorder = self.recorder(&file.stash, &file.id));
        files.sort_by_key(|file| (file.recorder, *file.seqs.start()));
        // What no file has takes no numbers, as `seq` jumps far after a restore.
        let (mut offset, mut next, mut recorder) = (0, 0, None);
        for (file, place) in files.iter_mut().zip(0..) {
            if recorder.replace(file.recorder) != Some(file.recorder) || file.seqs.start() + offset > next {
                offset = next - file.seqs.start();
            }
            file.first_arrival = ((file.seqs.start() + offset) << FILE_BITS) + place % (1 << FILE_BITS);
            next = next.max(file.seqs.end() + offset + 1);
        }
        files
    }

    /// No message has a lower `seq`. `None` if there is none.
    pub fn first_seq(&self, cancel: &Cancel) -> Result<Option<i64>> {
        Ok(self.files_of_days(&ALL_DAYS, cancel)?.iter().map(|file| *file.seqs.start()).min())
    }
}

impl Archive {
    /// One stash's files for these days, by `File::kind` and then by `seq`.
    pub(crate) fn list(
        &self,
        stash: &str,
        only_id: Option<&str>,
        days: &RangeInclusive<i64>,
        cancel: &Cancel,
    ) -> Result<Listed> {
        let list = || self.list_once(&stash.into(), only_id, days, cancel);
        // A file whose footer was needed has just been merged.
        list().or_else(|error| if error.kind == Kind::MissingFile { list() } else { Err(error) })
    }

    fn list_once(
        &self,
        stash: &Arc<str>,
        only_id: Option<&str>,
        days: &RangeInclusive<i64>,
        cancel: &Cancel,
    ) -> Result<Listed> {
        let mut files = Vec::new();
        for object in self.storage.list_days(&stash_folder(stash), days, cancel)? {
            let [_, date, name] = Vec::from_iter(object.key.split('/'))[..] else { continue };
            if !date.starts_with("date=") || !name.ends_with(SUFFIX) || name.starts_with(['.', '_']) {
                continue;
            }
            let (name, Some(day)) = (FileName::parse(name), day_of(date)) else {
                bail!(FileError, "{} lies in no date's folder", self.location.name_of(&object.key));
            };
            if days.contains(&day) && only_id.is_none_or(|id| id == name.id) {
                let seqs = name.seqs.clone().map_or_else(|| self.footer(&object, cancel)?.seqs(), Ok)?;
                files.push(File::new(object, stash, day, name, seqs));
            }
        }
        files.sort_by(|one, other| (one.kind(), one.seqs.start()).cmp(&(other.kind(), other.seqs.start())));
        let mut superseded = BTreeSet::new();
        for alike in files.chunk_by(|one, next| one.kind() == next.kind()) {
            superseded.extend(self.superseded_among(alike, cancel)?);
        }
        let (superseded, files) = files.into_iter().partition(|file| superseded.contains(&file.object.key));
        Ok(Listed { files, superseded })
    }

    /// A merge writes its file and then deletes the sources, so both may be there. Returns the keys of the latter.
    fn superseded_among(&self, alike: &[File], cancel: &Cancel) -> Result<BTreeSet<String>> {
        let mut superseded = BTreeSet::new();
        for merged in alike.iter().filter(|file| file.generation > 0) {
            let overlaps = |file: &&File| file.overlaps(merged.seqs.start() - 1, *merged.seqs.end());
            let others =
                Vec::from_iter(alike.iter().filter(overlaps).filter(|file| file.object != merged.object));
            if others.is_empty() || superseded.contains(&merged.object.key) {
                continue;
            }
            let ancestors = self.footer(&merged.object, cancel)?.ancestors()?;
            let ancestors = BTreeSet::from_iter(ancestors.iter().map(|(name, ..)| name.as_str()));
            for other in others {
                // Two copies of a store may each have merged the day.
                let is_within = || {
                    let theirs = self.footer(&other.object, cancel)?.ancestors()?;
                    Result::<_>::Ok(theirs.iter().all(|(name, ..)| ancestors.contains(name.as_str())))
                };
                if ancestors.contains(other.object.name()) || (other.generation > 0 && is_within()?) {
                    superseded.insert(other.object.key.clone());
                }
            }
        }
        Ok(superseded)
    }

    /// The merged file that has the messages of one that is gone, and their `seq`s there.
    pub(crate) fn successor(&self, gone: &File, cancel: &Cancel) -> Result<(Object, RangeInclusive<i64>)> {
        let Listed { files, .. } = self.list(&gone.stash, Some(&gone.id), &(gone.day..=gone.day), cancel)?;
        for file in files.into_iter().filter(|file| file.generation > gone.generation) {
            let is_it = |(name, ..): &Ancestor| name == gone.object.name();
            if let Some((_, first, last)) =
                self.footer(&file.object, cancel)?.ancestors()?.into_iter().find(is_it)
            {
                return Ok((file.object, first..=last));
            }
        }
        bail!(
            FileError,
            "{} was deleted while it was being read; read again",
            self.location.name_of(&gone.object.key)
        )
    }
}
