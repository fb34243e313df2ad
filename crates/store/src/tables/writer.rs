//! Transactions: messages, events and notes commit together.
//!
//! Notes are a key-value log in which the newest row wins, because DuckDB appends much faster than it updates.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use duck::Connection;
use model::clock;
use model::error::{Result, error};
use process::uptime;

use super::append::RunWidths;
use super::engine::{Engine, OpenMode};
use super::retention::{Kept, Size};
use super::unreleased::Checksums;
use super::{migration, parts, schema};
use crate::catalog::Catalog;
use crate::vacuum;

pub(super) const CATALOG: &str = "catalog";
/// Bytes of superseded notes that are always put up with.
const COMPACT_AFTER: usize = 128 << 10;

/// An empty value deletes a note.
pub type Notes = BTreeMap<String, String>;

fn size_of_notes(notes: &Notes) -> usize {
    notes.values().map(|value| value.len() + 64).sum()
}

pub struct Writer {
    connection: Connection,
    pub catalog: Arc<Catalog>,
    pub notes: Notes,
    /// The file is still in an earlier format, as it is opened only to read.
    pub is_outdated: bool,
    serial: i64,
    note_bytes: usize,
    /// Without the superseded ones, when the table was last read or compacted.
    current_note_bytes: usize,
    cache: Cache,
    /// The uptime at which the catalog's clock last saw the wall clock.
    observed_at: Option<i64>,
    pub has_changes_since_checkpoint: bool,
}

/// Running figures that are worked out again when lost.
#[derive(Default)]
pub struct Cache {
    /// For the stashes whose retention has asked.
    pub sizes: BTreeMap<String, Size>,
    /// For the stashes with `keep_latest`, by their ids.
    pub kept: BTreeMap<String, Kept>,
    /// The QoS 2 notes, parsed.
    pub unreleased: BTreeMap<String, Checksums>,
    pub widths: RunWidths,
    pub has_deleted: bool,
    /// The index file that is being written, and its stash.
    pub index_draft: Option<(String, index::FileEntry)>,
}

pub struct Transaction<'a> {
    pub(super) connection: &'a Connection,
    pub(super) cache: &'a mut Cache,
    pub(super) engine: &'a Engine,
    saved_notes: &'a Notes,
    catalog: Catalog,
    edited: bool,
    notes: Notes,
}

impl Writer {
    /// A file of an earlier format that is open for writing is migrated.
    pub fn load(engine: &Engine) -> Result<Self> {
        let connection = engine.connect()?;
        let (format, store_id) =
            schema::identify(&connection, engine.path.as_deref().unwrap_or(Path::new("memory")))?;
        let sql = "SELECT key, arg_max(value, serial), max(serial), sum(strlen(value) + 64)::BIGINT FROM notes GROUP BY key";
        let (mut notes, mut serial, mut note_bytes) = (BTreeMap::new(), 0, 0);
        for row in connection.execute(sql, [])?.rows() {
            notes.extend(row.text(0).zip(row.text(1)).map(|(key, value)| (key.to_owned(), value.to_owned())));
            serial = serial.max(row.integer(2).unwrap_or(0));
            note_bytes += row.integer(3).unwrap_or(0) as usize;
        }
        notes.retain(|_, value: &mut String| !value.is_empty());
        let saved = notes.get(CATALOG).map(|json| serde_json::from_str(json)).transpose();
        let saved = saved.map_err(|cause| error!(StoreError, "the store's catalog is damaged: {cause}"))?;
        let mut catalog = Catalog { store_id, ..saved.unwrap_or_default() };
        if engine.mode == OpenMode::Overlay {
            catalog.parts = migration::show_in_overlay(&connection, format, &catalog)?;
        }
        if engine.mode != OpenMode::Read {
            migration::complete_catalog(&connection, format, &mut catalog)?;
        }
        engine.allow_merges(catalog.vacuum.merges())?;
        let mut writer = Self {
            connection,
            catalog: Arc::new(catalog),
            current_note_bytes: size_of_notes(&notes),
            notes,
            is_outdated: format < schema::FORMAT && engine.mode != OpenMode::Write,
            serial,
            note_bytes,
            cache: Cache::default(),
            observed_at: None,
            has_changes_since_checkpoint: false,
        };
        if format < schema::FORMAT && engine.mode == OpenMode::Write {
            migration::make_room(&writer.connection, engine)?;
            writer.transact(engine, |transaction| migration::migrate(transaction, format))?;
        }
        engine.fit_memory(writer.catalog.sizes)?;
        Ok(writer)
    }

    /// Writes DuckDB's log into the main file.
    pub fn checkpoint(&mut self, engine: &Engine) -> Result<()> {
        engine.while_writing(|| self.connection.execute("CHECKPOINT", []))?;
        self.has_changes_since_checkpoint = false;
        Ok(())
    }

