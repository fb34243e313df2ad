//! Work on all cores, with the results in order.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, ThreadId};

use model::error::{Error, Result, error};
use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::fork::PerProcess;

/// One call has a task more under way than there are cores, as a task may wait for a recorder.
/// The pool has room for so many calls, so that one whose recorder hangs does not stop the others.
const CALLS: usize = 3;

/// Tasks never wait for each other.
static POOL: PerProcess<Result<ThreadPool>> = PerProcess::new(|| {
    let threads = CALLS * (thread::available_parallelism().map_or(1, usize::from) + 1);
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "mqttstash-read".into()).build();
    pool.map_err(|cause| error!(InternalError, "cannot start a thread: {cause}"))
});

thread_local! {
    static IS_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

/// From now on this thread does all its tasks itself, and on Linux only with the time that other threads leave.
pub fn work_in_background() {
    IS_BACKGROUND.set(true);
    // Only on Linux does each thread have a priority of its own.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(Some(rustix::thread::gettid()), 19).ok();
}

fn panicked() -> Error {
    error!(InternalError, "mqttstash panicked; please report this")
}

/// Runs `work` on each task that `produce` submits, and passes the results to `consume` on the calling thread.
///
/// Only a few tasks are under way at a time, so callers share the pool fairly. Once `consume` has returned `false`,
/// so does submitting.
pub fn map_in_order<Task: Send, Output: Send>(
    produce: impl FnOnce(&mut dyn FnMut(Task) -> Result<bool>) -> Result<()>,
    work: impl Fn(Task) -> Result<Output> + Sync,
    mut consume: impl FnMut(Output) -> Result<bool>,
) -> Result<()> {
    if IS_BACKGROUND.get() {
        let mut is_wanted = true;
        return produce(&mut |task| {
            is_wanted = is_wanted && consume(work(task)?)?;
            Ok(is_wanted)
        });
    }
    let (pool, work) = (POOL.as_ref().map_err(Error::clone)?, &work);
    let join = |result: Receiver<Result<Output>>| result.recv().unwrap_or_else(|_| Err(panicked()));
    pool.in_place_scope(|scope| {
        // The newest task waits for the next, so that an only task runs at once, on this thread.
        let (mut running, mut newest, mut is_wanted) = (VecDeque::new(), None, true);
        produce(&mut |task| {
            if let Some(task) = newest.replace(task) {
                let (sender, result) = mpsc::sync_channel(1);
                scope.spawn(move |_| drop(catch_unwind(AssertUnwindSafe(|| sender.send(work(task)).ok()))));
                running.push_back(result);
            }
            if running.len() >= pool.current_num_threads() / CALLS
                && let Some(oldest) = running.pop_front()
            {
                is_wanted = consume(join(oldest)?)?;
            }
            Ok(is_wanted)
        })?;
        let last = newest.filter(|_| is_wanted).map(work);
        for output in running.into_iter().map(join).chain(last) {
            is_wanted = is_wanted && consume(output?)?;
        }
        Ok(())
    })
}

pub fn map<Task: Send, Output: Send>(
    tasks: impl IntoIterator<Item = Task>,
    work: impl Fn(Task) -> Result<Output> + Sync,
) -> Result<Vec<Output>> {
    let mut outputs = Vec::new();
    map_in_order(
        |submit| tasks.into_iter().try_for_each(|task| submit(task).map(drop)),
        work,
        |output| {
            outputs.push(output);
            Ok(true)
        },
    )?;
    Ok(outputs)
}

/// As `map`, for items that are too quick for a task each.
pub fn map_each<Item: Send, Output: Send>(
    items: impl IntoIterator<Item = Item>,
    per_task: usize,
    work: impl Fn(Item) -> Output + Sync,
) -> Result<Vec<Output>> {
    let mut items = items.into_iter();
    let tasks = std::iter::repeat_with(|| Vec::from_iter(items.by_ref().take(per_task)));
    let parts = map(tasks.take_while(|task| !task.is_empty()), |task| {
        Ok(Vec::from_iter(task.into_iter().map(&work)))
    })?;
    Ok(parts.into_iter().flatten().collect())
}

/// State that each thread has for itself, where the threads are another library's.
pub struct PerThread<T>(Mutex<Vec<(ThreadId, T)>>);

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> PerThread<T> {
    pub fn with<R>(&self, new: impl FnOnce() -> T, work: impl FnOnce(&mut T) -> R) -> R {
        let id = thread::current().id();
        let own = self.0.lock().extract_if(.., |(owner, _)| *owner == id).next();
        let mut state = own.map_or_else(new, |(_, state)| state);
        let outcome = work(&mut state);
        self.0.lock().push((id, state));
        outcome
    }

    pub fn take_all(&self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut *self.0.lock()).into_iter().map(|(_, state)| state)
    }
}
