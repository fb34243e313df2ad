//! CSV: our own, `mqtt-recorder`'s, and any with a topic and a payload column.

use std::borrow::Cow;
use std::io::{BufRead, Read};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use csv::{ByteRecord, ReaderBuilder, StringRecord};

use super::lines::{Counted, Position, without_bom};
use super::padding::Unpadded;
use super::{mqttx, numbers};
use crate::column::Column;
use crate::importer::Importer;
use crate::row::Row;
use columns::Cell;
use model::error::{Error, Result, bail, error};

pub const SEPARATORS: [u8; 4] = *b",;\t|";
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

/// Where the table begins in a file, and how it is written.
#[derive(Clone, Copy)]
pub struct Dialect {
    separator: u8,
    pub offset: usize,
    skipped_lines: usize,
    has_header: bool,
    /// Spaces follow the separators of the first row, so they are padding in all rows.
    is_padded: bool,
}

/// For a file that was said to be `mqtt-recorder`'s, and does not look it.
pub const RECORDER: Dialect =
    Dialect { separator: b',', offset: 0, skipped_lines: 0, has_header: false, is_padded: false };

impl Dialect {
    /// Those that are not empty, from the table's first on. `start` is the start of the file.
    pub fn records(self, start: &[u8]) -> impl Iterator<Item = ByteRecord> {
        let rest =
            Unpadded::new(without_bom(&start[self.offset..]), self.is_padded.then_some(self.separator));
        let records = reader(rest, self.separator).into_byte_records().map_while(Result::ok);
        records.filter(|record| record.iter().any(|cell| !cell.trim_ascii().is_empty()))
    }
}

/// The first row that `fits`, among the rows that `may_skip` lets us pass.
pub fn find_row(
    start: &[u8],
    mut fits: impl FnMut(&ByteRecord, Dialect) -> bool,
    may_skip: impl Fn(&[u8]) -> bool,
) -> Option<Dialect> {
    let mut offset = 0;
    for (skipped_lines, line) in start.split_inclusive(|byte| *byte == b'\n').enumerate().take(100) {
        for (separator, is_padded) in
            SEPARATORS.into_iter().flat_map(|separator| [(separator, false), (separator, true)])
        {
            let dialect = Dialect { separator, offset, skipped_lines, has_header: false, is_padded };
            let is_empty = line.iter().all(|byte| byte.is_ascii_whitespace() || *byte == separator);
            if !is_empty && dialect.records(start).next().is_some_and(|record| fits(&record, dialect)) {
                return Some(dialect);
            }
        }
        offset += Some(line.len()).filter(|_| may_skip(line))?;
    }
    None
}

/// The first line that names a topic and a payload column.
pub fn find_header(start: &[u8], importer: &mut Importer) -> Option<Dialect> {
    let fits = |record: &ByteRecord, _| {
        let columns: Vec<_> =
            record.iter().filter_map(|name| importer.column(&String::from_utf8_lossy(name))).collect();
        importer.options.are_enough(&columns) && !record.iter().any(|name| name.starts_with(b" "))
    };
    find_row(start, fits, |_| true).map(|dialect| Dialect { has_header: true, ..dialect })
}

/// The first row of `mqtt-recorder`, which writes no header. What stands above it must not be a damaged row.
pub fn find_recorder(start: &[u8]) -> Option<Dialect> {
    let fits = |record: &ByteRecord, _| {
        let is = |index, words: &[&str]| {
            record
                .get(index)
                .is_some_and(|cell| words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes())))
        };
        let qos = record.get(2).and_then(|cell| numbers::whole(&String::from_utf8_lossy(cell)));
        record.len() >= 6 && matches!(qos, Some(0..=2)) && is(3, &["true", "false", "0", "1"])
    };
    let is_title = |line: &[u8]| {
        let mut cells = line.split(|byte| SEPARATORS.contains(byte)).map(String::from_utf8_lossy);
        !cells.any(|cell| numbers::billionths(cell.trim()).is_some())
    };
    // A damaged first row is read too, so that the error names it.
    let damaged = || find_row(start, fits, |_| true).filter(|found| found.skipped_lines < 5);
    find_row(start, fits, is_title)
        .or_else(|| damaged().map(|found| Dialect { offset: 0, skipped_lines: 0, ..found }))
}

