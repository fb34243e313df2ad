//! Stopping work before it takes the disk on which a journal is written, or the memory of the process that writes it.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::memory::Memory;
use crate::scratch::free_bytes;
use model::cancel::Cancel;
use model::error::{Result, bail};

const RESERVE: u64 = 64 << 20;
const WATCH: Duration = Duration::from_millis(10);

/// Cancels `work` once `is_low` says so. `None` if it failed for that.
fn watching<T>(
    mut is_low: impl FnMut() -> bool + Send,
    cancel: &Cancel,
    work: impl FnOnce(&Cancel) -> Result<T>,
) -> Option<Result<T>> {
    let (low, (running, ended)) = (Cancel::default(), channel::<()>());
    let ((either, _hooks), alarm) = (Cancel::either(cancel, &low), low.clone());
    let outcome = std::thread::scope(|scope| {
        let _running = running;
        scope.spawn(move || {
            while !is_low() {
                if ended.recv_timeout(WATCH) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
            alarm.cancel();
        });
        work(&either)
    });
    (outcome.is_ok() || !low.is_cancelled()).then_some(outcome)
}

/// Cancels `work` if the disk of `folder` is about to be full. `what` names what it writes.
pub fn sparing_space<T>(
    folder: &Path,
    what: &str,
    cancel: &Cancel,
    work: impl FnOnce(&Cancel) -> Result<T>,
) -> Result<T> {
    let Some(outcome) = watching(|| free_bytes(folder).is_some_and(|free| free < RESERVE), cancel, work)
    else {
        bail!(FileError, "there is no room for {what}: the disk must keep {} MiB free", RESERVE >> 20);
    };
    outcome
}

/// Cancels a query if memory is about to run out. DuckDB's own limit does not count all that a query takes.
pub fn sparing_memory<T>(cancel: &Cancel, query: impl FnOnce(&Cancel) -> Result<T>) -> Result<T> {
    let mut reserve = None;
    let is_low = move || {
        let Memory { total, available } = Memory::measure();
        available < *reserve.get_or_insert((total / 4).min(available / 3))
    };
    let Some(outcome) = watching(is_low, cancel, query) else {
        bail!(
            QueryError,
            "Out of Memory: the query was stopped, as it left too little memory for recording; select fewer rows"
        );
    };
    outcome
}
