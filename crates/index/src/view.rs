//! The index as one read sees it: the files that it may use, and their chunks within its selection.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use decode::DecodersByStash;
use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use model::message::Verdict;
use model::topic::FilterSet;
use process::parallel;
use values::Page;

use crate::block_reader::BlockReader;
use crate::cell::{Path, Tag};
use crate::file::{FileReader, IndexFile};
use crate::header::{BlockHeader, ChunkHeader, Layout, Shape};
use crate::list::FileList;
use crate::names::{Names, Relation, Use};
use crate::rows::{Kind, Payload};

/// A process may open only so many files.
const MOST_OPEN: usize = 100;
/// Less work than this is not worth another thread, and more is cut into about so many tasks.
const TASK_ROWS: usize = 1 << 17;
const TASKS: usize = 24;
const TASK_HEADERS: usize = 64;
/// How many rows of unpacked blocks a task keeps for the topics that follow.
const MOST_KEPT_ROWS: usize = 1 << 18;

/// Which messages a read is about, whatever their times.
#[derive(Clone)]
pub struct Scope {
    pub topics: Option<Vec<String>>,
    pub connection: Option<String>,
    pub verdict: Option<Verdict>,
    /// As `after..through`.
    pub seqs: Range<i64>,
}

/// Messages that must be read from the store.
pub enum Unindexed {
    /// As `after..through`.
    Range(Range<i64>),
    /// In order.
    Seqs(Vec<i64>),
}

pub struct Index {
    pub(crate) files: Vec<FileReader>,
    /// The ranges that the files answer for, and those that are known to be empty.
    covered: FileList,
    scope: Scope,
    /// With Sparkplug's births if a file has such messages.
    pub(crate) decoders: Arc<DecodersByStash>,
    pub(crate) cancel: Cancel,
}

#[derive(Clone, Copy)]
pub struct Block<'i> {
    /// Places among the index's files, and among that file's blocks.
    pub file: usize,
    pub number: usize,
    pub header: &'i BlockHeader,
}

#[derive(Clone, Copy)]
pub struct Chunk<'i> {
    pub block: Block<'i>,
    /// Its place in the block.
    pub number: usize,
    pub header: &'i ChunkHeader,
}

/// A message that was stored after the chunks that are yet to be looked at.
#[derive(Clone, Copy)]
pub struct Newer {
    pub time: i64,
    pub is_live: bool,
}

pub fn by_topic<'c, 'i>(chunks: &'c [Chunk<'i>]) -> Vec<&'c [Chunk<'i>]> {
    chunks.chunk_by(|one, other| one.topic() == other.topic()).collect()
}

impl<'i> Chunk<'i> {
    pub fn topic(&self) -> &'i str {
        &self.header.topic
    }

    pub fn layout(&self) -> &'i Layout {
        &self.block.header.layouts[self.header.layout as usize]
    }

    pub fn kinds(&self) -> impl Iterator<Item = &'i Kind> + use<'i> {
        let all = &self.block.header.kinds;
        self.layout().kinds.iter().map(|kind| &all[*kind as usize])
    }

    pub fn only_kind(&self) -> Option<&'i Kind> {
        self.kinds().next().filter(|_| self.layout().kinds.len() == 1)
    }

    /// Their kind, if its messages are alike and in the order of time.
    pub fn regular_kind(&self) -> Option<&'i Kind> {
        self.only_kind().filter(|_| self.layout().is_in_order)
    }

    pub fn rows(&self) -> usize {
        self.header.rows.len()
    }

    /// Whether all its messages are older than a later stored one of this time, whatever else there is.
    pub fn is_outdated_by(&self, later: Newer) -> bool {
        self.header.arrivals.greatest < later.time
            && (later.is_live || !self.kinds().any(|kind| kind.is_live))
    }
}

