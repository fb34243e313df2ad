//! Who may have the file open: the lock on the database itself, and the owner's `.lock` file beside it.

pub mod claim;
pub mod file_lock;
pub mod identity;
pub mod run_tag;

use std::path::Path;

use model::error::{Error, error};

pub fn no_store(path: &Path, why: &str) -> Error {
    error!(StoreError, "{} is not an mqttstash store: {why}", path.display())
}
