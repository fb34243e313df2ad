//! A message to publish.

use bytes::Bytes;
use model::message::{Message, Properties};
use pyo3::prelude::*;

use crate::error::Result;

#[pyclass(frozen, name = "Properties", module = "mqttstash._native")]
pub struct PyProperties(Properties);

#[pymethods]
impl PyProperties {
    #[new]
    #[pyo3(signature = (*, content_type=None, response_topic=None, correlation_data=None, message_expiry=None, payload_is_utf8=None, user_properties=None))]
    fn new(
        content_type: Option<String>,
        response_topic: Option<String>,
        correlation_data: Option<&[u8]>,
        message_expiry: Option<u32>,
        payload_is_utf8: Option<bool>,
        user_properties: Option<Vec<(String, String)>>,
    ) -> Result<Self> {
        let (correlation_data, user_properties) =
            (correlation_data.map(Bytes::copy_from_slice), user_properties.unwrap_or_default());
        let properties = Properties {
            content_type,
            response_topic,
            correlation_data,
            message_expiry,
            payload_is_utf8,
            user_properties,
        };
        properties.check()?;
        Ok(Self(properties))
    }
}

#[pyclass(frozen, name = "Message", module = "mqttstash._native")]
pub struct PyMessage(pub Message);

#[pymethods]
impl PyMessage {
    #[new]
    #[pyo3(signature = (topic, payload, qos, retain, properties=None))]
    fn new(topic: &str, payload: &[u8], qos: u8, retain: bool, properties: Option<&PyProperties>) -> Self {
        let properties = properties.and_then(|properties| properties.0.clone().boxed());
        Self(Message {
            topic: topic.into(),
            payload: Bytes::copy_from_slice(payload),
            qos,
            retain,
            dup: false,
            properties,
        })
    }

    #[getter]
    fn qos(&self) -> u8 {
        self.0.qos
    }
}
