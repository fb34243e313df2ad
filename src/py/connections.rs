//! Clients and brokers.

use bytes::Bytes;
use pyo3::prelude::*;
use serde::Deserialize;

use super::call::Call;
use super::error::Result;
use super::store::Store;
use super::table::Table;
use super::{Held, json, parse};
use crate::message::{Message, Properties};
use crate::{broker, clock, columns, mqtt};

/// The MQTT 5 properties that JSON can carry.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Described {
    content_type: Option<String>,
    response_topic: Option<String>,
    message_expiry: Option<u32>,
    payload_is_utf8: Option<bool>,
    user_properties: Vec<(String, String)>,
}

pub fn properties(described: &Described, correlation_data: Option<&[u8]>) -> Properties {
    Properties {
        content_type: described.content_type.clone(),
        response_topic: described.response_topic.clone(),
        correlation_data: correlation_data.map(Bytes::copy_from_slice),
        message_expiry: described.message_expiry,
        payload_is_utf8: described.payload_is_utf8,
        user_properties: described.user_properties.clone(),
    }
}

/// A topic, a payload, a QoS and a retain flag.
type Outgoing<'a> = (&'a str, &'a [u8], u8, bool);

fn message(
    (topic, payload, qos, retain): Outgoing,
    described: Option<(&str, Option<&[u8]>)>,
) -> Result<Message> {
    let properties = described
        .map(|(json, data)| parse(json).map(|described| properties(&described, data)))
        .transpose()?;
    let (topic, payload) = (topic.into(), Bytes::copy_from_slice(payload));
    Ok(Message {
        topic,
        payload,
        qos,
        retain,
        dup: false,
        properties: properties.and_then(Properties::boxed),
    })
}

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Client(pub(super) Held<mqtt::Client>);

#[pymethods]
impl Client {
    #[staticmethod]
    fn prepare(options: &str, will: Option<Outgoing>, rules: &str, store: Option<&Store>) -> Result<Call> {
        let options =
            mqtt::Options { will: will.map(|will| message(will, None)).transpose()?, ..parse(options)? };
        let prepared =
            mqtt::Client::prepare(options, parse(rules)?, store.map(|store| store.0.get()).transpose()?);
        Ok(Call::new(async { Ok(Self(Held::new(prepared.await?))) }))
    }

    fn connect(&self, wait: bool) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.connect(wait).await }))
    }

    /// `described` is the properties' JSON and the correlation data.
    fn publish(
        &self,
        outgoing: Outgoing,
        described: Option<(&str, Option<&[u8]>)>,
        patient: bool,
        timeout: f64,
    ) -> Result<Call> {
        let (client, message) = (self.0.get()?, message(outgoing, described)?);
        Ok(Call::new(async move { client.publish(message, patient, clock::seconds(timeout)).await }))
    }

    fn request(
        &self,
        outgoing: Outgoing,
        described: Option<(&str, Option<&[u8]>)>,
        reply_to: Option<String>,
        timeout: f64,
    ) -> Result<Call> {
        let (client, message) = (self.0.get()?, message(outgoing, described)?);
        Ok(Call::new(async move {
            let mut row = columns::Builder::default();
            row.push(&client.name(), &client.request(message, reply_to, clock::seconds(timeout)).await?);
            Ok(Table::from(columns::Table::of(row.finish()?)))
        }))
    }

    fn flush(&self) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.flush().await }))
    }

    fn set_rules(&self, rules: &str) -> Result<Call> {
        let (client, rules) = (self.0.get()?, parse(rules)?);
        Ok(Call::new(async move { client.set_rules(rules).await }))
    }

    #[pyo3(signature = (end_session = false))]
    fn close(&self, end_session: bool) -> Result<Call> {
        let client = self.0.get()?;
        Ok(Call::new(async move { client.close(end_session).await }))
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.get()?.check()?)
    }

    fn stats(&self) -> Result<String> {
        Ok(json(&self.0.get()?.stats())?)
    }

    fn describe(&self) -> Result<String> {
        let client = self.0.get()?;
        Ok(json(&serde_json::json!({
            "url": client.address().url(),
            "name": client.name(),
            "client_id": client.client_id(),
            "session": client.session_key(),
            "protocol": client.protocol(),
            "granted": client.granted().map(|granted| (granted.protocol, granted.qos, granted.session_expiry)),
            "connected": client.is_connected(),
        }))?)
    }
}

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Broker(Held<broker::Broker>);

#[pymethods]
impl Broker {
    #[staticmethod]
    fn start(options: &str, rules: &str, store: Option<&Store>) -> Result<Call> {
        let (options, rules, store) =
            (parse(options)?, parse(rules)?, store.map(|store| store.0.get()).transpose()?);
        Ok(Call::blocking(move |cancel| {
            Ok(Self(Held::new(broker::Broker::start(options, rules, store, cancel)?)))
        }))
    }

    fn flush(&self) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move { broker.flush().await }))
    }

    fn set_rules(&self, rules: &str) -> Result<Call> {
        let (broker, rules) = (self.0.get()?, parse(rules)?);
        Ok(Call::blocking(move |cancel| broker.set_rules(rules, cancel)))
    }

    /// Whether a matching subscription came within `timeout`.
    fn subscribed(&self, topics: Option<Vec<String>>, timeout: f64) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move {
            Ok(tokio::time::timeout(clock::seconds(timeout), broker.subscribed(topics)).await.is_ok())
        }))
    }

    fn close(&self) -> Result<Call> {
        let broker = self.0.get()?;
        Ok(Call::new(async move { broker.close().await }))
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.get()?.check()?)
    }

    fn stats(&self) -> Result<String> {
        Ok(json(&self.0.get()?.stats())?)
    }

    fn describe(&self) -> Result<String> {
        let broker = self.0.get()?;
        Ok(json(
            &serde_json::json!({ "url": broker.url(), "name": broker.name(), "port": broker.address.port() }),
        )?)
    }
}
