//! Opening a store, with all that its owner does in the background.

use std::path::Path;

use model::cancel::Cancel;
use model::error::Result;

use crate::indexing;
use crate::sharing::Access;
use crate::store::Store;

impl Store {
    pub fn open(path: Option<&Path>, read_only: bool, admit_group: bool, cancel: &Cancel) -> Result<Self> {
        Self::on(
            Access::join(path, read_only, indexing::keep_up, cancel)?,
            read_only,
            admit_group,
            true,
            cancel,
        )
    }

    /// For `status` and `ask_service`, which must answer also while the writer is busy or failing.
    pub fn open_for_status(path: &Path, cancel: &Cancel) -> Result<Self> {
        Self::on(Access::join(Some(path), true, indexing::keep_up, cancel)?, true, false, false, cancel)
    }
}
