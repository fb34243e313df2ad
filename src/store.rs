//! Stores and archives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ::store::Archiving;
use ::store::{Follower, ForwardMark, Gap, SkippedSeqs, StashInfo, StashSource, Store};
use archive::{Archive, ArchiveSource, StorageOptions};
use decode::FieldRule;
use model::cancel::Cancel;
use model::clock;
use model::error::Error;
use pyo3::prelude::*;
use pythonize::depythonize;

use crate::call::{Call, Counter};
use crate::error::Result;
use crate::handle::Handle;
use crate::import::{PyImportOptions, PyInput};
use crate::selection::PySelection;
use crate::service::Status;
use crate::source::{PyFollower, PySource, PyStream};
use crate::table::PyTable;

#[pyclass(frozen, name = "StashInfo", module = "mqttstash._native")]
pub struct PyStashInfo {
    #[pyo3(get)]
    description: Option<String>,
    #[pyo3(get)]
    last_seq: i64,
    /// In microseconds.
    #[pyo3(get)]
    max_age: Option<i64>,
    #[pyo3(get)]
    max_messages: Option<i64>,
    #[pyo3(get)]
    max_bytes: Option<i64>,
    #[pyo3(get)]
    keep_latest: bool,
    #[pyo3(get)]
    cursors: BTreeMap<String, i64>,
    /// How far each folder has the messages.
    #[pyo3(get)]
    archives: BTreeMap<String, i64>,
    /// Each one's position, and the messages that it has forwarded, had refused, skipped and found expired.
    #[pyo3(get)]
    forwards: BTreeMap<String, (i64, u64, u64, u64, u64)>,
    /// Each topic filter, with its decoder's name.
    #[pyo3(get)]
    decode: Vec<(String, &'static str)>,
    fields: Vec<FieldRule>,
    #[pyo3(get)]
    index_lag: i64,
    #[pyo3(get)]
    index_bytes: u64,
    skipped: SkippedSeqs,
}

#[pymethods]
impl PyStashInfo {
    /// As plain data, in the form in which they are set.
    #[getter]
    fn fields<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        Ok(pythonize::pythonize(py, &self.fields)?)
    }

    /// How many messages were stored after `seq`.
    fn count_after(&self, seq: i64) -> i64 {
        self.skipped.used_between(seq, self.last_seq)
    }
}

impl From<&StashInfo> for PyStashInfo {
    fn from(stash: &StashInfo) -> Self {
        let counts =
            |mark: &ForwardMark| (mark.through, mark.forwarded, mark.refused, mark.skipped, mark.expired);
        Self {
            description: stash.description.clone(),
            last_seq: stash.last_seq,
            max_age: stash.max_age,
            max_messages: stash.max_messages,
            max_bytes: stash.max_bytes,
            keep_latest: stash.keep_latest,
            cursors: stash.cursors.clone(),
            archives: stash.archives.iter().map(|(folder, mark)| (folder.clone(), mark.through)).collect(),
            forwards: stash.forwards.iter().map(|(name, mark)| (name.clone(), counts(mark))).collect(),
            decode: stash
                .decoding
                .decode
                .iter()
                .map(|rule| (rule.filter.clone(), rule.decoder.name()))
                .collect(),
            fields: stash.decoding.fields.clone(),
            index_lag: stash.index_lag(),
            index_bytes: stash.index.0.iter().map(|entry| entry.bytes).sum(),
            skipped: stash.skipped.clone(),
        }
    }
}

#[pyclass(frozen, name = "Store", module = "mqttstash._native")]
pub struct PyStore {
    store: Handle<Store>,
    #[pyo3(get)]
    path: Option<PathBuf>,
}

impl PyStore {
    pub fn get(&self) -> Result<Arc<Store>, Error> {
        self.store.get()
    }

    fn call<T>(
        &self,
        work: impl FnOnce(&Arc<Store>, &Cancel) -> Result<T, Error> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let store = self.get()?;
        Ok(Call::blocking(move |cancel| work(&store, cancel)))
    }

    /// A call whose outcome depends on which messages are stored.
    fn read<T>(
        &self,
        work: impl FnOnce(&Arc<Store>, &Cancel) -> Result<T, Error> + Send + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        self.call(work).map(Call::after_own_publishes)
    }
}

