//! Building the index that an archive carries. It is made from the archive's own files, and so cannot disagree with them.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Instant;

use decode::{Decoders, Decoding};
use index::{FileEntry, FileList, Folder, IndexFile, Job, Thoroughness};
use model::error::Result;
use process::privacy::Privacy;
use query::{Criteria, Pinned, Selection, Source};

use crate::indexed::{IndexList, Indexed, index_key};
use crate::listing::{ArchiveSource, File};
use crate::names::short_id;
use crate::sidecar;
use crate::writing::ArchiveWriter;

/// About as many messages as a batch holds. More would be fetched and sorted in vain.
const BUILD_SEQS: i64 = 1 << 18;
const DOWNLOAD_BYTES: u64 = 8 << 20;

struct Indexer<'w> {
    writer: &'w ArchiveWriter<'w>,
    id: String,
    source: Arc<ArchiveSource>,
    files: Vec<File>,
    /// Has the files that this run has built or fetched.
    folder: Folder,
    entries: FileList,
    /// For each entry's id, as in `Indexed`.
    days: BTreeMap<u64, BTreeMap<i64, i64>>,
    saved: IndexList,
    /// All messages, with the stash's decoders.
    selection: Selection,
}

impl ArchiveWriter<'_> {
    /// Brings the index under `id` up to the `seq` `through`, or until `deadline`. With 0 it only removes what is outdated.
    pub fn index(
        &self,
        id: &str,
        through: i64,
        decoding: &Decoding,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let (id, source) = (short_id(id), self.messages(id));
        let (saved, files) = (
            source.index_list(self.stash, &id, self.cancel)?,
            source.files(&Criteria::default(), self.cancel)?,
        );
        // Readers that still had an earlier list could use these files until now.
        let stored = source.sidecars(sidecar::INDEX_FILE, self.cancel)?.into_iter();
        let stored = BTreeMap::from_iter(stored.map(|(.., file)| (file.key, file.size)));
        let key = |indexed: &Indexed| index_key(self.stash, &id, indexed.entry.id);
        let unlisted = stored.keys().filter(|stored| !saved.0.iter().any(|indexed| key(indexed) == **stored));
        self.archive.storage.delete(&Vec::from_iter(unlisted.cloned()), self.cancel)?;

        let (mut list, mut decoders) = (saved.clone(), Decoders::new(&[decoding])?);
        list.fit_to(&files);
        if list.0.iter().any(|indexed| indexed.entry.sparkplug.is_some_and(|(_, known)| known < through)) {
            source.add_births(self.stash, &mut decoders, decoding, self.cancel)?;
        }
        let births = Vec::from_iter(decoders.births.effects());
        let is_whole = |indexed: &Indexed| {
            indexed.entry.bytes == 0
                || stored.get(&key(indexed)) > Some(&(sidecar::START + indexed.entry.bytes))
        };
        list.0.retain(|indexed| !indexed.entry.misses_any(&births) && is_whole(indexed));

        let temporary =
            tempfile::Builder::new().prefix("mqttstash-").tempdir_in(process::scratch::temporary_folder())?;
        let (entries, days) =
            list.0.into_iter().map(|Indexed { entry, days }| (entry.clone(), (entry.id, days))).unzip();
        let folder = Folder(temporary.path().join("index"));
        Privacy::USER_ONLY.create_folder_alike(temporary.path())?;
        // Under an alias there are no notes to tell the decoders.
        let Decoding { decode, fields } =
            if source.notes(self.cancel)?.is_empty() { decoding.clone() } else { Decoding::default() };
        let selection = Selection { decode, fields, ..Selection::default() };
        let mut indexer = Indexer {
            writer: self,
            id,
            source,
            files,
            folder,
            entries: FileList(entries),
            days,
            saved,
            selection,
        };
        // A new archive is indexed whole, however small. Later, few messages wait for more.
        let nothing = FileList::default();
        let thoroughness = if indexer.entries.0.is_empty() {
            Thoroughness::Everything(&nothing)
        } else {
            Thoroughness::Background
        };
        while through > 0
            && deadline.is_none_or(|deadline| Instant::now() < deadline)
            && let Some(job) =
                indexer.entries.next_job(through, Some(0), decoders.fingerprint(), thoroughness)
        {
            indexer.work(job, through)?;
        }
        indexer.publish()
    }
}

