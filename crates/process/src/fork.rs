//! After a fork the child has none of our threads. It starts afresh, and leaves alone all that is the parent's.

use std::ops::Deref;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize, Ordering};

const FREE: i32 = -1;

static GENERATION: AtomicUsize = AtomicUsize::new(0);
static CLOSED_IN_CHILD: Slot = Slot::new();

/// A list of descriptors that only grows. It has no lock, because another thread might hold that during the fork.
struct Slot {
    descriptor: AtomicI32,
    next: AtomicPtr<Slot>,
}

impl Slot {
    const fn new() -> Self {
        Self { descriptor: AtomicI32::new(FREE), next: AtomicPtr::new(std::ptr::null_mut()) }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        // SAFETY: a slot that was linked in is never freed.
        std::iter::successors(Some(&CLOSED_IN_CHILD), |slot| unsafe {
            slot.next.load(Ordering::Acquire).as_ref()
        })
    }

    fn take(descriptor: i32) -> &'static Self {
        let is_taken = |slot: &&Self| {
            slot.descriptor.compare_exchange(FREE, descriptor, Ordering::AcqRel, Ordering::Acquire).is_ok()
        };
        Self::all().find(is_taken).unwrap_or_else(|| {
            let new: &'static Self =
                Box::leak(Box::new(Self { descriptor: descriptor.into(), ..Self::new() }));
            let link = |next| {
                new.next.store(next, Ordering::Release);
                Some(std::ptr::from_ref(new).cast_mut())
            };
            CLOSED_IN_CHILD.next.fetch_update(Ordering::AcqRel, Ordering::Acquire, link).ok();
            new
        })
    }
}

/// Called in the child.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn note_fork() {
    for descriptor in
        Slot::all().map(|slot| slot.descriptor.swap(FREE, Ordering::AcqRel)).filter(|found| *found != FREE)
    {
        // SAFETY: the descriptor's owner is the parent's object, which the child neither uses nor drops.
        #[cfg(unix)]
        unsafe {
            libc::close(descriptor)
        };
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
            let stored = unsafe { current.as_ref() };
            if let Some((_, value)) = stored.filter(|(made_in, _)| *made_in == generation()) {
                return value;
            }
            // The loser of a race leaks its value, once.
            let new = Box::into_raw(Box::new((generation(), (self.make)())));
            self.current.compare_exchange(current, new, Ordering::AcqRel, Ordering::Acquire).ok();
        }
    }
}

/// A lock or socket that a forked child closes, so that it ends with the process that opened it.
pub struct Private<T>(T, &'static Slot);

impl<T> Private<T> {
    #[cfg(unix)]
    pub fn new(inner: T) -> Self
    where
        T: std::os::fd::AsRawFd,
    {
        let slot = Slot::take(inner.as_raw_fd());
        Self(inner, slot)
    }

    #[cfg(not(unix))]
    pub fn new(inner: T) -> Self {
        Self(inner, Slot::take(FREE))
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
        self.1.descriptor.store(FREE, Ordering::Release);
    }
}
