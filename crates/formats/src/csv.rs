//! CSV: our own, `mqtt-recorder`'s, and any with a topic and a payload column.

use std::borrow::Cow;
use std::cell::Cell as Counter;
use std::io::{self, BufRead, Read};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::import::Importer;
use super::lines::{LONGEST, without_bom};
use super::row::{Column, Row};
use columns::Cell;
use model::error::{Error, Result, bail, error};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// Follows the file. It comes back as a record of its own unless a quote was left open.
const END: &str = "\u{1}end\u{1}";
const RECORDER_COLUMNS: [&str; 6] = ["topic", "payload", "qos", "retain", "time", "delta"];

/// Puts an apostrophe before what a spreadsheet would run, and before an apostrophe, so that it can be undone.
fn guarded(text: &str) -> Cow<'_, str> {
    let is_number =
        || text.bytes().all(|byte| b"+-.0123456789eE".contains(&byte)) && text.parse::<f64>().is_ok();
    let runs = text.starts_with(['\t', '\r', '\'']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if runs && !is_number() { format!("'{text}").into() } else { text.into() }
}

/// Each binary column is followed by `<name>_encoding`: `text` or `base64`.
pub fn write(batch: &RecordBatch, header: bool, out: &mut Vec<u8>) -> Result<()> {
    let (mut writer, mut record) = (csv::Writer::from_writer(out), StringRecord::new());
    let mut finish = |record: &mut StringRecord| {
        let written = writer.write_byte_record(record.as_byte_record());
        record.clear();
        written.map_err(|cause| error!(FileError, "{cause}"))
    };
    if header {
        for field in batch.schema_ref().fields() {
            record.push_field(&guarded(field.name()));
            if *field.data_type() == DataType::Binary {
                record.push_field(&guarded(&format!("{}_encoding", field.name())));
            }
        }
        finish(&mut record)?;
    }
    let is_plain =
        |text: &&str| !text.chars().any(|character| character.is_control() && !"\n\t".contains(character));
    for row in 0..batch.num_rows() {
        for array in batch.columns() {
            match Cell::of(array, row)? {
                Cell::Bytes(bytes) => match std::str::from_utf8(&bytes).ok().filter(is_plain) {
                    Some(text) => record.extend([&guarded(text), "text"]),
                    None => record.extend([&guarded(&BASE64_STANDARD.encode(&bytes)), "base64"]),
                },
                Cell::Null if *array.data_type() == DataType::Binary => record.extend(["", ""]),
                cell => record.push_field(&guarded(&cell.text()?)),
            }
        }
        finish(&mut record)?;
    }
    Ok(writer.flush()?)
}

fn reader<R: Read>(input: R, separator: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(input)
}

/// The separator, and the offset and number of the first line that names a topic and a payload column.
pub fn find_header(start: &[u8], importer: &mut Importer) -> Option<(u8, usize, usize)> {
    let mut offset = 0;
    for (index, line) in start.split_inclusive(|byte| *byte == b'\n').enumerate().take(100) {
        for separator in SEPARATORS {
            let record = reader(without_bom(line), separator)
                .into_byte_records()
                .next()
                .and_then(Result::ok)
                .unwrap_or_default();
            let columns: Vec<_> =
                record.iter().filter_map(|name| importer.column(&String::from_utf8_lossy(name))).collect();
            if Column::are_enough(&columns) {
                return Some((separator, offset, index));
            }
        }
        offset += line.len();
    }
    None
}

/// The separator of a file that starts with a line of `mqtt-recorder`, which writes no header.
pub fn find_recorder(start: &[u8]) -> Option<u8> {
    let fits = |record: ByteRecord| {
        let is = |index, words: &[&str]| {
            record
                .get(index)
                .is_some_and(|cell| words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes())))
        };
        record.len() >= 6 && is(2, &["0", "1", "2"]) && is(3, &["true", "false", "0", "1"])
    };
    SEPARATORS
        .into_iter()
        .find(|separator| reader(start, *separator).into_byte_records().flatten().take(5).any(fits))
}

