//! Deleting messages and stashes at a user's request.

use std::sync::Arc;

use model::cancel::Cancel;
use model::error::{Result, bail, quoted};

use crate::reading::{Pinned, Source};
use crate::selection::{Criteria, Selection};
use crate::store::Store;
use crate::tables::{Chosen, MOST_DELETED, totals};

impl Store {
    /// Deletes what the selection would read. One that selects everything needs `all`.
    pub fn delete(
        self: &Arc<Self>,
        stash: &str,
        selection: &Selection,
        all: bool,
        cancel: &Cancel,
    ) -> Result<i64> {
        if !all && !selection.narrows() {
            bail!(InvalidInput, "delete needs a selection, or all=True");
        } else if selection.each.is_some() {
            bail!(InvalidInput, "delete takes whole messages, and so no each");
        } else if selection.condition.is_none() {
            let criteria = if selection.narrows() { selection.criteria()? } else { Criteria::default() };
            return self.delete_in_steps(stash, criteria, cancel);
        }
        self.own(cancel)?;
        // Decoding takes long, so it is done before the writer is taken.
        let seqs = Pinned::new(Source::Stash(self.clone(), stash.into()), selection, cancel)?.seqs(cancel)?;
        let delete = |seqs| {
            self.write(cancel, |transaction, cancel| {
                transaction.delete_selected(stash, Chosen::Seqs(seqs), cancel)
            })
        };
        seqs.chunks(MOST_DELETED as usize).map(delete).sum()
    }

    fn delete_in_steps(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<i64> {
        self.own(cancel)?;
        let end = self.catalog(cancel)?.stash(stash)?.last_seq.min(criteria.through.unwrap_or(i64::MAX));
        let step = if criteria.latest || criteria.limit.is_some() { i64::MAX } else { MOST_DELETED };
        let delete_after = |after: i64| {
            let part = Criteria {
                after: Some(after),
                through: Some(end.min(after.saturating_add(step))),
                ..criteria.clone()
            };
            self.write(cancel, |transaction, cancel| {
                transaction.delete_selected(stash, Chosen::Matching(&part), cancel)
            })
        };
        (criteria.after.unwrap_or(0)..end).step_by(step as usize).map(delete_after).sum()
    }

    pub fn drop_stash(&self, name: &str, cancel: &Cancel) -> Result<()> {
        self.catalog(cancel)?.stash(name)?;
        let owner = self.own(cancel)?;
        let check_unused = || {
            if owner.is_leased(name) {
                bail!(
                    StoreError,
                    "a Client or Broker stashes into {}; close it or change its rules",
                    quoted(name)
                );
            }
            Ok(())
        };
        check_unused()?;
        self.delete_in_steps(name, Criteria::default(), cancel)?;
        self.write(cancel, |transaction, cancel| {
            check_unused()?;
            transaction.delete_selected(name, Chosen::Matching(&Criteria::default()), cancel)?;
            transaction.forget_births(name)?;
            totals::start_over(transaction, name)?;
            transaction.edit().stashes.remove(name);
            Ok(())
        })
    }
}
