//! Writing a file: from a batch of decoded messages, or from smaller files. Both are a merge by topic.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use foldhash::HashSet;
use model::cancel::Cancel;
use model::error::Result;
use process::parallel::map_in_order;
use process::privacy::Privacy;
use values::Extent;

use crate::block_reader::BlockReader;
use crate::block_writer::{Piece, pack};
use crate::file::{FileReader, FileWriter, Folder, IndexFile};
use crate::list::FileEntry;
use crate::rows::DecodedRows;

/// Of decoded messages.
const BATCH_BYTES: usize = 48 << 20;
/// A block ends with a topic once it has the first of these numbers of rows, and at the second in any case.
/// Small blocks pack badly, and a large one is much to unpack for one topic.
const BLOCK_ROWS: (usize, usize) = (2048, 8192);
/// The same for a block that has the rest of a topic that filled the last one.
const FEWEST_LEFT_OVER: usize = 256;
const SAMPLED_TOPICS: usize = 200;
const MOST_BLOCK_CELLS: usize = 3 << 16;

/// Rows that are in order, within each item and from one to the next.
type Input<'a> = Box<dyn Iterator<Item = Result<DecodedRows>> + 'a>;

/// As many decoded messages as one file is made of at first.
#[derive(Default)]
pub struct Batch {
    pages: Vec<DecodedRows>,
    bytes: usize,
}

impl Batch {
    /// The stored columns that `decode` needs.
    pub fn columns() -> Vec<&'static str> {
        [&values::Page::COLUMNS[..], &values::Page::STAMP_COLUMNS, &crate::rows::COLUMNS].concat()
    }

    /// Takes pages in `seq` order, and says whether there is room for more.
    pub fn add(&mut self, page: DecodedRows) -> bool {
        self.bytes += page.memory();
        self.pages.push(page);
        self.bytes < BATCH_BYTES
    }

    /// If few of its topics repeat within it, some of them. Unless those repeat elsewhere, indexing does not pay: their
    /// names and headers would be as large as the messages.
    pub fn lone_topics(&self) -> Option<Vec<&str>> {
        let topics: HashSet<_> =
            self.pages.iter().flat_map(|page| &page.topics).map(|rows| &*rows.topic).collect();
        let rows: usize = self.pages.iter().map(|page| page.messages.len()).sum();
        (topics.len() > BLOCK_ROWS.0 && 2 * topics.len() > rows)
            .then(|| topics.into_iter().take(SAMPLED_TOPICS).collect())
    }

    /// Writes the file for `draft` if that `pays`. Its range ends earlier if the batch has filled up.
    pub fn write(
        self,
        mut draft: FileEntry,
        pays: bool,
        folder: &Folder,
        privacy: Privacy,
        cancel: &Cancel,
    ) -> Result<FileEntry> {
        let messages = || self.pages.iter().flat_map(|page| &page.messages);
        if self.bytes >= BATCH_BYTES {
            draft.is_full = true;
            draft.through = messages().map(|message| message.seq).max().unwrap_or(draft.through);
        }
        if !pays {
            return Ok(FileEntry { rows: messages().count() as u64, sparkplug: None, ..draft });
        }
        let inputs = self.pages.into_iter().map(|page| Box::new([Ok(page)].into_iter()) as Input);
        write(inputs.collect(), draft, folder, privacy, cancel)
    }
}

/// Writes the file for `draft` from the files that follow each other in its range. `None` if one of them is gone, or
/// was damaged and has been removed.
pub fn merge(
    entries: &[FileEntry],
    mut draft: FileEntry,
    folder: &Folder,
    privacy: Privacy,
    cancel: &Cancel,
) -> Result<Option<FileEntry>> {
    draft.is_full = entries.iter().any(|entry| entry.is_full);
    draft.decoders = entries[0].decoders;
    if entries.iter().all(|entry| entry.bytes == 0) {
        return Ok(Some(FileEntry {
            rows: entries.iter().map(|entry| entry.rows).sum(),
            sparkplug: None,
            ..draft
        }));
    }
    let open = |entry: &FileEntry| FileReader::new(IndexFile::in_folder(folder, entry), true);
    let files: Vec<_> = entries.iter().filter(|entry| entry.bytes > 0).map(open).collect();
    let inputs = files.iter().map(rows_of).collect::<Result<_>>();
    match inputs.and_then(|inputs| write(inputs, draft, folder, privacy, cancel)) {
        Err(_) if files.iter().any(|file| file.has_failed() && !folder.ids().contains(&file.entry.id)) => {
            Ok(None)
        }
        written => written.map(Some),
    }
}

