//! After a fork the child has none of our threads. It starts afresh, and leaves alone all that is the parent's.

use std::ops::Deref;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use parking_lot::Mutex;

static GENERATION: AtomicUsize = AtomicUsize::new(0);
static PRIVATE: PerProcess<Mutex<Vec<i32>>> = PerProcess::new(Mutex::default);

/// Called in the child.
pub fn note_fork() {
    #[cfg(unix)]
    // SAFETY: the child has one thread, so nothing else touches the list. The owners are never dropped here.
    for descriptor in unsafe { &*PRIVATE.data_ptr() } {
        unsafe { libc::close(*descriptor) };
    }
    GENERATION.fetch_add(1, Ordering::Relaxed);
}

/// Differs between a process and its forked child.
pub fn generation() -> usize {
    GENERATION.load(Ordering::Relaxed)
}

/// A static that each process makes for itself. The parent's is never dropped.
pub struct PerProcess<T> {
    current: AtomicPtr<(usize, T)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new(make: fn() -> T) -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), make }
    }
}

impl<T: Send + Sync> Deref for PerProcess<T> {
    type Target = T;

    fn deref(&self) -> &T {
        loop {
            let current = self.current.load(Ordering::Acquire);
            // SAFETY: a pointer that was stored is never freed.
            if let Some((_, value)) =
                unsafe { current.as_ref() }.filter(|(made_in, _)| *made_in == generation())
            {
                return value;
            }
            // The loser of a race leaks its value, once.
            let new = Box::into_raw(Box::new((generation(), (self.make)())));
            self.current.compare_exchange(current, new, Ordering::AcqRel, Ordering::Acquire).ok();
        }
    }
}

/// A lock or socket that a forked child closes, so that it ends with the process that opened it.
pub struct Private<T>(T, i32);

impl<T> Private<T> {
    #[cfg(unix)]
    pub fn new(inner: T) -> Self
    where
        T: std::os::fd::AsRawFd,
    {
        let descriptor = inner.as_raw_fd();
        PRIVATE.lock().push(descriptor);
        Self(inner, descriptor)
    }

    #[cfg(not(unix))]
    pub fn new(inner: T) -> Self {
        Self(inner, -1)
    }
}

impl<T> Deref for Private<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for Private<T> {
    fn drop(&mut self) {
        PRIVATE.lock().retain(|descriptor| *descriptor != self.1);
    }
}
