//! Writes a store's rows into a new file, as DuckDB never shrinks the one that it has.

use std::fs;
use std::path::{Path, PathBuf};

use duck::Query;
use model::cancel::Cancel;
use model::error::{Error, Result, bail};
use process::privacy::Privacy;
use process::scratch::SpillFolder;

use super::Writer;
use super::engine::{Engine, OpenMode, STORAGE_VERSION, attach};
use super::memory::open_limited;
use crate::catalog::Compacted;
use crate::locks::claim::{self, beside};
use crate::locks::identity::FileIdentity;
use crate::space::sparing_space;

fn work_folder(store: &Path) -> PathBuf {
    beside(store, ".compacting")
}

/// What a killed compaction has left.
pub fn remove_leftovers(store: &Path) {
    fs::remove_dir_all(work_folder(store)).ok();
}

/// The store must be closed, with nothing in DuckDB's log. It is replaced in one step, or not at all.
pub(super) fn rewrite(store: &Path, memory: usize, cancel: &Cancel) -> Result<()> {
    if beside(store, ".wal").metadata().is_ok_and(|log| log.len() > 0) {
        bail!(StoreError, "DuckDB could not write its log into {}", store.display());
    }
    let folder = work_folder(store);
    let new = folder.join("store");
    remove_leftovers(store);
    let outcome = Privacy::USER_ONLY
        .create_folder(&folder)
        .map_err(|cause| Error::file(&folder, cause))
        .and_then(|()| sparing_space(&folder, cancel, |cancel| copy_tables(store, &new, memory, cancel)))
        .and_then(|()| note_compaction(store, &new))
        .and_then(|()| replace(store, &new).map_err(|cause| Error::file(store, cause)));
    remove_leftovers(store);
    outcome
}

fn copy_tables(store: &Path, new: &Path, memory: usize, cancel: &Cancel) -> Result<()> {
    let spill = SpillFolder::at(beside(new, ".tmp"))?;
    let connection = open_limited(None, memory, Some(&spill), &[])?.connect()?;
    attach(&connection, store, "old", "READ_ONLY")?;
    attach(&connection, new, "new", &format!("STORAGE_VERSION '{STORAGE_VERSION}'"))?;
    // In two steps, because DuckDB 1.5 takes a whole copy for several statements.
    [
        "USE new",
        "COPY FROM DATABASE old TO new (SCHEMA)",
        "COPY FROM DATABASE old TO new (DATA)",
        "CHECKPOINT new",
    ]
    .iter()
    .try_for_each(|sql| connection.execute_until(&Query::new(*sql, []), cancel).map(drop))
}

/// Also proves that the new file opens.
fn note_compaction(store: &Path, new: &Path) -> Result<()> {
    let (old_file, file) = (FileIdentity::of(store)?, FileIdentity::of(new)?);
    let engine = Engine::try_open(new, OpenMode::Write)?.ok_or_else(|| claim::busy(new))?;
    let mut writer = Writer::load(&engine)?;
    writer.transact(&engine, |transaction| {
        let catalog = transaction.edit();
        catalog.compacted = Some(Compacted { file, stands_for: catalog.original_of(old_file) });
        catalog.vacuum.cleaned_up();
        Ok(())
    })?;
    writer.checkpoint(&engine)
}

fn replace(store: &Path, new: &Path) -> std::io::Result<()> {
    let file = fs::File::options().write(true).open(new)?;
    Privacy::of(store).impose(&file);
    file.sync_all()?;
    fs::rename(new, store)?;
    process::files::sync_folder_of(store)
}
