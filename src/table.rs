//! Query results: to other libraries through the Arrow capsule protocol, and to Python as values.

use arrow_array::RecordBatchIterator;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_select::interleave::interleave_record_batch;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyDict, PyTuple};

use crate::error::Result;
use columns::Cell;
use model::clock::{DAY, SECOND};
use model::error::Error;

#[pyclass(frozen, name = "Table", module = "mqttstash._native")]
pub struct PyTable {
    pub rows: columns::Table,
    /// The row after each batch.
    ends: Vec<usize>,
}

impl From<columns::Table> for PyTable {
    fn from(rows: columns::Table) -> Self {
        let ends = rows.batches.iter().scan(0, |end, batch| {
            *end += batch.num_rows();
            Some(*end)
        });
        Self { ends: ends.collect(), rows }
    }
}

/// 1970 as a `datetime` in UTC and without a zone, and the class `timedelta`.
struct Epoch<'py>([Bound<'py, PyAny>; 3]);

impl<'py> Epoch<'py> {
    fn new(py: Python<'py>) -> PyResult<Self> {
        let module = py.import("datetime")?;
        let datetime = module.getattr("datetime")?;
        let aware = datetime.call1((1970, 1, 1, 0, 0, 0, 0, module.getattr("UTC")?))?;
        Ok(Self([aware, datetime.call1((1970, 1, 1))?, module.getattr("timedelta")?]))
    }

    fn plus(&self, zoned: bool, micros: i64) -> PyResult<Bound<'py, PyAny>> {
        let within_day = micros.rem_euclid(DAY);
        self.0[usize::from(!zoned)].add(self.0[2].call1((
            micros.div_euclid(DAY),
            within_day / SECOND,
            within_day % SECOND,
        ))?)
    }

    fn value(&self, cell: Cell) -> Result<Bound<'py, PyAny>> {
        let py = self.0[0].py();
        let member = |array, row| self.value(Cell::of(array, row)?);
        Ok(match cell {
            Cell::Null => Ok(py.None().into_bound(py)),
            Cell::Flag(flag) => flag.into_bound_py_any(py),
            Cell::Integer(number) => i64::try_from(number)
                .map_or_else(|_| number.into_bound_py_any(py), |small| small.into_bound_py_any(py)),
            Cell::Real(number) => number.into_bound_py_any(py),
            Cell::Decimal(text) => py.import("decimal")?.getattr("Decimal")?.call1((text,)),
            Cell::Text(text) => text.into_bound_py_any(py),
            Cell::Bytes(bytes) => Ok(PyBytes::new(py, &bytes).into_any()),
            Cell::Time(time) => self.plus(true, time),
            Cell::WallTime(time) => self.plus(false, time),
            Cell::Date(days) => self.plus(false, i64::from(days).saturating_mul(DAY))?.call_method0("date"),
            Cell::List(items) => (0..items.len())
                .map(|row| self.value(Cell::of(&items, row)?))
                .collect::<Result<Vec<_>>>()?
                .into_bound_py_any(py),
            Cell::Struct(pair, row) if Cell::is_pair(pair) => {
                (member(pair.column(0), row)?, member(pair.column(1), row)?).into_bound_py_any(py)
            }
            Cell::Struct(members, row) => {
                let dict = PyDict::new(py);
                for (field, column) in members.fields().iter().zip(members.columns()) {
                    dict.set_item(field.name(), member(column, row)?)?;
                }
                Ok(dict.into_any())
            }
        }?)
    }
}

#[pymethods]
impl PyTable {
    fn __len__(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.rows.schema.fields().iter().map(|field| field.name().as_str()).collect()
    }

    /// Shares the memory.
    fn slice(&self, start: usize, stop: usize) -> Self {
        let first = self.ends.partition_point(|end| *end <= start);
        let overlapping = self.rows.batches.iter().zip(&self.ends).skip(first).map_while(|(batch, end)| {
            let begin = end - batch.num_rows();
            let (from, to) = (start.max(begin), stop.min(*end));
            (from < to).then(|| batch.slice(from - begin, to - from))
        });
        columns::Table { schema: self.rows.schema.clone(), batches: overlapping.collect() }.into()
    }

    fn take(&self, rows: Vec<usize>) -> Result<Self> {
        let batches: Vec<_> = self.rows.batches.iter().collect();
        let place = |row: &usize| {
            let batch = self.ends.partition_point(|end| end <= row);
            Some((batch, row + batches.get(batch)?.num_rows() - self.ends[batch]))
        };
        let places: Vec<_> = rows.iter().filter_map(place).collect();
        let taken = places.chunks(2048).map(|places| interleave_record_batch(&batches, places));
        Ok(columns::Table { schema: self.rows.schema.clone(), batches: taken.collect::<Result<_, _>>()? }
            .into())
    }

    fn column(&self, index: usize) -> Result<Self> {
        let batches =
            self.rows.batches.iter().map(|batch| batch.project(&[index])).collect::<Result<_, _>>()?;
        Ok(columns::Table { schema: self.rows.schema.project(&[index])?.into(), batches }.into())
    }

    fn tuples<'py>(&self, py: Python<'py>) -> Result<Vec<Bound<'py, PyTuple>>> {
        let (epoch, mut tuples) = (Epoch::new(py)?, Vec::new());
        for batch in &self.rows.batches {
            for row in 0..batch.num_rows() {
                let values = batch.columns().iter().map(|array| epoch.value(Cell::of(array, row)?));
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
                &arrow_array::RecordBatch::new_empty(self.rows.schema.clone()),
                header,
                &mut text,
            )?;
            self.rows
                .batches
                .iter()
                .try_for_each(|batch| formats::write_text(format, batch, false, &mut text))?;
            Ok::<_, Error>(text)
        })?)
    }

    fn arrow_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches =
            RecordBatchIterator::new(self.rows.batches.clone().into_iter().map(Ok), self.rows.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}
