//! Stores and archives.

use std::path::PathBuf;

use arrow_array::ffi_stream::RecordBatchStreamReader;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule};

use super::call::{Call, Counter};
use super::error::Result;
use super::source::Source;
use super::table::Table;
use super::{Held, json, parse};
use crate::duck::Query;
use crate::error::Error;
use crate::formats::{self, Input};
use crate::{archive, clock, select, store};

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Store(pub(super) Held<store::Store>);

impl Store {
    fn call<T>(
        &self,
        work: impl FnOnce(&std::sync::Arc<store::Store>, &crate::cancel::Cancel) -> Result<T, Error>
        + Send
        + 'static,
    ) -> Result<Call>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let store = self.0.get()?;
        Ok(Call::blocking(move |cancel| work(&store, cancel)))
    }
}

#[pymethods]
impl Store {
    #[staticmethod]
    fn open(path: Option<PathBuf>, read_only: bool, admit_group: bool) -> Call {
        Call::blocking(move |cancel| {
            Ok(Self(Held::new(store::Store::open(path.as_deref(), read_only, admit_group, cancel)?)))
        })
    }

    #[getter]
    fn path(&self) -> Option<PathBuf> {
        self.0.0.path().map(Into::into)
    }

    fn source(&self, stash: String) -> Result<Source> {
        Ok(Source(Held::new(select::Source::Stash(self.0.get()?, stash))))
    }

    fn catalog(&self) -> Result<Call> {
        self.call(|store, cancel| json(&store.catalog(cancel)?))
    }

    /// A stash's entry in the catalog, and its end when this Store was opened.
    fn stash(&self, name: String) -> Result<Call> {
        self.call(move |store, cancel| {
            let catalog = store.catalog(cancel)?;
            Ok((json(catalog.stash(&name)?)?, store.end_when_opened(catalog.stash(&name)?)))
        })
    }

    fn define_stash(&self, name: String, settings: String) -> Result<Call> {
        self.call(move |store, cancel| store.define_stash(&name, &parse(&settings)?, cancel))
    }

    fn drop_stash(&self, name: String) -> Result<Call> {
        self.call(move |store, cancel| store.drop_stash(&name, cancel))
    }

    fn sql(&self, sql: String, params: String) -> Result<Call> {
        self.call(move |store, cancel| {
            store.catalog(cancel)?;
            store.query(&Query::new(sql, parse::<Vec<_>>(&params)?), cancel).map(Table::from)
        })
    }

    fn next_page(&self, stash: String, selection: String, forgiven: i64, timeout: f64) -> Result<Call> {
        self.call(move |store, cancel| {
            let (table, position) = select::next_page(
                store,
                &stash,
                &parse(&selection)?,
                forgiven,
                clock::seconds(timeout),
                cancel,
            )?;
            Ok((Table::from(table), position))
        })
    }

    fn move_cursor(&self, stash: String, name: String, seq: Option<i64>) -> Result<Call> {
        self.call(move |store, cancel| store.move_cursor(&stash, &name, seq, cancel))
    }

    fn delete(&self, stash: String, selection: String) -> Result<Call> {
        self.call(move |store, cancel| parse::<select::Selection>(&selection)?.delete(store, &stash, cancel))
    }

    /// Takes a path, JSON Lines as bytes, or the capsule of an Arrow stream.
    fn take_in(
        &self,
        stash: String,
        input: &Bound<PyAny>,
        options: String,
        counter: &Counter,
    ) -> Result<Call> {
        let input = if let Ok(lines) = input.cast::<PyBytes>() {
            Input::Lines(lines.as_bytes().to_vec())
        } else if let Ok(capsule) = input.cast::<PyCapsule>() {
            let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
            // SAFETY: a capsule of this name holds a stream, which `from_raw` moves out of it.
            Input::Arrow(Box::new(
                unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }.map_err(Error::from)?,
            ))
        } else {
            Input::File(input.extract()?)
        };
        let counter = counter.0.clone();
        self.call(move |store, cancel| {
            json(&formats::import(store, &stash, input, &parse(&options)?, &counter, cancel)?)
        })
    }

    fn archive(&self, stash: String, folder: PathBuf, write: bool) -> Result<Call> {
        self.call(move |store, cancel| archive::archive(store, &stash, &folder, write, cancel))
    }

    fn forget_archive(&self, stash: String, folder: PathBuf) -> Result<Call> {
        self.call(move |store, cancel| archive::forget(store, &stash, &folder, cancel))
    }

    fn close(&self) -> Result<Call> {
        self.call(|store, _| store.close())
    }
}

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Archive(Held<archive::Archive>);

#[pymethods]
impl Archive {
    #[staticmethod]
    fn open(folder: PathBuf) -> Call {
        Call::blocking(move |_| Ok(Self(Held::new(archive::Archive::open(&folder)?))))
    }

    fn stashes(&self) -> Result<Vec<String>> {
        Ok(self.0.get()?.stashes()?.into_keys().collect())
    }

    fn source(&self, stash: Option<String>) -> Result<Source> {
        Ok(Source(Held::new(select::Source::Archive(self.0.get()?, stash))))
    }
}
