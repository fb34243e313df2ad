//! The index's files: blocks, then a footer, then the footer's length and checksum.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use model::error::{Error, Result};
use parking_lot::Mutex;
use process::files::read_exact_at;
use process::privacy::Privacy;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cell::Path;
use crate::header::{BlockEntry, BlockHeader, Footer, Place};
use crate::list::FileEntry;
use crate::packing::{self, damaged};

const TRAILER_BYTES: usize = 8;
/// Of packed headers and footers, which take about three times that in memory.
const MOST_CACHED_BYTES: usize = 24 << 20;
/// A header is read far more often than a column, so only one with so many chunks is compressed.
const MANY_CHUNKS: usize = 64;

/// Where a store keeps the files of all its stashes' indexes.
#[derive(Clone)]
pub struct Folder(pub PathBuf);

impl Folder {
    pub fn path_of(&self, id: u64) -> PathBuf {
        self.0.join(format!("{id:016x}"))
    }

    /// Those of the files that are there.
    pub fn ids(&self) -> Vec<u64> {
        let names = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names
            .filter(|name| name.len() == 16)
            .filter_map(|name| u64::from_str_radix(name.to_str()?, 16).ok())
            .collect()
    }

    /// If that fails, as on Windows beside a reader, the file is found as a leftover later.
    pub fn remove(&self, id: u64) {
        fs::remove_file(self.path_of(id)).ok();
    }
}

pub struct FileWriter {
    path: PathBuf,
    id: u64,
    out: BufWriter<File>,
    written: u64,
    paths: IndexSet<Path, RandomState>,
    blocks: Vec<BlockEntry>,
}

/// A packed block, whose columns name `paths` by their place.
pub struct PackedBlock {
    pub bytes: Vec<u8>,
    pub header: BlockHeader,
    pub paths: Vec<Path>,
}

fn put_record(out: &mut Vec<u8>, record: &impl Serialize, compresses: bool) -> Result<Place> {
    let (start, mut plain) = (out.len(), Vec::new());
    packing::put(&mut plain, record)?;
    packing::put(out, &compresses)?;
    if compresses {
        packing::put_compressed(out, &plain)?
    } else {
        out.extend(plain)
    }
    Ok(Place::from(out, start))
}

pub fn put_header(out: &mut Vec<u8>, header: &BlockHeader) -> Result<Place> {
    put_record(out, header, header.chunks.len() >= MANY_CHUNKS)
}

/// With the trailer.
pub fn packed_footer(id: u64, footer: &Footer) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let Place { length, checksum, .. } = put_record(&mut bytes, &(id, footer), true)?;
    bytes.extend([length, checksum].map(u32::to_le_bytes).as_flattened());
    Ok(bytes)
}

/// With its size.
fn take_record<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<(T, usize)> {
    let plain = if packing::take(&mut bytes)? { packing::take_compressed(&mut bytes)? } else { bytes.into() };
    Ok((packing::take(&mut &*plain)?, plain.len()))
}

impl FileWriter {
    pub fn create(folder: &Folder, id: u64, privacy: Privacy) -> Result<Self> {
        let path = folder.path_of(id);
        let file = privacy.create_folder_alike(&folder.0).and_then(|()| privacy.create_alike(&path));
        let out = BufWriter::with_capacity(1 << 18, file.map_err(|cause| Error::file(&path, cause))?);
        Ok(Self { path, id, out, written: 0, paths: IndexSet::default(), blocks: Vec::new() })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.written += bytes.len() as u64;
        self.out.write_all(bytes).map_err(|cause| Error::file(&self.path, cause))
    }

    pub fn add(&mut self, PackedBlock { mut bytes, mut header, paths }: PackedBlock) -> Result<()> {
        let places: Vec<_> = paths.into_iter().map(|path| self.paths.insert_full(path).0 as u32).collect();
        header.columns.iter_mut().for_each(|column| column.path = places[column.path as usize]);
        let chunks = &header.chunks;
        let [first_topic, last_topic] =
            [&chunks[0], &chunks[chunks.len() - 1]].map(|chunk| chunk.topic.to_string());
        let times = chunks
            .iter()
            .map(|chunk| chunk.arrivals.hull(chunk.times()))
            .fold(Default::default(), values::Extent::hull);
        let header = put_header(&mut bytes, &header)?;
        self.blocks.push(BlockEntry { start: self.written, header, first_topic, last_topic, times });
        self.write(&bytes)
    }

    /// Returns the file's size.
    pub fn finish(mut self) -> Result<u64> {
        let footer =
            Footer { paths: self.paths.drain(..).collect(), blocks: std::mem::take(&mut self.blocks) };
        self.write(&packed_footer(self.id, &footer)?)?;
        let synced = self.out.flush().and_then(|()| process::files::sync_data(self.out.get_ref()));
        synced.map(|()| self.written).map_err(|cause| Error::file(&self.path, cause))
    }
}

/// A file's footer, and the headers that have been read so far.
pub struct Directory {
    pub footer: Footer,
    headers: Vec<OnceLock<Box<BlockHeader>>>,
    bytes: AtomicUsize,
}

/// Keeps directories from one read to the next.
#[derive(Default)]
pub struct DirectoryCache(Mutex<HashMap<u64, Arc<Directory>>>);

impl DirectoryCache {
    /// Forgets those of other files, and all if they have grown too large.
    pub fn keep_only(&self, is_kept: impl Fn(u64) -> bool) {
        let mut all = self.0.lock();
        let has_room =
            all.values().map(|known| known.bytes.load(Ordering::Relaxed)).sum::<usize>() <= MOST_CACHED_BYTES;
        all.retain(|id, _| has_room && is_kept(*id));
    }
}

