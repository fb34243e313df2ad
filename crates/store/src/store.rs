//! One user's handle on a store.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use archive::{OpenArchives, StorageOptions};
use columns::Table;
use model::cancel::Cancel;
use model::clock;
use model::error::{Result, bail, quoted};
use process::log::{Level, log};
use process::privacy::Privacy;

use crate::catalog::{Catalog, StashInfo, StashSettings};
use crate::change::Change;
use crate::owner::{Owner, ServiceCommand, StoreStatus};
use crate::sharing::{Access, Answer, Reply, Request, Tenure, Writing};
use crate::tables::births::BirthCache;
use crate::tables::{Notes, Read};

/// One user's handle. Handles on one file share an `Access`, which lets go of the file with the last of them.
pub struct Store {
    pub(crate) access: Arc<Access>,
    read_only: bool,
    admit_group: bool,
    closed: Cancel,
    /// Each stash's end when this handle was opened, by the stash's id.
    ends: BTreeMap<String, i64>,
    pub(crate) births: Arc<BirthCache>,
    pub(crate) index_cache: Arc<index::DirectoryCache>,
    pub(crate) archives: Arc<OpenArchives>,
    binding: Option<Binding>,
}

/// A position or a range of `seq` means nothing in a later stash of the same name.
struct Binding {
    stash: String,
    stash_id: String,
    /// The user's handle, which closes the store when it is dropped.
    _origin: Arc<Store>,
}

impl Binding {
    fn check(&self, catalog: &Catalog) -> Result<()> {
        if catalog.stashes.get(&self.stash).is_none_or(|stash| stash.id != self.stash_id) {
            bail!(NotFound, "the stash {} was dropped while it was being read", quoted(&self.stash));
        }
        Ok(())
    }
}

impl Store {
    fn new(access: Arc<Access>, read_only: bool, admit_group: bool) -> Self {
        Self {
            access,
            read_only,
            admit_group,
            closed: Cancel::default(),
            ends: BTreeMap::new(),
            births: Arc::default(),
            index_cache: Arc::default(),
            archives: Arc::default(),
            binding: None,
        }
    }

    /// Lends one of the owner's own threads a handle.
    pub(crate) fn within<T>(owner: &Arc<Owner>, work: impl FnOnce(&Arc<Self>) -> T) -> T {
        let store = Arc::new(Self::new(Access::within(owner), false, false));
        // Marked as closed before it is dropped, so that it does not close the owner.
        let _lent = store.closed.when_dropped();
        work(&store)
    }

    /// Unless it `waits`, it does not need the writer.
    pub(crate) fn on(
        access: Arc<Access>,
        read_only: bool,
        admit_group: bool,
        waits: bool,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut store = Self::new(access, read_only, admit_group);
        let catalog = if waits { store.catalog(cancel)? } else { store.catalog_without_sync(cancel)? };
        if let Some((path, since)) = store.path().zip(catalog.incomplete_since) {
            let (path, since) = (path.display(), clock::iso(since));
            log(
                Level::Warning,
                format!(
                    "{path} is incomplete since {since}: it was copied while in use, without its journal"
                ),
            );
        }
        store.ends = catalog.stashes.values().map(|stash| (stash.id.clone(), stash.last_seq)).collect();
        Ok(store)
    }

    /// A handle whose calls fail once the stash that has this name now is dropped.
    pub(crate) fn bound_to(self: &Arc<Self>, stash: &str, cancel: &Cancel) -> Result<Arc<Self>> {
        let stash_id = self.catalog_without_sync(cancel)?.stash(stash)?.id.clone();
        Ok(Arc::new(Self {
            access: self.access.clone(),
            closed: self.closed.clone(),
            ends: self.ends.clone(),
            births: self.births.clone(),
            index_cache: self.index_cache.clone(),
            archives: self.archives.clone(),
            binding: Some(Binding { stash: stash.into(), stash_id, _origin: self.clone() }),
            ..**self
        }))
    }

    /// For its archives that are in buckets.
    pub fn with_storage_options(mut self, options: StorageOptions) -> Self {
        self.archives = Arc::new(OpenArchives::new(options));
        self
    }

    fn check_binding(&self, cancel: &Cancel) -> Result<()> {
        self.binding.iter().try_for_each(|_| self.catalog_without_sync(cancel).map(drop))
    }

    pub fn path(&self) -> Option<&Path> {
        self.access.path.as_deref()
    }

    /// That of its file, as it is now.
    pub fn privacy(&self) -> Privacy {
        self.path().map_or(Privacy::ORDINARY, Privacy::of)
    }

    pub fn end_when_opened(&self, stash: &StashInfo) -> i64 {
        self.ends.get(&stash.id).copied().unwrap_or(0)
    }

    /// Runs `work` until it is cancelled or this handle is closed.
    pub(crate) fn while_open<T>(
        &self,
        cancel: &Cancel,
        work: impl FnOnce(&Cancel) -> Result<T>,
    ) -> Result<T> {
        let (either, _hooks) = Cancel::either(cancel, &self.closed);
        either.check().and_then(|()| work(&either)).or_else(|error| {
            if self.closed.is_cancelled() {
                bail!(Closed, "this Store is closed");
            }
            Err(error)
        })
    }

