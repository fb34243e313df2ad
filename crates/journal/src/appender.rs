//! Writing frames.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

use model::error::Result;
use process::files::sync_data;

use super::{Frame, JournalFolder};

const SEGMENT_BYTES: u64 = 16 << 20;
/// A sync that must also record a new file size is slower, and waits for whatever else the file system is syncing.
/// So small frames overwrite zeros that were written ahead.
const ZEROS_AHEAD: usize = 1 << 20;
/// The page cache keeps what one write brings in one piece, all of which counts as written when a frame lands in it.
const PAGE: usize = 4096;
const SMALL_FRAME: usize = 64 << 10;

pub struct Appender {
    folder: JournalFolder,
    segment: File,
    /// The offset at which the segment begins.
    start: u64,
    file_size: u64,
}

impl Appender {
    pub fn create(folder: JournalFolder) -> Result<Self> {
        let segment = folder.create(0).map_err(|cause| folder.error(cause))?;
        Ok(Self { folder, segment, start: 0, file_size: 0 })
    }

    pub fn append(&mut self, frame: &Frame) -> Result<()> {
        self.write(frame).map_err(|cause| self.folder.error(cause))
    }

    /// Returns once all frames are durable.
    pub fn sync(&mut self) -> Result<()> {
        sync_data(&self.segment).map_err(|cause| self.folder.error(cause))
    }

    fn write(&mut self, frame: &Frame) -> io::Result<()> {
        if frame.start.offset - self.start >= SEGMENT_BYTES {
            sync_data(&self.segment)?;
            (self.segment, self.start, self.file_size) =
                (self.folder.create(frame.start.offset)?, frame.start.offset, 0);
        }
        self.segment.seek(SeekFrom::Start(frame.start.offset - self.start))?;
        self.segment.write_all(&frame.bytes)?;
        let end = frame.end().offset - self.start;
        if end > self.file_size && frame.bytes.len() < SMALL_FRAME {
            // On a disk that is nearly full, the frame counts even if the zeros do not fit.
            let pages = (0..ZEROS_AHEAD / PAGE).map_while(|_| self.segment.write(&[0; PAGE]).ok());
            self.file_size = end + pages.sum::<usize>() as u64;
        }
        Ok(())
    }
}
