//! Reading an archive in time order, a date at a time, with a DuckDB of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::date_folder;
use super::decoders::KnownBirths;
use crate::selection::Criteria;
use crate::tables::Summary;
use crate::tables::select::{self, Rows};
use columns::{OnBatch, SCHEMA, Table, gather};
use duck::{Database, Query};
use model::cancel::Cancel;
use model::error::{Error, Result, bail, quoted};

pub struct Archive {
    database: Arc<Database>,
    pub(crate) folder: PathBuf,
    pub(super) known_births: Mutex<BTreeMap<String, KnownBirths>>,
    _spill: tempfile::TempDir,
}

/// A Parquet file and its stash.
pub(super) type Part = (String, PathBuf);

/// The entries of `folder` whose names pass, sorted.
pub(super) fn list(folder: &Path, passes: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder).map_err(|cause| Error::file(folder, cause))?;
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| passes(name)).collect::<BTreeSet<_>>().into_iter().collect())
}

impl Archive {
    pub fn open(folder: &Path) -> Result<Self> {
        if list(folder, |name| name.starts_with("stash=") || name == "_mqttstash")?.is_empty() {
            bail!(FileError, "{} is not an archive: it has no stash=… folders", folder.display());
        }
        let spill = tempfile::tempdir()?;
        let database = Database::open(
            None,
            &[("memory_limit", "1GB"), ("temp_directory", &spill.path().to_string_lossy())],
        )?;
        Ok(Self {
            database,
            folder: process::files::real_path(folder)?,
            known_births: Mutex::default(),
            _spill: spill,
        })
    }

    /// Each stash, and the name of its folder.
    pub fn stashes(&self) -> Result<BTreeMap<String, String>> {
        let named = |folder: String| {
            (percent_decode_str(&folder["stash=".len()..]).decode_utf8_lossy().into(), folder)
        };
        Ok(list(&self.folder, |name| name.starts_with("stash="))?.into_iter().map(named).collect())
    }

    /// The files that the time range can touch, by date.
    pub(super) fn parts(&self, stash: Option<&str>, criteria: &Criteria) -> Result<Vec<Vec<Part>>> {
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
        let (mut dates, mut recorders) = (BTreeMap::<String, Vec<Part>>::new(), BTreeSet::new());
        for (name, folder) in stashes.iter().filter(|(name, _)| stash.is_none_or(|stash| stash == *name)) {
            let folder = self.folder.join(folder);
            for date in list(&folder, |date| date.starts_with("date=") && in_range(date))? {
                for file in list(&folder.join(&date), |file| {
                    file.ends_with(".parquet") && !file.starts_with(['.', '_'])
                })? {
                    recorders.insert(file.split('-').next().map(str::to_owned));
                    dates
                        .entry(date.clone())
                        .or_default()
                        .push((name.clone(), folder.join(&date).join(file)));
                }
            }
        }
        if criteria.after.is_some() && recorders.len() > 1 {
            bail!(
                InvalidInput,
                "this archive mixes stashes or stores, each with its own seq; use since instead of after"
            );
        }
        Ok(dates.into_values().collect())
    }

    pub(crate) fn summarize(
        &self,
        stash: Option<&str>,
        criteria: &Criteria,
        summary: &Summary,
        cancel: &Cancel,
    ) -> Result<Table> {
        let mut query = Query::default();
        let selected = select_from(&self.parts(stash, criteria)?.concat(), criteria, &mut query);
        query.sql = summary.sql(&selected);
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
        let mut dates = self.parts(stash, criteria)?;
        if criteria.latest {
            dates = vec![dates.concat()];
        } else if criteria.newest_first {
            dates.reverse();
        }
        let (mut rest, mut wanted) = (criteria.clone(), true);
        for parts in dates {
            if !wanted || rest.limit == Some(0) {
                break;
            }
            let mut query = Query::default();
            query.sql = select_from(&parts, &rest, &mut query);
            self.read(&query, cancel, &mut |batch| {
                rest.limit = rest.limit.map(|limit| limit - batch.num_rows());
                wanted = batch.num_rows() == 0 || on_batch(batch)?;
                Ok(wanted)
            })?;
        }
        Ok(())
    }
}

pub(super) fn select_from(parts: &[Part], criteria: &Criteria, query: &mut Query) -> String {
    let mut by_stash: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (stash, path) in parts {
        // DuckDB reads each path as a glob.
        let literal = path.to_string_lossy().replace('[', "[[]").replace('*', "[*]").replace('?', "[?]");
        by_stash.entry(stash).or_default().push(query.bind(literal.as_str()));
    }
    let columns: Vec<_> = SCHEMA.fields()[1..].iter().map(|field| field.name().as_str()).collect();
    // Gives the names and types even where there is no file.
    let mut tables = vec![crate::tables::parts::no_messages()];
    for (stash, files) in by_stash {
        let (stash, columns, files) = (query.bind(stash), columns.join(", "), files.join(", "));
        tables.push(format!(
            "SELECT {stash}::VARCHAR, {columns} FROM read_parquet([{files}], hive_partitioning = false)"
        ));
    }
    let rows = format!("({})", tables.join(" UNION ALL "));
    select::select(criteria, &select::columns(criteria), Rows::Archive(&rows), query)
}
