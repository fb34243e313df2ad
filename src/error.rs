//! The core's errors as exceptions of `mqttstash.errors`.

use pyo3::prelude::*;

use model::error::Error;

/// What a function that Python calls may fail with.
pub enum Exception {
    Core(Error),
    Python(PyErr),
}

pub type Result<T, E = Exception> = std::result::Result<T, E>;

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl From<arrow_schema::ArrowError> for Exception {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Core(error.into())
    }
}

impl From<pythonize::PythonizeError> for Exception {
    fn from(error: pythonize::PythonizeError) -> Self {
        Self::Python(error.into())
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        let error = match exception {
            Exception::Core(error) => error,
            Exception::Python(error) => return error,
        };
        Python::attach(|py| {
            let class = py.import("mqttstash.errors")?.getattr(format!("{:?}", error.kind))?;
            let exception = class.call1((error.message,))?;
            if error.maybe_delivered {
                exception.setattr("maybe_delivered", true)?;
            }
            Ok(Self::from_value(exception))
        })
        .unwrap_or_else(|failure| failure)
    }
}
