//! Query results: to other libraries through the Arrow capsule protocol, and to Python as values.

use std::sync::Arc;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{
    ArrayRef, BooleanArray, DurationMicrosecondArray, Int64Array, RecordBatch, RecordBatchIterator,
    StringArray, TimestampMicrosecondArray,
};
use arrow_select::interleave::interleave_record_batch;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyCapsule, PyTuple};

use crate::decoders::PyDecoders;
use crate::error::Result;
use crate::value::Converter;
use crate::wire;
use columns::Cell;
use model::error::Error;
use query::Found;

#[pyclass(frozen, name = "Table", module = "mqttstash._native")]
pub struct PyTable {
    pub found: Found,
    /// The row after each batch.
    ends: Vec<usize>,
}

impl From<columns::Table> for PyTable {
    fn from(rows: columns::Table) -> Self {
        Found::from(rows).into()
    }
}

impl From<Found> for PyTable {
    fn from(found: Found) -> Self {
        let ends = found.table.batches.iter().scan(0, |end, batch| {
            *end += batch.num_rows();
            Some(*end)
        });
        Self { ends: ends.collect(), found }
    }
}

impl PyTable {
    fn part(&self, batches: Vec<arrow_array::RecordBatch>) -> Self {
        let table = columns::Table { schema: self.found.table.schema.clone(), batches };
        Found { decoders: self.found.decoders.clone(), privacy: self.found.privacy, ..table.into() }.into()
    }
}

#[pymethods]
impl PyTable {
    /// Each column is a name, a type and its values. Times and durations are in microseconds.
    #[staticmethod]
    fn of_columns(columns: Vec<(String, String, Bound<PyAny>)>) -> Result<Self> {
        let array = |(name, kind, values): (String, String, Bound<PyAny>)| {
            let integers = || values.extract::<Vec<Option<i64>>>();
            let array: ArrayRef = match &*kind {
                "integer" => Arc::new(Int64Array::from(integers()?)),
                "time" => Arc::new(TimestampMicrosecondArray::from(integers()?).with_timezone("UTC")),
                "duration" => Arc::new(DurationMicrosecondArray::from(integers()?)),
                "flag" => Arc::new(BooleanArray::from(values.extract::<Vec<Option<bool>>>()?)),
                _ => Arc::new(StringArray::from(values.extract::<Vec<Option<String>>>()?)),
            };
            Ok((name, array, true))
        };
        let arrays = columns.into_iter().map(array).collect::<PyResult<Vec<_>>>()?;
        Ok(columns::Table::of(RecordBatch::try_from_iter_with_nullable(arrays)?).into())
    }

    fn __len__(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.found.table.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// How much could not be used, and each cause with its count.
    #[getter]
    fn skipped(&self) -> (u64, Vec<(String, u64)>) {
        (self.found.skipped.count, self.found.skipped.reasons())
    }

    #[getter]
    fn notes(&self) -> Vec<String> {
        self.found.notes.clone()
    }

    #[getter]
    fn decoders(&self) -> PyDecoders {
        PyDecoders(self.found.decoders.clone())
    }

    /// Shares the memory.
    fn slice(&self, start: usize, stop: usize) -> Self {
        let first = self.ends.partition_point(|end| *end <= start);
        let overlapping =
            self.found.table.batches.iter().zip(&self.ends).skip(first).map_while(|(batch, end)| {
                let begin = end - batch.num_rows();
                let (from, to) = (start.max(begin), stop.min(*end));
                (from < to).then(|| batch.slice(from - begin, to - from))
            });
        self.part(overlapping.collect())
    }

    #[pyo3(signature = (rows, *, keeps_skipped=false))]
    fn take(&self, rows: Vec<usize>, keeps_skipped: bool) -> Result<Self> {
        let batches: Vec<_> = self.found.table.batches.iter().collect();
        let place = |row: &usize| {
            let batch = self.ends.partition_point(|end| end <= row);
            Some((batch, row + batches.get(batch)?.num_rows() - self.ends[batch]))
        };
        let places: Vec<_> = rows.iter().filter_map(place).collect();
        let taken = places.chunks(2048).map(|places| interleave_record_batch(&batches, places));
        let mut part = self.part(taken.collect::<Result<_, _>>()?);
        if keeps_skipped {
            part.found.skipped = self.found.skipped.clone();
        }
        Ok(part)
    }

    fn column(&self, index: usize) -> Result<Self> {
        let batches =
            self.found.table.batches.iter().map(|batch| batch.project(&[index])).collect::<Result<_, _>>()?;
        Ok(columns::Table { schema: self.found.table.schema.project(&[index])?.into(), batches }.into())
    }

    fn tuples<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyTuple>>> {
        let (converter, mut tuples) = (Converter::new(py)?, Vec::new());
        for batch in &self.found.table.batches {
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|array| converter.cell(Cell::of(array, row)?));
                tuples.push(PyTuple::new(py, values.collect::<Result<Vec<_>>>()?)?);
            }
        }
        Ok(tuples)
    }

    /// The rows as `jsonl` or `csv`.
    fn text(&self, py: Python, format: String, header: bool) -> Result<Vec<u8>> {
        Ok(py.detach(|| {
            let (format, mut text) = (formats::Format::parse(&format)?, Vec::new());
            formats::write_text(
                format,
                &arrow_array::RecordBatch::new_empty(self.found.table.schema.clone()),
                header,
                &mut text,
            )?;
            self.found
                .table
                .batches
                .iter()
                .try_for_each(|batch| formats::write_text(format, batch, false, &mut text))?;
            Ok::<_, Error>(text)
        })?)
    }

    /// The elements of a JSON list, each with all columns.
    fn json<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        let mut lines = Vec::new();
        py.detach(|| {
            self.found
                .table
                .batches
                .iter()
                .try_for_each(|batch| formats::write_json_lines(batch, true, &mut lines))
        })?;
        lines.pop();
        lines.iter_mut().for_each(|byte| *byte = if *byte == b'\n' { b',' } else { *byte });
        Ok(PyBytes::new(py, &lines))
    }

    /// The rows as part of an Arrow IPC stream, which begins with a `header`.
    fn ipc<'py>(&self, py: Python<'py>, header: bool) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| wire::ipc(&self.found.table, header, Vec::new()))?))
    }

    /// All of it, for another machine.
    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &py.detach(|| wire::to_bytes(&self.found))?))
    }

    /// Joins what `to_bytes` has made of a result's parts.
    #[staticmethod]
    fn from_bytes(py: Python, parts: Vec<PyBackedBytes>) -> Result<Self> {
        Ok(py.detach(|| wire::from_bytes(&parts))?.into())
    }

    fn arrow_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new(
            self.found.table.batches.clone().into_iter().map(Ok),
            self.found.table.schema.clone(),
        );
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}
