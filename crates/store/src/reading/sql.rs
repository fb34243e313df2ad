//! A user's own query.

use std::sync::Arc;

use decode::{Decoders, DecodersByStash, Decoding};
use duck::Param;
use model::cancel::Cancel;
use model::error::Result;
use query::Found;
use query::sql::with_durations;
use values::Page;

use crate::store::Store;
use crate::tables::Read;

impl Store {
    pub fn sql(&self, text: String, params: Vec<Param>, cancel: &Cancel) -> Result<Found> {
        let catalog = self.catalog(cancel)?;
        let table = self.read(Read::Sql { text, params, stashes: catalog.stashes.clone() }, cancel)?;
        let has_messages = Page::COLUMNS.iter().all(|name| table.schema.index_of(name).is_ok());
        let stashes = || catalog.stashes.iter().filter(|_| has_messages);
        let plain = stashes().map(|(name, stash)| Ok((name.clone(), Decoders::new(&[&stash.decoding])?)));
        let mut decoders = DecodersByStash(plain.collect::<Result<_>>()?);
        if has_messages && Page::has_sparkplug(&table.batches, &decoders) {
            for (name, stash) in stashes() {
                decoders.0.insert(
                    name.clone(),
                    self.births
                        .decoders(name, stash, &Decoding::default(), &|read| self.read(read, cancel))?,
                );
            }
        }
        Ok(Found { decoders: Arc::new(decoders), privacy: self.privacy(), ..with_durations(table)?.into() })
    }
}
