//! Finds a file's format, and reads it into batches of messages.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use arrow_array::{RecordBatch, RecordBatchReader};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::row::{Column, Row, normal};
use super::times::Times;
use super::{Format, arrow, csv, jsonl, lines, mosquitto};
use columns::Builder;
use columns::Cell;
use model::clock;
use model::error::{Error, Kind, Result, bail, error, quoted};
use model::topic;

const BATCH_BYTES: usize = 8 << 20;
/// How much of a file is looked at to find its format and its header.
const START: u64 = 1 << 20;

pub enum Input {
    File(PathBuf),
    /// Messages from Python, as JSON Lines.
    Lines(Vec<u8>),
    Arrow(Box<dyn RecordBatchReader + Send>),
}

#[derive(Clone, Default)]
pub struct ImportOptions {
    pub format: Option<Format>,
    pub payload_encoding: Option<String>,
    pub tz: Option<String>,
    pub time_format: Option<String>,
    /// The file's name for each of our columns; `None` for one that it does not have.
    pub columns: BTreeMap<String, Option<String>>,
    pub topics: Vec<String>,
    pub payload_starts: Option<String>,
    pub skip_truncated: bool,
    pub connection: String,
}

#[derive(Default)]
pub struct ImportReport {
    pub format: Option<Format>,
    pub messages: u64,
    /// The lines whose payloads their source had cut short.
    pub truncated: Vec<usize>,
}

/// Takes each batch, which has the message columns from `time` on.
type Append<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub struct Importer<'a> {
    pub options: &'a ImportOptions,
    append: Append<'a>,
    times: Times,
    now: i64,
    known: foldhash::HashMap<String, Option<Column>>,
    rows: Builder,
    report: ImportReport,
    timed: Option<bool>,
    /// While every payload so far could be base64: one that shows it, if there is one.
    base64: Option<Option<String>>,
}

impl ImportOptions {
    fn times(&self) -> Result<Times> {
        Times::new(self.tz.as_deref(), self.time_format.clone())
    }

    pub fn check(&self) -> Result<()> {
        self.topics.iter().try_for_each(|filter| topic::check_filter(filter))?;
        if let Some(unknown) = self.columns.keys().find(|name| Column::named(name).is_none()) {
            bail!(InvalidInput, "columns names {}, which is no column of a message", quoted(unknown));
        }
        self.times().map(drop)
    }
}

pub fn read(input: Input, options: &ImportOptions, append: Append) -> Result<ImportReport> {
    let mut importer = Importer {
        options,
        append: &mut |rows| append(rows),
        times: options.times()?,
        now: clock::now(),
        known: Default::default(),
        rows: Builder::default(),
        report: ImportReport::default(),
        timed: None,
        base64: None,
    };
    match input {
        Input::File(path) => importer.read_file(&path).map_err(|error| match error.kind {
            Kind::InvalidInput | Kind::FileError => {
                error.context(format_args!("cannot import {}", path.display()))
            }
            _ => error,
        })?,
        Input::Lines(lines) => jsonl::read(&lines[..], "message", &mut importer)?,
        Input::Arrow(mut batches) => arrow::read(&mut *batches, &mut importer)?,
    }
    importer.flush()?;
    Ok(importer.report)
}

