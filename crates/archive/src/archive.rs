//! An open archive, with what it remembers from one call to the next.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use decode::sparkplug::Births;
use duck::{Connection, Database};
use foldhash::{HashMap, HashSet};
use model::cancel::Cancel;
use model::error::{Kind, Result, bail};
use parking_lot::Mutex;
use process::privacy::Privacy;
use process::scratch::SpillFolder;
use query::database::{open_limited, total};
use serde::de::DeserializeOwned;

use crate::footer::{Footer, damaged};
use crate::names::stash_of;
use crate::sidecar;
use crate::storage::{self, Contents, Location, Object, Storage, StorageOptions};

/// By their file's key and size.
type Footers = HashMap<(String, u64), Arc<Footer>>;

/// An empty file that has the archive's id after this and a dash. Up to version 0.2, the id was its content.
const MARKER: &str = "_mqttstash";
const MOST_FOOTER_BYTES: usize = 24 << 20;

/// Those of one stash.
#[derive(Clone, Default)]
pub(crate) struct KnownBirths {
    pub filters: Vec<String>,
    /// Of the files that they are from.
    pub keys: HashSet<String>,
    pub births: Arc<Births>,
}

pub struct Archive {
    pub location: Location,
    pub(crate) storage: Box<dyn Storage>,
    options: StorageOptions,
    /// It is opened when it is first needed, and closed before its folder goes.
    database: Mutex<Option<(Arc<Database>, Option<SpillFolder>)>>,
    /// With their bytes in all. A file with messages never changes, unless it is written again after a kill.
    footers: Mutex<(Footers, usize)>,
    /// With their versions.
    sidecars: Mutex<HashMap<String, (String, Bytes)>>,
    /// By the stash, and the id of the only recorder that counts.
    pub(crate) births: Mutex<BTreeMap<(String, Option<String>), KnownBirths>>,
    pub(crate) index_cache: Arc<index::DirectoryCache>,
}

pub(crate) fn open_database() -> Result<(Arc<Database>, Option<SpillFolder>)> {
    // On a full disk there may be no folder to spill into, which is no reason not to read.
    let spill = SpillFolder::new().ok();
    let settings = [("enable_external_access", "false")];
    Ok((open_limited(None, (1 << 30).min(total() / 4), spill.as_ref(), &settings)?, spill))
}

impl Archive {
    /// It need not exist.
    fn at(location: Location, options: StorageOptions) -> Result<Arc<Self>> {
        let (storage, (database, footers, sidecars, births, index_cache)) =
            (storage::open(&location, &options)?, Default::default());
        Ok(Arc::new(Self { location, storage, options, database, footers, sidecars, births, index_cache }))
    }

    pub fn open(location: &Path, options: StorageOptions, cancel: &Cancel) -> Result<Arc<Self>> {
        let archive = Self::at(Location::parse(location)?, options)?;
        let Contents { folders, files } = archive.storage.list("", cancel)?;
        if !folders.iter().any(|name| stash_of(name).is_some())
            && !files.iter().any(|file| file.key.starts_with(MARKER))
        {
            bail!(FileError, "{} is not an archive: it has no stash=… folders", archive.location);
        }
        Ok(archive)
    }

    pub fn stashes(&self, cancel: &Cancel) -> Result<Vec<String>> {
        Ok(stashes_in(&self.storage.list("", cancel)?).into_keys().collect())
    }

    /// It has several if two recorders began it at once. An empty mount point has none.
    pub(crate) fn ids(&self, root: &Contents, cancel: &Cancel) -> Result<Vec<String>> {
        let id = |file: &Object| match file.key.strip_prefix(MARKER)? {
            "" => Some(self.sidecar_file(file, cancel).map(|id| String::from_utf8_lossy(&id).into())),
            rest => Some(Ok(rest.strip_prefix('-')?.into())),
        };
        root.files.iter().filter_map(id).collect()
    }

    /// Begins the archive if there is none, and returns its ids.
    pub fn establish(&self, privacy: Privacy, cancel: &Cancel) -> Result<Vec<String>> {
        let root = match self.storage.list("", cancel) {
            Err(error) if error.kind == Kind::MissingFile => Contents::default(),
            root => root?,
        };
        let mut ids = self.ids(&root, cancel)?;
        if ids.is_empty() {
            ids.push(uuid::Uuid::new_v4().to_string());
            self.storage.create(&format!("{MARKER}-{}", ids[0]), privacy)?.commit(cancel)?;
        }
        Ok(ids)
    }

