//! Writing a selection to a file.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::RecordBatch;

use super::{Format, ParquetWriter, csv, jsonl};
use crate::cancel::Cancel;
use crate::error::{Error, Result, bail};
use crate::files::{Replacement, real_path};
use crate::replay::Material;
use crate::select::{Selection, Source};

pub fn write_text(format: Format, batch: &RecordBatch, header: bool, out: &mut Vec<u8>) -> Result<()> {
    match format {
        Format::Jsonl => jsonl::write(batch, out),
        Format::Csv => csv::write(batch, header, out),
        _ => bail!(InvalidInput, "export writes parquet, jsonl or csv"),
    }
}

/// Replaces `path` once all is written. `written` counts the rows as they go.
pub fn export(
    material: &Material,
    path: &Path,
    format: Option<Format>,
    written: &AtomicU64,
    cancel: &Cancel,
) -> Result<u64> {
    if let Material::Selected(Source::Stash(store, _), _) = material
        && store.path() == Some(&real_path(path)?)
    {
        bail!(InvalidInput, "{} is the store itself; export to another file", path.display());
    }
    let format = format.map_or_else(|| Format::of_suffix(path), Ok)?;
    let target = Replacement::new(path, "export")?;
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
        Ok(true)
    };
    let schema = match material {
        Material::Selected(source, selection) => {
            source.scan_shaped(selection, cancel, &mut write)?;
            source.read(&Selection { limit: Some(0), latest: false, ..*selection.clone() }, cancel)?.schema
        }
        Material::Rows(table) => {
            table.batches.iter().try_for_each(|batch| write(batch.clone()).map(drop))?;
            table.schema.clone()
        }
    };
    if written.load(Ordering::Relaxed) == 0 {
        write(RecordBatch::new_empty(schema))?;
    }
    parquet.map(ParquetWriter::finish).transpose()?;
    target.commit()?;
    Ok(written.load(Ordering::Relaxed))
}
