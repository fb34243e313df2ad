//! Copying a store must not fill the disk on which a journal is written.

use std::path::Path;
use std::time::Duration;

use model::cancel::Cancel;
use model::error::{Result, bail};

const RESERVE: u64 = 64 << 20;
const WATCH: Duration = Duration::from_millis(10);

#[cfg(unix)]
fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(unix))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}

/// Cancels `work` if the disk of `folder` is about to be full.
pub fn sparing_space<T>(
    folder: &Path,
    cancel: &Cancel,
    work: impl FnOnce(&Cancel) -> Result<T>,
) -> Result<T> {
    let (is_low, done) = (|| free_bytes(folder).is_some_and(|free| free < RESERVE), Cancel::default());
    let (either, _hooks) = Cancel::either(cancel, &done);
    let (outcome, ran_low) = std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            while !is_low() && done.sleep(WATCH).is_ok() {}
            done.cancel()
        });
        let stops_watcher = done.when_dropped();
        let outcome = work(&either);
        drop(stops_watcher);
        (outcome, watcher.join().unwrap_or(false))
    });
    if outcome.is_err() && ran_low {
        bail!(FileError, "there is no room for a copy: the disk must keep {} MiB free", RESERVE >> 20);
    }
    outcome
}