impl Index {
    /// `files` are right for their ranges, and in order.
    pub fn new(
        mut files: Vec<IndexFile>,
        scope: Scope,
        decoders: Arc<DecodersByStash>,
        cancel: &Cancel,
    ) -> Self {
        files.retain_mut(|IndexFile { entry, .. }| {
            (entry.after, entry.through) =
                (entry.after.max(scope.seqs.start), entry.through.min(scope.seqs.end));
            entry.after < entry.through && (entry.bytes > 0 || entry.rows == 0)
        });
        let covered = FileList(files.iter().map(|file| file.entry.clone()).collect());
        let files = files.into_iter().filter(|file| file.entry.bytes > 0).zip(0..);
        let files = files.map(|(file, number)| FileReader::new(file, number < MOST_OPEN));
        Self { files: files.collect(), covered, scope, decoders, cancel: cancel.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The files that a read has found missing, damaged or forbidden.
    pub fn failed_files(&self) -> impl Iterator<Item = u64> {
        self.files.iter().filter(|file| file.has_failed()).map(|file| file.entry.id)
    }

    /// Reads all bytes, so that `failed_files` has those that are damaged.
    pub fn verify(&self) -> Result<()> {
        parallel::map(&self.files, |file| self.cancel.check().map(|()| drop(file.verify()))).map(drop)
    }

    /// The ranges of `seq` that it knows nothing of, each as `after..through`.
    pub fn holes(&self) -> impl Iterator<Item = Range<i64>> {
        let seqs = &self.scope.seqs;
        self.covered
            .holes(seqs.end)
            .map(|hole| hole.start.max(seqs.start)..hole.end)
            .filter(|hole| !hole.is_empty())
    }

    pub(crate) fn selects(&self, kind: &Kind) -> bool {
        self.scope.verdict.is_none_or(|verdict| verdict == kind.verdict)
            && self.scope.connection.as_ref().is_none_or(|name| *name == kind.connection)
    }

    /// Whether its file still answers for all its rows.
    pub(crate) fn is_whole(&self, chunk: &Chunk) -> bool {
        let entry = &self.files[chunk.block.file].entry;
        chunk.header.seqs.is_within(&(entry.after + 1..entry.through + 1))
    }

    /// Whether the index lacks all fields of some of its messages, or has them by another decoder than the read's.
    pub(crate) fn lacks_fields(&self, chunk: &Chunk) -> bool {
        chunk.kinds().any(|kind| kind.payload == Payload::Omitted)
            || chunk.layout().decoder != self.decoders.of(None).fingerprint_for(chunk.topic())
    }

    pub(crate) fn path(&self, block: &Block, column: usize) -> Result<&Path> {
        Ok(&self.files[block.file].directory()?.footer.paths[block.header.columns[column].path as usize])
    }

    pub(crate) fn has_other_decoders(&self) -> bool {
        let fingerprint = self.decoders.of(None).fingerprint();
        self.files.iter().any(|file| file.entry.decoders != fingerprint)
    }

    /// The blocks of one file that may have selected topics, and arrivals or own times within `times`.
    pub(crate) fn blocks_in(&self, file: usize, times: &Range<i64>) -> Result<Vec<usize>> {
        if !self.files[file].entry.times.overlaps(times) {
            return Ok(Vec::new());
        }
        let blocks = &self.files[file].directory()?.footer.blocks;
        let of_filter = |filter: &String| {
            let (prefix, is_exact) =
                filter.find(['+', '#']).map_or((&**filter, true), |at| (&filter[..at], false));
            // `a/#` matches `a` too.
            let prefix = if is_exact { prefix } else { prefix.strip_suffix('/').unwrap_or(prefix) };
            let may_match = |first: &str| first <= prefix || (!is_exact && first.starts_with(prefix));
            blocks.partition_point(|block| *block.last_topic < *prefix)
                ..blocks.partition_point(|block| may_match(&block.first_topic))
        };
        let mut ranges: Vec<_> = self.scope.topics.iter().flatten().map(of_filter).collect();
        ranges.extend(self.scope.topics.is_none().then_some(0..blocks.len()));
        ranges.sort_by_key(|range| range.start);
        let mut end = 0;
        let numbers = ranges.into_iter().flat_map(|range| {
            let start = range.start.max(end);
            end = end.max(range.end);
            start..range.end
        });
        Ok(numbers.filter(|number| blocks[*number].times.overlaps(times)).collect())
    }

    pub(crate) fn block(&self, file: usize, number: usize) -> Result<Block<'_>> {
        Ok(Block { file, number, header: self.files[file].header(number)? })
    }

    /// A function that gives a block's chunks that have selected messages.
    pub(crate) fn chunk_filter<'i>(&'i self, times: &Range<i64>) -> impl Fn(Block<'i>, &mut Vec<Chunk<'i>>) {
        let filters = self.scope.topics.as_ref().map(|all| FilterSet::new(all.iter().map(String::as_bytes)));
        move |block, found| {
            let entry = &self.files[block.file].entry;
            let all = block.header.chunks.iter().enumerate().map(|(number, header)| Chunk {
                block,
                number,
                header,
            });
            found.extend(all.filter(|chunk| {
                chunk.header.seqs.overlaps(&(entry.after + 1..entry.through + 1))
                    && chunk.header.arrivals.hull(chunk.header.times()).overlaps(times)
                    && filters.as_ref().is_none_or(|filters| filters.matches(chunk.topic().as_bytes()))
                    && chunk.kinds().any(|kind| self.selects(kind))
            }));
        }
    }

