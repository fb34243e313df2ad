//! DuckDB's write-ahead log, which holds messages.
//!
//! DuckDB removes it at each checkpoint, and would make the next with the umask's mode. It takes an empty one that it finds.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use model::error::{Error, Kind, Result};
use process::privacy::Privacy;

use crate::locks::claim::beside;

/// Must be dropped after DuckDB has closed the store, and before the store is unlocked.
pub struct PrivateWal {
    store: PathBuf,
    path: PathBuf,
}

impl PrivateWal {
    pub fn of(store: &Path) -> Self {
        let path = beside(store, ".wal");
        // A killed owner may have left one that is more open.
        fs::File::open(&path).iter().for_each(|left| Privacy::of(store).impose(left));
        Self { store: store.into(), path }
    }

    /// Comes before each write.
    pub fn prepare(&self) -> Result<()> {
        match Privacy::of(&self.store).create_alike(&self.path) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => {
                Err(Error::file(&self.path, cause).with_kind(Kind::StoreError))
            }
            _ => Ok(()),
        }
    }
}

impl Drop for PrivateWal {
    fn drop(&mut self) {
        if self.path.metadata().is_ok_and(|found| found.len() == 0) {
            fs::remove_file(&self.path).ok();
        }
    }
}
