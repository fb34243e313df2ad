//! What the owner says of itself, and the requests that it passes on to a service in its process.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use model::cancel::{Cancel, POLL};
use model::error::{Result, error};
use serde::{Deserialize, Serialize};

use super::Owner;
use crate::catalog::Catalog;

/// A status does not wait longer than this for a deletion or a checkpoint.
const WRITER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ServiceCommand {
    Status,
    Reload,
}

pub struct ServiceRequest {
    pub command: ServiceCommand,
    pub answer: mpsc::Sender<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct StoreStatus {
    pub catalog: Arc<Catalog>,
    /// `None` if the store has no owner.
    pub pid: Option<u32>,
    /// What the journal has, and the tables do not.
    pub backlog_messages: u64,
    pub backlog_bytes: u64,
    pub trouble: Option<String>,
}

impl Owner {
    /// With `catches_up`, the catalog counts all that was received, unless the writer is busy.
    pub(crate) fn status(&self, catches_up: bool, cancel: &Cancel) -> StoreStatus {
        let progress = self.progress.lock();
        let (backlog, is_stuck) = (&progress.backlog, progress.is_move_failing);
        let failure = progress.state.failure.as_ref().map(|failure| failure.message.clone());
        let status = StoreStatus {
            catalog: Arc::default(),
            pid: Some(std::process::id()),
            backlog_messages: backlog.end.rows.saturating_sub(backlog.start.rows),
            backlog_bytes: backlog.bytes(),
            trouble: failure,
        };
        drop(progress);
        let catches_up = catches_up && !is_stuck && self.writer.try_lock_for(WRITER_PATIENCE).is_some();
        let failure = catches_up.then(|| self.sync(cancel).err()).flatten().map(|failure| failure.message);
        let trouble = status.trouble.or_else(|| self.engine.health.trouble()).or(failure);
        StoreStatus { catalog: self.catalog(), trouble, ..status }
    }

    /// From now on, and until it is dropped, the receiver gets the requests for the service.
    pub fn service_requests(&self) -> mpsc::Receiver<ServiceRequest> {
        let (sender, requests) = mpsc::channel();
        *self.service.lock() = Some(sender);
        requests
    }

    /// `None` if this process runs no service.
    pub(crate) fn ask_service(&self, command: ServiceCommand, cancel: &Cancel) -> Result<Option<String>> {
        let (answer, answered) = mpsc::channel();
        let request = ServiceRequest { command, answer };
        if self.service.lock().as_ref().is_none_or(|service| service.send(request).is_err()) {
            return Ok(None);
        }
        loop {
            match answered.recv_timeout(POLL) {
                Err(mpsc::RecvTimeoutError::Timeout) => cancel.check()?,
                text => return text.map(Some).map_err(|_| error!(StoreError, "the service did not answer")),
            }
        }
    }
}
