//! Reading frames back, also past damage.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use model::error::Result;

use super::frame::HEADER;
use super::{Frame, JournalFolder};

pub struct JournalReader {
    folder: JournalFolder,
    /// With the offset at which it begins.
    segment: Option<(u64, File)>,
}

impl JournalReader {
    pub fn new(folder: JournalFolder) -> Self {
        Self { folder, segment: None }
    }

    /// The first intact frame at or after `offset`. If it begins later, what lay between is lost.
    pub fn next_from(&mut self, offset: u64) -> Result<Option<Frame>> {
        if let Some(frame) = self.read_at(offset).map_err(|cause| self.folder.error(cause))? {
            return Ok(Some(frame));
        }
        let starts = self.folder.segments()?;
        let first = starts.partition_point(|start| *start <= offset).saturating_sub(1);
        for &start in &starts[first..] {
            if let Some(frame) =
                self.search(start, offset.max(start)).map_err(|cause| self.folder.error(cause))?
            {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Whether anything but zeros follows `offset`: a write that was cut off, or damage to the last frames.
    pub fn has_remains_after(&mut self, offset: u64) -> Result<bool> {
        let Some(&last) = self.folder.segments()?.last() else { return Ok(false) };
        let rest = self.rest_of(last, offset.max(last)).map_err(|cause| self.folder.error(cause))?;
        Ok(rest.iter().any(|byte| *byte != 0))
    }

    fn read_at(&mut self, offset: u64) -> io::Result<Option<Frame>> {
        let Some((start, file)) = self.segment.as_mut().filter(|(start, _)| *start <= offset) else {
            return Ok(None);
        };
        let mut bytes = Vec::with_capacity(HEADER);
        file.seek(SeekFrom::Start(offset - *start))?;
        file.take(HEADER as u64).read_to_end(&mut bytes)?;
        let Some(length) = Frame::length(&bytes, self.folder.id, offset) else { return Ok(None) };
        // The length is not checked yet, and may be damaged.
        bytes.reserve_exact((length - HEADER).min(128 << 20));
        file.take((length - HEADER) as u64).read_to_end(&mut bytes)?;
        Ok(Frame::read(&bytes.into(), self.folder.id, offset))
    }

    fn rest_of(&self, start: u64, offset: u64) -> io::Result<Bytes> {
        let (mut file, mut rest) = (self.folder.open(start)?, Vec::new());
        file.seek(SeekFrom::Start(offset - start))?;
        file.read_to_end(&mut rest)?;
        Ok(rest.into())
    }

    fn search(&mut self, start: u64, offset: u64) -> io::Result<Option<Frame>> {
        self.segment = Some((start, self.folder.open(start)?));
        if let Some(frame) = self.read_at(offset)? {
            return Ok(Some(frame));
        }
        let (rest, id) = (self.rest_of(start, offset)?, self.folder.id);
        let frame_at = |at: usize| Frame::read(&rest.slice(at..), id, offset + at as u64);
        Ok(memchr::memmem::find_iter(&rest, &id.to_le_bytes()).find_map(frame_at))
    }
}
