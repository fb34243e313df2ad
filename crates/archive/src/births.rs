//! An archive's Sparkplug births.

use std::sync::Arc;

use decode::Decoders;
use decode::sparkplug::Births;
use model::cancel::Cancel;
use model::error::Result;
use query::{Criteria, births};
use values::Page;

use crate::archive::KnownBirths;
use crate::listing::{ArchiveSource, File};
use crate::names::{FileName, stash_folder};
use crate::sidecar;

impl ArchiveSource {
    /// Also those with the births that were deleted before they could be archived.
    pub(crate) fn files_with_births(
        &self,
        stash: &str,
        topics: &Criteria,
        cancel: &Cancel,
    ) -> Result<Vec<File>> {
        // Up to version 0.2, those lay in the stash's own folder.
        let earlier = self.archive.storage.list(&stash_folder(stash), cancel)?.files.into_iter();
        let earlier = earlier.filter_map(|file| {
            Some((file.name().strip_prefix('_')?.strip_suffix(".births")?.to_owned(), file))
        });
        let current =
            self.sidecars(sidecar::BIRTHS, cancel)?.into_iter().filter(|(of_stash, ..)| of_stash == stash);
        let mut files =
            self.files(&Criteria { topics: topics.topics.clone(), ..Criteria::default() }, cancel)?;
        files.retain(|file| *file.stash == *stash);
        for (name, file) in earlier.chain(current.map(|(_, name, file)| (name, file))) {
            let seqs = self.archive.footer(&file, cancel)?.seqs()?;
            files.push(File::new(file, &stash.into(), 0, FileName::parse(&name), seqs));
        }
        Ok(self.number(files))
    }

    pub(crate) fn births(&self, stash: &str, decoders: &Decoders, cancel: &Cancel) -> Result<Arc<Births>> {
        let (filters, criteria) =
            (decoders.sparkplug_filters(), births::criteria(decoders).with_columns(&Page::COLUMNS));
        let (key, mut files) =
            ((stash.into(), self.only_id.clone()), self.files_with_births(stash, &criteria, cancel)?);
        let known = self.archive.births.lock().get(&key).filter(|known| known.filters == filters).cloned();
        let KnownBirths { mut keys, mut births, .. } = known.unwrap_or_default();
        files.retain(|file| keys.insert(file.object.key.clone()));
        if !files.is_empty() {
            births::add_all(Arc::make_mut(&mut births), self.read_files(&files, &criteria, cancel)?.batches);
            self.archive.births.lock().insert(key, KnownBirths { filters, keys, births: births.clone() });
        }
        Ok(births)
    }
}