    pub(crate) fn connect(&self) -> Result<Connection> {
        let mut database = self.database.lock();
        let open = database.take().map_or_else(open_database, Ok)?;
        database.insert(open).0.connect()
    }

    pub(crate) fn footer(&self, file: &Object, cancel: &Cancel) -> Result<Arc<Footer>> {
        let key = (file.key.clone(), file.size);
        if let Some(known) = self.footers.lock().0.get(&key) {
            return Ok(known.clone());
        }
        let name = self.location.name_of(&file.key);
        let footer = Arc::new(match sidecar::id_in(file.name(), sidecar::BIRTHS) {
            Some(_) => Footer::of_whole(name, self.sidecar(file, cancel)?.unwrap_or_default())?,
            None => Footer::read(name, file.size, &|range| self.storage.read(&file.key, range, cancel))?,
        });
        let mut footers = self.footers.lock();
        if footers.1 > MOST_FOOTER_BYTES {
            *footers = Default::default();
        }
        footers.1 += footer.memory();
        footers.0.insert(key, footer.clone());
        Ok(footer)
    }

    fn sidecar_file(&self, file: &Object, cancel: &Cancel) -> Result<Bytes> {
        let known = self.sidecars.lock().get(&file.key).cloned();
        if let Some((_, bytes)) = known.filter(|(version, _)| Some(version) == file.version.as_ref()) {
            return Ok(bytes);
        }
        let bytes = self.storage.read_whole(&file.key, cancel)?;
        self.sidecars
            .lock()
            .extend(file.version.clone().map(|version| (file.key.clone(), (version, bytes.clone()))));
        Ok(bytes)
    }

    /// Its content, unless that is damaged. Up to version 0.2, notes were plain JSON.
    fn sidecar(&self, file: &Object, cancel: &Cancel) -> Result<Option<Bytes>> {
        let bytes = self.sidecar_file(file, cancel)?;
        Ok(if file.key.ends_with(".json") { Some(bytes) } else { sidecar::content(&bytes) })
    }

    /// `None` if it is damaged. That a request has failed says nothing of the file.
    pub(crate) fn json_unless_damaged<T: DeserializeOwned>(
        &self,
        file: &Object,
        cancel: &Cancel,
    ) -> Result<Option<T>> {
        Ok(self.sidecar(file, cancel)?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, file: &Object, cancel: &Cancel) -> Result<T> {
        let value = self.json_unless_damaged(file, cancel)?;
        value.ok_or_else(|| damaged(&self.location.name_of(&file.key), "delete it, and archive again"))
    }
}

/// Each stash, and the name of its folder.
pub(crate) fn stashes_in(root: &Contents) -> BTreeMap<String, String> {
    root.folders.iter().filter_map(|folder| Some((stash_of(folder)?, folder.clone()))).collect()
}

/// The archives that one store has used, each with the options that it was last given.
#[derive(Default)]
pub struct OpenArchives {
    /// For the buckets that were given none.
    options: StorageOptions,
    known: Mutex<BTreeMap<String, Arc<Archive>>>,
}

impl OpenArchives {
    pub fn new(options: StorageOptions) -> Self {
        Self { options, known: Mutex::default() }
    }

    pub fn get(&self, location: &Path, options: Option<StorageOptions>) -> Result<Arc<Archive>> {
        let (location, mut known) = (Location::parse(location)?, self.known.lock());
        // A folder is opened anew, so that its DuckDB and its footers do not stay in a recorder's memory.
        if let Location::Folder(_) = location {
            return Archive::at(location, StorageOptions::new());
        }
        let (name, is_alike) = (location.to_string(), |known: &&Arc<Archive>| {
            options.as_ref().is_none_or(|options| *options == known.options)
        });
        let open = || Archive::at(location, options.clone().unwrap_or_else(|| self.options.clone()));
        let archive = known.get(&name).filter(is_alike).cloned().map_or_else(open, Ok)?;
        known.insert(name, archive.clone());
        Ok(archive)
    }
}