fn rows_of(file: &FileReader) -> Result<Input<'_>> {
    let of_block = |number: usize| {
        let (header, _) = file.read_header(number)?;
        let block = BlockReader::new(file, number, &header)?;
        let chunks = header.chunks.iter().map(|chunk| Ok((chunk, block.valid_rows(chunk)?.collect())));
        block.rows(&chunks.collect::<Result<Vec<_>>>()?, &Vec::from_iter(0..header.columns.len()))
    };
    Ok(Box::new((0..file.directory()?.footer.blocks.len()).map(of_block)))
}

/// One input's next topic.
struct Cursor {
    rows: Arc<DecodedRows>,
    topic: usize,
    input: usize,
}

impl Cursor {
    fn first_of(inputs: &mut [Input], input: usize) -> Result<Option<Self>> {
        let next = inputs[input].find(|rows| !rows.as_ref().is_ok_and(|rows| rows.topics.is_empty()));
        Ok(next.transpose()?.map(|rows| Self { rows: Arc::new(rows), topic: 0, input }))
    }

    fn key(&self) -> (&str, usize) {
        (&self.rows.topics[self.topic].topic, self.input)
    }
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Cursor {}

/// Passes on each block's pieces. `inputs` are in `seq` order.
fn cut_into_blocks(mut inputs: Vec<Input>, submit: &mut dyn FnMut(Vec<Piece>) -> Result<bool>) -> Result<()> {
    let mut cursors = BinaryHeap::new();
    for input in 0..inputs.len() {
        cursors.extend(Cursor::first_of(&mut inputs, input)?.map(Reverse));
    }
    let (mut pieces, mut rows, mut cells, mut fewest) = (Vec::new(), 0, 0, BLOCK_ROWS.0);
    while let Some(Reverse(Cursor { rows: source, topic, input })) = cursors.pop() {
        let own = &source.topics[topic];
        let mut start = own.rows.start;
        for row in own.rows.clone() {
            (rows, cells) = (rows + 1, cells + source.messages[row].cells.len());
            let is_full = rows >= BLOCK_ROWS.1 || cells >= MOST_BLOCK_CELLS;
            if is_full || row + 1 == own.rows.end {
                pieces.push(Piece {
                    source: source.clone(),
                    topic,
                    rows: std::mem::replace(&mut start, row + 1)..row + 1,
                });
            }
            if is_full {
                submit(std::mem::take(&mut pieces))?;
                (rows, cells, fewest) = (0, 0, FEWEST_LEFT_OVER);
            }
        }
        let following = (topic + 1 < source.topics.len()).then(|| Cursor {
            rows: source.clone(),
            topic: topic + 1,
            input,
        });
        cursors.extend(
            following
                .map_or_else(|| Cursor::first_of(&mut inputs, input), |next| Ok(Some(next)))?
                .map(Reverse),
        );
        match cursors.peek().map(|Reverse(next)| next.key().0) {
            Some(next) if next == own.topic => continue,
            next if rows >= if next.is_some() { fewest } else { 1 } => {
                submit(std::mem::take(&mut pieces))?;
                (rows, cells) = (0, 0);
            }
            _ => {}
        }
        fewest = BLOCK_ROWS.0;
    }
    Ok(())
}

/// `entry.sparkplug` comes with the `seq` up to which births are known, and is unset if there is no Sparkplug.
fn write(
    inputs: Vec<Input>,
    mut entry: FileEntry,
    folder: &Folder,
    privacy: Privacy,
    cancel: &Cancel,
) -> Result<FileEntry> {
    let (mut writer, mut seqs, mut sparkplug_times) = (None, Extent::default(), Extent::default());
    let written = map_in_order(
        |submit| cut_into_blocks(inputs, submit),
        |pieces| cancel.check().and_then(|()| pack(&pieces)),
        |block| {
            for chunk in &block.header.chunks {
                let times = chunk.arrivals.hull(chunk.times());
                (entry.times, seqs) = (entry.times.hull(times), seqs.hull(chunk.seqs));
                sparkplug_times = chunk.own_times.map_or(sparkplug_times, |_| sparkplug_times.hull(times));
            }
            entry.rows += block.header.rows() as u64;
            let open = writer.take().map_or_else(|| FileWriter::create(folder, entry.id, privacy), Ok)?;
            writer.insert(open).add(block).map(|()| true)
        },
    );
    let bytes = written
        .and_then(|()| writer.map_or(Ok(0), FileWriter::finish))
        .inspect_err(|_| folder.remove(entry.id))?;
    let sparkplug =
        sparkplug_times.ends().zip(entry.sparkplug).map(|((_, latest), (_, known))| (latest, known));
    Ok(FileEntry { bytes, first_seq: seqs.least.min(entry.through), sparkplug, ..entry })
}
