//! Transactions: messages, events and notes commit together.
//!
//! Notes are a key-value log in which the newest row wins, because DuckDB appends much faster than it updates.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::engine::Engine;
use super::retention::Size;
use super::unreleased::Checksums;
use super::{Event, EventKind, schema, select};
use crate::catalog::Catalog;
use crate::selection::Criteria;
use crate::vacuum;
use columns::SCHEMA;
use duck::{CHUNK_ROWS, Connection, Query};
use model::cancel::Cancel;
use model::error::{Kind, Result, error};

const CATALOG: &str = "catalog";
/// Bytes of notes after which the superseded ones are cleared out.
const COMPACT_AFTER: usize = 1 << 20;

/// How often the store notes that its connections are up, which bounds how well a kill can be dated.
pub const HEARTBEAT: Duration = Duration::from_secs(5);

pub struct Writer {
    connection: Connection,
    pub catalog: Arc<Catalog>,
    pub notes: BTreeMap<String, String>,
    serial: i64,
    note_bytes: usize,
    cache: Cache,
}

/// Running figures that are worked out again when lost.
#[derive(Default)]
pub struct Cache {
    /// For the stashes whose retention has asked.
    pub sizes: BTreeMap<String, Size>,
    /// The QoS 2 notes, parsed.
    pub unreleased: BTreeMap<String, Checksums>,
    /// Bytes in the last and the current run of `CHUNK_ROWS` rows, and the rows in the current one.
    window: (usize, usize, usize),
}

pub struct Transaction<'a> {
    pub(super) connection: &'a Connection,
    pub(super) cache: &'a mut Cache,
    engine: &'a Engine,
    saved_notes: &'a BTreeMap<String, String>,
    catalog: Catalog,
    edited: bool,
    notes: BTreeMap<String, String>,
}

impl Writer {
    pub fn checkpoint(&self) -> Result<()> {
        self.connection.execute("CHECKPOINT", []).map(drop)
    }

    pub fn load(engine: &Engine) -> Result<Self> {
        let connection = engine.connect()?;
        let store_id = schema::identify(&connection, engine.path.as_deref().unwrap_or(Path::new("memory")))?;
        let sql = "SELECT key, arg_max(value, serial), max(serial), sum(strlen(value) + 64)::BIGINT FROM notes GROUP BY key";
        let (mut notes, mut serial, mut note_bytes) = (BTreeMap::new(), 0, 0);
        for row in connection.execute(sql, [])?.rows() {
            notes.extend(row.text(0).zip(row.text(1)).map(|(key, value)| (key.to_owned(), value.to_owned())));
            serial = serial.max(row.integer(2).unwrap_or(0));
            note_bytes += row.integer(3).unwrap_or(0) as usize;
        }
        let saved = notes.get(CATALOG).map(|json| serde_json::from_str(json)).transpose();
        let saved = saved.map_err(|cause| error!(StoreError, "the store's catalog is damaged: {cause}"))?;
        let mut catalog = Catalog { store_id, ..saved.unwrap_or_default() };
        engine.fit_memory(catalog.widest)?;
        engine.allow_merges(catalog.vacuum.merges())?;
        if catalog.owner.take().is_some() {
            recover(&connection, &mut catalog)?;
        }
        Ok(Self {
            connection,
            catalog: Arc::new(catalog),
            notes,
            serial,
            note_bytes,
            cache: Cache::default(),
        })
    }

    pub fn transact<T>(
        &mut self,
        engine: &Engine,
        work: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.connection.repeat("BEGIN")?;
        // A panic, too, must not leave the transaction open.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.attempt(engine, work)));
        let outcome = outcome
            .unwrap_or_else(|_| Err(error!(InternalError, "a transaction panicked, and was rolled back")));
        if outcome.is_err() {
            self.connection.execute("ROLLBACK", []).ok();
            self.cache = Cache { window: self.cache.window, ..Cache::default() };
        }
        outcome
    }