impl Importer<'_> {
    fn read_file(&mut self, path: &Path) -> Result<()> {
        let mut file = File::open(path).map_err(|cause| Error::file(path, cause))?;
        let mut start = Vec::new();
        (&mut file).take(START).read_to_end(&mut start)?;
        if start.trim_ascii().is_empty() {
            return Ok(());
        }
        let format = self.options.format.map_or_else(|| self.detect(&start), Ok)?;
        self.report.format = Some(format);
        let is_text_unclear = matches!(format, Format::Csv | Format::MqttRecorder | Format::Jsonl);
        self.base64 = (is_text_unclear && self.options.payload_encoding.is_none()).then_some(None);
        // Chained, not rewound, so that a pipe can be read.
        let from = |offset: usize, file| {
            BufReader::with_capacity(1 << 16, lines::without_bom(&start[offset..]).chain(file))
        };
        match format {
            Format::Parquet => {
                file.rewind().map_err(Error::from).and_then(|()| arrow::read_parquet(file, self))
            }
            Format::Jsonl => jsonl::read(from(0, file), "line", self),
            Format::Csv => {
                let (separator, offset, skipped) = csv::find_header(&start, self).ok_or_else(no_header)?;
                csv::read(from(offset, file), separator, skipped, true, self)
            }
            Format::MqttRecorder => {
                csv::read(from(0, file), csv::find_recorder(&start).unwrap_or(b','), 0, false, self)
            }
            Format::MosquittoHex => mosquitto::read_hex(from(0, file), self),
            Format::MosquittoVerbose => mosquitto::read_verbose(from(0, file), self),
        }?;
        if let Some(Some(payload)) = &self.base64 {
            bail!(
                InvalidInput,
                "payloads such as {} could be text or base64; pass payload_encoding='text' or 'base64'",
                quoted(payload)
            );
        }
        Ok(())
    }

    fn detect(&mut self, start: &[u8]) -> Result<Format> {
        let text = lines::without_bom(start).trim_ascii_start();
        let first_lines =
            || text.split(|byte| *byte == b'\n').take(5).map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let is_message =
            |line: &[u8]| line.starts_with(b"{\"") && memchr::memmem::find(line, b"\"topic\":").is_some();
        let starts_with_topic = |line| {
            let word = mosquitto::split_time(line).1.split(|byte| *byte == b' ').next().unwrap_or_default();
            word.len() < line.len()
                && word.contains(&b'/')
                && !word.iter().any(|byte| b",;\t|\"".contains(byte))
        };
        Ok(if start.starts_with(b"PAR1") {
            Format::Parquet
        } else if start.starts_with(&[0xFF, 0xFE]) || start.starts_with(&[0xFE, 0xFF]) {
            bail!(InvalidInput, "it is UTF-16; save the file as UTF-8")
        } else if text.starts_with(b"{") || (first_lines().any(is_message) && self.options.topics.is_empty())
        {
            Format::Jsonl
        } else if text.starts_with(b"[") && text[1..].trim_ascii_start().starts_with(b"{") {
            bail!(InvalidInput, "it is one JSON array; write one object a line, as `jq -c '.[]'` does")
        } else if csv::find_header(start, self).is_some() {
            Format::Csv
        } else if csv::find_recorder(start).is_some() {
            Format::MqttRecorder
        } else if first_lines().any(|line| mosquitto::hex_row(line).is_ok()) {
            Format::MosquittoHex
        } else if first_lines().take(1).any(starts_with_topic) || !self.options.topics.is_empty() {
            Format::MosquittoVerbose
        } else {
            return Err(no_header().context("its format is not recognised"));
        })
    }

    /// What a name in the file means.
    pub fn column(&mut self, name: &str) -> Option<Column> {
        if let Some(known) = self.known.get(name) {
            return *known;
        }
        let mut renamed = self
            .options
            .columns
            .iter()
            .map(|(ours, theirs)| (Column::named(ours), theirs.as_deref().map(normal)));
        let column = match renamed.clone().find(|(_, theirs)| *theirs == Some(normal(name))) {
            Some((ours, _)) => ours,
            None => Column::named(name).filter(|column| !renamed.any(|(ours, _)| ours == Some(*column))),
        };
        if self.known.len() < 10_000 {
            self.known.insert(name.to_owned(), column);
        }
        column
    }

    pub fn header(&mut self, names: &[&str]) -> Result<Vec<Option<Column>>> {
        let mut columns: Vec<_> = names.iter().map(|name| self.column(name)).collect();
        for (index, name) in names.iter().enumerate() {
            let Some((first, column)) = columns[..index]
                .iter()
                .position(|other| other.is_some() && *other == columns[index])
                .zip(columns[index])
            else {
                continue;
            };
            // Our own exports put unpacked fields, such as `ts`, after the stored columns.
            if names[first] != column.name() || normal(names[first]) == normal(name) {
                let (first, second, ours) = (quoted(names[first]), quoted(name), column.name());
                bail!(
                    InvalidInput,
                    "both {first} and {second} could be the {ours}; pass columns={{'{ours}': {first}}}"
                );
            }
            columns[index] = None;
        }
        let found: Vec<_> = columns.iter().flatten().copied().collect();
        if Column::are_enough(&found) { Ok(columns) } else { Err(no_header()) }
    }

    pub fn add(&mut self, row: &Row, unit: &str, number: usize) -> Result<()> {
        self.take(row, number).map_err(|error| error.context(format_args!("{unit} {number}")))?;
        if self.rows.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn take(&mut self, row: &Row, number: usize) -> Result<()> {
        let (record, timed) =
            row.record(&self.times, self.options.payload_encoding.as_deref().unwrap_or("text"), self.now)?;
        if self.report.format.is_some() && *self.timed.get_or_insert(timed) != timed {
            bail!(InvalidInput, "some messages have a time and some have none");
        } else if let Some(name) =
            row.stray_time.as_ref().filter(|_| !timed && !self.options.columns.contains_key("time"))
        {
            bail!(
                InvalidInput,
                "{0} looks like the time; pass columns={{'time': {0}}}, or {{'time': None}} if it is not",
                quoted(name)
            );
        }
        let (payload, length) = (&record.message.payload, row.number::<usize>(Column::PayloadLength)?);
        if let Some(length) = length.filter(|length| {
            *length != payload.len() && !matches!(row.get(Column::Payload), Some(Cell::Decimal(_)))
        }) {
            self.report.truncated.push(number);
            if self.options.skip_truncated {
                return Ok(());
            }
            bail!(
                InvalidInput,
                "the payload was cut short by its source: it has {} of {length} bytes; pass on_truncated='skip' to leave such messages out",
                payload.len()
            );
        }
        if let Some(example) = self.base64.take() {
            let is_declared =
                [Column::PayloadEncoding, Column::PayloadBase64, Column::PayloadLength, Column::Verdict]
                    .iter()
                    .any(|column| row.get(*column).is_some());
            // Many words and numbers are base64 too. Only mqtt-recorder is known to write it unannounced.
            let shows = payload.ends_with(b"=")
                || (self.report.format == Some(Format::MqttRecorder) && !payload.is_empty());
            let example = example.or_else(|| shows.then(|| String::from_utf8_lossy(payload).into_owned()));
            self.base64 = (!is_declared && BASE64_STANDARD.decode(payload).is_ok()).then_some(example);
        }
        self.rows.push(row.text(Column::Connection)?.as_deref().unwrap_or(&self.options.connection), &record);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows).finish()?;
        self.report.messages += rows.num_rows() as u64;
        (self.append)(rows)
    }
}

fn no_header() -> Error {
    error!(
        InvalidInput,
        "there are no columns named topic and payload; for other names pass columns={{'payload': 'message'}}"
    )
}
