//! Work on all cores, with the results in order.

use std::collections::VecDeque;
use std::thread::{self, ScopedJoinHandle};

use model::error::{Result, error};

/// Runs `work` on each task that `produce` submits, and passes the results to `consume` on the calling thread.
///
/// Only a few tasks are under way at a time. Once `consume` has returned `false`, so does submitting.
pub fn map_in_order<Task: Send, Output: Send>(
    produce: impl FnOnce(&mut dyn FnMut(Task) -> Result<bool>) -> Result<()>,
    work: impl Fn(Task) -> Result<Output> + Sync,
    mut consume: impl FnMut(Output) -> Result<bool>,
) -> Result<()> {
    let (cores, work) = (thread::available_parallelism().map_or(1, usize::from), &work);
    let join = |thread: ScopedJoinHandle<Result<Output>>| {
        thread.join().unwrap_or_else(|_| Err(error!(InternalError, "mqttstash panicked; please report this")))
    };
    thread::scope(|scope| {
        // The newest task waits for the next, so that an only task needs no thread.
        let (mut running, mut newest, mut is_wanted) = (VecDeque::new(), None, true);
        produce(&mut |task| {
            if let Some(task) = newest.replace(task) {
                let thread = thread::Builder::new().spawn_scoped(scope, move || work(task));
                running.push_back(
                    thread.map_err(|cause| error!(InternalError, "cannot start a thread: {cause}"))?,
                );
            }
            if running.len() > cores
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