    /// Frees the space of deleted rows, if that is held back and worth it.
    pub fn clean_up(&mut self, engine: &Engine) -> Result<()> {
        let file_bytes =
            engine.path.as_ref().and_then(|path| path.metadata().ok()).map_or(0, |found| found.len());
        if self.catalog.vacuum.is_clean_up_due(file_bytes) {
            self.transact(engine, |transaction| {
                transaction.edit().vacuum.cleaned_up();
                Ok(())
            })?;
            engine.allow_merges(vacuum::ALL_MERGES)?;
            // A long query may be in the way. That costs only space, until the next clean-up.
            self.checkpoint().ok();
            engine.allow_merges(self.catalog.vacuum.merges())?;
        }
        Ok(())
    }

    fn attempt<T>(&mut self, engine: &Engine, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        let mut transaction = Transaction {
            connection: &self.connection,
            cache: &mut self.cache,
            engine,
            saved_notes: &self.notes,
            catalog: Catalog::clone(&self.catalog),
            edited: false,
            notes: BTreeMap::new(),
        };
        let value = work(&mut transaction)?;
        let Transaction { catalog, edited, mut notes, .. } = transaction;
        if edited {
            notes.insert(CATALOG.to_owned(), serde_json::to_string(&catalog)?);
        }
        if !notes.is_empty() {
            self.append_notes(&mut notes)?;
        }
        self.connection.repeat("COMMIT")?;
        self.catalog = Arc::new(catalog);
        self.notes.extend(notes);
        Ok(value)
    }

    fn append_notes(&mut self, notes: &mut BTreeMap<String, String>) -> Result<()> {
        if self.note_bytes > COMPACT_AFTER {
            self.connection.execute("DELETE FROM notes", [])?;
            *notes = self.notes.clone().into_iter().chain(std::mem::take(notes)).collect();
            self.note_bytes = 0;
        }
        self.serial += 1;
        self.note_bytes += notes.values().map(|value| value.len() + 64).sum::<usize>();
        let columns: [(_, ArrayRef); 3] = [
            ("serial", Arc::new(Int64Array::from_value(self.serial, notes.len()))),
            ("key", Arc::new(StringArray::from_iter_values(notes.keys()))),
            ("value", Arc::new(StringArray::from_iter_values(notes.values()))),
        ];
        self.connection.append("notes", &RecordBatch::try_from_iter(columns)?)
    }
}

