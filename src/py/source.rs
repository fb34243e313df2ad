//! Selections on a stash or an archive.

use pyo3::prelude::*;
use tokio::sync::{Mutex, mpsc};

use super::call::Call;
use super::error::Result;
use super::replay::Material;
use super::table::Table;
use super::{Held, parse};
use crate::cancel::{Cancel, CancelOnDrop};
use crate::duck::Query;
use crate::runtime::spawn_thread;
use crate::{columns, replay, select};

/// The rows and bytes in one step of a stream.
const STEP_ROWS: usize = 1 << 16;
const STEP_BYTES: usize = 8 << 20;

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Source(pub(super) Held<select::Source>);

#[pymethods]
impl Source {
    fn read(&self, selection: String) -> Result<Call> {
        let source = self.0.get()?;
        Ok(Call::blocking(move |cancel| source.read(&parse(&selection)?, cancel).map(Table::from)))
    }

    fn count(&self, selection: String) -> Result<Call> {
        let source = self.0.get()?;
        Ok(Call::blocking(move |cancel| source.count(&parse(&selection)?, cancel)))
    }

    fn aggregate(&self, selection: String, sql: String, params: String) -> Result<Call> {
        let (source, query) = (self.0.get()?, Query::new(sql, parse::<Vec<_>>(&params)?));
        Ok(Call::blocking(move |cancel| {
            source.aggregate(&parse(&selection)?, query, cancel).map(Table::from)
        }))
    }

    /// Fixes the selection's end.
    fn pin(&self, selection: String) -> Result<Call> {
        let source = self.0.get()?;
        Ok(Call::blocking(move |cancel| {
            let pinned = Box::new(source.pin(&parse(&selection)?, cancel)?);
            Ok(Material(Held::new(replay::Material::Selected(select::Source::clone(&source), pinned))))
        }))
    }

    fn stream(&self, selection: &str) -> Result<Stream> {
        let (source, selection, cancel) = (self.0.get()?, parse(selection)?, Cancel::default());
        let ((sender, tables), guard) = (mpsc::channel(1), cancel.when_dropped());
        spawn_thread("stream", move || {
            let (mut step, mut bytes) = (columns::Table::empty(), 0);
            let scanned = source.scan_shaped(&selection, &cancel, &mut |batch| {
                (step.schema, bytes) =
                    (batch.schema(), bytes + columns::content_sizes(&batch).sum::<usize>());
                step.batches.push(batch);
                if step.len() < STEP_ROWS && bytes < STEP_BYTES {
                    return Ok(true);
                }
                bytes = 0;
                Ok(sender.blocking_send(Ok(std::mem::replace(&mut step, columns::Table::empty()))).is_ok())
            });
            if scanned.is_err() || step.len() > 0 {
                sender.blocking_send(scanned.map(|()| step)).ok();
            }
        })?;
        Ok(Stream(Held::new((Mutex::new(tables), guard))))
    }
}

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Stream(Held<(Mutex<mpsc::Receiver<Result<columns::Table, crate::error::Error>>>, CancelOnDrop)>);

#[pymethods]
impl Stream {
    /// `None` at the end.
    fn next(&self) -> Result<Call> {
        let stream = self.0.get()?;
        Ok(Call::new(async move { Ok(stream.0.lock().await.recv().await.transpose()?.map(Table::from)) }))
    }
}
