//! Decoders: as they are set, and as they decode one message.

use std::path::PathBuf;
use std::sync::Arc;

use decode::{DecoderSetting, DecodersByStash, Encoded, Field, Fields, Position, Value, Wanted};
use model::error::{error, quoted};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pythonize::{PythonizeError, depythonize, pythonize};
use values::ComparedField;

use crate::call::Call;
use crate::error::Result;
use crate::value::Converter;

/// It reaches Python as plain data, in the form in which a stash saves it.
pub struct Setting(DecoderSetting);

impl<'py> IntoPyObject<'py> for Setting {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PythonizeError;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        pythonize(py, &self.0)
    }
}

#[pyfunction]
pub fn named_decoder(name: &str) -> Result<Setting> {
    Ok(Setting(DecoderSetting::named(name)?))
}

#[pyfunction]
pub fn protobuf_decoder(path: PathBuf, message: String, include: Vec<PathBuf>) -> Call {
    Call::blocking(move |_| DecoderSetting::protobuf(&path, &message, &include).map(Setting))
}

#[pyfunction]
pub fn check_decoder(setting: &Bound<PyAny>) -> Result<()> {
    Ok(depythonize::<DecoderSetting>(setting)?.check()?)
}

/// Fails if it makes no sense.
#[pyfunction]
pub fn describe_field(field: &Bound<PyAny>) -> Result<String> {
    let field: Field = depythonize(field)?;
    field.check()?;
    Ok(field.describe())
}

/// A message's stash, topic, payload, content type and position.
#[derive(FromPyObject)]
pub struct MessageParts(Option<PyBackedStr>, PyBackedStr, PyBackedBytes, Option<PyBackedStr>, Position);

impl MessageParts {
    fn encoded(&self) -> Encoded<'_> {
        Encoded { topic: &self.1, payload: &self.2, content_type: self.3.as_deref(), position: self.4 }
    }
}

#[pyclass(frozen, name = "Decoders", module = "mqttstash._native")]
pub struct PyDecoders(pub Arc<DecodersByStash>);

#[pymethods]
impl PyDecoders {
    /// Those of a stash that has none set.
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn decode<'py>(&self, py: Python<'py>, message: MessageParts) -> Result<Bound<'py, PyAny>> {
        let value = self.0.of(message.0.as_deref()).decode(&message.encoded(), &Wanted::All);
        Converter::new(py)?.decoded(value.map_err(|reason| {
            error!(InvalidInput, "the payload on {} is {}", quoted(&message.1), reason.0)
        })?)
    }

    /// A payload that does not decode has no fields.
    fn compare(
        &self,
        py: Python<'_>,
        later: MessageParts,
        earlier: Option<MessageParts>,
    ) -> Vec<ComparedField> {
        py.detach(|| {
            let [later, earlier] = [Some(&later), earlier.as_ref()].map(|message| {
                let decoded =
                    message.map(|one| self.0.of(one.0.as_deref()).decode(&one.encoded(), &Wanted::All));
                decoded.and_then(Result::ok).unwrap_or_default()
            });
            values::compare_fields(&later, &earlier)
        })
    }

    /// Each reading in a payload of metrics: its name, its value as text, its time, and whether it is historical.
    fn metrics(&self, message: MessageParts) -> Vec<(String, String, Option<i64>, bool)> {
        let (decoders, mut all) = (self.0.of(message.0.as_deref()), Vec::new());
        for metric in decoders.metrics(&message.encoded(), &Wanted::All).unwrap_or_default() {
            let root = Value::Map(vec![(metric.name, metric.value)]);
            Fields::of(&root).for_each(&mut String::new(), &mut |name, value| {
                all.push((name.to_owned(), value.text().into_owned(), metric.time, metric.is_historical));
            });
        }
        all
    }

    /// For a binary payload: its format's name, and its value as JSON if it decodes.
    fn describe(&self, message: MessageParts) -> Option<(&'static str, Option<String>)> {
        self.0.of(message.0.as_deref()).describe(&message.encoded())
    }
}
