//! Imports into a stash, and exports from any set of messages.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamWriter;
use formats::{Format, ImportOptions, ImportReport, Input, ParquetWriter, write_text};
use model::cancel::Cancel;
use model::error::{Error, Result, bail};
use process::files::{Replacement, folder_of, real_path};
use process::privacy::Privacy;
use process::scratch::Spool;
use tempfile::NamedTempFile;

use crate::change::Change;
use crate::existing_rows::ExistingRows;
use crate::locks::claim::live_folder;
use crate::locks::file_lock::is_database;
use crate::sharing::Writing;
use crate::source::StashSource;
use crate::store::Store;
use crate::tables::engine::closed;
use query::MessageSet;

impl Store {
    /// A failed import adds no rows. `progress` counts them as they are read.
    pub fn import(
        self: &Arc<Self>,
        stash: &str,
        input: Input,
        options: &ImportOptions,
        progress: &AtomicU64,
        cancel: &Cancel,
    ) -> Result<ImportReport> {
        options.check()?;
        let writing = self.writing(cancel)?;
        self.while_open(cancel, |cancel| {
            let read = |take: &mut dyn FnMut(&RecordBatch) -> Result<()>| {
                let mut existing = ExistingRows::new(StashSource::new(self, stash));
                let report = formats::read(input, options, &mut |rows| {
                    cancel.check()?;
                    progress.fetch_add(rows.num_rows() as u64, Ordering::Relaxed);
                    take(&if options.skip_existing { existing.leave_out(rows, cancel)? } else { rows })
                })?;
                Ok(ImportReport {
                    messages: report.messages - existing.count,
                    existing: existing.count,
                    ..report
                })
            };
            if let Writing::Here { owner, .. } = &writing {
                return owner.import(stash, cancel, read);
            }
            // The owner may be unable to open the file. It is not kept waiting while that is parsed, and may change.
            drop(writing);
            self.catalog_without_sync(cancel)?.stash(stash)?;
            let store = self.path().ok_or_else(closed)?;
            let (mut spool, mut writer) = (Some(Spool::beside(store)), None);
            let report = read(&mut |rows| {
                if let Some(spool) = spool.take() {
                    writer = Some(StreamWriter::try_new_buffered(spool, rows.schema_ref())?);
                }
                Ok(writer.iter_mut().try_for_each(|writer| writer.write(rows))?)
            })?;
            if let Some(writer) = writer {
                let (_, rows) =
                    writer.into_inner()?.into_inner().map_err(|cause| cause.into_error())?.finish()?;
                let (writing, folder) = (self.writing(cancel)?, live_folder(store));
                let file = hand_in(rows, &folder).map_err(|cause| Error::file(&folder, cause))?;
                let spool = file.path().file_name().unwrap_or_default().to_string_lossy().into();
                writing.change(Change::Import { stash: stash.into(), spool }, cancel)?;
            }
            Ok(report)
        })
    }
}

/// Puts rows where the owner can read them, even if root has written them.
fn hand_in(mut rows: impl Read, folder: &Path) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    Privacy::of(folder).give_to_owner(file.path());
    io::copy(&mut rows, file.as_file_mut()).map(|_| file)
}

/// Replaces `path` once all is written. `written` counts the rows as they go.
pub fn export(
    messages: &MessageSet,
    path: &Path,
    format: Option<Format>,
    written: &AtomicU64,
    cancel: &Cancel,
) -> Result<u64> {
    if is_database(path) {
        bail!(InvalidInput, "{} is the store itself, or another; export to another file", path.display());
    }
    let format = format.map_or_else(|| Format::of_suffix(path), Ok)?;
    let privacy = match messages {
        MessageSet::Selected(pinned) => pinned.privacy(),
        MessageSet::InMemory(found) => found.privacy,
    };
    let target = Replacement::new(path, "export", privacy.shared_as(folder_of(&real_path(path)?)))?;
    let (mut file, mut parquet, mut text, mut begun) = (target.file()?, None, Vec::new(), false);
    let mut write = |batch: RecordBatch| {
        cancel.check()?;
        let first = !std::mem::replace(&mut begun, true);
        if format == Format::Parquet && first {
            parquet = Some(ParquetWriter::new(target.file()?, batch.schema())?);
        }
        if let Some(parquet) = &mut parquet {
            parquet.write(&batch)?;
        } else {
            text.clear();
            write_text(format, &batch, first, &mut text)?;
            file.write_all(&text).map_err(|cause| Error::file(path, cause))?;
        }
        written.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        Ok(())
    };
    messages
        .scan(cancel, &mut |rows| rows.table.batches.into_iter().try_for_each(&mut write).map(|()| true))?;
    if written.load(Ordering::Relaxed) == 0 {
        write(RecordBatch::new_empty(messages.empty_schema()))?;
    }
    parquet.map(ParquetWriter::finish).transpose()?;
    target.commit()?;
    Ok(written.load(Ordering::Relaxed))
}
