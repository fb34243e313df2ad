//! One future behind both the blocking and the asyncio form of an operation. No Rust thread ever enters Python.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::Exception;
use crate::handle::Handle;
use model::cancel::{Cancel, POLL};
use model::error::{Result, error};
use process::runtime::{self, runtime};

type IntoPython = Box<dyn FnOnce(Python) -> PyResult<Py<PyAny>> + Send>;

#[derive(Default)]
enum CallState {
    Running(Pin<Box<dyn Future<Output = Result<IntoPython>> + Send>>),
    Finished(Result<IntoPython>),
    #[default]
    Over,
}

/// An operation that runs while it is waited for, and is cancelled by `cancel` or by being dropped.
#[pyclass(frozen, module = "mqttstash._native")]
pub struct Call {
    state: Handle<Mutex<CallState>>,
    #[pyo3(get)]
    follows_own_publishes: bool,
}

impl Call {
    pub fn new<T>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let boxed = |value: T| Box::new(move |py: Python| value.into_py_any(py)) as IntoPython;
        let running = CallState::Running(Box::pin(async move { future.await.map(boxed) }));
        Self { state: Handle::new(Mutex::new(running)), follows_own_publishes: false }
    }

    pub fn blocking<T>(work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        Self::new(runtime::blocking(work))
    }

    /// Python then starts it only once what this process has published at QoS 0 is stored.
    pub fn after_own_publishes(self) -> Self {
        Self { follows_own_publishes: true, ..self }
    }

    /// Whether it has finished.
    fn advance(&self, waker: &Waker) -> Result<bool> {
        let _context = runtime()?.enter();
        let state = self.state.get()?;
        let mut state = state.lock();
        if let CallState::Running(future) = &mut *state {
            *state = match catch_unwind(AssertUnwindSafe(|| {
                future.as_mut().poll(&mut Context::from_waker(waker))
            })) {
                Ok(Poll::Pending) => return Ok(false),
                Ok(Poll::Ready(outcome)) => CallState::Finished(outcome),
                Err(_) => {
                    CallState::Finished(Err(error!(InternalError, "mqttstash panicked; please report this")))
                }
            };
        }
        Ok(true)
    }
}

struct Unpark(std::thread::Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Tells Python which call to poll again.
struct AsyncioWaker(u64);

impl Wake for AsyncioWaker {
    fn wake(self: Arc<Self>) {
        process::log::post(|waiting| waiting.woken.push(self.0));
    }
}

#[pymethods]
impl Call {
    /// Waits without the GIL, answering signals. Says whether the call finished within `seconds`.
    fn wait(&self, py: Python, seconds: f64, signals: bool) -> Result<bool, Exception> {
        let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
        let deadline = Instant::now() + model::clock::seconds(seconds);
        loop {
            let step = deadline.min(Instant::now() + if signals { POLL } else { Duration::from_secs(3600) });
            let finished = py.detach(|| {
                while !self.advance(&waker)? {
                    let Some(left) = step.checked_duration_since(Instant::now()) else { return Ok(false) };
                    std::thread::park_timeout(left);
                }
                Result::<_>::Ok(true)
            })?;
            if finished || step == deadline {
                return Ok(finished);
            }
            py.check_signals()?;
        }
    }

    /// Says whether the call has finished. If not, `token` comes with the notifications when it is time to ask again.
    fn poll(&self, py: Python, token: u64) -> Result<bool, Exception> {
        Ok(py.detach(|| self.advance(&Waker::from(Arc::new(AsyncioWaker(token)))))?)
    }

    fn result(&self, py: Python) -> Result<Py<PyAny>, Exception> {
        let state = std::mem::take(&mut *self.state.get()?.lock());
        match state {
            CallState::Finished(outcome) => Ok(outcome?(py)?),
            _ => Err(error!(Closed, "the operation was cancelled").into()),
        }
    }

    fn cancel(&self, py: Python) {
        py.detach(|| self.state.get().map(|state| drop(std::mem::take(&mut *state.lock()))).ok());
    }
}

/// The progress of a long call.
#[pyclass(frozen, module = "mqttstash._native")]
pub struct Counter(pub Arc<AtomicU64>);

#[pymethods]
impl Counter {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    #[getter]
    fn value(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
