//! Reading from a stash or an archive.

use std::path::PathBuf;

use ::store::{Follower, MessageSet, Pinned, Source, Summary};
use columns::Table;
use formats::Format;
use model::cancel::{Cancel, CancelOnDrop};
use model::clock;
use model::error::Error;
use process::runtime::spawn_thread;
use pyo3::prelude::*;
use tokio::sync::mpsc;

use crate::call::{Call, Counter};
use crate::error::Result;
use crate::handle::Handle;
use crate::selection::PySelection;
use crate::table::PyTable;

/// The rows and bytes that a stream hands to Python at once.
const BATCH_ROWS: usize = 1 << 16;
const BATCH_BYTES: usize = 8 << 20;

#[pyclass(frozen, name = "Source", module = "mqttstash._native")]
pub struct PySource(pub Handle<Source>);

impl PySource {
    fn summarize(&self, selection: &PySelection, summary: Summary) -> Result<Call> {
        let (source, selection) = (self.0.get()?, selection.0.clone());
        Ok(Call::blocking(move |cancel| source.summarize(&selection, summary, cancel).map(PyTable::from)))
    }
}

#[pymethods]
impl PySource {
    fn read(&self, selection: &PySelection) -> Result<Call> {
        let (source, selection) = (self.0.get()?, selection.0.clone());
        Ok(Call::blocking(move |cancel| source.read(&selection, cancel).map(PyTable::from)))
    }

    fn count(&self, selection: &PySelection) -> Result<Call> {
        let (source, selection) = (self.0.get()?, selection.0.clone());
        Ok(Call::blocking(move |cancel| {
            Ok(source.summarize(&selection, Summary::Count, cancel)?.integer().unwrap_or(0))
        }))
    }

    fn topics(&self, selection: &PySelection) -> Result<Call> {
        self.summarize(selection, Summary::Topics)
    }

    fn topic_spans(&self, selection: &PySelection) -> Result<Call> {
        self.summarize(selection, Summary::TopicSpans)
    }

    fn rate(&self, selection: &PySelection, start: i64, width: i64) -> Result<Call> {
        self.summarize(selection, Summary::Rate { start, width })
    }

    fn extremes(&self, selection: &PySelection, field: String, start: i64, width: i64) -> Result<Call> {
        self.summarize(selection, Summary::Extremes { field, start, width })
    }

    /// Fixes the selection's times and its end.
    fn pin(&self, selection: &PySelection) -> Result<Call> {
        let (source, selection) = (Source::clone(&*self.0.get()?), selection.0.clone());
        Ok(Call::blocking(move |cancel| {
            let pinned = Box::new(Pinned::new(source, &selection, cancel)?);
            Ok(PyMessageSet(Handle::new(MessageSet::Selected(pinned))))
        }))
    }
}

#[pyclass(frozen, name = "MessageSet", module = "mqttstash._native")]
pub struct PyMessageSet(pub Handle<MessageSet>);

#[pymethods]
impl PyMessageSet {
    #[new]
    fn new(table: &PyTable) -> Self {
        Self(Handle::new(MessageSet::InMemory(table.rows.clone())))
    }

    #[pyo3(signature = (*, denied_too=true, limit=None))]
    fn count(&self, denied_too: bool, limit: Option<usize>) -> Result<Call> {
        let messages = self.0.get()?;
        Ok(Call::blocking(move |cancel| messages.count(denied_too, limit, cancel)))
    }

    fn retained_before(&self) -> Result<Option<Self>> {
        Ok(self.0.get()?.retained_before().map(|messages| Self(Handle::new(messages))))
    }

    fn export(&self, path: PathBuf, format: Option<&str>, counter: &Counter) -> Result<Call> {
        let (messages, format, counter) =
            (self.0.get()?, format.map(Format::parse).transpose()?, counter.0.clone());
        Ok(Call::blocking(move |cancel| ::store::export(&messages, &path, format, &counter, cancel)))
    }

    fn stream(&self) -> Result<PyStream> {
        let (messages, cancel) = (self.0.get()?, Cancel::default());
        let ((sender, tables), guard) = (mpsc::channel(1), cancel.when_dropped());
        spawn_thread("stream", move || {
            let (mut gathered, mut bytes) = (Table::empty(), 0);
            let scanned = messages.scan(&cancel, &mut |batch| {
                (gathered.schema, bytes) =
                    (batch.schema(), bytes + columns::content_sizes(&batch).sum::<usize>());
                gathered.batches.push(batch);
                if gathered.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                    return Ok(true);
                }
                bytes = 0;
                Ok(sender.blocking_send(Ok(std::mem::replace(&mut gathered, Table::empty()))).is_ok())
            });
            if scanned.is_err() || !gathered.is_empty() {
                sender.blocking_send(scanned.map(|()| gathered)).ok();
            }
        })?;
        Ok(PyStream(Handle::new((tokio::sync::Mutex::new(tables), guard))))
    }
}

#[pyclass(frozen, name = "Stream", module = "mqttstash._native")]
pub struct PyStream(Handle<(StreamedTables, CancelOnDrop)>);

type StreamedTables = tokio::sync::Mutex<mpsc::Receiver<Result<Table, Error>>>;

#[pymethods]
impl PyStream {
    /// `None` at the end.
    fn next(&self) -> Result<Call> {
        let stream = self.0.get()?;
        Ok(Call::new(async move { Ok(stream.0.lock().await.recv().await.transpose()?.map(PyTable::from)) }))
    }
}

#[pyclass(frozen, name = "Follower", module = "mqttstash._native")]
pub struct PyFollower(pub Handle<parking_lot::Mutex<Follower>>);

#[pymethods]
impl PyFollower {
    fn advance(&self, handled: Option<i64>) -> Result<Call> {
        let follower = self.0.get()?;
        Ok(Call::blocking(move |cancel| follower.lock().advance(handled, cancel)))
    }

    fn next(&self, handled: Option<i64>, timeout: f64) -> Result<Call> {
        let follower = self.0.get()?;
        Ok(Call::blocking(move |cancel| {
            Ok(follower.lock().next(handled, clock::seconds(timeout), cancel)?.map(PyTable::from))
        }))
    }
}