#[pymethods]
impl PyStore {
    #[staticmethod]
    fn open(
        path: Option<PathBuf>,
        read_only: bool,
        admit_group: bool,
        storage_options: StorageOptions,
    ) -> Call {
        Call::blocking(move |cancel| {
            let store = Store::open(path.as_deref(), read_only, admit_group, cancel)?
                .with_storage_options(storage_options);
            Ok(Self { path: store.path().map(Into::into), store: Handle::new(store) })
        })
    }

    fn source(&self, stash: String) -> Result<PySource> {
        Ok(PySource::new(StashSource::new(&self.get()?, &stash)))
    }

    fn stash_names(&self) -> Result<Call> {
        self.call(|store, cancel| Ok(store.catalog(cancel)?.stashes.keys().cloned().collect::<Vec<_>>()))
    }

    fn stash(&self, name: String) -> Result<Call> {
        self.read(move |store, cancel| store.catalog_for(&name, cancel)?.stash(&name).map(PyStashInfo::from))
    }

    fn define_stash(&self, name: String, settings: &Bound<PyAny>) -> Result<Call> {
        let settings = depythonize(settings)?;
        self.call(move |store, cancel| store.define_stash(&name, &settings, cancel))
    }

    fn drop_stash(&self, name: String) -> Result<Call> {
        self.call(move |store, cancel| store.drop_stash(&name, cancel))
    }

    fn overview(&self) -> Result<Call> {
        self.read(|store, cancel| store.overview(cancel).map(PyTable::from))
    }

    fn sql(&self, sql: String, params: &Bound<PyAny>) -> Result<Call> {
        let params = depythonize(params)?;
        self.read(move |store, cancel| store.sql(sql, params, cancel).map(PyTable::from))
    }

    fn stream_sql(&self, sql: String) -> Result<PyStream> {
        let store = self.get()?;
        PyStream::of(move |cancel, on_rows| store.stream_sql(sql, Vec::new(), cancel, on_rows))
    }

    /// Each gap as its connection, start, end, cause, and whether the session was kept.
    fn gaps(&self, since: Option<i64>, until: Option<i64>, connection: Option<String>) -> Result<Call> {
        let fields = |Gap { connection, start, end, cause, kept }| (connection, start, end, cause, kept);
        self.call(move |store, cancel| {
            Ok(store.gaps(since, until, connection, cancel)?.into_iter().map(fields).collect::<Vec<_>>())
        })
    }

    fn origins(&self) -> Result<Call> {
        self.read(|store, cancel| store.origins(cancel).map(Vec::from_iter))
    }

    /// The first matching rows, which may be none, and the `seq` after which it looked.
    fn wait_for(&self, stash: String, selection: &PySelection, timeout: f64) -> Result<Call> {
        let selection = selection.0.clone();
        self.read(move |store, cancel| {
            let (table, after) =
                Follower::first(store.clone(), stash, &selection, clock::seconds(timeout), cancel)?;
            Ok((PyTable::from(table), after))
        })
    }

    /// The newest first.
    fn last_arrivals(&self, stash: String, after: i64, limit: usize) -> Result<Call> {
        self.call(move |store, cancel| {
            Follower::last_arrivals(store, stash, after, limit, cancel).map(PyTable::from)
        })
    }

    fn follow(&self, stash: String, selection: &PySelection, cursor: Option<String>) -> Result<Call> {
        let selection = selection.0.clone();
        self.call(move |store, _| {
            Ok(PyFollower(Handle::new(Follower::new(store.clone(), stash, &selection, cursor)?.into())))
        })
    }

    fn drop_cursor(&self, stash: String, name: String) -> Result<Call> {
        self.call(move |store, cancel| store.move_cursor(&stash, &name, None, cancel))
    }

    fn delete(&self, stash: String, selection: &PySelection, all: bool) -> Result<Call> {
        let selection = selection.0.clone();
        self.read(move |store, cancel| store.delete(&stash, &selection, all, cancel))
    }

    /// Returns the number of messages, the format, and the lines that were left out as truncated.
    fn import_into(
        &self,
        stash: String,
        input: &PyInput,
        options: &PyImportOptions,
        counter: &Counter,
    ) -> Result<Call> {
        let (input, options, counter) = (input.take()?, options.0.clone(), counter.0.clone());
        self.call(move |store, cancel| {
            let report = store.import(&stash, input, &options, &counter, cancel)?;
            Ok((
                report.messages,
                report.format.map(formats::Format::as_str),
                report.truncated,
                report.existing,
            ))
        })
    }

