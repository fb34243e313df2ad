//! The lock on the database file itself.
//!
//! DuckDB's lock belongs to the process: a second DuckDB in this process walks past it and destroys committed
//! rows, and closing any descriptor of the file drops it. So we swap it for a lock that belongs to one open file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::{claim, no_store};
use model::error::{Error, Result, bail};
use process::fork::Private;
use process::lock;

pub struct FileLock {
    file: Private<File>,
    exclusive: bool,
}

/// The start of a database file, which each checkpoint changes before any block is used anew.
#[derive(PartialEq)]
pub struct FileHeader(Vec<u8>);

impl FileHeader {
    /// `None` while the system lets nobody else read the file.
    pub fn of(path: &Path) -> Result<Option<Self>> {
        let mut header = vec![0; 3 * 4096];
        match File::open(path).and_then(|mut file| file.read_exact(&mut header)) {
            Err(cause) if is_sharing_violation(&cause) => Ok(None),
            read => read.map(|()| Some(Self(header))).map_err(|cause| Error::file(path, cause)),
        }
    }
}

/// Windows refuses to open a file that a DuckDB writes. Linux reports the same from a Windows share as busy.
fn is_sharing_violation(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::ResourceBusy || (cfg!(windows) && cause.raw_os_error() == Some(32))
}

fn has_header(file: &mut File) -> bool {
    let mut header = [0; 12];
    file.read_exact(&mut header).is_ok() && &header[8..] == b"DUCK"
}

pub fn is_database(path: &Path) -> bool {
    let Some(mut file) = path.is_file().then(|| File::open(path).ok()).flatten() else {
        return claim::holder(path).is_some();
    };
    if lock::holder(&file, true) == Some(std::process::id().into()) {
        // Closing it would drop the lock of a `duckdb.connect` in this process.
        std::mem::forget(file);
        return true;
    }
    has_header(&mut file)
}

impl FileLock {
    /// Looks at the file before DuckDB does. `None` while another process is in the way.
    pub fn probe(path: &Path, exclusive: bool) -> Result<Option<Self>> {
        let mut file = match File::options().read(true).write(exclusive).open(path) {
            Err(cause) if is_sharing_violation(&cause) => return Ok(None),
            file => file.map_err(|cause| Error::file(path, cause))?,
        };
        if lock::holder(&file, true) == Some(std::process::id().into()) {
            // Closing it would drop that other opener's lock.
            std::mem::forget(file);
            bail!(
                StoreLocked,
                "{} is open in this process through duckdb.connect(); close that connection and use store.sql()",
                path.display()
            );
        }
        if lock::holder(&file, exclusive).is_some() {
            return Ok(None);
        }
        if !has_header(&mut file) {
            return Err(no_store(path, "it is not a DuckDB file"));
        }
        Ok(Some(Self { file: Private::new(file), exclusive }))
    }

    /// Takes over from the lock that DuckDB has just taken.
    pub fn take_over(&self, path: &Path) -> Result<()> {
        lock::take_over(&self.file, self.exclusive)
            .map_err(|cause| Error::file(path, cause).context("cannot lock"))
    }

    /// Lets a second DuckDB of this process open the file to read, and then drops the lock that it has taken.
    pub fn shared_during(&self, path: &Path, open: impl FnOnce() -> Result<()>) -> Result<()> {
        lock::take_over(&self.file, false)
            .map_err(|cause| Error::file(path, cause).context("cannot lock"))?;
        let opened = open();
        self.take_over(path).and(opened)
    }

    /// Windows needs no lock of ours, and lets DuckDB open the file only once we have closed it.
    pub fn kept(self) -> Option<Self> {
        cfg!(unix).then_some(self)
    }
}
