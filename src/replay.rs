//! A replay that is running.

use std::collections::BTreeMap;
use std::sync::Arc;

use columns::Table;
use model::clock;
use net::client::Address;
use net::replay::{Control, Item, Replay, ReplayOptions, ReplayReport, Target, count_controls};
use pyo3::prelude::*;
use query::{Found, MessageSet};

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

/// A replay's options, as `Replay` in Python has checked them.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    speed: Option<f64>,
    loops: Option<u64>,
    max_gap: Option<f64>,
    remap: Vec<(String, String)>,
    qos: Option<u8>,
    retain: Option<bool>,
    prime: bool,
    allow_commands: bool,
    denied_too: bool,
    origins: Vec<(String, String)>,
    timeout: f64,
}

impl From<Options> for ReplayOptions {
    fn from(options: Options) -> Self {
        Self {
            speed: options.speed,
            loops: options.loops,
            max_gap: options.max_gap.map(clock::seconds),
            remap: options.remap,
            qos: options.qos,
            retain: options.retain,
            prime: options.prime,
            allow_commands: options.allow_commands,
            denied_too: options.denied_too,
            origins: options.origins,
            timeout: clock::seconds(options.timeout),
        }
    }
}

#[pyclass(frozen, name = "Replay", module = "mqttstash._native")]
pub struct PyReplay(Handle<Replay>, Handle<Arc<MessageSet>>);

#[pymethods]
impl PyReplay {
    #[new]
    fn new(messages: &PyMessageSet, client: Option<&PyClient>, options: Options) -> Result<Self> {
        let client = client.map(|client| client.0.get()).transpose()?;
        Ok(Self(
            Handle::new(Replay::new(messages.0.get()?, client, options.into())?),
            Handle::new(messages.0.get()?),
        ))
    }

    /// Sparkplug's commands, deaths and host states, and how many of them the target would not get.
    #[staticmethod]
    fn count_controls(
        messages: &PyMessageSet,
        url: Option<&str>,
        name: Option<String>,
        options: Options,
    ) -> Result<Call> {
        let (messages, options) = (messages.0.get()?, options.into());
        let address = url.map(|url| Address::parse(url, false)).transpose()?;
        let target =
            address.map(|address| Target { name: name.unwrap_or_else(|| address.host_and_port()), address });
        Ok(Call::blocking(move |cancel| {
            let counts = count_controls(&messages, target, &options, cancel)?;
            let of = |control| counts.by_kind.get(&control).copied().unwrap_or(0);
            Ok((of(Control::Command), of(Control::Death), of(Control::HostState), counts.left_out))
        }))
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
