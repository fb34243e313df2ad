//! Files in and out. `docs/file-formats.md` describes each format.

mod arrow;
mod csv;
mod export;
mod import;
mod jsonl;
mod lines;
mod mosquitto;
mod row;
mod times;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use arrow::ParquetWriter;
pub use export::{export, write_text};
pub use import::{Input, import};

use crate::error::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Parquet,
    #[serde(alias = "mosquitto-json")]
    Jsonl,
    Csv,
    MqttRecorder,
    MosquittoHex,
    MosquittoVerbose,
}

impl Format {
    fn of_suffix(path: &Path) -> Result<Self> {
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
