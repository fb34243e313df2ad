//! Writing a range of a stash as an archive's Parquet files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use columns::SCHEMA;
use formats::ParquetWriter;
use model::cancel::Cancel;
use model::clock::DAY;
use model::error::{Error, Result};
use process::files::{self, Replacement};
use process::privacy::Privacy;

use crate::archive::{date_folder, name_for_live};
use crate::selection::Criteria;
use crate::source::{Source, StashSource};

/// Each open file buffers rows, so a part that takes more files is read several times.
const OPEN_FILES: usize = 8;

/// A day since 1970, and whether the messages are live. A part has a file for each.
type FileKey = (i64, bool);

/// Leaves out the messages whose `seq` is in `archived`.
pub fn write_part(
    source: &StashSource,
    part: Criteria,
    archived: &BTreeSet<i64>,
    folder: &Path,
    privacy: Privacy,
    name: &str,
    cancel: &Cancel,
) -> Result<usize> {
    let (mut written, mut first) = (0, None::<FileKey>);
    // The folder's name holds the stash, and the file's name holds `live`.
    let columns: Vec<_> = (1..SCHEMA.fields().len()).collect();
    let part = Criteria { hidden: vec!["live".into()], ..part };
    loop {
        let mut files: BTreeMap<FileKey, (Replacement, ParquetWriter)> = BTreeMap::new();
        let mut postponed = None;
        let since = first.map(|(day, _)| day * DAY);
        source.scan(Criteria { since, ..part.clone() }, cancel, &mut |batch| {
            for (key @ (day, live), rows) in by_file(&without(batch, archived)?)? {
                if Some(key) < first || postponed.is_some_and(|postponed| key >= postponed) {
                    continue;
                }
                let rows = rows.project(&columns)?;
                let (_, writer) = match files.entry(key) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(place) => {
                        let name = if live { name_for_live(name) } else { name.into() };
                        let file = new_file(&folder.join(date_folder(day * DAY)), privacy, &name)?;
                        let writer = ParquetWriter::new(file.file()?, rows.schema())?;
                        place.insert((file, writer))
                    }
                };
                writer.write(&rows)?;
                if files.len() > OPEN_FILES {
                    postponed = files.pop_last().map(|(key, _)| key);
                }
            }
            Ok(true)
        })?;
        for (file, writer) in files.into_values() {
            written += writer.finish()?;
            file.commit()?;
        }
        if postponed.is_none() {
            return Ok(written);
        }
        first = postponed;
    }
}

pub fn new_file(folder: &Path, privacy: Privacy, name: &str) -> Result<Replacement> {
    let prepare = || {
        privacy.create_folders(folder)?;
        folder.ancestors().take(2).try_for_each(files::sync_folder_of)?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&format!(".{name}")) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    prepare().map_err(|cause| Error::file(folder, cause))?;
    Replacement::new(&folder.join(name), name, privacy)
}

fn without(batch: RecordBatch, seqs: &BTreeSet<i64>) -> Result<RecordBatch> {
    if seqs.is_empty() {
        return Ok(batch);
    }
    let wanted: BooleanArray = columns::seqs(&batch).iter().map(|seq| Some(!seqs.contains(seq))).collect();
    Ok(arrow_select::filter::filter_record_batch(&batch, &wanted)?)
}

fn by_file(batch: &RecordBatch) -> Result<Vec<(FileKey, RecordBatch)>> {
    let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
    let keys = || times.iter().map(|time| time.div_euclid(DAY)).zip(batch["live"].as_boolean().values());
    let rows_of = |key| {
        let wanted: BooleanArray = keys().map(|other| Some(other == key)).collect();
        Ok((key, arrow_select::filter::filter_record_batch(batch, &wanted)?))
    };
    keys().collect::<BTreeSet<_>>().into_iter().map(rows_of).collect()
}
