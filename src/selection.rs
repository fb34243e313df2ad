//! Which messages.

use model::clock;
use model::error::{Error, error};
use pyo3::prelude::*;
use pythonize::depythonize;
use query::Selection;

use crate::error::Result;

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    Ok(serde_json::to_string(value).map_err(Error::from)?)
}

pub fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    Ok(serde_json::from_str(text)
        .map_err(|cause| error!(InvalidInput, "the request is malformed: {cause}"))?)
}

#[pyclass(frozen, name = "Selection", module = "mqttstash._native")]
pub struct PySelection(pub Selection);

#[pymethods]
impl PySelection {
    #[new]
    fn new(fields: &Bound<PyAny>) -> Result<Self> {
        Ok(Self(depythonize(fields)?))
    }

    /// For another machine, which must take times as this one does.
    fn to_json(&self) -> Result<String> {
        let zone = clock::zone(self.0.tz.as_deref())?;
        to_json(&Selection { tz: Some(clock::arrow_zone(&zone)), ..self.0.clone() })
    }

    #[staticmethod]
    fn from_json(text: &str) -> Result<Self> {
        from_json(text).map(Self)
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.check()?)
    }

    fn accepted_by_default(&self) -> Self {
        Self(self.0.accepted_by_default())
    }
}
