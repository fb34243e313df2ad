//! The stored messages that the broker's retained snapshots repeated after a gap.

use model::cancel::Cancel;
use model::clock;
use model::confirmation::ConfirmationLog;
use model::error::Result;

use crate::gaps;
use crate::store::Store;
use crate::tables::{Read, confirmations, events};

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
        let catalog = self.catalog_without_sync(cancel)?;
        let events = events::all_in(&self.read(Read::Events { connection: None }, cancel)?);
        Ok(confirmations::logs_in(&table, &gaps::starts(&events, &catalog.alive, clock::now())))
    }
}
