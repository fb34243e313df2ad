//! The record locks that DuckDB uses, and the kind that belongs to one open file instead of to the process.

pub use system::{holder, take_over};

#[cfg(unix)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::fd::AsRawFd;

    /// A `length` of zero is the whole file.
    fn control(
        file: &File,
        command: i32,
        kind: libc::c_short,
        length: libc::off_t,
    ) -> io::Result<libc::flock> {
        // SAFETY: a zeroed `flock` is valid, and lives through the call.
        unsafe {
            let mut lock = libc::flock { l_type: kind, l_len: length, ..std::mem::zeroed() };
            if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 {
                Ok(lock)
            } else {
                Err(io::Error::last_os_error())
            }
        }
    }

    fn kind(exclusive: bool) -> libc::c_short {
        (if exclusive { libc::F_WRLCK } else { libc::F_RDLCK }) as _
    }

    /// The process whose lock conflicts; -1 if that lock is of our kind.
    pub fn holder(file: &File, exclusive: bool) -> Option<i64> {
        let lock = control(file, libc::F_OFD_GETLK, kind(exclusive), 0).ok()?;
        (lock.l_type != libc::F_UNLCK as libc::c_short).then_some(lock.l_pid.into())
    }

    /// Swaps the process's lock for one that belongs to `file`.
    pub fn take_over(file: &File, exclusive: bool) -> io::Result<()> {
        // The first byte, then the rest, so that at every moment some part of the file is locked.
        for length in [1, 0] {
            control(file, libc::F_SETLK, libc::F_UNLCK as _, length)?;
            control(file, libc::F_OFD_SETLK, kind(exclusive), length)?;
        }
        Ok(())
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::File;

    pub fn holder(_: &File, _: bool) -> Option<i64> {
        None
    }

    pub fn take_over(_: &File, _: bool) -> std::io::Result<()> {
        Ok(())
    }
}
