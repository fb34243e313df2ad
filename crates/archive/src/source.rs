//! An archive as a source.

use std::sync::Arc;

use columns::{OnBatch, Table, gather};
use decode::{Decoders, DecodersByStash, Decoding};
use model::cancel::Cancel;
use model::confirmation::Confirmation;
use model::error::Result;
use model::topic::FilterSet;
use process::privacy::Privacy;
use query::{Criteria, IndexFiles, Source, Summary, gaps_in_order};
use values::RecordingGap;

use crate::archive::stashes_in;
use crate::confirmations::Confirmed;
use crate::listing::ArchiveSource;
use crate::sidecar;

impl Source for ArchiveSource {
    fn snapshot(
        self: Arc<Self>,
        criteria: &mut Criteria,
        _: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Source>> {
        let source = self.afresh();
        source.number_recorders(criteria.topics.as_deref(), cancel)?;
        Ok(Arc::new(source))
    }

    fn scan(&self, criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let files = self.files(&criteria, cancel)?;
        match criteria.newest_first && !criteria.by_arrival {
            true => self.scan_newest_first(&files, &criteria, cancel, on_batch),
            false => self.scan_files(files, &criteria, cancel, on_batch),
        }
    }

    fn summarize(&self, criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table> {
        let (files, wanted) = (self.files(&criteria, cancel)?, Self::wanted(&criteria));
        gather(|on_batch| {
            self.query(&files, wanted, |rows, query| summary.sql(&criteria, rows, query), cancel, on_batch)
        })
    }

    fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>> {
        Ok(gaps_in_order(self.notes(cancel)?.iter().flat_map(|(_, notes)| notes.gaps.clone()).collect()))
    }

    fn confirmations(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<Vec<Confirmation>> {
        let files = self.sidecars(sidecar::CONFIRMATIONS, cancel)?.into_iter();
        let saved = self.read_json(files.map(|(stash, id, file)| ((stash, id), file)).collect(), cancel)?;
        let filters = topics.map(|filters| FilterSet::new(filters.iter().map(String::as_bytes)));
        let mut found = Vec::new();
        for ((stash, id), Confirmed { logs }) in saved {
            found.extend(logs.into_iter().flat_map(|log| log.confirmations(self.recorder(&stash, &id))));
        }
        found.retain(|one| filters.as_ref().is_none_or(|filters| filters.matches(one.topic.as_bytes())));
        Ok(found)
    }

    fn decoders(&self, overrides: &Decoding, cancel: &Cancel) -> Result<DecodersByStash> {
        let notes = self.notes(cancel)?;
        let of_stash = |name: String| {
            let saved =
                notes.iter().filter(|(_, notes)| notes.stash == name).map(|(_, notes)| &notes.decoding);
            Decoders::new(&Vec::from_iter([overrides].into_iter().chain(saved)))
                .map(|decoders| (name, decoders))
        };
        self.stashes(cancel)?.into_iter().map(of_stash).collect::<Result<_>>().map(DecodersByStash)
    }

    fn add_births(&self, stash: &str, decoders: &mut Decoders, _: &Decoding, cancel: &Cancel) -> Result<()> {
        decoders.births = self.births(stash, decoders, cancel)?;
        Ok(())
    }

    fn read_births(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        self.read_files(&self.files_with_births(stash, &criteria, cancel)?, &criteria, cancel)
    }

    fn index_files(&self, criteria: &Criteria, cancel: &Cancel) -> Result<Option<IndexFiles>> {
        self.sole_index(criteria, cancel)
    }

    fn privacy(&self) -> Privacy {
        let storage = &self.archive.storage;
        let root = (!storage.is_remote()).then(|| self.root(&Cancel::default()).ok()).flatten();
        storage.privacy(&Vec::from_iter(root.iter().flat_map(|root| stashes_in(root).into_values())))
    }
}
