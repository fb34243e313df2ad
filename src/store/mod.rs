//! A store: one DuckDB file, written by the process that owns it and read by any.

mod access;
mod catalog;
mod claim;
mod engine;
mod file_lock;
pub mod held;
mod ledger;
mod owner;
mod queue;
mod retained;
mod retention;
mod schema;
mod share;
mod vacuum;
mod visit;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use catalog::{ArchiveMark, Catalog, StashInfo, StashSettings, check_stash_name};
pub use ledger::{Event, Transaction};
pub use owner::{Owner, Progress};
pub use queue::{Queue, Ticket};
pub use retained::Repeats;
pub use schema::CREATE_MESSAGES;

use crate::cancel::Cancel;
use crate::columns::Table;
use crate::duck::Query;
use crate::error::{Result, bail, quoted};
use access::Access;
use share::Request;

/// One user's handle. Handles on one file share an `Access`, which lets go of the file with the last of them.
pub struct Store {
    access: Arc<Access>,
    read_only: bool,
    admit_group: bool,
    closed: Cancel,
    /// Each stash's end when this handle was opened, by the stash's id.
    ends: BTreeMap<String, i64>,
}

impl Store {
    pub fn open(path: Option<&Path>, read_only: bool, admit_group: bool, cancel: &Cancel) -> Result<Self> {
        let access = Access::join(path, read_only, cancel)?;
        let mut store =
            Self { access, read_only, admit_group, closed: Cancel::default(), ends: BTreeMap::new() };
        let catalog = store.catalog(cancel)?;
        store.ends = catalog.stashes.values().map(|stash| (stash.id.clone(), stash.last_seq)).collect();
        Ok(store)
    }

    pub fn path(&self) -> Option<&Path> {
        self.access.path.as_deref()
    }

    pub fn end_when_opened(&self, stash: &StashInfo) -> i64 {
        self.ends.get(&stash.id).copied().unwrap_or(0)
    }

    /// Runs `work` until it is cancelled or this handle is closed.
    fn while_open<T>(&self, cancel: &Cancel, work: impl FnOnce(&Cancel) -> Result<T>) -> Result<T> {
        let (either, _hooks) = Cancel::either(cancel, &self.closed);
        either.check().and_then(|()| work(&either)).or_else(|error| {
            if self.closed.is_cancelled() {
                bail!(Closed, "this Store is closed");
            }
            Err(error)
        })
    }

    /// The stashes, once all that the owner has received so far is readable and retention is applied.
    pub fn catalog(&self, cancel: &Cancel) -> Result<Arc<Catalog>> {
        self.while_open(cancel, |cancel| self.access.ask(&Request::Settle, cancel)?.catalog())
    }

    /// The stashes, as soon as `stash` has passed `after`, and at the latest after `timeout`.
    pub fn await_seq(
        &self,
        stash: &str,
        after: i64,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<Arc<Catalog>> {
        let request = Request::Await { stash: stash.to_owned(), after, timeout };
        self.while_open(cancel, |cancel| self.access.ask(&request, cancel)?.catalog())
    }

    pub fn query(&self, query: &Query, cancel: &Cancel) -> Result<Table> {
        self.while_open(cancel, |cancel| self.access.ask(&Request::Query(query.clone()), cancel)?.table())
    }

    /// Moves a named cursor, or with `None` forgets it. Readers may.
    pub fn move_cursor(&self, stash: &str, name: &str, seq: Option<i64>, cancel: &Cancel) -> Result<()> {
        let request = Request::MoveCursor { stash: stash.to_owned(), name: name.to_owned(), seq };
        self.while_open(cancel, |cancel| self.access.ask(&request, cancel).map(drop))
    }

    /// Makes this process the owner, if it is not yet.
    pub fn own(&self, cancel: &Cancel) -> Result<Arc<Owner>> {
        if self.read_only {
            bail!(StoreError, "this Store was opened with read_only=True");
        }
        self.while_open(cancel, |cancel| self.access.own(self.admit_group, cancel))
    }

    /// Runs one transaction, after all that was received before it.
    pub fn write<T>(
        &self,
        cancel: &Cancel,
        work: impl FnOnce(&mut Transaction, &Cancel) -> Result<T>,
    ) -> Result<T> {
        let owner = self.own(cancel)?;
        self.while_open(cancel, |cancel| {
            owner.sync(cancel)?;
            owner.transact(cancel, |transaction| work(transaction, cancel))
        })
    }

    /// Creates or changes a stash. Asking for what is already so is no write, so readers may.
    pub fn define_stash(&self, name: &str, settings: &StashSettings, cancel: &Cancel) -> Result<()> {
        let mut wanted = Catalog::clone(&*self.catalog(cancel)?);
        if wanted.define(name, settings)? {
            self.write(cancel, |transaction, _| transaction.edit().define(name, settings))?;
        }
        Ok(())
    }

    pub fn drop_stash(&self, name: &str, cancel: &Cancel) -> Result<()> {
        self.catalog(cancel)?.stash(name)?;
        let owner = self.own(cancel)?;
        self.write(cancel, |transaction, cancel| {
            if owner.is_leased(name) {
                bail!(
                    StoreError,
                    "a Client or Broker stashes into {}; close it or change its rules",
                    quoted(name)
                );
            }
            transaction.discard(name, &Query::new("stash = $1", [name.into()]), cancel)?;
            transaction.edit().stashes.remove(name);
            Ok(())
        })
    }

    pub fn close(&self) -> Result<()> {
        if self.closed.cancel() { self.access.leave() } else { Ok(()) }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close().ok();
    }
}
