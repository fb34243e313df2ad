//! A connection to a broker.

use std::path::PathBuf;

use columns::{Builder, Table};
use model::clock;
use net::client::{Client, ClientOptions, Tls};
use pyo3::prelude::*;
use session::Protocol;

use crate::call::Call;
use crate::error::Result;
use crate::handle::Handle;
use crate::message::PyMessage;
use crate::rule::{self, PyRule};
use crate::store::PyStore;
use crate::table::PyTable;

#[pyclass(frozen, name = "Tls", module = "mqttstash._native")]
pub struct PyTls(Tls);

#[pymethods]
impl PyTls {
    #[new]
    #[pyo3(signature = (*, ca, cert, key, key_password, alpn, verify))]
    fn new(
        ca: Option<PathBuf>,
        cert: Option<PathBuf>,
        key: Option<PathBuf>,
        key_password: Option<String>,
        alpn: Vec<String>,
        verify: bool,
    ) -> Self {
        Self(Tls { ca, cert, key, key_password, alpn, skip_verification: !verify })
    }
}

#[pyclass(frozen, name = "Client", module = "mqttstash._native")]
pub struct PyClient(pub Handle<Client>);

#[pymethods]
impl PyClient {
    #[staticmethod]
    #[pyo3(signature = (url, *, store, rules, name, client_id, username, password, tls, protocol, qos, persistent, session_expiry, share, keep_alive, timeout, will, watches_drops))]
    fn prepare(
        url: String,
        store: Option<&PyStore>,
        rules: Vec<PyRef<PyRule>>,
        name: Option<String>,
        client_id: Option<String>,
        username: Option<String>,
        password: Option<String>,
        tls: Option<&PyTls>,
        protocol: Option<&str>,
        qos: u8,
        persistent: Option<bool>,
        session_expiry: f64,
        share: Option<String>,
        keep_alive: u16,
        timeout: f64,
        will: Option<&PyMessage>,
        watches_drops: bool,
    ) -> Result<Call> {
        let options = ClientOptions {
            url,
            name,
            client_id,
            username,
            password,
            tls: tls.map(|tls| tls.0.clone()),
            protocol: protocol.map(Protocol::parse).transpose()?,
            qos,
            persistent,
            session_expiry: clock::seconds(session_expiry),
            share,
            keep_alive,
            timeout: clock::seconds(timeout),
            will: will.map(|will| will.0.clone()),
            watches_drops,
        };
        let prepared = Client::prepare(options, rule::rules(rules), store.map(PyStore::get).transpose()?);
        Ok(Call::new(async { Ok(Self(Handle::new(prepared.await?))) }))
    }

    fn connect(&self, wait: bool) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.connect(wait).await }))
    }

    fn publish(&self, message: &PyMessage, wait_for_reconnect: bool, timeout: f64) -> Result<Call> {
        let (client, message) = (self.0.get()?, message.0.clone());
        Ok(Call::new(
            async move { client.publish(message, wait_for_reconnect, clock::seconds(timeout)).await },
        ))
    }

    fn request(&self, message: &PyMessage, reply_to: Option<String>, timeout: f64) -> Result<Call> {
        let (client, message) = (self.0.get()?, message.0.clone());
        Ok(Call::new(async move {
            let mut row = Builder::default();
            row.push(&client.name(), &client.request(message, reply_to, clock::seconds(timeout)).await?);
            Ok(PyTable::from(Table::of(row.finish()?)))
        }))
    }

    fn flush(&self) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.flush().await }))
    }

    fn is_answering(&self) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { Ok(client.is_answering().await) }))
    }

    fn set_rules(&self, rules: Vec<PyRef<PyRule>>) -> Result<Call> {
        let (client, rules) = (self.0.get()?, rule::rules(rules));
        Ok(Call::new(async move { client.set_rules(rules).await }).after_own_publishes())
    }

    #[pyo3(signature = (end_session = false))]
    fn close(&self, end_session: bool) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.close(end_session).await }).after_own_publishes())
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.get()?.check()?)
    }

    fn stats(&self) -> Result<rule::Counts> {
        Ok(rule::counts(self.0.get()?.stats()))
    }

    #[getter]
    fn url(&self) -> Result<String> {
        Ok(self.0.get()?.address().url())
    }

    #[getter]
    fn name(&self) -> Result<String> {
        Ok(self.0.get()?.name())
    }

    #[getter]
    fn client_id(&self) -> Result<String> {
        Ok(self.0.get()?.client_id())
    }

    #[getter]
    fn session_key(&self) -> Result<Option<String>> {
        Ok(self.0.get()?.session_key())
    }

    #[getter]
    fn protocol(&self) -> Result<&'static str> {
        Ok(self.0.get()?.protocol().as_str())
    }

    #[getter]
    fn connected(&self) -> Result<bool> {
        Ok(self.0.get()?.is_connected())
    }

    #[getter]
    fn has_tried(&self) -> Result<bool> {
        Ok(self.0.get()?.has_tried())
    }

    #[getter]
    fn trouble(&self) -> Result<Option<String>> {
        Ok(self.0.get()?.trouble())
    }

    /// The QoS, and the session expiry in seconds.
    #[getter]
    fn granted(&self) -> Result<Option<(Option<u8>, Option<u32>)>> {
        Ok(self.0.get()?.granted().map(|granted| (granted.qos, granted.session_expiry)))
    }
}
