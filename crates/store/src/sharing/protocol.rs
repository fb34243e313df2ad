//! What a reader and the owner say to each other: a line of JSON each way, and rows as Arrow IPC after it.

use std::io;
#[cfg(unix)]
pub use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use columns::Table;
use model::error::{Error, Result, bail, error};
use serde::{Deserialize, Serialize};
#[cfg(windows)]
pub use uds_windows::{UnixListener, UnixStream};

use super::spooled::SpooledRows;
use crate::catalog::Catalog;
use crate::change::Change;
use crate::owner::{ServiceCommand, StoreStatus};
use crate::tables::Read;
use journal::ForwardStep;

/// The package's version, and a number that rises with each change to the types here or within them.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/11");

#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: String,
    pub request: T,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The catalog, with all that was received and a step of retention. Without a `stash` it is for reading any.
    Catalog {
        stash: Option<String>,
    },
    /// The catalog, once the tables have all that was received.
    SyncedCatalog,
    /// The catalog of the tables, at once.
    CatalogWithoutSync,
    /// The catalog, as soon as `stash` has passed `after`, and at the latest after `timeout`.
    /// With `from_journal`, the reply may be the rows that follow instead.
    AwaitSeq {
        stash: String,
        after: i64,
        timeout: Duration,
        from_journal: bool,
        /// See `Follower::taking_unsynced`.
        takes_unsynced: bool,
    },
    MoveCursor {
        stash: String,
        name: String,
        seq: Option<i64>,
    },
    Read(Box<Read>),
    /// As `Read`, for rows that may not fit in memory.
    Spool(Box<Read>),
    Status {
        catches_up: bool,
    },
    Service(ServiceCommand),
    Forward {
        stash: String,
        name: String,
        step: ForwardStep,
    },
    /// From the reply until the connection ends, the owner stays. Without a reply, nothing is changed yet, and the
    /// change can be taken to the next owner.
    BeginChange,
    Change(Box<Change>),
    /// From the reply until the connection ends, the owner's files can be copied. The reply is the length of DuckDB's log.
    PauseCheckpoints,
}

/// The owner listens on one socket for readers, and on another for its own user.
#[derive(Clone, Copy, PartialEq)]
pub enum Socket {
    Readers,
    Control,
}

impl Socket {
    pub const BOTH: [Self; 2] = [Self::Readers, Self::Control];

    pub fn file_name(self) -> &'static str {
        if self == Self::Control { "control" } else { "socket" }
    }
}

impl Request {
    pub fn socket(&self) -> Socket {
        match self {
            Self::Service(ServiceCommand::Reload)
            | Self::Forward { .. }
            | Self::BeginChange
            | Self::Change(_)
            | Self::PauseCheckpoints => Socket::Control,
            _ => Socket::Readers,
        }
    }
}

/// A reply that is neither a catalog nor rows.
#[derive(Serialize, Deserialize)]
pub enum Answer {
    Count(i64),
    Status(StoreStatus),
    /// `None` if no service runs.
    Service(Option<String>),
}

pub enum Reply {
    Catalog(Arc<Catalog>),
    Table(Table),
    Spooled(SpooledRows),
    Answer(Answer),
}

/// The line with which a reply begins.
#[derive(Serialize, Deserialize)]
pub enum ReplyHeader {
    Catalog(Arc<Catalog>),
    /// A length of eight bytes follows, and then an Arrow stream of that length.
    Rows,
    Answer(Answer),
    Failed(Error),
    /// Every version reads and writes this one alike, so it must never change.
    #[serde(rename = "Err")]
    OtherVersion(Error),
}

pub fn other_version() -> Error {
    error!(
        StoreError,
        "the recorder that owns this store runs another version of mqttstash; \
         restart it, or this process if that is the older one"
    )
}

impl Reply {
    pub fn catalog(self) -> Result<Arc<Catalog>> {
        let Self::Catalog(catalog) = self else { bail!(InternalError, "the owner sent no catalog") };
        Ok(catalog)
    }

    pub fn table(self) -> Result<Table> {
        let Self::Table(table) = self else { bail!(InternalError, "the owner sent no rows") };
        Ok(table)
    }

    pub fn spooled(self) -> Result<SpooledRows> {
        let Self::Spooled(rows) = self else { bail!(InternalError, "the owner sent no rows") };
        Ok(rows)
    }
}

/// A socket's path is limited to about 100 bytes, so a long one is reached by a short way.
pub fn at_socket<T>(folder: &Path, socket: Socket, open: fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let name = socket.file_name();
    if folder.as_os_str().len() <= 88 {
        return open(folder.join(name));
    }
    #[cfg(target_os = "linux")]
    if Path::new("/proc/self/fd").exists() {
        let folder = std::fs::File::open(folder)?;
        return open(format!("/proc/self/fd/{}/{name}", std::os::fd::AsRawFd::as_raw_fd(&folder)).into());
    }
    through_link(folder, |link| open(link.join(name)))
}

fn through_link<T>(folder: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    // The user's own temporary folder has a long name on macOS.
    let place = tempfile::tempdir_in(if cfg!(unix) { "/tmp".into() } else { std::env::temp_dir() })?;
    let link = place.path().join("s");
    #[cfg(unix)]
    std::os::unix::fs::symlink(folder, &link)?;
    // A symbolic link would take a privilege.
    #[cfg(windows)]
    junction::create(folder, &link)?;
    open(&link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_with_a_long_path_is_reached_through_a_link() {
        let folder = tempfile::Builder::new().prefix(&"long".repeat(40)).tempdir().unwrap();
        let _listener = through_link(folder.path(), |link| UnixListener::bind(link.join("socket"))).unwrap();
        assert!(UnixStream::connect(folder.path().join("socket")).is_err());
        through_link(folder.path(), |link| UnixStream::connect(link.join("socket"))).unwrap();
    }
}
