//! Merging the files of a finished day.
//!
//! The merged file names its sources, which hides them from readers until they are deleted. So it is safe to kill.

use std::ops::RangeInclusive;
use std::time::Instant;

use columns::SCHEMA;
use duck::Rows;
use formats::ParquetWriter;
use model::clock::{self, DAY};
use model::error::{Result, bail};
use query::Criteria;

use crate::footer::{ANCESTORS_KEY, Ancestor};
use crate::listing::{File, Listed};
use crate::names::{merged_name, short_id};
use crate::rows::Wanted;
use crate::sidecar;
use crate::writing::ArchiveWriter;

/// A merged file waits in a temporary one, for which a small machine must have room.
const MOST_BYTES: u64 = 256 << 20;
/// A file of this size is written again only for others that add a quarter to it.
const LARGE_BYTES: u64 = 4 << 20;
/// Messages that are further apart, as after a restore, stay in different files.
const WIDEST_GAP: i64 = 100_000_000;

/// A file, with what its footer tells.
struct Source {
    file: File,
    seqs: RangeInclusive<i64>,
    rows: i64,
    ancestors: Vec<Ancestor>,
}

/// Without the large files that would grow by little. `files` are of one kind.
fn worth_merging(files: &[File]) -> Vec<&[File]> {
    let all: u64 = files.iter().map(|file| file.object.size).sum();
    let stays = |size: u64| size > MOST_BYTES / 2 || (size > LARGE_BYTES && all - size < size / 4);
    files.split(|file| stays(file.object.size)).filter(|run| run.len() > 1).collect()
}

/// Runs in which each file's messages follow those of the one before. Only then can a reader find them again by `seq`.
fn in_runs(mut sources: Vec<Source>) -> Vec<Vec<Source>> {
    sources.sort_by_key(|source| *source.seqs.start());
    let (mut runs, mut bytes, mut last) = (Vec::<Vec<Source>>::new(), 0, 0);
    for source in sources {
        let follows = (1..=WIDEST_GAP).contains(&(source.seqs.start() - last));
        (bytes, last) = (bytes + source.file.object.size, *source.seqs.end());
        match runs.last_mut().filter(|_| follows && bytes <= MOST_BYTES) {
            Some(run) => run.push(source),
            None => {
                bytes = source.file.object.size;
                runs.push(vec![source]);
            }
        }
    }
    runs.retain(|run| run.len() > 1);
    runs
}

impl ArchiveWriter<'_> {
    /// For the files under `id`, from the latest day back. It begins no other day after `deadline`.
    pub fn merge(&self, id: &str, deadline: Option<Instant>) -> Result<()> {
        let finished = i64::MIN..=clock::now().div_euclid(DAY) - 1;
        let Listed { files, superseded } =
            self.archive.list(self.stash, Some(&short_id(id)), &finished, self.cancel)?;
        self.delete(superseded.iter())?;
        for files in files.chunk_by(|one, next| one.kind() == next.kind()).rev().flat_map(worth_merging) {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
            in_runs(self.describe(id, files)?).iter().try_for_each(|run| self.merge_run(id, run))?;
        }
        Ok(())
    }

    fn delete<'f>(&self, files: impl Iterator<Item = &'f File>) -> Result<()> {
        self.archive.storage.delete(&Vec::from_iter(files.map(|file| file.object.key.clone())), self.cancel)
    }

    fn describe(&self, id: &str, files: &[File]) -> Result<Vec<Source>> {
        self.messages(id).for_each(files.into(), self.cancel, |archive, file, cancel| {
            let footer = archive.footer(&file.object, cancel)?;
            Ok(Source { file, seqs: footer.seqs()?, rows: footer.rows(), ancestors: footer.ancestors()? })
        })
    }

    fn merge_run(&self, id: &str, sources: &[Source]) -> Result<()> {
        let (first, last) = (&sources[0], &sources[sources.len() - 1]);
        let with_ancestors = |Source { file, seqs, ancestors, .. }: &Source| {
            [ancestors.clone(), vec![(file.object.name().into(), *seqs.start(), *seqs.end())]].concat()
        };
        let ancestors = serde_json::to_string(&Vec::from_iter(sources.iter().flat_map(with_ancestors)))?;
        let generation = sources.iter().map(|source| source.file.generation + 1).max().unwrap_or(1);
        let name =
            merged_name(&first.file.id, generation, &(*first.seqs.start()..=*last.seqs.end()), &ancestors);
        let file = self.create((first.file.day, first.file.live), &name)?;
        let mut writer = ParquetWriter::new(file.file()?, sidecar::file_schema())?;
        let files = Vec::from_iter(sources.iter().map(|source| source.file.clone()));
        let rows =
            self.messages(id).rows(vec![files.clone()], Wanted::new(&Criteria::default(), None), self.cancel);
        rows.scan(0, (1..SCHEMA.fields().len()).collect())?
            .flatten()
            .try_for_each(|batch| writer.write(&batch?))?;
        writer.annotate(ANCESTORS_KEY, ancestors);
        if writer.finish()? as i64 != sources.iter().map(|source| source.rows).sum::<i64>() {
            bail!(
                FileError,
                "the files beside {} do not have the messages that they claim",
                first.file.object.key
            );
        }
        file.commit(self.cancel)?;
        self.delete(files.iter())
    }
}
