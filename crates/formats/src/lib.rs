//! Files in and out. `docs/import-export.md` describes each format.

#![forbid(unsafe_code)]

mod arrow;
mod column;
mod csv;
mod detect;
mod import;
mod importer;
mod influx;
mod json;
mod json_document;
mod jsonl;
mod line_log;
mod lines;
mod mqttx;
mod numbers;
mod options;
mod padding;
mod repeated_hour;
mod row;
mod spool;
mod times;
mod wide_table;

use arrow_array::RecordBatch;

pub use arrow::ParquetWriter;
pub use import::{Input, read};
pub use importer::ImportReport;
pub use jsonl::write as write_json_lines;
pub use options::{Format, ImportOptions, OnTruncated};
pub use spool::Spool;

use model::error::{Result, bail};

pub fn write_text(format: Format, batch: &RecordBatch, header: bool, out: &mut Vec<u8>) -> Result<()> {
    match format {
        Format::Jsonl => jsonl::write(batch, false, out),
        Format::Csv => csv::write(batch, header, out),
        _ => bail!(InvalidInput, "export writes parquet, jsonl or csv"),
    }
}
