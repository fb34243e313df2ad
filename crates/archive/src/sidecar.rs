//! What an archive keeps beside its messages: notes, births and the index.
//!
//! polars reads every file of a folder. So each of these is a Parquet file without rows, in a date's folder, and its
//! content stands where the rows would: after `PAR1` and the content's length in eight bytes.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use bytes::Bytes;
use columns::SCHEMA;
use model::error::{Result, error};
use parquet::arrow::ArrowWriter;

use crate::names::{SUFFIX, date_folder, stash_folder};
use crate::storage::key_in;

/// The kinds, with which their names begin.
pub const NOTES: &str = "stash";
pub const CONFIRMATIONS: &str = "confirmed";
pub const BIRTHS: &str = "births";
pub const INDEX_LIST: &str = "indexed";
pub const INDEX_FILE: &str = "index";

const MAGIC: &[u8] = b"PAR1";
/// Where the content begins.
pub const START: u64 = 12;

/// That of an archive's files. Their folder's name holds the stash.
pub fn file_schema() -> SchemaRef {
    Arc::new(Schema::new(&SCHEMA.fields()[1..]))
}

pub fn folder(stash: &str) -> String {
    key_in(&stash_folder(stash), &date_folder(0))
}

/// Spark and the archive's own listings skip names that start with an underscore.
pub fn key(stash: &str, kind: &str, id: &str) -> String {
    key_in(&folder(stash), &format!("_{kind}-{id}{SUFFIX}"))
}

pub fn id_in<'a>(name: &'a str, kind: &str) -> Option<&'a str> {
    name.strip_prefix('_')?.strip_prefix(kind)?.strip_prefix('-')?.strip_suffix(SUFFIX)
}

/// `content` writes to the file's present position.
pub fn write<T>(file: File, content: impl FnOnce(&mut BufWriter<File>) -> Result<T>) -> Result<T> {
    let empty = ArrowWriter::try_new(Vec::new(), file_schema(), None).and_then(ArrowWriter::into_inner);
    let (empty, mut out) = (empty.map_err(|cause| error!(InternalError, "{cause}"))?, BufWriter::new(file));
    out.seek(SeekFrom::Start(START))?;
    let value = content(&mut out)?;
    let length = out.stream_position()? - START;
    out.write_all(&empty[MAGIC.len()..])?;
    out.rewind()?;
    out.write_all(&[MAGIC, &length.to_le_bytes()].concat())?;
    Ok(out.flush().map(|()| value)?)
}

pub fn content(file: &Bytes) -> Option<Bytes> {
    let (length, rest) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
    Some(file.slice_ref(rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)?))
}