pub fn at_line(line: usize) -> impl Fn(Error) -> Error + Copy {
    move |error| error.context(format_args!("line {line}"))
}

/// Calls `visit` with each record that is not empty, and its line. `input` starts at the dialect's offset.
pub fn for_each_record(
    mut input: impl BufRead,
    dialect: Dialect,
    mut visit: impl FnMut(&StringRecord, usize) -> Result<()>,
) -> Result<()> {
    let Dialect { separator, skipped_lines: skipped, is_padded, .. } = dialect;
    // The reader takes the second byte of a Windows line end only with the next record.
    let uncounted = usize::from(
        input.fill_buf()?.split(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r")),
    );
    let (position, end) = (Position::default(), format!("\n{END}"));
    let input = Unpadded::new(input.chain(end.as_bytes()), is_padded.then_some(separator));
    let mut reader = reader(Counted(input, &position), separator);
    let (mut record, mut line) = (StringRecord::new(), skipped + 1);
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
        let at_line = at_line(line);
        position.end_record();
        if !found.map_err(at_line)? || record.iter().eq([END]) {
            return Ok(());
        } else if record.iter().next_back().is_some_and(|cell| cell.ends_with(END)) {
            return Err(at_line(error!(InvalidInput, "a quote is left open, so the file may be cut short")));
        } else if record.iter().any(|cell| !cell.trim().is_empty()) {
            visit(&record, line)?;
        }
    }
}

/// `named` is how many columns the header names.
pub fn check_width(record: &StringRecord, named: usize) -> Result<()> {
    if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
        bail!(
            InvalidInput,
            "it has {} fields instead of {named}; a payload that holds the separator needs quotes",
            record.len()
        );
    }
    Ok(())
}

/// Without the empty names at its end.
pub fn named_count(names: &StringRecord) -> usize {
    names.len() - names.iter().rev().take_while(|name| name.trim().is_empty()).count()
}

pub fn read(input: impl BufRead, dialect: Dialect, importer: &mut Importer) -> Result<()> {
    let has_header = dialect.has_header;
    let mut header = (!has_header).then(|| Header::new(RECORDER_COLUMNS[..].into(), importer)).transpose()?;
    for_each_record(input, dialect, |record, line| {
        let at_line = at_line(line);
        match &header {
            None => header = Some(Header::new(record.clone(), importer).map_err(at_line)?),
            // Files that were joined repeat their header.
            Some(header) if *record == header.names => {}
            Some(_) if !has_header && record.get(3) == Some("") => {
                return Err(at_line(error!(
                    InvalidInput,
                    "it has no retain flag, so it is no row of mqtt-recorder"
                )));
            }
            Some(header) => importer.add(&header.row(record).map_err(at_line)?, "line", line)?,
        }
        Ok(())
    })
}

struct Header {
    names: StringRecord,
    columns: Vec<Option<Column>>,
    named: usize,
    is_ours: bool,
    is_mqttx: bool,
    /// Spaces after a value are padding only where the header has them too.
    is_aligned: bool,
}

impl Header {
    fn new(names: StringRecord, importer: &mut Importer) -> Result<Self> {
        let columns = importer.header(&names.iter().collect::<Vec<_>>())?;
        Ok(Self {
            named: named_count(&names),
            is_ours: columns.contains(&Some(Column::PayloadEncoding)),
            is_mqttx: names.iter().any(|name| name == mqttx::TIME),
            is_aligned: names.iter().any(|name| name.ends_with(' ')),
            names,
            columns,
        })
    }

    fn row<'a>(&self, record: &'a StringRecord) -> Result<Row<'a>> {
        let Self { ref names, ref columns, named, is_ours, is_mqttx, is_aligned } = *self;
        check_width(record, named)?;
        let mut row = Row::default();
        for ((name, column), mut cell) in names.iter().zip(columns).zip(record) {
            if is_aligned {
                cell = cell.trim_end_matches(' ');
            }
            cell = cell.strip_prefix('\'').filter(|_| is_ours).unwrap_or(cell);
            let is_bytes = column.is_some_and(Column::is_payload);
            row.set(
                *column,
                name,
                if cell.is_empty() && !is_bytes { Cell::Null } else { Cell::Text(cell.into()) },
            );
        }
        if is_mqttx {
            mqttx::adapt(&mut row)?;
        }
        Ok(row)
    }
}