/// Catches up with the rows that a killed owner committed after it last saved the catalog.
fn recover(connection: &Connection, catalog: &mut Catalog) -> Result<()> {
    for row in connection.execute("SELECT stash, max(seq) FROM messages GROUP BY stash", [])?.rows() {
        if let Some(stash) = row.text(0).and_then(|name| catalog.stashes.get_mut(name)) {
            stash.last_seq = stash.last_seq.max(row.integer(1).unwrap_or(0));
        }
    }
    for (name, alive) in &mut catalog.alive {
        let sql = "SELECT epoch_us(max(time)) FROM messages WHERE connection = $1 AND time BETWEEN $2 AND $3";
        let span = [*alive, *alive + HEARTBEAT.as_micros() as i64].map(duck::Param::Time);
        let params: Vec<_> = [name.as_str().into()].into_iter().chain(span).collect();
        *alive = connection.execute(sql, params)?.integer().unwrap_or(*alive);
    }
    Ok(())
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

    pub fn note(&mut self, key: String, value: String) {
        self.notes.insert(key, value);
    }

    /// Numbers and appends `rows`, which have the columns of `messages` from `time` on.
    /// `runs` says how many rows in turn go to which stash.
    pub fn append<'n>(
        &mut self,
        runs: impl Iterator<Item = (&'n str, usize)>,
        rows: &RecordBatch,
    ) -> Result<()> {
        let mut names =
            arrow_array::builder::StringBuilder::with_capacity(rows.num_rows(), rows.num_rows() * 8);
        let mut seqs = Vec::with_capacity(rows.num_rows());
        let mut sizes = columns::content_sizes(rows);
        let (mut largest, mut widest) = (0, 0);
        for (name, count) in runs {
            let stash = match self.catalog.stashes.get_mut(name) {
                Some(stash) => stash,
                None => self.catalog.stash_mut(name)?,
            };
            names.append_value_n(name, count);
            seqs.extend(stash.last_seq + 1..=stash.last_seq + count as i64);
            stash.last_seq += count as i64;
            let mut bytes = 0;
            for size in sizes.by_ref().take(count) {
                let (last, current, filled) = self.cache.window;
                self.cache.window =
                    if filled < CHUNK_ROWS { (last, current + size, filled + 1) } else { (current, size, 1) };
                (bytes, largest, widest) =
                    (bytes + size, largest.max(size), widest.max(last + current + size));
            }
            if let Some(size) = self.cache.sizes.get_mut(name) {
                *size = Size { messages: size.messages + count as i64, bytes: size.bytes + bytes as i64 };
            }
        }
        self.fit_to(rows.num_rows(), largest, widest)?;
        let mut all: Vec<ArrayRef> = vec![Arc::new(names.finish()), Arc::new(Int64Array::from(seqs))];
        all.extend_from_slice(rows.columns());
        self.connection.append("messages", &RecordBatch::try_new(SCHEMA.clone(), all)?)
    }

    /// Tunes DuckDB to the size of the rows that are about to be appended.
    fn fit_to(&mut self, rows: usize, largest: usize, widest: usize) -> Result<()> {
        let catalog = &mut self.catalog;
        let before = (catalog.largest, catalog.widest, catalog.vacuum.merges());
        // Rounded up, so that the catalog is rarely saved for this.
        catalog.largest = catalog.largest.max(largest.next_power_of_two());
        catalog.widest = catalog.widest.max(widest.next_power_of_two());
        catalog.vacuum.appended(rows, widest);
        self.edited |= before != (catalog.largest, catalog.widest, catalog.vacuum.merges());
        self.engine.fit_memory(catalog.widest)?;
        self.engine.allow_merges(catalog.vacuum.merges())
    }

    /// Deletes the rows of `stash` that meet `condition`, and says how many.
    pub(super) fn delete(&mut self, stash: &str, condition: &Query, cancel: &Cancel) -> Result<i64> {
        // `last_seq` can no longer be recovered from the rows.
        self.edit();
        self.cache.sizes.remove(stash);
        let query =
            Query::new(format!("DELETE FROM messages WHERE {}", condition.sql), condition.params.clone());
        Ok(self.connection.execute_until(&query, cancel)?.integer().unwrap_or(0))
    }

    /// Deletes at a user's request. Without criteria, that is the whole stash.
    pub fn delete_selected(
        &mut self,
        stash: &str,
        criteria: Option<&Criteria>,
        cancel: &Cancel,
    ) -> Result<i64> {
        let mut condition = Query::new("stash = $1", [stash.into()]);
        if let Some(criteria) = criteria {
            let selected = select::from_stash(criteria, stash, &mut condition);
            condition.sql = format!("stash = $1 AND seq IN (SELECT seq FROM ({selected}))");
        }
        let count = self.delete(stash, &condition, cancel)?;
        self.catalog.vacuum.wasted(count as u64 * self.catalog.largest as u64);
        Ok(count)
    }

    pub fn add_events(&mut self, events: &[Event]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        for event in events {
            match event.kind {
                EventKind::Connected | EventKind::Resumed => {
                    self.edit().alive.insert(event.connection.clone(), event.time)
                }
                EventKind::Disconnected | EventKind::Killed => self.edit().alive.remove(&event.connection),
                _ => None,
            };
        }
        let appended = self.connection.append("events", &Event::to_rows(events)?);
        appended.map_err(|error| error.with_kind(Kind::StoreError))
    }
}