    /// Those with arrivals or own times within `times`, in the order of their topics and then of `seq`.
    pub(crate) fn chunks(&self, times: &Range<i64>) -> Result<Vec<Chunk<'_>>> {
        let mut blocks = Vec::new();
        for file in 0..self.files.len() {
            blocks.extend(self.blocks_in(file, times)?.into_iter().map(|number| (file, number)));
        }
        let unread: Vec<_> =
            blocks.iter().filter(|(file, number)| !self.files[*file].has_header_at_hand(*number)).collect();
        parallel::map(unread.chunks(TASK_HEADERS), |some| {
            self.cancel.check()?;
            some.iter().try_for_each(|(file, number)| self.block(*file, *number).map(drop))
        })?;
        let (mut chunks, add_selected) = (Vec::new(), self.chunk_filter(times));
        for (file, number) in blocks {
            add_selected(self.block(file, number)?, &mut chunks);
        }
        chunks.sort_by_key(Chunk::topic);
        Ok(chunks)
    }

    pub(crate) fn names<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Names<'n> {
        Names::new(names, self.files.len())
    }

    /// Replaces `found` by the chunk's columns that matter to a reading of one of `names`.
    pub(crate) fn find_uses(&self, names: &Names, chunk: &Chunk, found: &mut Vec<Use>) -> Result<()> {
        let related = names.in_file(chunk.block.file, &self.files[chunk.block.file])?;
        found.clear();
        for (column, shape) in chunk.layout().fields.iter().map(|(column, shape)| (*column as usize, *shape))
        {
            let all = related(chunk.block.header.columns[column].path).iter();
            let uses = all.map(|&(name, relation)| Use { name, column, relation, shape });
            found.extend(uses.filter(|used| used.relation != Relation::Payload || shape > Shape::Known));
        }
        Ok(())
    }

    /// Those of `names` that some message is sure to have. It looks at the newest chunks first.
    pub fn find_fields(&self, names: &[String]) -> Result<Vec<String>> {
        let (all_times, wanted) = (i64::MIN..i64::MAX, self.names(names.iter().map(String::as_str)));
        let (add_selected, mut is_found) = (self.chunk_filter(&all_times), vec![false; names.len()]);
        let (mut chunks, mut uses) = (Vec::new(), Vec::new());
        'files: for file in (0..self.files.len()).rev() {
            for number in self.blocks_in(file, &all_times)? {
                self.cancel.check()?;
                add_selected(self.block(file, number)?, &mut chunks);
                for chunk in
                    chunks.drain(..).filter(|chunk| self.is_whole(chunk) && !self.lacks_fields(chunk))
                {
                    self.find_uses(&wanted, &chunk, &mut uses)?;
                    // A payload that is null has no field, not even `value`.
                    let is_there = |used: &&Use| used.shape <= Shape::Known || names[used.name] != "value";
                    let exact = uses.iter().filter(|used| used.relation == Relation::Exact).filter(is_there);
                    exact.for_each(|used| is_found[used.name] = true);
                }
                if !is_found.contains(&false) {
                    break 'files;
                }
            }
        }
        Ok(names
            .iter()
            .zip(is_found)
            .filter(|(_, is_found)| *is_found)
            .map(|(name, _)| name.clone())
            .collect())
    }

    /// Runs `work` on runs of `items` on all cores. `rows` tells how much work one is.
    pub(crate) fn map_tasks<'i, Item: Send, Output: Send>(
        &'i self,
        items: Vec<Item>,
        rows: impl Fn(&Item) -> usize,
        work: impl Fn(Vec<Item>, &mut Unpacker<'i>) -> Result<Output> + Sync,
    ) -> Result<Vec<Output>> {
        let per_task = TASK_ROWS.max(items.iter().map(&rows).sum::<usize>() / TASKS);
        let (mut tasks, mut room) = (Vec::<Vec<Item>>::new(), 0);
        for item in items {
            if room == 0 {
                tasks.push(Vec::new());
                room = per_task;
            }
            room = room.saturating_sub(rows(&item));
            tasks.last_mut().into_iter().zip([item]).for_each(|(task, item)| task.push(item));
        }
        parallel::map(tasks, |items| work(items, &mut Unpacker::new(self)))
    }
}

/// Unpacks blocks for one task. It keeps those that other chunks share.
pub struct Unpacker<'i> {
    pub index: &'i Index,
    kept: HashMap<(usize, usize), BlockReader<'i>>,
    kept_rows: usize,
    /// The block that was asked for last, if it has no more chunks to give.
    used_up: Option<(usize, usize)>,
}

