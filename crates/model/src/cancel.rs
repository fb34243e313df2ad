//! Stopping blocking work from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Result, bail};

/// The longest that a blocking wait goes without looking at its `Cancel`.
pub const POLL: Duration = Duration::from_millis(50);

type Hook = Box<dyn Fn() + Send>;

#[derive(Clone, Default)]
pub struct Cancel(Arc<Token>);

#[derive(Default)]
struct Token {
    cancelled: AtomicBool,
    next_hook: AtomicU64,
    hooks: Mutex<Vec<(u64, Hook)>>,
}

impl Cancel {
    /// Whether this call was the first.
    pub fn cancel(&self) -> bool {
        let first = !self.0.cancelled.swap(true, Ordering::SeqCst);
        if first {
            self.0.hooks.lock().iter().for_each(|(_, hook)| hook());
        }
        first
    }

    /// Pauses for at most a `POLL`.
    pub fn sleep(&self, pause: Duration) -> Result<()> {
        std::thread::sleep(pause.min(POLL));
        self.check()
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() {
            bail!(Closed, "the operation was cancelled");
        }
        Ok(())
    }

    /// Runs `hook` on cancellation, and never after the returned guard is dropped.
    pub fn on_cancel(&self, hook: impl Fn() + Send + 'static) -> HookGuard {
        let id = self.0.next_hook.fetch_add(1, Ordering::Relaxed);
        let mut hooks = self.0.hooks.lock();
        if self.is_cancelled() {
            hook();
        }
        hooks.push((id, Box::new(hook)));
        HookGuard(self.clone(), id)
    }

    /// A token that either of two others cancels, for as long as the guards live.
    pub fn either(first: &Cancel, second: &Cancel) -> (Cancel, [HookGuard; 2]) {
        let child = Cancel::default();
        let guards = [first, second].map(|parent| {
            let child = child.clone();
            parent.on_cancel(move || _ = child.cancel())
        });
        (child, guards)
    }

    pub fn when_dropped(&self) -> CancelOnDrop {
        CancelOnDrop(self.clone())
    }
}

pub struct HookGuard(Cancel, u64);

impl Drop for HookGuard {
    fn drop(&mut self) {
        self.0.0.hooks.lock().retain(|(id, _)| *id != self.1);
    }
}

pub struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
