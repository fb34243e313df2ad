//! The `.journal` folder beside a store. A segment's name is its journal's id and its first offset.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use model::error::{Error, Result};
use process::files::sync_folder_of;
use process::privacy::Privacy;

use super::JournalId;
use process::files::beside;

#[derive(Clone)]
pub struct JournalFolder {
    store: PathBuf,
    path: PathBuf,
    pub id: JournalId,
}

fn parse_name(name: &str) -> Option<(JournalId, u64)> {
    let (id, start) = name.split_once('-')?;
    u64::from_str_radix(id, 16).ok().zip(u64::from_str_radix(start, 16).ok())
}

impl JournalFolder {
    pub fn new(store: &Path, id: JournalId) -> Self {
        Self { store: store.into(), path: beside(store, ".journal"), id }
    }

    pub(super) fn error(&self, cause: io::Error) -> Error {
        Error::file(&self.path, cause)
    }

    fn path_of(&self, id: JournalId, start: u64) -> PathBuf {
        self.path.join(format!("{id:016x}-{start:016x}"))
    }

    /// Of any journal, in order.
    fn all_segments(&self) -> io::Result<Vec<(JournalId, u64)>> {
        let mut found = Vec::new();
        match fs::read_dir(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            entries => {
                for entry in entries? {
                    found.extend(entry?.file_name().to_str().and_then(parse_name));
                }
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    /// The first offset of each segment, in order.
    pub fn segments(&self) -> Result<Vec<u64>> {
        let all = self.all_segments().map_err(|cause| self.error(cause))?;
        Ok(all.into_iter().filter(|(id, _)| *id == self.id).map(|(_, start)| start).collect())
    }

    pub(super) fn open(&self, start: u64) -> io::Result<File> {
        File::open(self.path_of(self.id, start))
    }

    /// It holds messages, so whoever cannot read the store cannot read it either.
    pub(super) fn create(&self, start: u64) -> io::Result<File> {
        let privacy = Privacy::of(&self.store);
        if !self.path.is_dir() {
            privacy.create_folder(&self.path)?;
            privacy.give_to_owner(&self.path);
            sync_folder_of(&self.path)?;
        }
        let path = self.path_of(self.id, start);
        let file = privacy.create_alike(&path)?;
        sync_folder_of(&path)?;
        Ok(file)
    }

    /// Deletes the segments that end at or before `offset`. What cannot be deleted only takes space.
    pub fn trim(&self, offset: u64) {
        for pair in self.segments().unwrap_or_default().windows(2).filter(|pair| pair[1] <= offset) {
            fs::remove_file(self.path_of(self.id, pair[0])).ok();
        }
    }

    /// Deletes the journals of earlier owners.
    pub fn remove_others(&self) {
        self.remove_where(|id| id != self.id);
    }

    pub fn remove(&self) {
        self.remove_where(|id| id == self.id);
        fs::remove_dir(&self.path).ok();
    }

    fn remove_where(&self, is_unwanted: impl Fn(JournalId) -> bool) {
        for (id, start) in self.all_segments().unwrap_or_default() {
            if is_unwanted(id) {
                fs::remove_file(self.path_of(id, start)).ok();
            }
        }
    }
}