/// A file that lies in an archive.
pub trait Archived: Send + Sync {
    fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>>;
}

#[derive(Clone)]
pub enum Home {
    Folder(Folder),
    Archive(Arc<dyn Archived>),
}

#[derive(Clone)]
pub struct IndexFile {
    pub entry: FileEntry,
    pub home: Home,
    pub cache: Arc<DirectoryCache>,
}

impl IndexFile {
    /// For a single read.
    pub fn in_folder(folder: &Folder, entry: &FileEntry) -> Self {
        Self { entry: entry.clone(), home: Home::Folder(folder.clone()), cache: Arc::default() }
    }
}

/// A file for the time of one read.
pub struct FileReader {
    pub entry: FileEntry,
    home: Home,
    cache: Arc<DirectoryCache>,
    directory: OnceLock<Arc<Directory>>,
    /// `None` where there are too many files to keep them all open.
    file: Option<OnceLock<File>>,
    failure: OnceLock<Error>,
}

fn get_or_try<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

impl FileReader {
    pub fn new(IndexFile { entry, home, cache }: IndexFile, stays_open: bool) -> Self {
        let known = cache.0.lock().get(&entry.id).cloned();
        Self {
            directory: known.map_or_else(OnceLock::new, OnceLock::from),
            entry,
            home,
            cache,
            file: stays_open.then(OnceLock::new),
            failure: OnceLock::new(),
        }
    }

    /// Whether a read has found it missing, damaged or forbidden.
    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Removes the file, so that it is built again.
    fn condemn(&self, cause: Error) -> Error {
        if let Home::Folder(folder) = &self.home {
            folder.remove(self.entry.id);
        }
        self.failure.get_or_init(|| cause).clone()
    }

    fn read_at(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let folder = match &self.home {
            Home::Folder(folder) => folder,
            Home::Archive(file) => return file.read_at(offset, length).map_err(|cause| self.condemn(cause)),
        };
        let fail = |cause: io::Error| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.condemn(damaged(cause)),
            _ => self.failure.get_or_init(|| Error::file(&folder.path_of(self.entry.id), cause)).clone(),
        };
        let (briefly, mut bytes) = (OnceLock::new(), vec![0; length]);
        let open = || File::open(folder.path_of(self.entry.id)).map_err(fail);
        read_exact_at(get_or_try(self.file.as_ref().unwrap_or(&briefly), open)?, &mut bytes, offset)
            .map_err(fail)?;
        Ok(bytes)
    }

    /// Passes the bytes at a place in the block that begins at `start` to `unpack`.
    pub fn read<T>(&self, start: u64, place: Place, unpack: impl FnOnce(Vec<u8>) -> Result<T>) -> Result<T> {
        let bytes = self.read_at(start + u64::from(place.offset), place.length as usize)?;
        let is_whole = crc32fast::hash(&bytes) == place.checksum;
        (if is_whole { unpack(bytes) } else { Err(damaged("a checksum differs")) })
            .map_err(|cause| self.condemn(cause))
    }

    pub fn directory(&self) -> Result<&Directory> {
        let load = || {
            let end = self.entry.bytes.saturating_sub(TRAILER_BYTES as u64);
            let trailer = self.read_at(end, TRAILER_BYTES)?;
            let [length, checksum] = [0, 1].map(|word| u32::from_le_bytes(trailer.as_chunks().0[word]));
            let start =
                end.checked_sub(length.into()).ok_or_else(|| self.condemn(damaged("it has no footer")))?;
            let ((_, footer), bytes) = self.read(start, Place { offset: 0, length, checksum }, |bytes| {
                let found = take_record::<(u64, Footer)>(&bytes)?;
                if found.0.0 == self.entry.id { Ok(found) } else { Err(damaged("it is another file")) }
            })?;
            let headers = footer.blocks.iter().map(|_| OnceLock::new()).collect();
            let directory = Arc::new(Directory { footer, headers, bytes: bytes.into() });
            self.cache.0.lock().insert(self.entry.id, directory.clone());
            Ok(directory)
        };
        get_or_try(&self.directory, load).map(Arc::as_ref)
    }

    pub fn has_header_at_hand(&self, block: usize) -> bool {
        self.directory.get().is_some_and(|directory| directory.headers[block].get().is_some())
    }

    /// Without keeping it. With its size.
    pub fn read_header(&self, block: usize) -> Result<(BlockHeader, usize)> {
        let entry = &self.directory()?.footer.blocks[block];
        self.read(entry.start, entry.header, |bytes| take_record(&bytes))
    }

    pub fn header(&self, block: usize) -> Result<&BlockHeader> {
        let directory = self.directory()?;
        let load = || {
            let (header, bytes) = self.read_header(block)?;
            directory.bytes.fetch_add(bytes, Ordering::Relaxed);
            Ok(Box::new(header))
        };
        get_or_try(&directory.headers[block], load).map(Box::as_ref)
    }

    /// Checks all its bytes.
    pub fn verify(&self) -> Result<()> {
        for (number, block) in self.directory()?.footer.blocks.iter().enumerate() {
            let (header, _) = self.read_header(number)?;
            let columns = header.columns.iter().flat_map(|column| [column.packed, column.summaries]);
            let mut places =
                columns.chain([header.arrivals, header.seqs, header.kind_of_row, header.sent_at]);
            places.try_for_each(|place| self.read(block.start, place, |_| Ok(())))?;
        }
        Ok(())
    }
}
