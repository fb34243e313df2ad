//! Decoders: as they are set, and as they decode one message.

use std::path::PathBuf;
use std::sync::Arc;

use decode::{DecodeRule, DecoderSetting, DecodersByStash, Encoded, Position, Wanted};
use model::error::{error, quoted};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};

use crate::call::Call;
use crate::error::Result;
use crate::value::Converter;

#[pyclass(frozen, name = "Decoder", module = "mqttstash._native")]
pub struct PyDecoder(DecoderSetting);

pub type DecodeArgument<'py> = Vec<(String, PyRef<'py, PyDecoder>)>;

pub fn decode_rules(given: DecodeArgument) -> Vec<DecodeRule> {
    given.into_iter().map(|(filter, decoder)| DecodeRule { filter, decoder: decoder.0.clone() }).collect()
}

#[pymethods]
impl PyDecoder {
    #[staticmethod]
    fn named(name: &str) -> Result<Self> {
        Ok(Self(DecoderSetting::named(name)?))
    }

    #[staticmethod]
    fn protobuf(path: PathBuf, message: String, include: Vec<PathBuf>) -> Call {
        Call::blocking(move |_| DecoderSetting::protobuf(&path, &message, &include).map(Self))
    }

    #[staticmethod]
    fn packed(format: String, fields: Vec<String>) -> Result<Self> {
        Ok(Self(DecoderSetting::packed(format, fields)?))
    }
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

    /// For a binary payload: its format's name, and its value as JSON if it decodes.
    fn describe(&self, message: MessageParts) -> Option<(&'static str, Option<String>)> {
        self.0.of(message.0.as_deref()).describe(&message.encoded())
    }
}
