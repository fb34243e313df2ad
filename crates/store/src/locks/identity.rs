//! Tells a file from a copy of it, and from a later one of the same name.

use std::fs::Metadata;
use std::path::Path;
use std::time::SystemTime;

use model::error::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileIdentity {
    pub inode: Option<u64>,
    pub created: Option<SystemTime>,
}

impl FileIdentity {
    pub fn of(path: &Path) -> Result<Self> {
        path.metadata().map(|metadata| Self::from(&metadata)).map_err(|cause| Error::file(path, cause))
    }

    /// For identities from different boots, between which some file systems number their files anew.
    pub fn is_other_than(self, other: Self) -> bool {
        self.created.zip(other.created).map_or(self.inode != other.inode, |(ours, theirs)| ours != theirs)
    }
}

impl From<&Metadata> for FileIdentity {
    fn from(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = Some(std::os::unix::fs::MetadataExt::ino(metadata));
        #[cfg(not(unix))]
        let inode = None;
        Self { inode, created: metadata.created().ok() }
    }
}
