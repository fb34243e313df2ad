//! An archive as a source.

use std::sync::Arc;

use columns::{OnBatch, Table};
use decode::{Decoders, DecodersByStash, Decoding};
use model::cancel::Cancel;
use model::confirmation::Confirmation;
use model::error::Result;
use process::privacy::Privacy;
use values::RecordingGap;

use super::{Source, gaps};
use crate::archive::Archive;
use crate::selection::Criteria;
use crate::tables::Summary;

pub struct ArchiveSource {
    pub archive: Arc<Archive>,
    /// `None` for all.
    pub stash: Option<String>,
}

impl Source for ArchiveSource {
    fn snapshot(self: Arc<Self>, _: &mut Criteria, _: Option<i64>, _: &Cancel) -> Result<Arc<dyn Source>> {
        Ok(self)
    }

    fn scan(&self, criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        self.archive.scan(self.stash.as_deref(), &criteria, cancel, on_batch)
    }

    fn summarize(&self, criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table> {
        self.archive.summarize(self.stash.as_deref(), &criteria, &summary, cancel)
    }

    fn recording_gaps(&self, _: &Cancel) -> Result<Vec<RecordingGap>> {
        let notes = self.archive.notes(self.stash.as_deref())?;
        Ok(gaps::in_order(notes.into_iter().flat_map(|notes| notes.gaps).collect()))
    }

    fn confirmations(&self, topics: Option<&[String]>, _: &Cancel) -> Result<Vec<Confirmation>> {
        self.archive.confirmations(self.stash.as_deref(), topics)
    }

    fn decoders(&self, overrides: &Decoding, _: &Cancel) -> Result<DecodersByStash> {
        self.archive.decoders(self.stash.as_deref(), overrides)
    }

    fn add_births(&self, stash: &str, decoders: &mut Decoders, _: &Decoding, cancel: &Cancel) -> Result<()> {
        decoders.births = self.archive.births(stash, decoders, cancel)?;
        Ok(())
    }

    fn read_births(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        self.archive.read_births(stash, &criteria, cancel)
    }

    fn privacy(&self) -> Privacy {
        self.archive.privacy()
    }
}
