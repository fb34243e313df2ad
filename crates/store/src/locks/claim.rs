//! The `.lock` file beside a store, by which a writer tells readers to leave and other writers who it is.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::{Error, Kind, Result, bail, error};
pub use process::files::beside;
use process::fork::Private;
use process::privacy::Privacy;

use super::identity::FileIdentity;

pub const RETRY: Duration = Duration::from_millis(5);
/// How long a process may take to open or close the file before we give up on it.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Readers that look at the lock hold it for an instant, which must not pass for an owner.
const GRACE: Duration = Duration::from_millis(200);

/// Holds the owner's sockets. Its mode says who may connect.
pub fn live_folder(store: &Path) -> PathBuf {
    beside(store, ".live")
}

pub fn index_folder(store: &Path) -> index::Folder {
    index::Folder(beside(store, ".index"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Owner(u32),
    /// Creating the file, moving a cursor, or an owner that is leaving.
    Passing,
}

/// The file with the owner's pid. On Windows that cannot be the lock, as nobody else may read a locked file.
fn pid_file(lock: &Path) -> PathBuf {
    beside(lock, if cfg!(windows) { ".pid" } else { "" })
}

pub fn holder(store: &Path) -> Option<Holder> {
    let path = beside(store, ".lock");
    let held = matches!(File::open(&path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock));
    let pid = || fs::read_to_string(pid_file(&path)).ok()?.trim().parse().ok();
    held.then(|| pid().map_or(Holder::Passing, Holder::Owner))
}

/// Removes the file of a claim whose holder was killed.
pub fn remove_stale(name: &Path) {
    let path = beside(name, ".lock");
    if let Some(Ok(Some(file))) = path.exists().then(|| try_take(&path, false)) {
        drop(Claim { path, _lock: file });
    }
}

pub fn busy(store: &Path) -> Error {
    let store = store.display();
    error!(StoreLocked, "{store} is held open by another program, such as a DuckDB shell; close it there")
}

pub struct Claim {
    path: PathBuf,
    _lock: Private<File>,
}

impl Claim {
    /// Waits for as long as another holds it. `name` is the store's, with a suffix.
    pub fn wait_for(name: &Path, cancel: &Cancel) -> Result<Self> {
        loop {
            match Self::take_like(name, &name.with_extension(""), false, cancel) {
                Err(error) if error.kind == Kind::StoreLocked => {}
                claim => return claim,
            }
        }
    }

    /// Makes an owner one that is passing, which others wait for.
    pub fn withdraw_name(&self) {
        File::options().write(true).truncate(true).open(pid_file(&self.path)).ok();
    }

    pub fn take(store: &Path, as_owner: bool, cancel: &Cancel) -> Result<Self> {
        Self::take_like(store, store, as_owner, cancel)
    }

    /// Whoever may use the file `like` may use the lock, even if root has made it.
    pub fn take_like(store: &Path, like: &Path, as_owner: bool, cancel: &Cancel) -> Result<Self> {
        let (path, start) = (beside(store, ".lock"), Instant::now());
        loop {
            if let Some(file) = try_take(&path, as_owner).map_err(|cause| Error::file(&path, cause))? {
                if like.is_file() {
                    Privacy::of(like).impose(&file);
                }
                return Ok(Self { path, _lock: file });
            }
            match holder(store) {
                Some(Holder::Owner(pid)) if start.elapsed() > GRACE => bail!(
                    StoreLocked,
                    "{} is owned by process {pid}; only one process can record into it",
                    store.display()
                ),
                _ if start.elapsed() > PATIENCE => return Err(busy(store)),
                _ => cancel.sleep(RETRY)?,
            }
        }
    }
}

fn try_take(path: &Path, as_owner: bool) -> std::io::Result<Option<Private<File>>> {
    let file = Private::new(File::options().write(true).create(true).truncate(false).open(path)?);
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => return Ok(None),
        locked => locked?,
    }
    // The last holder may have removed the file between our opening and locking it.
    if FileIdentity::of(path).ok() != Some(FileIdentity::from(&file.metadata()?)) {
        return Ok(None);
    }
    fs::write(pid_file(path), if as_owner { format!("{}\n", std::process::id()) } else { String::new() })?;
    Ok(Some(file))
}

impl Drop for Claim {
    fn drop(&mut self) {
        if cfg!(windows) {
            fs::remove_file(pid_file(&self.path)).ok();
        }
        fs::remove_file(&self.path).ok();
    }
}
