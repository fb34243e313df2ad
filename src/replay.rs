//! A replay that is running.

use std::collections::BTreeMap;
use std::sync::Arc;

use ::store::{Found, MessageSet};
use columns::Table;
use model::clock;
use net::replay::{Item, Replay, ReplayOptions, ReplayReport};
use pyo3::prelude::*;

use crate::call::Call;
use crate::client::PyClient;
use crate::error::Result;
use crate::handle::Handle;
use crate::source::PyMessageSet;
use crate::table::PyTable;

#[derive(IntoPyObject)]
struct ReplayCounts {
    sent: u64,
    acknowledged: u64,
    unconfirmed: u64,
    resent: u64,
    last_seq: Option<i64>,
    refused: BTreeMap<String, u64>,
    changed: BTreeMap<&'static str, u64>,
    left_out: BTreeMap<&'static str, u64>,
    lateness: [f64; 3],
    stopped: bool,
}

#[pyclass(frozen, name = "Replay", module = "mqttstash._native")]
pub struct PyReplay(Handle<Replay>, Handle<Arc<MessageSet>>);

#[pymethods]
impl PyReplay {
    #[new]
    #[pyo3(signature = (messages, client, *, speed, loops, max_gap, remap, qos, retain, prime, denied_too, origins, timeout))]
    fn new(
        messages: &PyMessageSet,
        client: Option<&PyClient>,
        speed: Option<f64>,
        loops: Option<u64>,
        max_gap: Option<f64>,
        remap: Vec<(String, String)>,
        qos: Option<u8>,
        retain: Option<bool>,
        prime: bool,
        denied_too: bool,
        origins: Vec<(String, String)>,
        timeout: f64,
    ) -> Result<Self> {
        let (max_gap, timeout) = (max_gap.map(clock::seconds), clock::seconds(timeout));
        let options =
            ReplayOptions { speed, loops, max_gap, remap, qos, retain, prime, denied_too, origins, timeout };
        let client = client.map(|client| client.0.get()).transpose()?;
        Ok(Self(
            Handle::new(Replay::new(messages.0.get()?, client, options)?),
            Handle::new(messages.0.get()?),
        ))
    }

    fn run(&self) -> Result<Call> {
        let replay = self.0.get()?;
        Ok(Call::blocking(move |cancel| replay.run(cancel)))
    }

    /// The stored row with its place, topic, QoS and retain flag in the replay; `None` at the end.
    fn next_due(&self) -> Result<Call> {
        let (replay, messages) = (self.0.get()?, self.1.get()?);
        Ok(Call::blocking(move |cancel| {
            let Some((row, Item { seq, message, .. })) = replay.next_due(cancel)? else { return Ok(None) };
            let row = Found {
                decoders: messages.decoders_for(std::slice::from_ref(&row), cancel)?,
                ..Table::of(row).into()
            };
            Ok(Some((PyTable::from(row), seq, message.topic.to_string(), message.qos, message.retain)))
        }))
    }

    fn handled(&self, seq: i64) -> Result<()> {
        self.0.get()?.handled(seq);
        Ok(())
    }

    fn pause(&self) -> Result<()> {
        self.0.get()?.pause();
        Ok(())
    }

    fn resume(&self) -> Result<()> {
        self.0.get()?.resume();
        Ok(())
    }

    fn step(&self, count: u64) -> Result<()> {
        self.0.get()?.step(count);
        Ok(())
    }

    fn stop(&self) -> Result<()> {
        self.0.get()?.stop();
        Ok(())
    }

    fn report(&self) -> Result<ReplayCounts> {
        let ReplayReport { tally, changed, left_out, lateness, stopped } = self.0.get()?.report();
        let net::client::Tally { sent, acknowledged, unconfirmed, resent, last_seq, refused, .. } = tally;
        Ok(ReplayCounts {
            sent,
            acknowledged,
            unconfirmed,
            resent,
            last_seq,
            refused,
            changed,
            left_out,
            lateness,
            stopped,
        })
    }
}
