//! Reads a file, or rows from Python, into batches of messages.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use arrow_array::RecordBatchReader;

use crate::column::Column;
use crate::importer::{Append, ImportReport, Importer, no_header};
use crate::options::{Format, ImportOptions};
use crate::{arrow, csv, detect, influx, json_document, jsonl, line_log, lines, wide_table};
use model::error::{Error, Kind, Result, bail, quoted};
use model::topic;

/// How much of a file is looked at to find its format and its header.
const START: u64 = 1 << 20;

pub enum Input {
    File(PathBuf),
    /// Messages from Python, as JSON Lines.
    Lines(Vec<u8>),
    Arrow(Box<dyn RecordBatchReader + Send>),
}

impl ImportOptions {
    pub fn check(&self) -> Result<()> {
        match (self.line_format.as_deref(), self.format) {
            (Some(layout), None) if detect::is_json_format(layout) => {}
            (Some(layout), None | Some(Format::Lines | Format::MosquittoVerbose)) => {
                drop(line_log::Layout::parse(layout, self.topic.is_some())?)
            }
            (Some(_), Some(format)) => {
                bail!(InvalidInput, "line_format does not go with the format {}", format.as_str())
            }
            (None, _) => {}
        }
        self.topic.as_deref().map(topic::check_name).transpose()?;
        self.topics.iter().try_for_each(|filter| topic::check_filter(filter))?;
        if let Some(unknown) = self.columns.keys().find(|name| Column::named(name).is_none()) {
            bail!(InvalidInput, "columns names {}, which is no column of a message", quoted(unknown));
        }
        self.times().map(drop)
    }
}

pub fn read(input: Input, options: &ImportOptions, append: Append) -> Result<ImportReport> {
    let mut importer = Importer::new(options, append)?;
    match input {
        Input::File(path) => read_file(&path, &mut importer).map_err(|error| match error.kind {
            Kind::InvalidInput | Kind::FileError => {
                error.context(format_args!("cannot import {}", path.display()))
            }
            _ => error,
        })?,
        Input::Lines(lines) => jsonl::read(&lines[..], "message", &mut importer)?,
        Input::Arrow(mut batches) => arrow::read(&mut *batches, &mut importer)?,
    }
    importer.finish()
}

fn read_file(path: &Path, importer: &mut Importer) -> Result<()> {
    let mut file = File::open(path).map_err(|cause| Error::file(path, cause))?;
    let mut start = Vec::new();
    (&mut file).take(START).read_to_end(&mut start)?;
    detect::refuse_other_kinds(&start)?;
    if lines::without_bom(&start).trim_ascii().is_empty() {
        // That is how JSON Lines, or a pipe, holds no messages. Otherwise it is likely a capture that failed.
        if file.metadata()?.is_file()
            && importer.options.format.or(Format::of_suffix(path).ok()) != Some(Format::Jsonl)
        {
            bail!(InvalidInput, "the file is empty");
        }
        return Ok(());
    }
    let format = importer.options.format.map_or_else(|| detect::format_of(&start, importer), Ok)?;
    importer.begin_file(format);
    // Chained, not rewound, so that a pipe can be read.
    let from = |offset: usize, file| {
        BufReader::with_capacity(1 << 16, lines::without_bom(&start[offset..]).chain(file))
    };
    match format {
        Format::Parquet => {
            file.rewind().map_err(Error::from).and_then(|()| arrow::read_parquet(file, importer))
        }
        Format::Jsonl => jsonl::read(from(0, file), "line", importer),
        Format::Json => json_document::read(from(0, file), importer),
        Format::Csv => match csv::find_header(&start, importer) {
            Some(dialect) => csv::read(from(dialect.offset, file), dialect, importer),
            None if let Some(table) = wide_table::find(&start, importer) => {
                table.read(from(table.dialect.offset, file), importer)
            }
            None => importer.check_named_columns().and(Err(no_header())),
        },
        Format::MqttRecorder => {
            let dialect = csv::find_recorder(&start).unwrap_or(csv::RECORDER);
            csv::read(from(dialect.offset, file), dialect, importer)
        }
        Format::LineProtocol => influx::read(from(0, file), importer),
        Format::MosquittoHex => line_log::hex::read(from(0, file), importer),
        Format::MosquittoVerbose | Format::Lines => line_log::read(from(0, file), importer),
    }?;
    importer.end_file()
}
