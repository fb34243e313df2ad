//! Writing what is new. A part is announced in the store, written, and then marked as done:
//! after a kill the same rows go to the same file names, so none is missing or doubled.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::archive::{BIRTHS_SUFFIX, StashNotes, save_confirmations, stash_folder};
use crate::archive_files::{new_file, write_part};
use crate::catalog::ArchiveMark;
use crate::change::Change;
use crate::locks::claim::{Claim, beside};
use crate::reading::Source;
use crate::selection::Criteria;
use crate::store::Store;
use crate::tables::Read;
use formats::ParquetWriter;
use model::cancel::{Cancel, POLL};
use model::error::{Error, Result};
use process::files;
use process::fork::PerProcess;

/// The most `seq` numbers in one part, which is what a kill can cost in repeated work.
const PART: i64 = 2_000_000;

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
    let info = store.catalog(cancel)?.stash(stash)?.clone();
    let id = archive_id(folder).map_err(|cause| Error::file(folder, cause))?;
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
    let (source, mut written) = (Source::Stash(store.clone(), stash.to_owned()), 0);
    save(&mark)?;
    if write {
        let notes = StashNotes {
            stash: stash.into(),
            decode: info.decode.clone(),
            gaps: source.recording_gaps(cancel)?,
        };
        notes.save(folder, &info.id)?;
        save_confirmations(folder, stash, &info.id, store.confirmation_logs(stash, None, cancel)?)?;
        write_deleted_births(store, stash, &info.id, mark.through, folder, cancel)?;
    }
    while write && mark.through < info.last_seq {
        let (through, name) = mark.begun.clone().unwrap_or_else(|| {
            // The random part keeps the copies of one store from overwriting each other's files.
            let random = uuid::Uuid::new_v4().simple().to_string();
            let name = format!("{:.12}-{:012}-{random:.8}.parquet", info.id, mark.through + 1);
            (info.last_seq.min(mark.through + PART), name)
        });
        mark.begun = Some((through, name.clone()));
        save(&mark)?;
        let part = Criteria { after: Some(mark.through), through: Some(through), ..Criteria::default() };
        written += write_part(&source, part, &folder.join(stash_folder(stash)), &name, cancel)?;
        (mark.through, mark.begun) = (through, None);
        save(&mark)?;
    }
    Ok(written)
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
fn archive_id(folder: &Path) -> std::io::Result<String> {
    let marker = folder.join("_mqttstash");
    if !marker.exists() {
        fs::create_dir_all(folder)?;
        let new = folder.join(format!("_{}", uuid::Uuid::new_v4()));
        let mut new = tempfile::NamedTempFile::from_parts(
            fs::File::create(&new)?,
            tempfile::TempPath::try_from_path(new)?,
        );
        std::io::Write::write_all(&mut new, uuid::Uuid::new_v4().to_string().as_bytes())?;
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
    cancel: &Cancel,
) -> Result<()> {
    let criteria = Criteria { after: Some(archived), without: vec!["stash".into()], ..Criteria::default() };
    let births = store.read(Read::Births { stash: stash.into(), criteria, only_deleted: true }, cancel)?;
    if births.is_empty() {
        return Ok(());
    }
    let file = new_file(
        &folder.join(stash_folder(stash)),
        &format!("_{id:.12}-{:012}{BIRTHS_SUFFIX}", archived + 1),
    )?;
    let mut writer = ParquetWriter::new(file.file()?, births.schema)?;
    births.batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    file.commit()
}
