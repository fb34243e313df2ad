//! A store's status, and the requests that reach a service through its store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc;

use ::store::{ServiceCommand, ServiceRequest, Store, StoreStatus, Tenure};
use model::cancel::POLL;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::call::Call;
use crate::error::Result;
use crate::handle::Handle;
use crate::store::{PyStashInfo, PyStore};

#[derive(IntoPyObject)]
pub struct Status {
    pid: Option<u32>,
    backlog_messages: u64,
    backlog_bytes: u64,
    trouble: Option<String>,
    /// The names of the connections that are recording.
    recording: Vec<String>,
    stashes: BTreeMap<String, PyStashInfo>,
}

impl From<StoreStatus> for Status {
    fn from(StoreStatus { catalog, pid, backlog_messages, backlog_bytes, trouble }: StoreStatus) -> Self {
        let stashes = catalog.stashes.iter().map(|(name, stash)| (name.clone(), stash.into())).collect();
        let recording = catalog.alive.keys().cloned().collect();
        Self { pid, backlog_messages, backlog_bytes, trouble, recording, stashes }
    }
}

/// The service's answer, or the store's status if no service runs.
#[pyfunction]
pub fn ask_service(path: PathBuf, reload: bool) -> Call {
    Call::blocking(move |cancel| {
        let store = Store::open_for_status(&path, cancel)?;
        let answer = store
            .ask_service(if reload { ServiceCommand::Reload } else { ServiceCommand::Status }, cancel)?;
        let status = answer.is_none().then(|| store.status(true, cancel).map(Status::from)).transpose()?;
        Ok((answer, status))
    })
}

#[pyclass(frozen, name = "ServiceRequest", module = "mqttstash._native")]
pub struct PyServiceRequest(ServiceRequest);

#[pymethods]
impl PyServiceRequest {
    #[getter]
    fn is_reload(&self) -> bool {
        matches!(self.0.command, ServiceCommand::Reload)
    }

    fn answer(&self, text: String) {
        self.0.answer.send(text).ok();
    }
}

#[pyclass(frozen, name = "ServiceRequests", module = "mqttstash._native")]
pub struct PyServiceRequests(Handle<(Mutex<mpsc::Receiver<ServiceRequest>>, Tenure)>);

#[pymethods]
impl PyServiceRequests {
    /// Makes this process the store's owner.
    #[staticmethod]
    fn open(store: &PyStore) -> Result<Call> {
        let store = store.get()?;
        Ok(Call::blocking(move |cancel| {
            let tenure = store.own(cancel)?;
            Ok(Self(Handle::new((tenure.service_requests().into(), tenure))))
        }))
    }

    /// `None` if none comes soon.
    fn next(&self) -> Result<Call> {
        let requests = self.0.get()?;
        Ok(Call::blocking(move |_| Ok(requests.0.lock().recv_timeout(5 * POLL).ok().map(PyServiceRequest))))
    }
}
