//! What the user says about a file.

use std::collections::BTreeMap;
use std::path::Path;

use crate::column::{Column, normal};
use crate::times::Times;
use model::error::{Result, bail};
use model::words;

words!(Format, "format":
    Parquet = "parquet", Jsonl = "jsonl", Json = "json", Csv = "csv", MqttRecorder = "mqtt-recorder",
    MosquittoHex = "mosquitto-hex", MosquittoVerbose = "mosquitto-verbose", Lines = "lines", LineProtocol = "line-protocol");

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

words!(OnTruncated, "choice for on_truncated": Fail = "error", Skip = "skip", Keep = "keep");

#[derive(Clone, Default)]
pub struct ImportOptions {
    pub format: Option<Format>,
    pub payload_encoding: Option<String>,
    pub tz: Option<String>,
    pub time_format: Option<String>,
    /// The file's name for each of our columns; `None` for one that it does not have.
    pub columns: BTreeMap<String, Option<String>>,
    /// Of all messages, for a file that names none.
    pub topic: Option<String>,
    pub topics: Vec<String>,
    pub payload_starts: Option<String>,
    pub line_format: Option<String>,
    pub on_truncated: OnTruncated,
    pub connection: String,
    /// Leaves out the messages that the stash has already.
    pub skip_existing: bool,
}

impl ImportOptions {
    pub(crate) fn times(&self) -> Result<Times> {
        Times::new(self.tz.as_deref(), self.time_format.clone())
    }

    /// The user has said that the file has no time.
    pub(crate) fn has_no_time(&self) -> bool {
        self.columns
            .iter()
            .any(|(ours, theirs)| theirs.is_none() && Column::named(ours) == Some(Column::Time))
    }

    pub(crate) fn are_enough(&self, columns: &[Column]) -> bool {
        (self.topic.is_some() || columns.contains(&Column::Topic))
            && columns.iter().any(|column| column.is_payload())
    }

    /// Whether `name` is spelled more exactly than `other`, which differs at most in case and punctuation.
    pub(crate) fn prefers(&self, name: &str, other: &str, column: Column) -> bool {
        let exactness = |name: &str| {
            let given = self.columns.values().flatten().any(|given| given == name);
            let known = column.names();
            (given, known.contains(&name), known.iter().any(|known| known.eq_ignore_ascii_case(name)))
        };
        exactness(name) > exactness(other) && normal(name) == normal(other)
    }
}
