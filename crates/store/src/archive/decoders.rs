//! An archive's decoders, and its Sparkplug births.

use std::collections::BTreeSet;
use std::sync::Arc;

use columns::{Table, gather};
use decode::sparkplug::Births;
use decode::{DecodeRule, Decoders, DecodersByStash};
use duck::Query;
use model::cancel::Cancel;
use model::error::Result;
use values::Page;

use super::reader::{Part, list, select_from};
use super::{Archive, BIRTHS_SUFFIX, StashNotes, stash_folder};
use crate::selection::Criteria;
use crate::tables::births;

/// Those of one stash.
#[derive(Clone, Default)]
pub(super) struct KnownBirths {
    filters: Vec<String>,
    files: BTreeSet<Part>,
    births: Arc<Births>,
}

impl Archive {
    /// Without births.
    pub(crate) fn decoders(&self, stash: Option<&str>, overrides: &[DecodeRule]) -> Result<DecodersByStash> {
        let notes = StashNotes::read_all(&self.folder, stash)?;
        let of_stash = |name: String| {
            let saved = notes.iter().filter(|notes| notes.stash == name).flat_map(|notes| &notes.decode);
            Decoders::new(overrides.iter().chain(saved)).map(|decoders| (name, decoders))
        };
        let names = self.stashes()?.into_keys().filter(|name| stash.is_none_or(|stash| stash == name));
        names.map(of_stash).collect::<Result<_>>().map(DecodersByStash)
    }

    fn files_with_births(&self, stash: &str) -> Result<BTreeSet<Part>> {
        let folder = self.folder.join(stash_folder(stash));
        let deleted = list(&folder, |name| name.starts_with('_') && name.ends_with(BIRTHS_SUFFIX))?;
        let deleted = deleted.into_iter().map(|name| (stash.to_owned(), folder.join(name)));
        Ok(self.parts(Some(stash), &Criteria::default())?.into_iter().flatten().chain(deleted).collect())
    }

    fn read_files(&self, files: Vec<Part>, criteria: &Criteria, cancel: &Cancel) -> Result<Table> {
        let mut query = Query::default();
        query.sql = select_from(&files, criteria, &mut query);
        gather(|on_batch| self.read(&query, cancel, on_batch))
    }

    /// Also those that were deleted before they could be archived.
    pub(crate) fn read_births(&self, stash: &str, criteria: &Criteria, cancel: &Cancel) -> Result<Table> {
        self.read_files(self.files_with_births(stash)?.into_iter().collect(), criteria, cancel)
    }

    pub(crate) fn births(&self, stash: &str, decoders: &Decoders, cancel: &Cancel) -> Result<Arc<Births>> {
        let (filters, files) = (decoders.sparkplug_filters(), self.files_with_births(stash)?);
        let known = self.known_births.lock().get(stash).filter(|known| known.filters == filters).cloned();
        let KnownBirths { files: read, mut births, .. } = known.unwrap_or_default();
        if !files.is_subset(&read) {
            let criteria = births::criteria(decoders).with_columns(&Page::COLUMNS);
            let new = self.read_files(files.difference(&read).cloned().collect(), &criteria, cancel)?;
            births::add_all(Arc::make_mut(&mut births), new.batches);
            self.known_births
                .lock()
                .insert(stash.into(), KnownBirths { filters, files, births: births.clone() });
        }
        Ok(births)
    }
}
