//! What messages are selected from: a stash, an archive, or a stash together with its archive.
//!
//! `reading` knows only the trait, so each question is written once.

use std::sync::Arc;

use arrow_array::RecordBatch;
use columns::{OnBatch, Table, gather};
use decode::{Decoders, DecodersByStash, Decoding};
use model::cancel::Cancel;
use model::confirmation::Confirmation;
use model::error::Result;
use process::privacy::Privacy;
use values::RecordingGap;

use crate::Summary;
use crate::selection::Criteria;

/// Reads a run of messages, on any thread.
pub type Task = Box<dyn FnOnce() -> Result<Vec<RecordBatch>> + Send>;
/// Says whether more are wanted.
pub type Submit<'a> = &'a mut dyn FnMut(Task) -> Result<bool>;

/// The rows of a task whose messages are read for it.
pub const SHARED_TASK_ROWS: usize = 16_384;
/// Streams are read in pages of about this size.
pub const PAGE_BYTES: usize = 16 << 20;

pub struct IndexFiles {
    /// In the order of `seq`.
    pub files: Vec<index::IndexFile>,
    /// The source's messages come in the order of time, and not in that of the files.
    pub is_by_time: bool,
    /// How far retention has deleted, if there is any.
    pub trimmed: Option<i64>,
}

/// Criteria must have the end that `snapshot` gave them, or an earlier one.
pub trait Source: Send + Sync {
    /// The source for one call, which later messages never join. `earliest` is the first time that the call names.
    fn snapshot(
        self: Arc<Self>,
        criteria: &mut Criteria,
        earliest: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Source>>;

    /// Streams the stored columns, in bounded memory.
    fn scan(&self, criteria: Criteria, cancel: &Cancel, on_batch: OnBatch) -> Result<()>;

    fn read(&self, criteria: Criteria, cancel: &Cancel) -> Result<Table> {
        Ok(Table { schema: criteria.schema(), ..gather(|on_batch| self.scan(criteria, cancel, on_batch))? })
    }

    /// Splits a scan into tasks, in its order.
    fn split(&self, criteria: Criteria, cancel: &Cancel, submit: Submit) -> Result<()> {
        split_as_scanned(self, criteria, cancel, submit)
    }

    /// There may be several rows for what `Summary` describes as one. They add up.
    fn summarize(&self, criteria: Criteria, summary: Summary, cancel: &Cancel) -> Result<Table>;

    /// By their start.
    fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>>;

    /// Of the topics that match one of these filters, or of all.
    fn confirmations(&self, topics: Option<&[String]>, cancel: &Cancel) -> Result<Vec<Confirmation>>;

    /// Without Sparkplug's births.
    fn decoders(&self, overrides: &Decoding, cancel: &Cancel) -> Result<DecodersByStash>;

    /// `decoders` are those of `stash` for these `overrides`.
    fn add_births(
        &self,
        stash: &str,
        decoders: &mut Decoders,
        overrides: &Decoding,
        cancel: &Cancel,
    ) -> Result<()>;

    /// Also the births that were deleted.
    fn read_births(&self, stash: &str, criteria: Criteria, cancel: &Cancel) -> Result<Table>;

    /// Those that help with `criteria`. `None` if it has no index.
    fn index_files(&self, criteria: &Criteria, cancel: &Cancel) -> Result<Option<IndexFiles>>;

    /// How open a file that is made from it may be.
    fn privacy(&self) -> Privacy;
}

/// This thread reads for all.
pub fn split_as_scanned(
    source: &(impl Source + ?Sized),
    criteria: Criteria,
    cancel: &Cancel,
    submit: Submit,
) -> Result<()> {
    let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
    let mut hand_over = |batches: Vec<RecordBatch>| submit(Box::new(move || Ok(batches)));
    source.scan(criteria, cancel, &mut |batch| {
        (rows, bytes) = (rows + batch.num_rows(), bytes + batch.get_array_memory_size());
        batches.push(batch);
        if rows < SHARED_TASK_ROWS && bytes < PAGE_BYTES {
            return Ok(true);
        }
        (rows, bytes) = (0, 0);
        hand_over(std::mem::take(&mut batches))
    })?;
    if batches.is_empty() { Ok(()) } else { hand_over(batches).map(drop) }
}

/// Says whether more are wanted.
pub fn pass_on<T>(items: impl IntoIterator<Item = T>, take: impl FnMut(T) -> Result<bool>) -> Result<bool> {
    items.into_iter().map(take).find(|wanted| wanted != &Ok(true)).unwrap_or(Ok(true))
}

/// By their start, and each once: every stash of a store brings all of its gaps into an archive.
pub fn gaps_in_order(mut gaps: Vec<RecordingGap>) -> Vec<RecordingGap> {
    gaps.sort_by_key(|gap| (gap.start, gap.connection.clone(), gap.end.is_none(), gap.kept));
    gaps.dedup_by_key(|gap| (gap.start, gap.connection.clone()));
    gaps
}
