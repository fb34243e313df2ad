//! Who may have the file open: the lock on the database itself, and the owner's `.lock` file beside it.

pub mod claim;
pub mod file_lock;
pub mod identity;
pub mod run_tag;

use std::path::Path;

use model::error::{Error, error};

/// For files with messages, whose own modes are not set yet.
pub fn create_private_folder(path: &Path) -> std::io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(path)
}

pub fn no_store(path: &Path, why: &str) -> Error {
    error!(StoreError, "{} is not an mqttstash store: {why}", path.display())
}
