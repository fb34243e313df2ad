//! Writing what is new. A part is announced in the store, written, and then marked as done:
//! after a kill the same rows go to the same file names, so none is missing or doubled.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use parking_lot::Mutex;

use crate::archive::{BIRTHS_SUFFIX, StashNotes, date_folder, stash_folder};
use crate::catalog::ArchiveMark;
use crate::change::Change;
use crate::locks::claim::{Claim, beside};
use crate::reading::Source;
use crate::selection::Criteria;
use crate::store::Store;
use crate::tables::Read;
use columns::SCHEMA;
use formats::ParquetWriter;
use model::cancel::{Cancel, POLL};
use model::clock::DAY;
use model::error::{Error, Result};
use process::files::{self, Replacement};
use process::fork::PerProcess;

/// The most `seq` numbers in one part, which is what a kill can cost in repeated work.
const PART: i64 = 2_000_000;
/// Each open file buffers rows, so a part that spans more dates is read several times.
const OPEN_DATES: usize = 8;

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

fn write_part(source: &Source, part: Criteria, folder: &Path, name: &str, cancel: &Cancel) -> Result<usize> {
    let (mut written, mut first_day) = (0, i64::MIN);
    // The folder's name holds the stash.
    let columns: Vec<_> = (1..SCHEMA.fields().len()).collect();
    loop {
        let mut files: BTreeMap<i64, (Replacement, ParquetWriter)> = BTreeMap::new();
        let mut postponed = i64::MAX;
        let since = Some(first_day).filter(|day| *day > i64::MIN).map(|day| day * DAY);
        source.scan(Criteria { since, ..part.clone() }, cancel, &mut |batch| {
            for (day, rows) in by_day(&batch.project(&columns)?)? {
                if day >= postponed {
                    continue;
                }
                let (_, writer) = match files.entry(day) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(place) => {
                        let file = new_file(&folder.join(date_folder(day * DAY)), name)?;
                        let writer = ParquetWriter::new(file.file()?, rows.schema())?;
                        place.insert((file, writer))
                    }
                };
                writer.write(&rows)?;
                if files.len() > OPEN_DATES {
                    postponed = files.pop_last().map_or(postponed, |(day, _)| day);
                }
            }
            Ok(true)
        })?;
        for (file, writer) in files.into_values() {
            written += writer.finish()?;
            file.commit()?;
        }
        match postponed {
            i64::MAX => return Ok(written),
            day => first_day = day,
        }
    }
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

fn new_file(folder: &Path, name: &str) -> Result<Replacement> {
    let prepare = || {
        fs::create_dir_all(folder)?;
        folder.ancestors().take(2).try_for_each(files::sync_folder_of)?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&format!(".{name}")) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    prepare().map_err(|cause| Error::file(folder, cause))?;
    Replacement::new(&folder.join(name), name)
}

fn by_day(batch: &RecordBatch) -> Result<Vec<(i64, RecordBatch)>> {
    let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
    let days: std::collections::BTreeSet<_> = times.iter().map(|time| time.div_euclid(DAY)).collect();
    let rows_of = |day| {
        let wanted: BooleanArray = times.iter().map(|time| Some(time.div_euclid(DAY) == day)).collect();
        Ok((day, arrow_select::filter::filter_record_batch(batch, &wanted)?))
    };
    days.into_iter().map(rows_of).collect()
}
