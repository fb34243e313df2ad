//! A forward that is running.

use net::forward::{Forward, ForwardOptions, ForwardStats};
use pyo3::prelude::*;

use crate::call::Call;
use crate::client::PyClient;
use crate::error::Result;
use crate::handle::Handle;
use crate::selection::PySelection;
use crate::store::PyStore;

#[derive(IntoPyObject)]
struct ForwardCounts {
    position: i64,
    forwarded: u64,
    refused: u64,
    skipped: u64,
    expired: u64,
    resent: u64,
    in_flight: usize,
    last_refusal: Option<String>,
}

#[pyclass(frozen, name = "Forward", module = "mqttstash._native")]
pub struct PyForward(Handle<Forward>);

#[pymethods]
impl PyForward {
    #[staticmethod]
    fn start(
        store: &PyStore,
        stash: String,
        selection: &PySelection,
        client: &PyClient,
        name: String,
        remap: Vec<(String, String)>,
        max_payload: Option<usize>,
    ) -> Result<Call> {
        let (store, client) = (store.get()?, client.0.get()?);
        let options = ForwardOptions { stash, name, selection: selection.0.clone(), remap, max_payload };
        Ok(Call::blocking(move |cancel| {
            Ok(Self(Handle::new(Forward::start(store, client, options, cancel)?)))
        }))
    }

    fn stats(&self) -> Result<ForwardCounts> {
        let ForwardStats { mark, in_flight, resent, last_refusal, .. } = self.0.get()?.stats();
        let ::store::ForwardMark { through: position, forwarded, refused, skipped, expired, .. } = mark;
        Ok(ForwardCounts { position, forwarded, refused, skipped, expired, resent, in_flight, last_refusal })
    }

    #[getter]
    fn trouble(&self) -> Result<Option<String>> {
        let ForwardStats { trouble, obstacle, .. } = self.0.get()?.stats();
        Ok(trouble.or(obstacle))
    }

    fn check(&self) -> Result<()> {
        Ok(self.0.get()?.stats().ended.map_or(Ok(()), Err)?)
    }

    fn stop(&self) -> Result<Call> {
        let forward = self.0.get()?;
        Ok(Call::blocking(move |_| {
            forward.stop();
            Ok(())
        }))
    }
}
