//! Where an archive's files lie. Nothing here renames, and a file appears whole or not at all.

mod bucket;
mod folder;
mod location;

use std::fs::File;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use model::cancel::Cancel;
use model::error::Result;
use process::privacy::Privacy;

pub use bucket::downloaded_bytes;
pub use location::{Location, StorageOptions};

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// Its path within the archive, with `/`.
    pub key: String,
    pub size: u64,
    /// It changes when the file is replaced. Only a bucket tells.
    pub version: Option<String>,
}

impl Object {
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

/// What lies directly in one folder.
#[derive(Default)]
pub struct Contents {
    pub folders: Vec<String>,
    pub files: Vec<Object>,
}

pub trait Storage: Send + Sync {
    /// Only the archive's own folder, which is `""`, must exist.
    fn list(&self, folder: &str, cancel: &Cancel) -> Result<Contents>;

    /// The files in those of a stash's folders that are for these days, and perhaps others.
    fn list_days(
        &self,
        stash_folder: &str,
        days: &RangeInclusive<i64>,
        cancel: &Cancel,
    ) -> Result<Vec<Object>>;

    /// Fails with `MissingFile` if it is gone.
    fn read(&self, key: &str, range: Range<u64>, cancel: &Cancel) -> Result<Bytes>;

    fn read_whole(&self, key: &str, cancel: &Cancel) -> Result<Bytes>;

    fn create(&self, key: &str, privacy: Privacy) -> Result<Box<dyn NewFile>>;

    /// Those that are gone already are no error.
    fn delete(&self, keys: &[String], cancel: &Cancel) -> Result<()>;

    /// Whether a request takes far longer than its bytes do.
    fn is_remote(&self) -> bool;

    /// The strictest among the archive's folder and these within it.
    fn privacy(&self, folders: &[String]) -> Privacy;
}

/// It vanishes if it is dropped before `commit`.
pub trait NewFile: Send {
    fn file(&self) -> Result<File>;

    /// Once this returns, the file is safe.
    fn commit(self: Box<Self>, cancel: &Cancel) -> Result<()>;
}

pub fn key_in(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

pub fn open(location: &Location, options: &StorageOptions) -> Result<Box<dyn Storage>> {
    Ok(match location {
        Location::Folder(path) => Box::new(folder::Folder(path.clone())),
        Location::Bucket(url) => Box::new(bucket::Bucket::open(url, options)?),
    })
}
