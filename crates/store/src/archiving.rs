//! Writing what is new. A part is announced in the store, written, and then marked as done:
//! after a kill the same rows go to the same file names, so none is missing or doubled.
//! Where the archive has files that the store does not know of, as after a restore, the messages are compared.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use uuid::Uuid;

use crate::archive::{
    Archived, BIRTHS_SUFFIX, Fingerprint, MARKER, PART_SEQS, StashNotes, save_confirmations, stash_folder,
};
use crate::archive_files::{new_file, write_part};
use crate::catalog::{ArchiveMark, StashInfo};
use crate::change::Change;
use crate::locks::claim::{Claim, beside};
use crate::selection::Criteria;
use crate::source::{Source, StashSource};
use crate::store::Store;
use crate::tables::Read;
use formats::ParquetWriter;
use model::cancel::{Cancel, POLL};
use model::error::{Error, Result};
use process::files;
use process::fork::PerProcess;
use process::privacy::Privacy;

static ARCHIVING: PerProcess<Mutex<()>> = PerProcess::new(Mutex::default);

/// Returns the number of messages written. Without `write`, it only holds retention back for the folder.
pub fn archive(
    store: &Arc<Store>,
    stash: &str,
    folder: &Path,
    write: bool,
    cancel: &Cancel,
) -> Result<usize> {
    let _one_at_a_time = loop {
        match ARCHIVING.try_lock_for(POLL) {
            Some(guard) => break guard,
            None => cancel.check()?,
        }
    };
    store.writing(cancel)?;
    let store = &store.bound_to(stash, cancel)?;
    // Processes, too, take turns.
    let _claim = store.path().map(|path| Claim::wait_for(&beside(path, ".archiving"), cancel)).transpose()?;
    let info = store.synced_catalog(cancel)?.stash(stash)?.clone();
    let privacy = store.privacy().shared_as(folder);
    let id = archive_id(folder, privacy).map_err(|cause| Error::file(folder, cause))?;
    let key = files::real_path(folder)?.to_string_lossy().into_owned();
    // A folder that was moved keeps its place. One that was emptied starts again.
    let known = info.archives.values().find(|mark| mark.id == id).cloned();
    let mut mark = known.unwrap_or(ArchiveMark { id, ..ArchiveMark::default() });
    let save = |mark: &ArchiveMark| {
        store.change(
            Change::SaveArchive { stash: stash.into(), folder: key.clone(), mark: mark.clone() },
            cancel,
        )
    };
    save(&mark)?;
    let list = |mark: &ArchiveMark| {
        let begun = mark.begun.as_ref().map(|(_, name)| name.as_str());
        Archived::list(folder, stash, mark.aliases.last().unwrap_or(&info.id), begun)
    };
    let note_restore =
        |used, since| store.change(Change::NoteRestore { stash: stash.into(), used, since }, cancel);
    let mut archived = list(&mark)?;
    let unknown = archived.reach(mark.through, 0, cancel)?.unwrap_or_default();
    if let Some(lost) = archived.reach(mark.through, info.last_seq, cancel)? {
        note_restore(lost.last_seq, lost.first_time)?;
    }
    if !write {
        return Ok(0);
    }
    let (source, mut written) = (StashSource::new(store, stash), 0);
    let save_notes = || {
        let (stash, decoding, gaps) = (stash.into(), info.decoding.clone(), source.recording_gaps(cancel)?);
        let recorded_until = unknown.last_times.clone().into_iter().collect();
        StashNotes { stash, decoding, gaps, recorded_until }.save(folder, privacy, &info.id)
    };
    save_notes()?;
    save_confirmations(folder, privacy, stash, &info.id, store.confirmation_logs(stash, None, cancel)?)?;
    write_deleted_births(store, stash, &info.id, mark.through, folder, privacy, cancel)?;
    mark.found_through = mark.found_through.max(unknown.last_seq);
    let StashInfo { last_seq, skipped, .. } = store.catalog_without_sync(cancel)?.stash(stash)?.clone();
    while mark.through < last_seq {
        let after = skipped.past(mark.through);
        let through = mark.begun.as_ref().map_or(last_seq.min(after + PART_SEQS), |(through, _)| *through);
        let part = if after < mark.found_through {
            Part::compare(&source, &archived, after, through, cancel)?
        } else {
            Part::whole(after, through)
        };
        if let Some(first) = part.first {
            let name = mark.begun.take().map_or_else(|| part_name(&info, &mark, first), |(_, name)| name);
            mark.begun = Some((part.through, name.clone()));
            save(&mark)?;
            let range = Criteria { after: Some(after), through: Some(part.through), ..Criteria::default() };
            let files = folder.join(stash_folder(stash));
            written += write_part(&source, range, &part.archived, &files, privacy, &name, cancel)?;
        }
        (mark.through, mark.begun) = (part.through, None);
        if let Some((ours, theirs)) = part.clash {
            note_restore(0, theirs.time)?;
            save_notes()?;
            mark.aliases.push(alias(&info, ours));
            archived = list(&mark)?;
            mark.found_through = archived.reach(mark.through, 0, cancel)?.unwrap_or_default().last_seq;
        }
        save(&mark)?;
    }
    Ok(written)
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

/// The random part keeps the copies of one store from overwriting each other's files.
fn part_name(stash: &StashInfo, mark: &ArchiveMark, first: i64) -> String {
    let random = Uuid::new_v4().simple().to_string();
    format!("{:.12}-{first:012}-{random:.8}.parquet", mark.aliases.last().unwrap_or(&stash.id))
}

/// A later copy of this store comes to the same alias, and so finds what is archived under it.
fn alias(stash: &StashInfo, Fingerprint { seq, time, checksum }: Fingerprint) -> String {
    let name = format!("{}/{seq}/{time}/{checksum}", stash.id);
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).simple().to_string()
}

