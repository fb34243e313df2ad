//! A user's own query.

use std::sync::Arc;

use columns::Table;
use decode::{Decoders, DecodersByStash, Decoding};
use duck::Param;
use model::cancel::Cancel;
use model::error::Result;
use query::sql::with_durations;
use query::{Found, OnRows};
use values::Page;

use crate::catalog::Catalog;
use crate::sharing::Request;
use crate::store::Store;
use crate::tables::Read;

impl Store {
    pub fn sql(&self, text: String, params: Vec<Param>, cancel: &Cancel) -> Result<Found> {
        let catalog = self.catalog(cancel)?;
        let table = self.read(Read::Sql { text, params, stashes: catalog.stashes.clone() }, cancel)?;
        self.found_by_sql(table, &catalog, cancel)
    }

    /// As `sql`, in bounded memory. The first part has no rows.
    pub fn stream_sql(
        &self,
        text: String,
        params: Vec<Param>,
        cancel: &Cancel,
        on_rows: OnRows,
    ) -> Result<()> {
        let catalog = self.catalog(cancel)?;
        let request = Request::Spool(Box::new(Read::Sql { text, params, stashes: catalog.stashes.clone() }));
        let rows = self.ask(&request, cancel)?.spooled()?;
        rows.scan(&mut |batch| on_rows(self.found_by_sql(Table::of(batch), &catalog, cancel)?))
    }

    fn found_by_sql(&self, table: Table, catalog: &Catalog, cancel: &Cancel) -> Result<Found> {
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
