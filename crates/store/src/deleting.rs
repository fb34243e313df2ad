//! Deleting messages and stashes at a user's request.

use std::sync::Arc;

use model::cancel::Cancel;
use model::error::{Result, bail};

use crate::change::Change;
use crate::source::StashSource;
use crate::store::Store;
use crate::tables::MOST_DELETED;
use query::Pinned;
use query::sql::select;
use query::{Criteria, Selection};

impl Store {
    /// Deletes what the selection would read in the store. One that selects everything needs `all`.
    pub fn delete(
        self: &Arc<Self>,
        stash: &str,
        selection: &Selection,
        all: bool,
        cancel: &Cancel,
    ) -> Result<i64> {
        let criteria = selection.criteria()?;
        let narrows = select::narrows(&criteria) || selection.condition.is_some();
        if !all && !narrows {
            bail!(InvalidInput, "delete needs a selection, or all=True");
        } else if selection.each.is_some() {
            bail!(InvalidInput, "delete takes whole messages, and so no each");
        } else if selection.condition.is_none() && !(selection.newest_first && selection.limit.is_some()) {
            let criteria = if narrows { criteria } else { Criteria::default() };
            return self.change(Change::Delete { stash: stash.into(), criteria }, cancel);
        }
        self.check_writable()?;
        // Decoding and ordering take long, so they are done before the writer is taken.
        let store = self.bound_to(stash, cancel)?;
        let seqs = Pinned::in_store(StashSource::new(&store, stash), selection, cancel)?.seqs(cancel)?;
        let delete = |seqs: &[i64]| {
            store.change(Change::DeleteSeqs { stash: stash.into(), seqs: seqs.into() }, cancel)
        };
        seqs.chunks(MOST_DELETED as usize).map(delete).sum()
    }

    pub fn drop_stash(&self, name: &str, cancel: &Cancel) -> Result<()> {
        self.catalog(cancel)?.stash(name)?;
        self.change(Change::DropStash { stash: name.into() }, cancel).map(drop)
    }

    /// Gives the space of deleted rows back to the disk. Returns the bytes freed.
    pub fn compact(&self, cancel: &Cancel) -> Result<i64> {
        self.change(Change::Compact, cancel)
    }
}