/// Stops holding retention back for an archive.
pub fn forget_archive(store: &Store, stash: &str, folder: &Path, cancel: &Cancel) -> Result<()> {
    let folder = files::real_path(folder).or_else(|_| std::path::absolute(folder))?;
    store
        .change(
            Change::ForgetArchive { stash: stash.into(), folder: folder.to_string_lossy().into() },
            cancel,
        )
        .map(drop)
}

/// Spark skips names that start with an underscore.
fn archive_id(folder: &Path, privacy: Privacy) -> std::io::Result<String> {
    let marker = folder.join(MARKER);
    if !marker.exists() {
        privacy.create_folders(folder)?;
        let new = folder.join(format!("_{}", Uuid::new_v4()));
        let mut new = tempfile::NamedTempFile::from_parts(
            privacy.create_file(&new)?,
            tempfile::TempPath::try_from_path(new)?,
        );
        std::io::Write::write_all(&mut new, Uuid::new_v4().to_string().as_bytes())?;
        new.as_file().sync_all()?;
        // Another recorder may have been first.
        new.persist_noclobber(&marker).ok();
        files::sync_folder_of(&marker)?;
    }
    fs::read_to_string(marker)
}

/// Those after `archived`, which the messages to come may need.
fn write_deleted_births(
    store: &Store,
    stash: &str,
    id: &str,
    archived: i64,
    folder: &Path,
    privacy: Privacy,
    cancel: &Cancel,
) -> Result<()> {
    let criteria = Criteria { after: Some(archived), without: vec!["stash".into()], ..Criteria::default() };
    let births = store.read(Read::Births { stash: stash.into(), criteria, only_deleted: true }, cancel)?;
    if births.is_empty() {
        return Ok(());
    }
    let file = new_file(
        &folder.join(stash_folder(stash)),
        privacy,
        &format!("_{id:.12}-{:012}{BIRTHS_SUFFIX}", archived + 1),
    )?;
    let mut writer = ParquetWriter::new(file.file()?, births.schema)?;
    births.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    file.commit()
}
