//! An archive's decoders, and its Sparkplug births.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use columns::{Table, gather};
use decode::sparkplug::Births;
use decode::{Decoders, DecodersByStash, Decoding};
use model::cancel::Cancel;
use model::error::Result;
use values::Page;

use super::files::File;
use super::reader::list;
use super::{Archive, BIRTHS_SUFFIX, stash_folder};
use crate::selection::Criteria;
use crate::tables::{births, select};

/// Those of one stash.
#[derive(Clone, Default)]
pub(super) struct KnownBirths {
    filters: Vec<String>,
    paths: BTreeSet<PathBuf>,
    births: Arc<Births>,
}

impl Archive {
    /// Without births.
    pub(crate) fn decoders(&self, stash: Option<&str>, overrides: &Decoding) -> Result<DecodersByStash> {
        let notes = self.notes(stash)?;
        let of_stash = |name: String| {
            let saved = notes.iter().filter(|notes| notes.stash == name).map(|notes| &notes.decoding);
            Decoders::new(&Vec::from_iter([overrides].into_iter().chain(saved)))
                .map(|decoders| (name, decoders))
        };
        let names = self.stashes()?.into_keys().filter(|name| stash.is_none_or(|stash| stash == name));
        names.map(of_stash).collect::<Result<_>>().map(DecodersByStash)
    }

    fn files_with_births(&self, stash: &str) -> Result<Vec<File>> {
        let folder = self.folder.join(stash_folder(stash));
        let deleted = list(&folder, |name| name.starts_with('_') && name.ends_with(BIRTHS_SUFFIX))?;
        let deleted = deleted.into_iter().map(|name| (stash.to_owned(), String::new(), folder.join(name)));
        let deleted = self.recorders.lock().describe(deleted.collect());
        Ok([self.files(Some(stash), &Criteria::default())?, deleted].concat())
    }

    fn read_files(&self, files: &[File], criteria: &Criteria, cancel: &Cancel) -> Result<Table> {
        let query = self.query(files, |rows, query| select::messages(criteria, rows, query));
        gather(|on_batch| self.read(&query, cancel, on_batch))
    }

    /// Also those that were deleted before they could be archived.
    pub(crate) fn read_births(&self, stash: &str, criteria: &Criteria, cancel: &Cancel) -> Result<Table> {
        self.read_files(&self.files_with_births(stash)?, criteria, cancel)
    }

    pub(crate) fn births(&self, stash: &str, decoders: &Decoders, cancel: &Cancel) -> Result<Arc<Births>> {
        let (filters, mut files) = (decoders.sparkplug_filters(), self.files_with_births(stash)?);
        let known = self.known_births.lock().get(stash).filter(|known| known.filters == filters).cloned();
        let KnownBirths { mut paths, mut births, .. } = known.unwrap_or_default();
        files.retain(|file| paths.insert(file.path.clone()));
        if !files.is_empty() {
            let criteria = births::criteria(decoders).with_columns(&Page::COLUMNS);
            let new = self.read_files(&files, &criteria, cancel)?;
            births::add_all(Arc::make_mut(&mut births), new.batches);
            self.known_births
                .lock()
                .insert(stash.into(), KnownBirths { filters, paths, births: births.clone() });
        }
        Ok(births)
    }
}
