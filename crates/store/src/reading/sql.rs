//! A user's own query.

use std::sync::Arc;

use decode::{Decoders, DecodersByStash};
use duck::Param;
use model::cancel::Cancel;
use model::error::Result;
use values::Page;

use super::Found;
use crate::source::ArchiveSource;
use crate::store::Store;
use crate::tables::Read;

impl Store {
    pub fn sql(&self, text: String, params: Vec<Param>, cancel: &Cancel) -> Result<Found> {
        let catalog = self.catalog(cancel)?;
        let table = self.read(Read::Sql { text, params, stashes: catalog.stashes.clone() }, cancel)?;
        let has_messages = Page::COLUMNS.iter().all(|name| table.schema.index_of(name).is_ok());
        let stashes = || catalog.stashes.iter().filter(|_| has_messages);
        let plain = stashes().map(|(name, stash)| Ok((name.clone(), Decoders::new(&stash.decode)?)));
        let mut decoders = DecodersByStash(plain.collect::<Result<_>>()?);
        if has_messages && Page::has_sparkplug(&table.batches, &decoders) {
            for (name, stash) in stashes() {
                decoders.0.insert(
                    name.clone(),
                    self.births.decoders(name, stash, &[], &|read| self.read(read, cancel))?,
                );
            }
        }
        Ok(Found { decoders: Arc::new(decoders), privacy: self.privacy(), ..table.into() })
    }
}

impl ArchiveSource {
    pub fn sql(&self, text: &str, params: &[Param], cancel: &Cancel) -> Result<Found> {
        let (table, decoders) = self.archive.sql(self.stash.as_deref(), text, params, cancel)?;
        Ok(Found { decoders, privacy: self.archive.privacy(), ..table.into() })
    }
}
