//! The Tokio runtime, and threads.

use tokio::runtime::{Builder, Runtime};

use crate::fork::PerProcess;
use model::cancel::Cancel;
use model::error::{Result, error};

static RUNTIME: PerProcess<std::io::Result<Runtime>> = PerProcess::new(|| {
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    // Every pending `wait_for` holds a blocking thread.
    Builder::new_multi_thread()
        .worker_threads(workers)
        .max_blocking_threads(4096)
        .thread_name("mqttstash")
        .enable_all()
        .build()
});

pub fn runtime() -> Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|cause| error!(InternalError, "cannot start threads: {cause}"))
}

/// Runs blocking work off the calling thread. Dropping the future cancels it.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static,
) -> Result<T> {
    let cancel = Cancel::default();
    let _guard = cancel.when_dropped();
    let task = runtime()?.spawn_blocking(move || work(&cancel));
    task.await.map_err(|panic| error!(InternalError, "{panic}"))?
}

pub fn spawn_thread<T: Send + 'static>(
    job: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<std::thread::JoinHandle<T>> {
    let thread = std::thread::Builder::new().name(format!("stash-{job}")).spawn(work);
    thread.map_err(|cause| error!(InternalError, "cannot start a thread: {cause}"))
}