impl Indexer<'_> {
    fn work(&mut self, job: Job, through: i64) -> Result<()> {
        let cancel = self.writer.cancel;
        let draft = |seqs| FileEntry { sparkplug: Some((i64::MIN, through)), ..FileEntry::draft(seqs) };
        let built = match &job {
            Job::Build(whole) => {
                let within = self.files.iter().filter(|file| file.overlaps(whole.start, whole.end));
                let first = within.map(|file| whole.start.max(file.seqs.start() - 1)).min();
                let end = first.map_or(whole.end, |first| whole.end.min(first + BUILD_SEQS));
                let pinned = Pinned::as_stored(self.source.clone(), through, &self.selection, cancel)?;
                Some(pinned.build_index_file(
                    FileEntry { is_full: end < whole.end, ..draft(whole.start..end) },
                    &self.folder,
                    cancel,
                )?)
            }
            Job::Merge(entries) => {
                entries.iter().try_for_each(|entry| self.fetch(entry))?;
                let seqs = entries[0].after..entries[entries.len() - 1].through;
                index::merge(entries, draft(seqs), &self.folder, Privacy::USER_ONLY, cancel)?
            }
        };
        match (built, job) {
            (Some(entry), _) => {
                let mut days = BTreeMap::new();
                for file in self.files.iter().filter(|file| file.overlaps(entry.after, entry.through)) {
                    let last = days.entry(file.day).or_default();
                    *last = entry.through.min(*file.seqs.end()).max(*last);
                }
                self.days.insert(entry.id, days);
                self.entries.insert(entry);
            }
            // One of them is damaged.
            (None, Job::Merge(entries)) => self.entries.0.retain(|entry| !entries.contains(entry)),
            (None, Job::Build(_)) => {}
        }
        self.folder
            .ids()
            .into_iter()
            .filter(|id| !self.entries.has(*id))
            .for_each(|id| self.folder.remove(id));
        Ok(())
    }

    fn key(&self, entry: &FileEntry) -> String {
        index_key(self.writer.stash, &self.id, entry.id)
    }

    fn fetch(&self, entry: &FileEntry) -> Result<()> {
        let path = self.folder.path_of(entry.id);
        if entry.bytes == 0 || path.exists() {
            return Ok(());
        }
        Privacy::USER_ONLY.create_folder_alike(&self.folder.0)?;
        let (mut file, end) = (Privacy::USER_ONLY.create_file(&path)?, sidecar::START + entry.bytes);
        for start in (sidecar::START..end).step_by(DOWNLOAD_BYTES as usize) {
            file.write_all(&self.writer.archive.storage.read(
                &self.key(entry),
                start..end.min(start + DOWNLOAD_BYTES),
                self.writer.cancel,
            )?)?;
        }
        Ok(())
    }

    /// Uploads the files that are new, and then the list.
    fn publish(mut self) -> Result<()> {
        let (writer, mut list) = (self.writer, IndexList::default());
        for mut entry in std::mem::take(&mut self.entries.0) {
            if entry.bytes > 0 && !self.saved.0.iter().any(|indexed| indexed.entry.id == entry.id) {
                let file = writer.archive.storage.create(&self.key(&entry), writer.privacy)?;
                entry.bytes = sidecar::write(file.file()?, |out| {
                    index::regroup(IndexFile::in_folder(&self.folder, &entry), out)
                })?;
                file.commit(writer.cancel)?;
            }
            list.0.push(Indexed { days: self.days.remove(&entry.id).unwrap_or_default(), entry });
        }
        if list == self.saved { Ok(()) } else { writer.save_index_list(&self.id, &list) }
    }
}