    fn index(&self, stash: String, counter: &Counter) -> Result<Call> {
        let counter = counter.0.clone();
        self.read(move |store, cancel| store.index(&stash, &counter, cancel))
    }

    /// `max_age` is in microseconds, and `upkeep` in seconds.
    fn archive(
        &self,
        stash: String,
        location: PathBuf,
        storage_options: Option<StorageOptions>,
        max_age: Option<i64>,
        upkeep: Option<f64>,
    ) -> Result<Call> {
        let how = Archiving { location, storage_options, max_age, upkeep: upkeep.map(clock::seconds) };
        self.read(move |store, cancel| store.archive(&stash, &how, cancel))
    }

    fn register_archive(&self, stash: String, location: PathBuf) -> Result<Call> {
        let how = Archiving { location, storage_options: None, max_age: None, upkeep: None };
        self.call(move |store, cancel| store.register_archive(&stash, &how, cancel))
    }

    fn forget_archive(&self, stash: String, location: PathBuf) -> Result<Call> {
        self.call(move |store, cancel| store.forget_archive(&stash, &location, cancel))
    }

    fn forget_forward(&self, stash: String, name: String) -> Result<Call> {
        self.call(move |store, cancel| store.forget_forward(&stash, &name, cancel))
    }

    /// Holds retention back for a forward that is yet to start.
    fn register_forward(&self, stash: String, name: String, after: i64) -> Result<Call> {
        self.call(move |store, cancel| store.begin_forward(&stash, &name, after, cancel).map(drop))
    }

    fn backup(&self, target: PathBuf) -> Result<Call> {
        self.read(move |store, cancel| store.backup(&target, cancel))
    }

    fn compact(&self) -> Result<Call> {
        self.call(|store, cancel| store.compact(cancel))
    }

    fn status(&self, catches_up: bool) -> Result<Call> {
        self.call(move |store, cancel| store.status(catches_up, cancel).map(Status::from))
    }

    fn notes(&self, prefix: String) -> Result<Call> {
        self.call(move |store, cancel| store.notes(prefix, cancel))
    }

    fn save_notes(&self, notes: BTreeMap<String, String>) -> Result<Call> {
        self.call(move |store, cancel| store.save_notes(notes, cancel))
    }

    fn close(&self) -> Result<Call> {
        self.call(|store, _| store.close())
    }
}

#[pyclass(frozen, name = "Archive", module = "mqttstash._native")]
pub struct PyArchive(Handle<Arc<Archive>>);

#[pymethods]
impl PyArchive {
    #[staticmethod]
    fn open(location: PathBuf, storage_options: StorageOptions) -> Call {
        Call::blocking(move |cancel| {
            Ok(Self(Handle::new(Archive::open(&location, storage_options, cancel)?)))
        })
    }

    fn stashes(&self) -> Result<Call> {
        let archive = self.0.get()?;
        Ok(Call::blocking(move |cancel| archive.stashes(cancel)))
    }

    fn source(&self, stash: Option<String>) -> Result<PySource> {
        Ok(PySource::new(Arc::new(ArchiveSource::new(&*self.0.get()?, stash))))
    }

    fn sql(&self, stash: Option<String>, sql: String, params: &Bound<PyAny>) -> Result<Call> {
        let (source, params) =
            (ArchiveSource::new(&*self.0.get()?, stash), depythonize::<Vec<duck::Param>>(params)?);
        Ok(Call::blocking(move |cancel| source.sql(&sql, &params, cancel).map(PyTable::from)))
    }

    fn stream_sql(&self, sql: String) -> Result<PyStream> {
        let source = ArchiveSource::new(&*self.0.get()?, None);
        PyStream::of(move |cancel, on_rows| source.stream_sql(&sql, &[], cancel, on_rows))
    }

    /// As it is saved and shown. It fails if it has a secret.
    #[staticmethod]
    fn url(given: PathBuf) -> Result<String> {
        Ok(archive::Location::parse(&given)?.to_string())
    }

    /// By this process, from all buckets.
    #[staticmethod]
    fn downloaded_bytes() -> u64 {
        archive::downloaded_bytes()
    }
}
