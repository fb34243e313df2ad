//! Temporary files that only this user can read, and that fill neither a disk nor, on a tmpfs, the memory.

use std::fs;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::SpooledTempFile;

use crate::memory::Memory;
use crate::privacy::Privacy;

/// What is left on a disk in any case, as a journal may be written there.
const RESERVE: u64 = 128 << 20;
const SPOOL_IN_MEMORY: u64 = 32 << 20;
const SPOOL_CHECKS: u64 = 4 << 20;

pub fn free_bytes(folder: &Path) -> Option<u64> {
    fs4::available_space(folder).ok()
}

#[cfg(target_os = "linux")]
fn is_in_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|disk| disk.f_type == libc::TMPFS_MAGIC as rustix::fs::FsWord)
}

#[cfg(not(target_os = "linux"))]
fn is_in_memory(_: &Path) -> bool {
    false
}

/// The system's folder for temporary files, or the one for large files if the first is in memory and not the user's choice.
pub fn temporary_folder() -> PathBuf {
    let (usual, large) = (std::env::temp_dir(), Path::new("/var/tmp"));
    let is_better = std::env::var_os("TMPDIR").is_none() && is_in_memory(&usual) && !is_in_memory(large);
    if is_better && tempfile::tempfile_in(large).is_ok() { large.into() } else { usual }
}

/// How many bytes a job may have in `folder`, where it has `written` so many already: half of what is free.
fn room(folder: &Path, written: u64) -> Option<u64> {
    let free = free_bytes(folder)?.saturating_add(written);
    Some(if is_in_memory(folder) {
        (free / 2).min((Memory::measure().available + written) / 4)
    } else {
        free.saturating_sub(RESERVE) / 2
    })
}

/// A folder for what does not fit in memory. It is removed when this is dropped.
pub struct SpillFolder(PathBuf);

impl SpillFolder {
    pub fn new() -> io::Result<Self> {
        let create = |path: &Path| Privacy::USER_ONLY.create_folder(path);
        let mut builder = tempfile::Builder::new();
        let folder =
            builder.prefix("mqttstash-").disable_cleanup(true).make_in(temporary_folder(), create)?;
        Ok(Self(folder.path().into()))
    }

    /// Removes what a killed process has left there. Fails if anything else is there.
    pub fn at(path: PathBuf) -> io::Result<Self> {
        remove_spilled(&path);
        Privacy::USER_ONLY.create_folder(&path).map(|()| Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// How many bytes it may hold. `None` if the system does not tell.
    pub fn room(&self) -> Option<u64> {
        room(&self.0, 0)
    }
}

impl Drop for SpillFolder {
    fn drop(&mut self) {
        remove_spilled(&self.0);
    }
}

fn remove_spilled(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with("duckdb_") {
            fs::remove_file(entry.path()).ok();
        }
    }
    fs::remove_dir(folder).ok();
}

/// Bytes that are written once and then read: in memory while they are few, and then in a file without a name.
pub struct Spool {
    file: SpooledTempFile,
    folder: PathBuf,
    written: u64,
    allowed: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self::within(temporary_folder())
    }
}

impl Spool {
    /// On the disk of a file, for what is to go into that file.
    pub fn beside(file: &Path) -> Self {
        file.parent().map_or_else(Self::default, |folder| Self::within(folder.into()))
    }

    fn within(folder: PathBuf) -> Self {
        let file = tempfile::spooled_tempfile_in(SPOOL_IN_MEMORY as usize, &folder);
        Self { file, folder, written: 0, allowed: SPOOL_IN_MEMORY }
    }

    /// The number of bytes, and a reader of them.
    pub fn finish(mut self) -> io::Result<(u64, SpooledTempFile)> {
        self.file.rewind().map(|()| (self.written, self.file))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.written + bytes.len() as u64;
        if end > self.allowed {
            let on_disk = if self.file.is_rolled() { self.written } else { 0 };
            if room(&self.folder, on_disk).is_some_and(|room| room < end) {
                let (size, folder) = (end >> 20, self.folder.display());
                let advice =
                    if self.folder == temporary_folder() { ", or set TMPDIR to a larger disk" } else { "" };
                let text = format!(
                    "there is no room for over {size} MiB of rows in {folder}; take fewer at a time{advice}"
                );
                return Err(io::Error::new(io::ErrorKind::StorageFull, text));
            }
            self.allowed = end + SPOOL_CHECKS;
        }
        self.file.write(bytes).inspect(|count| self.written += *count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
