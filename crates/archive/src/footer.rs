//! A Parquet file's footer, and reading some columns of one row group by it.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use model::error::{Error, Result, bail, error};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;

/// In a merged file's footer: the JSON of its `Ancestor`s.
pub const ANCESTORS_KEY: &str = "mqttstash:merged";
/// The name and the first and last `seq` of a file that has been merged into another, perhaps by way of a third.
pub type Ancestor = (String, i64, i64);

/// Most footers are shorter. A file of up to twice this size is fetched whole.
const TAIL_BYTES: u64 = 16 << 10;
/// Fetching so many bytes between two columns costs less than another request.
const GAP_BYTES: u64 = 32 << 10;
const BATCH_BYTES: i64 = 8 << 20;

pub type Fetch<'a> = &'a dyn Fn(Range<u64>) -> Result<Bytes>;

pub struct Footer {
    /// The file's, for errors.
    name: String,
    metadata: ArrowReaderMetadata,
    size: u64,
    /// Set for a file that came whole.
    whole: Option<Bytes>,
}

/// Some of a file's bytes, each with their offset.
#[derive(Clone, Default)]
pub struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    fn from(&self, start: u64, length: u64) -> Option<Bytes> {
        let covers = |(offset, bytes): &&(u64, Bytes)| {
            *offset <= start && start + length <= offset + bytes.len() as u64
        };
        let longest = self.0.iter().filter(covers).max_by_key(|(offset, bytes)| offset + bytes.len() as u64);
        longest.map(|(offset, bytes)| bytes.slice((start - offset) as usize..))
    }

    fn at(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.from(start, length as u64).ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof).into())
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.iter().map(|(offset, bytes)| offset + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.at(start, 1).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.at(start, length).map(|bytes| bytes.slice(..length))
    }
}

pub fn damaged(name: &str, cause: impl std::fmt::Display) -> Error {
    error!(FileError, "{name} is damaged: {cause}")
}

impl Footer {
    pub fn read(name: String, size: u64, fetch: Fetch) -> Result<Self> {
        if size == 0 {
            return Err(damaged(&name, "it is empty"));
        }
        let mut tail = fetch(if size <= 2 * TAIL_BYTES { 0 } else { size - TAIL_BYTES }..size)?;
        let mut reader = ParquetMetaDataReader::new();
        let parsed = match reader.try_parse_sized(&tail, size) {
            Err(ParquetError::NeedMoreData(bytes)) if bytes as u64 <= size => {
                tail = fetch(size - bytes as u64..size)?;
                reader.try_parse_sized(&tail, size)
            }
            parsed => parsed,
        };
        let metadata = parsed
            .and_then(|()| ArrowReaderMetadata::try_new(Arc::new(reader.finish()?), Default::default()));
        let metadata = metadata.map_err(|cause| damaged(&name, cause))?;
        Ok(Self { name, metadata, size, whole: Some(tail).filter(|tail| tail.len() as u64 == size) })
    }

    pub fn of_whole(name: String, file: Bytes) -> Result<Self> {
        let footer = Self::read(name, file.len() as u64, &|range| Ok(file.slice(range.start as usize..)))?;
        Ok(Self { whole: Some(file), ..footer })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn memory(&self) -> usize {
        self.metadata.metadata().memory_size() + self.whole.as_ref().map_or(0, Bytes::len)
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    pub fn rows(&self) -> i64 {
        self.groups().iter().map(RowGroupMetaData::num_rows).sum()
    }

    pub fn ancestors(&self) -> Result<Vec<Ancestor>> {
        let pairs = self.metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let json = pairs.filter(|pair| pair.key == ANCESTORS_KEY).find_map(|pair| pair.value.as_deref());
        serde_json::from_str(json.unwrap_or("[]")).map_err(|cause| damaged(&self.name, cause))
    }

    fn statistics(&self, group: usize, column: &str) -> Option<&Statistics> {
        self.groups()[group]
            .columns()
            .iter()
            .find(|chunk| chunk.column_path().parts() == [column])?
            .statistics()
    }

    /// They include those of a row group's `seq` or `time`.
    pub fn bounds(&self, group: usize, column: &str) -> RangeInclusive<i64> {
        let Some(Statistics::Int64(known)) = self.statistics(group, column) else {
            return i64::MIN..=i64::MAX;
        };
        known.min_opt().copied().unwrap_or(i64::MIN)..=known.max_opt().copied().unwrap_or(i64::MAX)
    }

    pub fn topic_bounds(&self, group: usize) -> Option<(&[u8], &[u8])> {
        self.statistics(group, "topic").and_then(|known| known.min_bytes_opt().zip(known.max_bytes_opt()))
    }

    /// The first and the last `seq`.
    pub fn seqs(&self) -> Result<RangeInclusive<i64>> {
        let all = || (0..self.groups().len()).map(|group| self.bounds(group, "seq"));
        let (first, last) = (all().map(|seqs| *seqs.start()).min(), all().map(|seqs| *seqs.end()).max());
        let seqs = first.unwrap_or(1)..=last.unwrap_or(1);
        if *seqs.start() < 1 || *seqs.end() >= 1 << 53 {
            bail!(
                FileError,
                "{} is not one of an archive's files: it does not tell its range of seq",
                self.name
            );
        }
        Ok(seqs)
    }

    /// Where these columns of a row group lie, in order.
    fn ranges(&self, group: usize, columns: &[&str]) -> impl Iterator<Item = Range<u64>> {
        let chunks = self.groups()[group].columns().iter();
        let wanted = chunks.filter(|chunk| columns.contains(&chunk.column_path().parts()[0].as_str()));
        wanted.map(|chunk| {
            let start =
                (chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64).min(self.size);
            start..start.saturating_add(chunk.compressed_size() as u64).min(self.size)
        })
    }

    pub fn bytes(&self, group: usize, columns: &[&str]) -> u64 {
        self.ranges(group, columns).map(|range| range.end - range.start).sum()
    }

    /// Adds what `fetched` lacks of these columns.
    pub fn fetch(&self, group: usize, columns: &[&str], fetched: &mut Fetched, fetch: Fetch) -> Result<()> {
        fetched.0.extend(self.whole.clone().map(|whole| (0, whole)));
        let mut missing = Vec::<Range<u64>>::new();
        for range in self
            .ranges(group, columns)
            .filter(|range| fetched.from(range.start, range.end - range.start).is_none())
        {
            match missing.last_mut().filter(|last| (last.end..last.end + GAP_BYTES).contains(&range.start)) {
                Some(last) => last.end = range.end,
                None => missing.push(range),
            }
        }
        missing
            .into_iter()
            .try_for_each(|range| fetch(range.clone()).map(|bytes| fetched.0.push((range.start, bytes))))
    }

    pub fn decode(
        &self,
        group: usize,
        columns: &[&str],
        fetched: Fetched,
    ) -> Result<ParquetRecordBatchReader> {
        let places = columns.iter().map(|name| self.metadata.schema().index_of(name));
        let places = places.collect::<Result<Vec<_>, _>>().map_err(|cause| damaged(&self.name, cause))?;
        let row_bytes = self.groups()[group].total_byte_size() / self.groups()[group].num_rows().max(1);
        ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), places))
            .with_row_groups(vec![group])
            .with_batch_size((BATCH_BYTES / row_bytes.max(1)).clamp(1, 4 * duck::CHUNK_ROWS as i64) as usize)
            .build()
            .map_err(|cause| damaged(&self.name, cause))
    }
}