    /// The stashes, with all that the owner has received so far and a step of retention.
    pub fn catalog(&self, cancel: &Cancel) -> Result<Arc<Catalog>> {
        self.ask(&Request::Catalog { stash: None }, cancel)?.catalog()
    }

    /// The same for reading one stash, which is quicker.
    pub fn catalog_for(&self, stash: &str, cancel: &Cancel) -> Result<Arc<Catalog>> {
        self.ask(&Request::Catalog { stash: Some(stash.into()) }, cancel)?.catalog()
    }

    /// The stashes, once the tables have all that the owner has received so far.
    pub(crate) fn synced_catalog(&self, cancel: &Cancel) -> Result<Arc<Catalog>> {
        self.ask(&Request::SyncedCatalog, cancel)?.catalog()
    }

    /// The stashes as the tables have them, without waiting for anything.
    pub(crate) fn catalog_without_sync(&self, cancel: &Cancel) -> Result<Arc<Catalog>> {
        self.ask(&Request::CatalogWithoutSync, cancel)?.catalog()
    }

    pub(crate) fn ask(&self, request: &Request, cancel: &Cancel) -> Result<Reply> {
        let reply = self.while_open(cancel, |cancel| self.access.ask(request, cancel))?;
        match &reply {
            Reply::Catalog(catalog) => self.binding.iter().try_for_each(|binding| binding.check(catalog))?,
            // After reading, so that no drop slips in between.
            _ => self.check_binding(cancel)?,
        }
        Ok(reply)
    }

    pub(crate) fn read(&self, read: Read, cancel: &Cancel) -> Result<Table> {
        self.ask(&Request::Read(Box::new(read)), cancel)?.table()
    }

    /// A row for each stash: its messages, first and last time, and description.
    pub fn overview(&self, cancel: &Cancel) -> Result<Table> {
        self.read(Read::Overview(self.catalog(cancel)?.stashes.clone()), cancel)
    }

    /// What the service and alarms keep in the store, under keys that begin with `prefix`.
    pub fn notes(&self, prefix: String, cancel: &Cancel) -> Result<Notes> {
        let table = self.read(Read::Notes(prefix), cancel)?;
        Ok(table.rows().filter_map(|row| Some((row.text(0)?.into(), row.text(1)?.into()))).collect())
    }

    /// All or none. An empty value deletes a note.
    pub fn save_notes(&self, notes: Notes, cancel: &Cancel) -> Result<()> {
        self.change(Change::SaveNotes(notes), cancel).map(drop)
    }

    /// Moves a named cursor, or with `None` forgets it. Readers may.
    pub fn move_cursor(&self, stash: &str, name: &str, seq: Option<i64>, cancel: &Cancel) -> Result<()> {
        self.check_binding(cancel)?;
        let request = Request::MoveCursor { stash: stash.to_owned(), name: name.to_owned(), seq };
        self.ask(&request, cancel).map(drop)
    }

    pub fn status(&self, catches_up: bool, cancel: &Cancel) -> Result<StoreStatus> {
        match self.ask(&Request::Status { catches_up }, cancel)? {
            Reply::Answer(Answer::Status(status)) => Ok(status),
            _ => bail!(InternalError, "the owner sent no status"),
        }
    }

    /// `None` if no service runs on this store.
    pub fn ask_service(&self, command: ServiceCommand, cancel: &Cancel) -> Result<Option<String>> {
        match self.ask(&Request::Service(command), cancel)? {
            Reply::Answer(Answer::Service(text)) => Ok(text),
            _ => bail!(InternalError, "the owner sent no answer from the service"),
        }
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.read_only {
            bail!(StoreError, "this Store was opened with read_only=True");
        }
        Ok(())
    }

    /// Makes this process the owner, for as long as the result is kept. An owner that does not record hands over.
    pub fn own(&self, cancel: &Cancel) -> Result<Tenure> {
        self.check_writable()?;
        self.while_open(cancel, |cancel| self.access.own(self.admit_group, cancel))
    }

    /// The owner, which this process becomes if there is none.
    pub(crate) fn writing(&self, cancel: &Cancel) -> Result<Writing> {
        self.check_writable()?;
        self.while_open(cancel, |cancel| self.access.writing(self.admit_group, cancel))
    }

    pub(crate) fn change(&self, change: Change, cancel: &Cancel) -> Result<i64> {
        self.check_writable()?;
        self.check_binding(cancel)?;
        self.while_open(cancel, |cancel| self.access.change(change, self.admit_group, cancel))
    }

    /// Creates or changes a stash. Asking for what is already so is no write, so readers may.
    pub fn define_stash(&self, name: &str, settings: &StashSettings, cancel: &Cancel) -> Result<()> {
        // Without applying retention, as the old limits may be the ones to remove.
        let mut wanted = Catalog::clone(&*self.catalog_without_sync(cancel)?);
        if wanted.define(name, settings)? {
            self.change(Change::Define { stash: name.into(), settings: settings.clone() }, cancel)?;
        }
        Ok(())
    }

    pub fn close(&self) -> Result<()> {
        if self.closed.cancel() { self.access.leave() } else { Ok(()) }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.binding.is_none() {
            self.close().ok();
        }
    }
}
