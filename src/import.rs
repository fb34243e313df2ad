//! What is imported or appended, and how.

use std::collections::BTreeMap;
use std::path::PathBuf;

use arrow_array::RecordBatchReader;
use arrow_array::ffi_stream::RecordBatchStreamReader;
use formats::{Format, ImportOptions, Input, OnTruncated, Spool};
use model::error::error;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::call::Call;
use crate::error::Result;

#[pyclass(frozen, name = "ImportOptions", module = "mqttstash._native")]
pub struct PyImportOptions(pub ImportOptions);

#[pymethods]
impl PyImportOptions {
    #[new]
    #[pyo3(signature = (*, connection, format=None, payload_encoding=None, tz=None, time_format=None, columns=None, topic=None, topics=None, payload_starts=None, line_format=None, on_truncated="error", skip_existing=false))]
    fn new(
        connection: String,
        format: Option<&str>,
        payload_encoding: Option<String>,
        tz: Option<String>,
        time_format: Option<String>,
        columns: Option<BTreeMap<String, Option<String>>>,
        topic: Option<String>,
        topics: Option<Vec<String>>,
        payload_starts: Option<String>,
        line_format: Option<String>,
        on_truncated: &str,
        skip_existing: bool,
    ) -> Result<Self> {
        let (format, columns, topics) =
            (format.map(Format::named).transpose()?, columns.unwrap_or_default(), topics.unwrap_or_default());
        Ok(Self(ImportOptions {
            format,
            payload_encoding,
            tz,
            time_format,
            columns,
            topic,
            topics,
            payload_starts,
            line_format,
            on_truncated: OnTruncated::parse(on_truncated)?,
            connection,
            skip_existing,
        }))
    }
}

/// It can be imported once.
#[pyclass(frozen, name = "Input", module = "mqttstash._native")]
pub struct PyInput(Mutex<Option<Input>>);

impl PyInput {
    fn of(input: Input) -> Self {
        Self(Mutex::new(Some(input)))
    }

    pub fn take(&self) -> Result<Input> {
        Ok(self.0.lock().take().ok_or_else(|| error!(InternalError, "this input was imported before"))?)
    }
}

#[pymethods]
impl PyInput {
    #[staticmethod]
    fn file(path: PathBuf) -> Self {
        Self::of(Input::File(path))
    }

    #[staticmethod]
    fn json_lines(lines: &[u8]) -> Self {
        Self::of(Input::Lines(lines.to_vec()))
    }

    /// The stream is read by whichever Python thread waits for the call, as its producer may be Python code.
    #[staticmethod]
    fn arrow_stream(capsule: &Bound<PyCapsule>) -> Result<Call> {
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds a stream, which `from_raw` moves out of it.
        let batches = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) }?;
        Ok(Call::new(async move {
            let mut spool = Spool::new(&batches.schema())?;
            for batch in batches {
                spool.add(&batch?)?;
                // Lets Ctrl-C and other asyncio tasks in.
                tokio::task::yield_now().await;
            }
            spool.finish().map(Self::of)
        }))
    }
}
