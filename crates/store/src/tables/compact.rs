//! Writes a store's rows into a new file, as DuckDB never shrinks the one that it has.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use duck::{Connection, Query};
use model::cancel::Cancel;
use model::error::{Error, Result, bail, quoted};
use process::privacy::Privacy;
use process::scratch::SpillFolder;

use super::Writer;
use super::engine::{Engine, OpenMode, STORAGE_VERSION, attach};
use crate::catalog::{Catalog, Compacted};
use crate::locks::claim::{self, beside};
use crate::locks::identity::FileIdentity;
use process::space::sparing_space;
use query::database::open_limited;

fn work_folder(store: &Path) -> PathBuf {
    beside(store, ".compacting")
}

/// What a killed compaction has left.
pub fn remove_leftovers(store: &Path) {
    fs::remove_dir_all(work_folder(store)).ok();
}

/// A new file in a folder of its own, which is removed when this is dropped.
pub struct Compaction {
    store: PathBuf,
    new: PathBuf,
}

/// A database of its own, which reads the old file as of its last checkpoint.
pub struct Copier<'a> {
    compaction: &'a Compaction,
    connection: Connection,
    _spill: SpillFolder,
}

/// The new file, open to take what the journal has had since.
pub struct CompactCopy {
    pub writer: Writer,
    pub engine: Engine,
    new: PathBuf,
}

impl Compaction {
    pub fn begin(store: &Path) -> Result<Self> {
        let folder = work_folder(store);
        remove_leftovers(store);
        Privacy::USER_ONLY.create_folder(&folder).map_err(|cause| Error::file(&folder, cause))?;
        Ok(Self { store: store.into(), new: folder.join("store") })
    }

    pub fn copier(&self, engine: &Engine) -> Result<Copier<'_>> {
        let spill = SpillFolder::at(beside(&self.new, ".tmp"))?;
        let connection = open_limited(None, engine.memory_for_compacting(), Some(&spill), &[])?.connect()?;
        Ok(Copier { compaction: self, connection, _spill: spill })
    }

    pub fn open(&self) -> Result<CompactCopy> {
        let engine = Engine::try_open(&self.new, OpenMode::Write)?.ok_or_else(|| claim::busy(&self.new))?;
        Ok(CompactCopy { writer: Writer::load(&engine)?, engine, new: self.new.clone() })
    }

    /// Both files must be closed. The store is replaced in one step, or not at all.
    pub fn replace(&self) -> Result<()> {
        let replace = || {
            let file = File::options().write(true).open(&self.new)?;
            Privacy::of(&self.store).impose(&file);
            process::files::sync_all(&file)?;
            fs::rename(&self.new, &self.store)?;
            process::files::sync_folder_of(&self.store)
        };
        replace().map_err(|cause| Error::file(&self.store, cause))
    }
}

impl Drop for Compaction {
    fn drop(&mut self) {
        remove_leftovers(&self.store);
    }
}

impl Copier<'_> {
    /// DuckDB's log must be empty, and no checkpoint may follow until `copy` has ended.
    pub fn attach(&self, engine: &Engine) -> Result<()> {
        let store = &self.compaction.store;
        if engine.wal_bytes() > 0 {
            bail!(StoreError, "DuckDB could not write its log into {}", store.display());
        }
        engine.admit_reader(|| attach(&self.connection, store, "old", "READ_ONLY"))
    }

    /// For a file that cannot be read while it is in use. `duplicate` copies it to a path.
    pub fn attach_duplicate(
        &self,
        cancel: &Cancel,
        duplicate: impl FnOnce(&Path, &Cancel) -> Result<()>,
    ) -> Result<()> {
        let folder = work_folder(&self.compaction.store);
        sparing_space(&folder, "a copy", cancel, |cancel| duplicate(&folder.join("old"), cancel))?;
        attach(&self.connection, &folder.join("old"), "old", "READ_ONLY")
    }

    pub fn copy(self, cancel: &Cancel) -> Result<()> {
        let Compaction { store, new } = self.compaction;
        attach(&self.connection, new, "new", &format!("STORAGE_VERSION '{STORAGE_VERSION}'"))?;
        // In two steps, because DuckDB 1.5 takes a whole copy for several statements.
        let steps = [
            "USE new",
            "COPY FROM DATABASE old TO new (SCHEMA)",
            "COPY FROM DATABASE old TO new (DATA)",
            "CHECKPOINT new",
        ];
        sparing_space(&work_folder(store), "a copy", cancel, |cancel| {
            steps
                .iter()
                .try_for_each(|sql| self.connection.execute_until(&Query::new(*sql, []), cancel).map(drop))
        })
    }
}

impl CompactCopy {
    /// Takes over what changed in the old file other than by the journal, such as cursors and settings, and closes.
    /// Both must have the journal up to the same place.
    pub fn finish(mut self, old: &Writer, old_engine: &Engine) -> Result<()> {
        for (name, stash) in &old.catalog.stashes {
            if self.writer.catalog.stashes.get(name).map_or(0, |copied| copied.last_seq) != stash.last_seq {
                bail!(
                    StoreError,
                    "the copy of {} differs from the stash, so the store was left as it is",
                    quoted(name)
                );
            }
        }
        let deleted =
            Vec::from_iter(self.writer.notes.keys().filter(|key| !old.notes.contains_key(*key)).cloned());
        let stands_for = old.catalog.original_of(old_engine.file_identity());
        let compacted = Some(Compacted { file: FileIdentity::of(&self.new)?, stands_for });
        self.writer.transact(&self.engine, |transaction| {
            deleted.iter().for_each(|key| transaction.note(key.clone(), String::new()));
            old.notes.iter().for_each(|(key, value)| transaction.note(key.clone(), value.clone()));
            let catalog = transaction.edit();
            *catalog = Catalog {
                parts: std::mem::take(&mut catalog.parts),
                compacted,
                ..Catalog::clone(&old.catalog)
            };
            catalog.vacuum.cleaned_up();
            Ok(())
        })?;
        self.writer.checkpoint_without_merging(&self.engine)
    }
}
