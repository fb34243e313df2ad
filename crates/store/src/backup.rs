//! One consistent file, copied while the store is in use.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use model::cancel::Cancel;
use model::clock;
use model::error::{Error, Result, bail};
use process::files::{real_path, sync_all, sync_data, sync_folder_of};
use process::privacy::Privacy;

use crate::locks::claim::{self, Claim, beside};
use crate::moving::recover;
use crate::store::Store;
use crate::tables::Writer;
use crate::tables::engine::{Engine, OpenMode};
use journal::{BACKUP_ENDS, Event, EventKind};
use process::space::sparing_space;

const STEP: u64 = 16 << 20;

impl Store {
    /// Replaces `target` once the copy is whole. Returns its size.
    pub fn backup(&self, target: &Path, cancel: &Cancel) -> Result<u64> {
        let Some(store) = self.path() else {
            bail!(InvalidInput, "a Store in memory has no file to back up")
        };
        let target = real_path(target)?;
        check_target(store, &target)?;
        let _claim = Claim::take(&target, false, cancel)?;
        let folder = beside(&target, ".partial");
        let copy = folder.join("store");
        let back_up = |cancel: &Cancel| {
            let began = clock::now();
            let is_live = self.access.with_stable_files(cancel, &mut |wal_bytes| {
                fs::remove_dir_all(&folder).ok();
                Privacy::USER_ONLY.create_folder(&folder).map_err(|cause| Error::file(&folder, cause))?;
                sparing_space(&folder, "a copy", cancel, |cancel| copy_files(store, &copy, wal_bytes, cancel))
            })?;
            close_copy(&copy, began, is_live, cancel)?;
            let publish = || {
                let file = File::options().write(true).open(&copy)?;
                Privacy::of(store).impose(&file);
                sync_all(&file)?;
                fs::rename(&copy, &target)?;
                sync_folder_of(&target).and_then(|()| file.metadata())
            };
            publish().map(|written| written.len()).map_err(|cause| Error::file(&target, cause))
        };
        let outcome = self.while_open(cancel, back_up);
        fs::remove_dir_all(&folder).ok();
        outcome
    }
}

fn check_target(store: &Path, target: &Path) -> Result<()> {
    let own_files =
        ["", ".wal", ".lock", ".journal", ".live", ".tmp", ".index"].map(|suffix| beside(store, suffix));
    if own_files.iter().any(|own| target.starts_with(own)) {
        bail!(InvalidInput, "{} is part of the store itself; back up to another file", target.display());
    } else if target.metadata().is_ok_and(|found| !found.is_file()) {
        bail!(FileError, "{} is not a regular file; name the backup's file", target.display());
    } else if claim::holder(target).is_some() || beside(target, ".wal").exists() {
        bail!(StoreLocked, "{} is a store that is in use or was not closed", target.display());
    }
    Ok(())
}

/// Copies at most `most` bytes, and none that the file gains meanwhile.
pub fn copy_file(from: &Path, to: &Path, most: u64, cancel: &Cancel) -> Result<()> {
    let failed = |cause| Error::file(from, cause).context("cannot copy");
    let (source, mut copy) = (File::open(from).map_err(failed)?, File::create(to).map_err(failed)?);
    let mut source = (&source).take(most.min(source.metadata().map_err(failed)?.len()));
    while io::copy(&mut (&mut source).take(STEP), &mut copy).map_err(failed)? > 0 {
        // Unwritten pages would pile up, and a journal's sync on the same disk would wait for them all.
        sync_data(&copy).map_err(failed)?;
        cancel.check()?;
    }
    Ok(())
}

/// `wal_bytes` is `None` for a store without an owner. That may have been killed, so the journal is copied too.
fn copy_files(store: &Path, copy: &Path, wal_bytes: Option<u64>, cancel: &Cancel) -> Result<()> {
    copy_file(store, copy, u64::MAX, cancel)?;
    if beside(store, ".wal").exists() {
        copy_file(&beside(store, ".wal"), &beside(copy, ".wal"), wal_bytes.unwrap_or(u64::MAX), cancel)?;
    }
    let (journal, journal_copy) = (beside(store, ".journal"), beside(copy, ".journal"));
    if wal_bytes.is_none() && journal.exists() {
        fs::create_dir(&journal_copy)?;
        for segment in fs::read_dir(&journal)? {
            let name = segment?.file_name();
            copy_file(&journal.join(&name), &journal_copy.join(&name), u64::MAX, cancel)?;
        }
    }
    Ok(())
}

/// Makes the copy a closed store that knows it is a backup. If the original was live, its recording ends at `time`.
fn close_copy(copy: &Path, time: i64, is_live: bool, cancel: &Cancel) -> Result<()> {
    let engine = Engine::try_open(copy, OpenMode::Write)?.ok_or_else(|| claim::busy(copy))?;
    let mut writer = Writer::load(&engine)?;
    if is_live {
        writer.transact(&engine, |transaction| {
            let catalog = transaction.edit();
            (catalog.owner, catalog.journal) = (None, None);
            let ended = |name: &String| Event {
                time,
                connection: Some(name.clone()),
                kind: EventKind::Disconnected,
                detail: BACKUP_ENDS.into(),
                count: None,
            };
            let events: Vec<_> = catalog.alive.keys().map(ended).collect();
            transaction.add_events(&events)
        })?;
    }
    recover(&mut writer, &engine, copy, || cancel.check())?;
    let made = Event { time, connection: None, kind: EventKind::Backup, detail: String::new(), count: None };
    writer.transact(&engine, |transaction| transaction.add_events(&[made]))?;
    writer.checkpoint(&engine)
}
