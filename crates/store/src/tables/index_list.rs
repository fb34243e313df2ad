//! Keeping each stash's list of index files true to its messages.
//!
//! A file is written outside of any transaction. So its range is noted first, as a draft, which deletions then cut
//! short or cancel as they do the listed files.

use duck::Query;
use index::FileEntry;
use model::cancel::Cancel;
use model::error::Result;
use serde::{Deserialize, Serialize};

use super::Transaction;

#[derive(Serialize, Deserialize)]
pub enum IndexStep {
    Draft(FileEntry),
    /// It has no effect unless its draft still stands.
    Publish(FileEntry),
    Forget(Vec<u64>),
}

/// Who deletes.
#[derive(Clone, Copy, PartialEq)]
pub enum Deleter {
    Retention,
    User,
}

impl Transaction<'_> {
    pub fn step_index(&mut self, stash: &str, step: &IndexStep) -> Result<()> {
        match step {
            IndexStep::Draft(draft) => self.cache.index_draft = Some((stash.into(), draft.clone())),
            IndexStep::Publish(entry) => {
                let draft = self.cache.index_draft.take_if(|(_, draft)| draft.id == entry.id);
                if let Some((_, draft)) = draft.filter(|(_, draft)| draft.after < entry.through) {
                    self.edit()
                        .stash_mut(stash)?
                        .index
                        .insert(FileEntry { after: draft.after, ..entry.clone() });
                }
            }
            IndexStep::Forget(ids) => {
                self.edit().stash_mut(stash)?.index.0.retain(|entry| !ids.contains(&entry.id))
            }
        }
        Ok(())
    }

    /// For the rows that meet `condition`, before they are deleted.
    pub(super) fn remove_from_index(
        &mut self,
        stash: &str,
        condition: &Query,
        by: Deleter,
        cancel: &Cancel,
    ) -> Result<()> {
        let has_draft = self.cache.index_draft.as_ref().is_some_and(|(name, _)| name == stash);
        if !has_draft && self.catalog().stash(stash)?.index.0.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT min(seq), max(seq) FROM messages WHERE {} GROUP BY seq >> 12 ORDER BY 1",
            condition.sql
        );
        let runs = self.connection.execute_until(&Query::new(sql, condition.params.clone()), cancel)?;
        for run in runs.rows().filter_map(|row| row.integer(0).zip(row.integer(1))) {
            let survives = |entry: &mut FileEntry| entry.survives(run, by == Deleter::Retention);
            self.cache.index_draft.take_if(|(_, draft)| has_draft && !survives(draft));
            self.edit().stash_mut(stash)?.index.0.retain_mut(survives);
        }
        Ok(())
    }
}
