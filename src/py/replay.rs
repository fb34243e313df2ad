//! Replaying and exporting what a selection or a result holds.

use std::path::PathBuf;

use pyo3::prelude::*;

use super::call::{Call, Counter};
use super::connections::Client;
use super::error::Result;
use super::table::Table;
use super::{Held, json, parse};
use crate::{columns, formats, replay};

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Material(pub(super) Held<replay::Material>);

#[pymethods]
impl Material {
    #[new]
    fn new(table: &Table) -> Self {
        Self(Held::new(replay::Material::Rows(table.rows.clone())))
    }

    fn count(&self, denied_too: bool) -> Result<Call> {
        let material = self.0.get()?;
        Ok(Call::blocking(move |cancel| material.count(denied_too, cancel)))
    }

    fn primer(&self) -> Result<Option<Self>> {
        Ok(self.0.get()?.primer().map(|primer| Self(Held::new(primer))))
    }

    fn export(&self, path: PathBuf, format: &str, counter: &Counter) -> Result<Call> {
        let (material, format, counter) = (self.0.get()?, parse(format)?, counter.0.clone());
        Ok(Call::blocking(move |cancel| formats::export(&material, &path, format, &counter, cancel)))
    }
}

#[pyclass(frozen, module = "mqttstash._native")]
pub struct Replay(Held<replay::Replay>);

#[pymethods]
impl Replay {
    #[new]
    fn new(material: &Material, client: Option<&Client>, options: &str) -> Result<Self> {
        let client = client.map(|client| client.0.get()).transpose()?;
        Ok(Self(Held::new(replay::Replay::new(material.0.get()?, client, parse(options)?)?)))
    }

    fn run(&self) -> Result<Call> {
        let replay = self.0.get()?;
        Ok(Call::blocking(move |cancel| replay.run(cancel)))
    }

    /// The stored row with its place, topic, QoS and retain flag in the replay; `None` at the end.
    fn next_due(&self) -> Result<Call> {
        let replay = self.0.get()?;
        Ok(Call::blocking(move |cancel| {
            Ok(replay.next_due(cancel)?.map(|(row, replay::Item { seq, message, .. })| {
                (
                    Table::from(columns::Table::of(row)),
                    seq,
                    message.topic.to_string(),
                    message.qos,
                    message.retain,
                )
            }))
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

    fn report(&self) -> Result<String> {
        Ok(json(&self.0.get()?.report())?)
    }
}
