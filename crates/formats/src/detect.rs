//! Tells a file's format from its start.

use crate::importer::{Importer, no_header};
use crate::json::Members;
use crate::line_log::{hex, start::STATE_LAYOUT, verbose};
use crate::options::Format;
use crate::{csv, influx, lines, wide_table};
use model::error::{Result, bail};

const CAPTURE: &str = "a packet capture, which mqttstash does not read; export its MQTT messages as CSV";
const UTF_16: &str = "UTF-16; save the file as UTF-8";
/// The first bytes of files that are no recordings.
const OTHER_KINDS: [(&[u8], &str); 10] = [
    (b"\xd4\xc3\xb2\xa1", CAPTURE),
    (b"\xa1\xb2\xc3\xd4", CAPTURE),
    (b"\x4d\x3c\xb2\xa1", CAPTURE),
    (b"\xa1\xb2\x3c\x4d", CAPTURE),
    (b"\n\r\r\n", CAPTURE),
    (b"\xff\xfe", UTF_16),
    (b"\xfe\xff", UTF_16),
    (b"\x1f\x8b", "compressed with gzip; unpack it"),
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save it as CSV"),
    (b"SQLite format 3\0", "an SQLite database; export its table as CSV"),
];

pub fn refuse_other_kinds(start: &[u8]) -> Result<()> {
    match OTHER_KINDS.iter().find(|(first_bytes, _)| start.starts_with(first_bytes)) {
        Some((_, kind)) => bail!(InvalidInput, "it is {kind}"),
        None => Ok(()),
    }
}

/// Whether a first line that begins with `{` belongs to something other than JSON Lines.
fn starts_document(line: &[u8]) -> bool {
    let holds_messages = |Members(members)| {
        members.iter().any(|(name, value)| name == "messages" && value.get().starts_with('['))
            && members.iter().all(|(name, _)| name != "topic")
    };
    line.trim_ascii() == b"{"
        || serde_json::from_slice(line)
            .map_or_else(|_| memchr::memmem::find(line, b"\"messages\":").is_some(), holds_messages)
}

pub fn format_of(start: &[u8], importer: &mut Importer) -> Result<Format> {
    let options = importer.options;
    let text = lines::without_bom(start).trim_ascii_start();
    let first_lines =
        || text.split(|byte| *byte == b'\n').take(5).map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let is_message =
        |line: &[u8]| line.starts_with(b"{\"") && memchr::memmem::find(line, b"\"topic\":").is_some();
    let is_array = text
        .strip_prefix(b"[")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'{' | b']')));
    let describes_lines = !options.topics.is_empty() || options.payload_starts.is_some();
    Ok(if let Some(format) = &options.line_format {
        if is_json_format(format) { Format::Jsonl } else { Format::Lines }
    } else if start.starts_with(b"PAR1") {
        Format::Parquet
    } else if is_array || (text.starts_with(b"{") && first_lines().take(1).any(starts_document)) {
        Format::Json
    } else if text.starts_with(b"{") || (first_lines().any(is_message) && !describes_lines) {
        Format::Jsonl
    } else if !describes_lines && influx::is_start(text) {
        Format::LineProtocol
    } else if csv::find_header(start, importer).is_some() || wide_table::find(start, importer).is_some() {
        Format::Csv
    } else if csv::find_recorder(start).is_some() {
        Format::MqttRecorder
    } else if first_lines().any(|line| hex::row(line).is_ok()) {
        Format::MosquittoHex
    } else {
        importer.check_named_columns()?;
        if !describes_lines && !first_lines().take(1).any(verbose::is_first_line) {
            bail!(InvalidInput, "its format is not recognised: {}; for a log, {}", no_header(), STATE_LAYOUT);
        }
        Format::MosquittoVerbose
    })
}

pub fn is_json_format(line_format: &str) -> bool {
    ["%j", "%J"].contains(&line_format)
}
