//! Paths, and files that appear whole or not at all.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use model::error::{Error, Result};

use crate::privacy::Privacy;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn beside(file: &Path, suffix: &str) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Resolves links, without the `\\?\` that Windows would put in front. The file need not exist, but its folder must.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    dunce::canonicalize(path).or_else(|_| {
        let folder =
            dunce::canonicalize(folder_of(path)).map_err(|cause| Error::file(folder_of(path), cause))?;
        Ok(folder.join(path.file_name().unwrap_or_default()))
    })
}

pub fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|cause| sync_plainly(file, cause))
}

pub fn sync_all(file: &File) -> io::Result<()> {
    file.sync_all().or_else(|cause| sync_plainly(file, cause))
}

/// On macOS the standard library asks for a full sync, which network shares do not have.
#[cfg_attr(not(unix), allow(unused_variables))]
fn sync_plainly(file: &File, cause: io::Error) -> io::Result<()> {
    #[cfg(unix)]
    if [libc::ENOTSUP, libc::ENOTTY, libc::EINVAL].map(Some).contains(&cause.raw_os_error()) {
        return Ok(rustix::fs::fsync(file)?);
    }
    Err(cause)
}

/// Makes a rename survive a power cut. Windows has no such call.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) { sync_all(&File::open(folder_of(path))?) } else { Ok(()) }
}

/// Leaves the file's position to other threads.
pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset);
    #[cfg(windows)]
    match std::os::windows::fs::FileExt::seek_read(file, bytes, offset)? {
        read if read == bytes.len() => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// A file that replaces its target on `commit`, and vanishes if dropped before.
pub struct Replacement {
    temporary: tempfile::NamedTempFile,
    target: PathBuf,
}

impl Replacement {
    /// The temporary name starts with a dot, which hides it from Spark and from archives.
    /// The file is no more open than `privacy`, nor than the one that it replaces.
    pub fn new(target: &Path, prefix: &str, privacy: Privacy) -> Result<Self> {
        let target = real_path(target)?;
        let existing = fs::metadata(&target).ok();
        if existing.as_ref().is_some_and(|found| !found.is_file()) {
            model::error::bail!(FileError, "{} is not a regular file", target.display());
        }
        let create = || {
            let name = format!(".{prefix}");
            let new = |path: &Path| match existing {
                Some(_) => privacy.and(Privacy::of(&target)).create_alike(path),
                None => privacy.create_file(path),
            };
            tempfile::Builder::new().prefix(&name).suffix(".tmp").make_in(folder_of(&target), new)
        };
        Ok(Self { temporary: create().map_err(|cause| Error::file(&target, cause))?, target })
    }

    pub fn file(&self) -> Result<File> {
        Ok(self.temporary.as_file().try_clone()?)
    }

    pub fn commit(self) -> Result<()> {
        let commit = || {
            sync_all(self.temporary.as_file())?;
            self.temporary.persist(&self.target)?;
            sync_folder_of(&self.target)
        };
        commit().map_err(|cause| Error::file(&self.target, cause))
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_a_sync_that_the_disk_does_not_have_is_made_up_for() {
        let file = tempfile::tempfile().unwrap();
        let after = |code| sync_plainly(&file, io::Error::from_raw_os_error(code)).is_ok();
        assert_eq!([libc::ENOTSUP, libc::EIO, libc::ENOSPC].map(after), [true, false, false]);
    }
}
