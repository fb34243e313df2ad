//! Files in and out. `docs/file-formats.md` describes each format.

#![forbid(unsafe_code)]

mod arrow;
mod csv;
mod detect;
mod import;
mod json;
mod json_document;
mod jsonl;
mod line_log;
mod lines;
mod mqttx;
mod numbers;
mod padding;
mod repeated_hour;
mod row;
mod spool;
mod times;

use std::path::Path;

use arrow_array::RecordBatch;

pub use arrow::ParquetWriter;
pub use import::{ImportOptions, ImportReport, Input, OnTruncated, read};
pub use spool::Spool;

use model::error::{Result, bail};
use model::words;

words!(Format, "format":
    Parquet = "parquet", Jsonl = "jsonl", Json = "json", Csv = "csv", MqttRecorder = "mqtt-recorder",
    MosquittoHex = "mosquitto-hex", MosquittoVerbose = "mosquitto-verbose", Lines = "lines");

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        Self::parse(if name == "mosquitto-json" { "jsonl" } else { name })
    }

    pub fn of_suffix(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "parquet" | "pq" => Self::Parquet,
            "jsonl" | "ndjson" => Self::Jsonl,
            "csv" => Self::Csv,
            _ => bail!(
                InvalidInput,
                "{} ends in none of .parquet, .jsonl and .csv; pass a format",
                path.display()
            ),
        })
    }
}

pub fn write_text(format: Format, batch: &RecordBatch, header: bool, out: &mut Vec<u8>) -> Result<()> {
    match format {
        Format::Jsonl => jsonl::write(batch, out),
        Format::Csv => csv::write(batch, header, out),
        _ => bail!(InvalidInput, "export writes parquet, jsonl or csv"),
    }
}
