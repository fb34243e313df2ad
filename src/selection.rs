//! Which messages.

use ::store::Selection;
use pyo3::prelude::*;
use pythonize::depythonize;

use crate::error::Result;

#[pyclass(frozen, name = "Selection", module = "mqttstash._native")]
pub struct PySelection(pub Selection);

#[pymethods]
impl PySelection {
    #[new]
    fn new(fields: &Bound<PyAny>) -> Result<Self> {
        Ok(Self(depythonize(fields)?))
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.check()?)
    }

    fn accepted_by_default(&self) -> Self {
        Self(self.0.accepted_by_default())
    }
}
