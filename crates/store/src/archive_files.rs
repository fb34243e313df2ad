//! Writing a range of a stash as an archive's Parquet files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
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

use crate::archive::date_folder;
use crate::reading::Source;
use crate::selection::Criteria;

/// Each open file buffers rows, so a part that spans more dates is read several times.
const OPEN_DATES: usize = 8;

pub fn write_part(
    source: &Source,
    part: Criteria,
    folder: &Path,
    name: &str,
    cancel: &Cancel,
) -> Result<usize> {
    let (mut written, mut first_day) = (0, i64::MIN);
    // The folder's name holds the stash.
    let columns: Vec<_> = (1..SCHEMA.fields().len()).collect();
    loop {
        let mut files: BTreeMap<i64, (Replacement, ParquetWriter)> = BTreeMap::new();
        let mut postponed = i64::MAX;
        let since = Some(first_day).filter(|day| *day > i64::MIN).map(|day| day * DAY);
        source.scan(Criteria { since, ..part.clone() }, cancel, &mut |batch| {
            for (day, rows) in by_day(&batch.project(&columns)?)? {
                if day >= postponed {
                    continue;
                }
                let (_, writer) = match files.entry(day) {
                    Entry::Occupied(open) => open.into_mut(),
                    Entry::Vacant(place) => {
                        let file = new_file(&folder.join(date_folder(day * DAY)), name)?;
                        let writer = ParquetWriter::new(file.file()?, rows.schema())?;
                        place.insert((file, writer))
                    }
                };
                writer.write(&rows)?;
                if files.len() > OPEN_DATES {
                    postponed = files.pop_last().map_or(postponed, |(day, _)| day);
                }
            }
            Ok(true)
        })?;
        for (file, writer) in files.into_values() {
            written += writer.finish()?;
            file.commit()?;
        }
        match postponed {
            i64::MAX => return Ok(written),
            day => first_day = day,
        }
    }
}

pub fn new_file(folder: &Path, name: &str) -> Result<Replacement> {
    let prepare = || {
        fs::create_dir_all(folder)?;
        folder.ancestors().take(2).try_for_each(files::sync_folder_of)?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&format!(".{name}")) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    prepare().map_err(|cause| Error::file(folder, cause))?;
    Replacement::new(&folder.join(name), name)
}

fn by_day(batch: &RecordBatch) -> Result<Vec<(i64, RecordBatch)>> {
    let times = batch["time"].as_primitive::<TimestampMicrosecondType>().values();
    let days: std::collections::BTreeSet<_> = times.iter().map(|time| time.div_euclid(DAY)).collect();
    let rows_of = |day| {
        let wanted: BooleanArray = times.iter().map(|time| Some(time.div_euclid(DAY) == day)).collect();
        Ok((day, arrow_select::filter::filter_record_batch(batch, &wanted)?))
    };
    days.into_iter().map(rows_of).collect()
}
