//! Writing one stash of one store into an archive.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{BooleanArray, RecordBatch};
use columns::{SCHEMA, Table};
use formats::ParquetWriter;
use model::cancel::Cancel;
use model::clock::DAY;
use model::confirmation::ConfirmationLog;
use model::error::Result;
use process::privacy::Privacy;
use query::{Criteria, Source};
use serde::Serialize;

use crate::archive::Archive;
use crate::confirmations::Confirmed;
use crate::indexed::IndexList;
use crate::listing::ArchiveSource;
use crate::names::{FileName, date_folder, short_id, stash_folder, with_live};
use crate::notes::StashNotes;
use crate::sidecar;
use crate::storage::NewFile;
use crate::topic_prefixes::TopicPrefixes;

/// Each open file buffers rows, so a part that takes more files is read several times.
const OPEN_FILES: usize = 8;

/// A day since 1970, and whether the messages are live. A part has a file for each.
type FileKey = (i64, bool);

pub struct ArchiveWriter<'a> {
    pub(crate) archive: Arc<Archive>,
    pub(crate) stash: &'a str,
    pub(crate) privacy: Privacy,
    pub(crate) cancel: &'a Cancel,
    stash_id: &'a str,
    /// Its sidecars as they were when writing began.
    source: ArchiveSource,
    /// As they are saved.
    notes: StashNotes,
}

impl<'a> ArchiveWriter<'a> {
    pub fn new(
        archive: &Arc<Archive>,
        stash: &'a str,
        stash_id: &'a str,
        privacy: Privacy,
        cancel: &'a Cancel,
    ) -> Result<Self> {
        let source = ArchiveSource::of_recorder(archive, stash, stash_id, Arc::default());
        let saved =
            source.note_files(cancel)?.get(stash_id).map(|file| archive.json_unless_damaged(file, cancel));
        let notes = saved
            .transpose()?
            .flatten()
            .unwrap_or_else(|| StashNotes { stash: stash.into(), ..StashNotes::default() });
        Ok(Self { archive: archive.clone(), stash, privacy, cancel, stash_id, source, notes })
    }

    /// Those under one of the stash's ids, as they are now.
    pub(crate) fn messages(&self, id: &str) -> Arc<ArchiveSource> {
        Arc::new(ArchiveSource::of_recorder(&self.archive, self.stash, id, Arc::default()))
    }

    fn save(&self, kind: &str, id: &str, content: &[u8]) -> Result<()> {
        let file = self.archive.storage.create(&sidecar::key(self.stash, kind, id), self.privacy)?;
        sidecar::write(file.file()?, |out| Ok(out.write_all(content)?))?;
        file.commit(self.cancel)
    }

    fn save_json(&self, kind: &str, id: &str, value: &impl Serialize) -> Result<()> {
        self.save(kind, id, &serde_json::to_vec(value)?)
    }

    pub(crate) fn save_index_list(&self, id: &str, list: &IndexList) -> Result<()> {
        self.save_json(sidecar::INDEX_LIST, &short_id(id), list)
    }

    pub fn save_notes(&mut self, mut notes: StashNotes) -> Result<()> {
        notes.merge(&self.notes);
        self.replace_notes(notes)
    }

    fn replace_notes(&mut self, notes: StashNotes) -> Result<()> {
        if notes != self.notes {
            self.save_json(sidecar::NOTES, self.stash_id, &notes)?;
            self.notes = notes;
        }
        Ok(())
    }

    pub fn save_confirmations(&self, logs: Vec<ConfirmationLog>) -> Result<()> {
        if logs.is_empty() {
            return Ok(());
        }
        let file = self.source.sidecars(sidecar::CONFIRMATIONS, self.cancel)?.pop();
        let saved =
            file.map(|(.., file)| self.archive.json_unless_damaged(&file, self.cancel)).transpose()?;
        let saved: Confirmed = saved.flatten().unwrap_or_default();
        let mut all = saved.clone();
        all.add(logs);
        if all == saved { Ok(()) } else { self.save_json(sidecar::CONFIRMATIONS, self.stash_id, &all) }
    }

    /// For those after `archived` that were deleted, and that the messages to come may need.
    pub fn save_births(&self, births: &Table, archived: i64) -> Result<()> {
        if births.is_empty() {
            return Ok(());
        }
        let mut file = Vec::new();
        let mut writer = ParquetWriter::new(&mut file, births.schema.clone())?;
        births.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
        self.save(sidecar::BIRTHS, &format!("{}-{:012}", short_id(self.stash_id), archived + 1), &file)
    }

    pub(crate) fn create(&self, (day, live): FileKey, name: &str) -> Result<Box<dyn NewFile>> {
        let key = [stash_folder(self.stash), date_folder(day), with_live(name, live)].join("/");
        self.archive.storage.create(&key, self.privacy)
    }

    /// Writes the messages in `after..through` of `source`, but for those whose `seq` is in `archived`.
    pub fn write_part(
        &mut self,
        source: &dyn Source,
        (after, through): (i64, i64),
        archived: &BTreeSet<i64>,
        name: &str,
    ) -> Result<usize> {
        let (mut written, mut first, id) = (0, None::<FileKey>, FileName::parse(name).id);
        self.unindex(&id, after, through)?;
        // The folder's name holds the stash, and the file's name holds `live`.
        let columns: Vec<_> = (1..SCHEMA.fields().len()).collect();
        let part = Criteria { hidden: vec!["live".into()], ..Criteria::default().within(after..through) };
        loop {
            let (mut files, mut postponed, mut notes) = (BTreeMap::new(), None, self.notes.clone());
            let topics = notes.topics.entry(id.clone()).or_insert_with(|| TopicPrefixes::new(after + 1));
            let since = first.map(|(day, _)| day * DAY);
            source.scan(Criteria { since, ..part.clone() }, self.cancel, &mut |batch| {
                batch["topic"].as_string::<i32>().iter().flatten().for_each(|topic| topics.add(topic));
                for (key, rows) in by_file(&without(batch, archived)?)? {
                    if Some(key) < first || postponed.is_some_and(|postponed| key >= postponed) {
                        continue;
                    }
                    let rows = rows.project(&columns)?;
                    let (_, writer) = match files.entry(key) {
                        Entry::Occupied(open) => open.into_mut(),
                        Entry::Vacant(place) => {
                            let file = self.create(key, name)?;
                            let writer = ParquetWriter::new(file.file()?, sidecar::file_schema())?;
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
            // Readers pass over the files by these topics, so those come first.
            self.replace_notes(notes)?;
            for (file, writer) in files.into_values() {
                written += writer.finish()?;
                file.commit(self.cancel)?;
            }
            if postponed.is_none() {
                return Ok(written);
            }
            first = postponed;
        }
    }

    /// After a restore, a part may add messages to a range that the index answers for.
    fn unindex(&self, id: &str, after: i64, through: i64) -> Result<()> {
        let mut list = self.messages(id).index_list(self.stash, id, self.cancel)?;
        let before = list.0.len();
        list.0.retain(|indexed| indexed.entry.through <= after || indexed.entry.after >= through);
        if list.0.len() < before { self.save_index_list(id, &list) } else { Ok(()) }
    }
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
    let mut all = Vec::from_iter(keys());
    all.dedup();
    match all[..] {
        [only] => Ok(vec![(only, batch.clone())]),
        _ => BTreeSet::from_iter(all).into_iter().map(rows_of).collect(),
    }
}