/// Fails once a record outgrows the limit, as one with an open quote would swallow the file.
struct Bounded<'a, R>(R, &'a Counter<usize>);

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer)?;
        self.1.set(self.1.get() + read);
        if self.1.get() > LONGEST {
            Err(io::Error::other("a record is longer than 400 MiB; is a quote left open?"))
        } else {
            Ok(read)
        }
    }
}

/// `input` starts at the header, after `skipped` lines, or without `has_header` is a file of `mqtt-recorder`.
pub fn read(
    mut input: impl BufRead,
    separator: u8,
    skipped: usize,
    has_header: bool,
    importer: &mut Importer,
) -> Result<()> {
    // The reader takes the second byte of a Windows line end only with the next record.
    let uncounted = usize::from(
        input.fill_buf()?.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")),
    );
    let (unparsed, end) = (Counter::new(0), format!("\n{END}"));
    let mut reader = reader(Bounded(input.chain(end.as_bytes()), &unparsed), separator);
    let (mut record, mut line) = (StringRecord::new(), skipped + 1);
    let mut header = (!has_header).then(|| Header::new(RECORDER_COLUMNS[..].into(), importer)).transpose()?;
    loop {
        let found = reader.read_record(&mut record);
        let found = found.map_err(|cause| match cause.kind() {
            csv::ErrorKind::Utf8 { .. } => error!(InvalidInput, "it is not UTF-8; save the file as UTF-8"),
            _ => error!(InvalidInput, "{cause}"),
        });
        // The reader dates a record from before the line ends that it skips, so count back from its end.
        let inner: usize = record.iter().map(|cell| cell.matches('\n').count()).sum();
        let from_end = (skipped + uncounted + reader.position().line() as usize).saturating_sub(inner + 1);
        line = record.position().map_or(line, |position| skipped + position.line() as usize).max(from_end);
        let at_line = |error: Error| error.context(format_args!("line {line}"));
        unparsed.set(0);
        if !found.map_err(at_line)? || record.iter().eq([END]) {
            return Ok(());
        } else if record.iter().next_back().is_some_and(|cell| cell.ends_with(END)) {
            return Err(at_line(error!(InvalidInput, "a quote is left open, so the file may be cut short")));
        }
        match &header {
            None => header = Some(Header::new(record.clone(), importer).map_err(at_line)?),
            // Files that were joined repeat their header.
            Some(header) if record == header.names || record.iter().all(|cell| cell.trim().is_empty()) => {}
            Some(header) => importer.add(&header.row(&record).map_err(at_line)?, "line", line)?,
        }
    }
}

struct Header {
    names: StringRecord,
    columns: Vec<Option<Column>>,
    /// Without the empty names at its end.
    named: usize,
    is_ours: bool,
    /// Spaces around a value are padding only where the header is padded too.
    is_padded: bool,
}

impl Header {
    fn new(names: StringRecord, importer: &mut Importer) -> Result<Self> {
        let columns = importer.header(&names.iter().collect::<Vec<_>>())?;
        Ok(Self {
            named: names.len() - names.iter().rev().take_while(|name| name.trim().is_empty()).count(),
            is_ours: columns.contains(&Some(Column::PayloadEncoding)),
            is_padded: names.iter().any(|name| name != name.trim()),
            names,
            columns,
        })
    }

    fn row<'a>(&self, record: &'a StringRecord) -> Result<Row<'a>> {
        let Self { ref names, ref columns, named, is_ours, is_padded } = *self;
        if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
            bail!(
                InvalidInput,
                "it has {} fields instead of {named}; a payload that holds the separator needs quotes",
                record.len()
            );
        }
        let mut row = Row::default();
        for ((name, column), mut cell) in names.iter().zip(columns).zip(record) {
            if is_padded {
                cell = cell.trim_matches(' ');
                if cell.starts_with('"') {
                    bail!(InvalidInput, "a space stands between the separator and a quote; remove it");
                }
            }
            cell = cell.strip_prefix('\'').filter(|_| is_ours).unwrap_or(cell);
            let is_bytes = matches!(column, Some(Column::Payload | Column::PayloadBase64));
            row.set(
                *column,
                name,
                if cell.is_empty() && !is_bytes { Cell::Null } else { Cell::Text(cell.into()) },
            );
        }
        Ok(row)
    }
}
