//! Reading an archive in time order, a date at a time, with a DuckDB of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::decoders::KnownBirths;
use super::files::{self, File, Recorders};
use super::{MARKER, date_folder};
use crate::selection::Criteria;
use crate::tables::{Summary, memory, select};
use columns::{OnBatch, Table, gather};
use duck::{Database, Query};
use model::cancel::Cancel;
use model::error::{Error, Result, bail, quoted};
use process::privacy::Privacy;
use process::scratch::SpillFolder;

pub struct Archive {
    database: Arc<Database>,
    pub(crate) folder: PathBuf,
    pub(super) known_births: Mutex<BTreeMap<String, KnownBirths>>,
    pub(super) recorders: Mutex<Recorders>,
    /// The id in the names of the only files that count.
    only_id: Option<String>,
    /// Its database has a table `deleted`, of messages to leave out.
    pub(super) has_deleted: bool,
    _spill: Option<SpillFolder>,
}

/// The entries of `folder` whose names pass, sorted.
pub(super) fn list(folder: &Path, passes: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(|cause| Error::file(folder, cause))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| passes(name)).collect::<BTreeSet<_>>().into_iter().collect())
}

impl Archive {
    pub fn open(folder: &Path) -> Result<Self> {
        if list(folder, |name| name.starts_with("stash=") || name == MARKER)?.is_empty() {
            bail!(FileError, "{} is not an archive: it has no stash=… folders", folder.display());
        }
        // On a full disk there may be no folder to spill into, which is no reason not to read.
        let spill = SpillFolder::new().ok();
        let database = memory::open_limited(None, memory::for_archive(), spill.as_ref(), &[])?;
        Ok(Self {
            database,
            folder: process::files::real_path(folder)?,
            known_births: Mutex::default(),
            recorders: Mutex::default(),
            only_id: None,
            has_deleted: false,
            _spill: spill,
        })
    }

    /// The strictest among its folder and those of its stashes.
    pub fn privacy(&self) -> Privacy {
        let stashes = self.stashes().unwrap_or_default().into_values();
        stashes.map(|name| Privacy::of(&self.folder.join(name))).fold(Privacy::of(&self.folder), Privacy::and)
    }

    /// Fails unless `folder` is the archive that got this id. An empty mount point is not.
    pub(crate) fn check_id(folder: &Path, id: &str) -> Result<()> {
        let marker = folder.join(MARKER);
        if std::fs::read_to_string(&marker).map_err(|cause| Error::file(&marker, cause))? != id {
            bail!(FileError, "another archive has taken its place");
        }
        Ok(())
    }

    /// Narrows it to one stash of one store. `deleted` is the result of `Read::Deleted`.
    pub(crate) fn of_one_recorder(self, id: &str, deleted: &Table) -> Result<Self> {
        let connection = self.database.connect()?;
        connection.execute("CREATE TABLE deleted (word BIGINT, bits BIGINT)", [])?;
        deleted.batches.iter().try_for_each(|batch| connection.append("deleted", batch))?;
        Ok(Self { only_id: Some(format!("{id:.12}")), has_deleted: !deleted.is_empty(), ..self })
    }

    /// `name` is the part of a file's name that begins with an id.
    pub(super) fn includes(&self, name: &str) -> bool {
        self.only_id.as_ref().is_none_or(|id| name.starts_with(id))
    }

    /// No message of `stash` has a lower `seq`. `None` if there is none.
    pub(crate) fn first_seq(&self, stash: &str) -> Result<Option<i64>> {
        let files =
            self.stashes()?.contains_key(stash).then(|| self.files(Some(stash), &Criteria::default()));
        Ok(files.transpose()?.into_iter().flatten().map(|file| file.first_seq).min())
    }

    /// Each stash, and the name of its folder.
    pub fn stashes(&self) -> Result<BTreeMap<String, String>> {
        let named = |folder: String| {
            (percent_decode_str(&folder["stash=".len()..]).decode_utf8_lossy().into(), folder)
        };
        Ok(list(&self.folder, |name| name.starts_with("stash="))?.into_iter().map(named).collect())
    }

    /// The files that the time range can touch, in the order of their parts.
    pub(super) fn files(&self, stash: Option<&str>, criteria: &Criteria) -> Result<Vec<File>> {
        let stashes = self.stashes()?;
        if let Some(stash) = stash.filter(|stash| !stashes.contains_key(*stash)) {
            let known: Vec<_> = stashes.keys().map(|name| quoted(name)).collect();
            bail!(NotFound, "no stash named {}; this archive has {}", quoted(stash), known.join(", "));
        }
        let (since, until) = (criteria.since, criteria.until);
        let (first, last) = (since.map(date_folder), until.map(|until| date_folder(until - 1)));
        let in_range = |date: &str| {
            first.as_deref().is_none_or(|first| date >= first)
                && last.as_deref().is_none_or(|last| date <= last)
        };
        let mut found = Vec::new();
        for (name, folder) in stashes.iter().filter(|(name, _)| stash.is_none_or(|stash| stash == *name)) {
            let folder = self.folder.join(folder);
            for date in list(&folder, |date| date.starts_with("date=") && in_range(date))? {
                for file in list(&folder.join(&date), |file| {
                    file.ends_with(".parquet") && !file.starts_with(['.', '_']) && self.includes(file)
                })? {
                    found.push((name.clone(), date.clone(), folder.join(&date).join(file)));
                }
            }
        }
        let mut files = self.recorders.lock().describe(found);
        if criteria.after.is_some() && files.iter().any(|file| file.recorder != files[0].recorder) {
            bail!(
                InvalidInput,
                "this archive mixes stashes or stores, each with its own seq; use since instead of after"
            );
        }
        files.retain(|file| file.may_hold(criteria.after.unwrap_or(0), criteria.through.unwrap_or(i64::MAX)));
        Ok(files)
    }

    pub(crate) fn summarize(
        &self,
        stash: Option<&str>,
        criteria: &Criteria,
        summary: &Summary,
        cancel: &Cancel,
    ) -> Result<Table> {
        let query =
            self.query(&self.files(stash, criteria)?, |rows, query| summary.sql(criteria, rows, query));
        gather(|on_batch| self.read(&query, cancel, on_batch))
    }

    pub(super) fn read(&self, query: &Query, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        self.database.connect()?.read(query, cancel, on_batch)
    }

    pub(crate) fn scan(
        &self,
        stash: Option<&str>,
        criteria: &Criteria,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        let mut files = self.files(stash, criteria)?;
        if criteria.newest_first && !criteria.by_arrival {
            return self.scan_newest_first(&files, criteria, cancel, on_batch);
        }
        let mut groups = if criteria.by_arrival && !criteria.latest {
            files::in_groups(&files)
        } else {
            files.sort_by(|one, other| one.date.cmp(&other.date));
            files.chunk_by(|one, next| criteria.latest || one.date == next.date).collect()
        };
        if criteria.newest_first {
            groups.reverse();
        }
        let (mut rest, mut wanted) = (criteria.clone(), true);
        for files in groups {
            if !wanted || rest.limit == Some(0) {
                break;
            }
            let query = self.query(files, |rows, query| select::messages(&rest, rows, query));
            self.read(&query, cancel, &mut |batch| {
                rest.limit = rest.limit.map(|limit| limit - batch.num_rows());
                wanted = batch.num_rows() == 0 || on_batch(batch)?;
                Ok(wanted)
            })?;
        }
        Ok(())
    }
}
