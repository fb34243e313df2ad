//! The stored messages that the broker's retained snapshots repeated after a gap.

use model::cancel::Cancel;
use model::clock;
use model::confirmation::{Confirmation, ConfirmationLog};
use model::error::Result;

use super::Source;
use crate::gaps;
use crate::store::Store;
use crate::tables::{Read, confirmations, events};

impl Source {
    /// Of the topics that match one of these filters, or of all.
    pub fn confirmations(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<Vec<Confirmation>> {
        match self {
            Self::Stash(store, stash) => {
                let logs = store.confirmation_logs(stash, topics, cancel)?;
                Ok(logs.into_iter().flat_map(|log| log.confirmations(0)).collect())
            }
            Self::Archive(archive, stash) => archive.confirmations(stash.as_deref(), topics),
        }
    }
}

impl Store {
    pub(crate) fn confirmation_logs(
        &self,
        stash: &str,
        topics: Option<&[String]>,
        cancel: &Cancel,
    ) -> Result<Vec<ConfirmationLog>> {
        let table =
            self.read(Read::Confirmations { stash: stash.into(), topics: topics.map(Into::into) }, cancel)?;
        if table.is_empty() {
            return Ok(Vec::new());
        }
        let catalog = self.catalog_as_it_is(cancel)?;
        let events = events::all_in(&self.read(Read::Events { connection: None }, cancel)?);
        Ok(confirmations::logs_in(&table, &gaps::starts(&events, &catalog.alive, clock::now())))
    }
}
