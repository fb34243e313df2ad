//! The lock on the database file itself.
//!
//! DuckDB's lock belongs to the process: a second DuckDB in this process walks past it and destroys committed
//! rows, and closing any descriptor of the file drops it. So we swap it for a lock that belongs to one open file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::schema::no_store;
use crate::error::{Error, Result, bail};
use crate::fork::Private;

pub struct FileLock {
    file: Private<File>,
    exclusive: bool,
}

impl FileLock {
    /// Looks at the file before DuckDB does. `None` while another process is in the way.
    pub fn probe(path: &Path, exclusive: bool) -> Result<Option<Self>> {
        let mut file = match File::options().read(true).write(exclusive).open(path) {
            // Windows refuses to open a file that a DuckDB holds.
            Err(cause) if cfg!(windows) && cause.raw_os_error() == Some(32) => return Ok(None),
            file => file.map_err(|cause| Error::file(path, cause))?,
        };
        if system::holder(&file, true) == Some(std::process::id().into()) {
            // Closing it would drop that other opener's lock.
            std::mem::forget(file);
            bail!(
                StoreLocked,
                "{} is open in this process through duckdb.connect(); close that connection and use store.sql()",
                path.display()
            );
        }
        if system::holder(&file, exclusive).is_some() {
            return Ok(None);
        }
        let mut header = [0; 12];
        if file.read_exact(&mut header).is_err() || &header[8..] != b"DUCK" {
            return Err(no_store(path, "it is not a DuckDB file"));
        }
        Ok(Some(Self { file: Private::new(file), exclusive }))
    }

    /// Takes over from the lock that DuckDB has just taken.
    pub fn take_over(&self, path: &Path) -> Result<()> {
        system::take_over(&self.file, self.exclusive)
            .map_err(|cause| Error::file(path, cause).context("cannot lock"))
    }

    /// Windows needs no lock of ours, and lets DuckDB open the file only once we have closed it.
    pub fn kept(self) -> Option<Self> {
        cfg!(unix).then_some(self)
    }
}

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
