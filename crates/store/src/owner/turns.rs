//! The locks of the owner's jobs, in the order in which they are taken. A reader waits for none but the last, briefly.
//!
//! 1. `long_job` is held for all of a large import or a compaction.
//! 2. `rows` is shared by all that adds or deletes rows, other than by moving the journal. Copying tables excludes those.
//! 3. `step` is held for each transaction of a job that has many.
//! 4. `writer` is held for one short transaction at a time.

use std::time::Duration;

use model::cancel::{Cancel, POLL};
use model::error::Result;
use parking_lot::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use super::Owner;

pub(super) fn wait_for<Guard>(
    cancel: &Cancel,
    try_lock_for: impl Fn(Duration) -> Option<Guard>,
) -> Result<Guard> {
    loop {
        match try_lock_for(POLL) {
            Some(guard) => return Ok(guard),
            None => cancel.check()?,
        }
    }
}

impl Owner {
    /// Waits while tables are copied.
    pub(crate) fn changing_rows(&self, cancel: &Cancel) -> Result<RwLockReadGuard<'_, ()>> {
        wait_for(cancel, |pause| self.rows.try_read_recursive_for(pause))
    }

    /// `None` while tables are copied.
    pub(super) fn try_changing_rows(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.rows.try_read()
    }

    /// For each step of a job that has many. Readers go first, and so wait for one step at most, of all such jobs.
    pub(crate) fn taking_a_step(&self) -> MutexGuard<'_, ()> {
        let turn = self.step.lock();
        drop(self.readers.try_write_for(POLL));
        turn
    }

    pub(super) fn freezing_rows(&self, cancel: &Cancel) -> Result<RwLockWriteGuard<'_, ()>> {
        wait_for(cancel, |pause| self.rows.try_write_for(pause))
    }
}
