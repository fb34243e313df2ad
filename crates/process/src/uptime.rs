//! A clock that nobody can set. Unlike `Instant` on Linux, it goes on while the machine sleeps.

/// In microseconds, from an arbitrary start.
#[cfg(target_os = "linux")]
pub fn now() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing, and every Linux that Rust supports has this clock.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut time) };
    std::time::Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_micros() as i64
}

/// In microseconds, from an arbitrary start.
#[cfg(not(target_os = "linux"))]
pub fn now() -> i64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_micros() as i64
}