impl<'i> Unpacker<'i> {
    pub fn new(index: &'i Index) -> Self {
        Self { index, kept: HashMap::default(), kept_rows: 0, used_up: None }
    }

    pub fn open(&mut self, Chunk { block, number, .. }: &Chunk<'i>) -> Result<&BlockReader<'i>> {
        let key = (block.file, block.number);
        let used_up =
            std::mem::replace(&mut self.used_up, (number + 1 == block.header.chunks.len()).then_some(key));
        if let Some(dropped) =
            used_up.filter(|other| *other != key).and_then(|other| self.kept.remove(&other))
        {
            self.kept_rows -= dropped.header.rows();
        }
        if self.kept_rows > MOST_KEPT_ROWS && !self.kept.contains_key(&key) {
            self.kept.clear();
            self.kept_rows = 0;
        }
        Ok(match self.kept.entry(key) {
            Entry::Occupied(kept) => kept.into_mut(),
            Entry::Vacant(room) => {
                self.index.cancel.check()?;
                self.kept_rows += block.header.rows();
                room.insert(BlockReader::new(&self.index.files[block.file], block.number, block.header)?)
            }
        })
    }

    /// The chunk's selected rows that arrived in this time, as places in its block.
    pub fn selected_rows(&mut self, chunk: &Chunk<'i>, arrivals: &Range<i64>) -> Result<Vec<usize>> {
        let (index, block) = (self.index, self.open(chunk)?);
        let mut rows: Vec<_> = block.valid_rows(chunk.header)?.collect();
        if !chunk.header.arrivals.is_within(arrivals) {
            let times = block.arrivals()?;
            rows.retain(|row| arrivals.contains(&times[*row]));
        }
        if !chunk.kinds().all(|kind| index.selects(kind)) {
            let kinds = block.kind_of_row()?;
            rows.retain(|row| index.selects(&block.header.kinds[kinds.at(*row) as usize]));
        }
        Ok(rows)
    }

    /// Those of the valid rows that arrived in this time, for a chunk that is in the order of time.
    pub fn rows_within(&mut self, chunk: &Chunk<'i>, arrivals: &Range<i64>) -> Result<Range<usize>> {
        if self.index.is_whole(chunk) && chunk.header.arrivals.is_within(arrivals) {
            return Ok(chunk.header.rows());
        }
        let block = self.open(chunk)?;
        let (rows, times) = (block.valid_rows(chunk.header)?, block.arrivals()?);
        let from = |bound| rows.start + times[rows.clone()].partition_point(|time| *time < bound);
        Ok(from(arrivals.start)..from(arrivals.end))
    }

    /// The `seq` and the time of a row, for a chunk that is in the order of time.
    pub fn position(&mut self, chunk: &Chunk<'i>, row: usize) -> Result<(i64, i64)> {
        if row + 1 == chunk.header.rows().end {
            return Ok((chunk.header.seqs.greatest, chunk.header.arrivals.greatest));
        }
        let block = self.open(chunk)?;
        Ok((block.seqs()?[row], block.arrivals()?[row]))
    }

    /// The last of these rows that has a cell in this column, whose tag `counts`. Any but null must.
    pub fn last_row(
        &mut self,
        chunk: &Chunk<'i>,
        column: usize,
        rows: &Range<usize>,
        counts: fn(Tag) -> bool,
    ) -> Result<Option<usize>> {
        if chunk.block.header.columns[column].is_full(chunk.block.header) {
            return Ok(rows.clone().next_back());
        }
        let column = self.open(chunk)?.column(column)?;
        Ok(column.cells_in(rows).rfind(|cell| counts(column.tag(*cell))).map(|cell| column.row(cell)))
    }

    pub fn seqs(&mut self, chunk: &Chunk<'i>, arrivals: &Range<i64>) -> Result<Vec<i64>> {
        let (rows, seqs) = (self.selected_rows(chunk, arrivals)?, self.open(chunk)?.seqs()?);
        Ok(rows.into_iter().map(|row| seqs[row]).collect())
    }

    /// These rows as a page, with the fields in these of the block's columns, and with the `stored` columns.
    pub fn page(
        &mut self,
        chunk: &Chunk<'i>,
        rows: Vec<usize>,
        fields: &[usize],
        stored: &[&str],
    ) -> Result<Page> {
        self.open(chunk)?
            .rows(&[(chunk.header, rows)], fields)?
            .into_page(stored, self.index.decoders.clone())
    }
}
