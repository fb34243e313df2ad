//! Single values, to Python.

use columns::Cell;
use decode::Value;
use model::clock::{DAY, SECOND};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::Result;

/// Makes Python's values. It holds 1970 as a `datetime` in UTC and without a zone, and the class `timedelta`.
pub struct Converter<'py>([Bound<'py, PyAny>; 3]);

impl<'py> Converter<'py> {
    pub fn new(py: Python<'py>) -> PyResult<Self> {
        let module = py.import("datetime")?;
        let datetime = module.getattr("datetime")?;
        let aware = datetime.call1((1970, 1, 1, 0, 0, 0, 0, module.getattr("UTC")?))?;
        Ok(Self([aware, datetime.call1((1970, 1, 1))?, module.getattr("timedelta")?]))
    }

    fn duration(&self, micros: i64) -> PyResult<Bound<'py, PyAny>> {
        let within_day = micros.rem_euclid(DAY);
        self.0[2].call1((micros.div_euclid(DAY), within_day / SECOND, within_day % SECOND))
    }

    fn plus(&self, zoned: bool, micros: i64) -> PyResult<Bound<'py, PyAny>> {
        self.0[usize::from(!zoned)].add(self.duration(micros)?)
    }

    pub fn decoded(&self, value: Value) -> Result<Bound<'py, PyAny>> {
        let py = self.0[0].py();
        self.cell(match value {
            Value::Null | Value::Invalid => Cell::Null,
            Value::Bool(flag) => Cell::Flag(flag),
            Value::Integer(number) => Cell::Integer(number),
            Value::Float(number) => Cell::Real(number),
            Value::Text(text) => Cell::Text(text),
            Value::Bytes(bytes) => Cell::Bytes(bytes),
            Value::Time(time) => Cell::Time(time),
            Value::List(items) => {
                let items = items.into_iter().map(|item| self.decoded(item));
                return Ok(items.collect::<Result<Vec<_>>>()?.into_bound_py_any(py)?);
            }
            Value::Map(members) => {
                let dict = PyDict::new(py);
                for (key, value) in members {
                    dict.set_item(key, self.decoded(value)?)?;
                }
                return Ok(dict.into_any());
            }
        })
    }

    pub fn cell(&self, cell: Cell) -> Result<Bound<'py, PyAny>> {
        let py = self.0[0].py();
        let member = |array, row| self.cell(Cell::of(array, row)?);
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
            Cell::Duration(micros) => self.duration(micros),
            Cell::Date(days) => self.plus(false, i64::from(days).saturating_mul(DAY))?.call_method0("date"),
            Cell::List(items) => (0..items.len())
                .map(|row| self.cell(Cell::of(&items, row)?))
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
