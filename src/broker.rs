//! The embedded broker.

use std::collections::BTreeMap;

use model::clock;
use net::broker::{Broker, BrokerOptions};
use pyo3::prelude::*;

use crate::call::Call;
use crate::error::Result;
use crate::handle::Handle;
use crate::rule::{self, PyRule};
use crate::store::PyStore;

#[pyclass(frozen, name = "Broker", module = "mqttstash._native")]
pub struct PyBroker(Handle<Broker>);

#[pymethods]
impl PyBroker {
    #[staticmethod]
    #[pyo3(signature = (*, host, port, store, rules, name, users, allow_anonymous, max_qos, retain, max_packet_size, max_publish_rate))]
    fn start(
        host: String,
        port: u16,
        store: Option<&PyStore>,
        rules: Vec<PyRef<PyRule>>,
        name: Option<String>,
        users: Option<BTreeMap<String, String>>,
        allow_anonymous: Option<bool>,
        max_qos: u8,
        retain: bool,
        max_packet_size: u32,
        max_publish_rate: Option<f64>,
    ) -> Result<Call> {
        let options = BrokerOptions {
            host,
            port,
            name,
            users,
            allow_anonymous,
            max_qos,
            retain,
            max_packet_size,
            max_publish_rate,
        };
        let (rules, store) = (rule::rules(rules), store.map(PyStore::get).transpose()?);
        Ok(Call::blocking(move |cancel| Ok(Self(Handle::new(Broker::start(options, rules, store, cancel)?)))))
    }

    fn flush(&self) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move { broker.flush().await }))
    }

    fn set_rules(&self, rules: Vec<PyRef<PyRule>>) -> Result<Call> {
        let (broker, rules) = (self.0.get()?, rule::rules(rules));
        Ok(Call::blocking(move |cancel| broker.set_rules(rules, cancel)).after_own_publishes())
    }

    /// Whether a matching subscription came within `timeout`.
    fn subscribed(&self, topics: Option<Vec<String>>, timeout: f64) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move {
            Ok(tokio::time::timeout(clock::seconds(timeout), broker.subscribed(topics)).await.is_ok())
        }))
    }

    fn drop_client(&self, client_id: Option<String>) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move { broker.drop_client(client_id).await }))
    }

    fn close(&self) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move { broker.close().await }).after_own_publishes())
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.get()?.check()?)
    }

    fn stats(&self) -> Result<rule::Counts> {
        Ok(rule::counts(self.0.get()?.stats()))
    }

    #[getter]
    fn url(&self) -> Result<String> {
        Ok(self.0.get()?.url())
    }

    #[getter]
    fn name(&self) -> Result<String> {
        Ok(self.0.get()?.name())
    }

    #[getter]
    fn port(&self) -> Result<u16> {
        Ok(self.0.get()?.address.port())
    }
}