    /// Disconnects. What it returns holds for any file with the same rows, and would take a scan to work out again.
    pub fn into_sizes(self) -> BTreeMap<String, Size> {
        self.cache.sizes
    }

    pub fn with_sizes(mut self, sizes: BTreeMap<String, Size>) -> Self {
        self.cache.sizes = sizes;
        self
    }

    /// A short checkpoint, for a file that is about to be replaced.
    pub fn checkpoint_without_merging(&mut self, engine: &Engine) -> Result<()> {
        engine.allow_merges(0).and_then(|()| self.checkpoint(engine))
    }

    pub fn transact<T>(
        &mut self,
        engine: &Engine,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        engine.while_writing(|| {
            self.connection.repeat("BEGIN")?;
            // A panic, too, must not leave the transaction open.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.attempt(engine, work)));
            let outcome = outcome.unwrap_or_else(|_| {
                Err(error!(InternalError, "a transaction panicked, and was rolled back"))
            });
            if outcome.is_err() {
                self.connection.execute("ROLLBACK", []).ok();
                self.cache = Cache { widths: self.cache.widths, ..Cache::default() };
            }
            outcome
        })
    }

    /// Frees the space of deleted rows, if that is held back and worth it.
    pub fn clean_up(&mut self, engine: &Engine) -> Result<()> {
        if std::mem::take(&mut self.cache.has_deleted) && self.catalog.parts.len() > 1 {
            self.transact(engine, |transaction| {
                let has_dropped =
                    parts::drop_emptied(transaction.connection, &mut transaction.catalog.parts)?;
                transaction.edited |= has_dropped;
                Ok(())
            })?;
        }
        let file_bytes =
            engine.path.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |found| found.len());
        if self.catalog.vacuum.is_clean_up_due(file_bytes) && engine.may_checkpoint() {
            self.transact(engine, |transaction| {
                transaction.edit().vacuum.cleaned_up();
                Ok(())
            })?;
            engine.allow_merges(vacuum::ALL_MERGES)?;
            // A long query may be in the way. That costs only space, until the next clean-up.
            self.checkpoint(engine).ok();
            engine.allow_merges(self.catalog.vacuum.merges())?;
        }
        Ok(())
    }

    fn attempt<T>(&mut self, engine: &Engine, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let (mut catalog, now) = (Catalog::clone(&self.catalog), uptime::now());
        let edited = catalog.observe_clock(clock::now(), self.observed_at.map(|then| now - then));
        let mut transaction = Transaction {
            connection: &self.connection,
            cache: &mut self.cache,
            engine,
            saved_notes: &self.notes,
            catalog,
            edited,
            notes: BTreeMap::new(),
        };
        let value = work(&mut transaction)?;
        let Transaction { catalog, edited, mut notes, .. } = transaction;
        if edited {
            notes.insert(CATALOG.to_owned(), serde_json::to_string(&catalog)?);
        }
        if !notes.is_empty() {
            self.append_notes(&mut notes)?;
            self.has_changes_since_checkpoint = true;
        }
        self.connection.repeat("COMMIT")?;
        (self.catalog, self.observed_at) = (Arc::new(catalog), Some(now));
        for (key, value) in notes {
            drop(if value.is_empty() { self.notes.remove(&key) } else { self.notes.insert(key, value) });
        }
        Ok(value)
    }

    fn append_notes(&mut self, notes: &mut Notes) -> Result<()> {
        if self.note_bytes > COMPACT_AFTER + 2 * self.current_note_bytes {
            // Deleted rows would keep their space.
            self.connection.execute("CREATE OR REPLACE TABLE notes AS FROM notes LIMIT 0", [])?;
            *notes = self.notes.clone().into_iter().chain(std::mem::take(notes)).collect();
            (self.note_bytes, self.current_note_bytes) = (0, size_of_notes(notes));
        }
        self.serial += 1;
        self.note_bytes += size_of_notes(notes);
        let columns: [(_, ArrayRef); 3] = [
            ("serial", Arc::new(Int64Array::from_value(self.serial, notes.len()))),
            ("key", Arc::new(StringArray::from_iter_values(notes.keys()))),
            ("value", Arc::new(StringArray::from_iter_values(notes.values()))),
        ];
        self.connection.append("notes", &RecordBatch::try_from_iter(columns)?)
    }
}

impl Transaction<'_> {
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The catalog, to be saved with this transaction.
    pub fn edit(&mut self) -> &mut Catalog {
        self.edited = true;
        &mut self.catalog
    }

    pub fn saved_note(&self, key: &str) -> Option<&str> {
        self.saved_notes.get(key).map(String::as_str)
    }

    pub(super) fn saved_keys(&self) -> impl Iterator<Item = &String> {
        self.saved_notes.keys()
    }

    pub fn note(&mut self, key: String, value: String) {
        self.notes.insert(key, value);
    }
}
