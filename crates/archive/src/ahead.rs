//! Starting requests before their turn, so that their waits overlap.

use std::collections::VecDeque;
use std::sync::mpsc;

use model::error::{Result, error};
use process::runtime::runtime;

const MOST_REQUESTS: usize = 32;
const MOST_BYTES: u64 = 32 << 20;

pub type Job<T> = Box<dyn FnOnce() -> Result<T> + Send>;

fn started<T: Send + 'static>(job: Job<T>) -> Job<T> {
    let (sender, outcome) = mpsc::sync_channel(1);
    let task = runtime().map(|runtime| runtime.spawn_blocking(move || sender.send(job()).ok()));
    Box::new(move || {
        task.and_then(|_| outcome.recv().unwrap_or_else(|_| Err(error!(InternalError, "a read panicked"))))
    })
}

/// The same jobs, of which the next few run already if they are `remote`. Each comes with the bytes that it fetches.
pub fn ahead<T: Send + 'static>(
    mut jobs: impl Iterator<Item = (u64, Job<T>)> + Send,
    remote: bool,
) -> impl Iterator<Item = Job<T>> + Send {
    let mut running = VecDeque::new();
    std::iter::from_fn(move || {
        while remote
            && running.len() < MOST_REQUESTS
            && running.iter().map(|(bytes, _)| bytes).sum::<u64>() < MOST_BYTES
            && let Some((bytes, job)) = jobs.next()
        {
            running.push_back((bytes, started(job)));
        }
        running.pop_front().or_else(|| jobs.next()).map(|(_, job)| job)
    })
}
