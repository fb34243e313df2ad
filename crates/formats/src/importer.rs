//! Takes the rows of any format, checks them, and gathers them into batches of messages.

use arrow_array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::column::{Column, normal};
use crate::options::{Format, ImportOptions, OnTruncated};
use crate::row::Row;
use crate::times::Times;
use columns::{Builder, Cell};
use model::clock;
use model::error::{Error, Result, bail, error, quoted};
use model::message::Message;

const BATCH_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct ImportReport {
    pub format: Option<Format>,
    pub messages: u64,
    /// Those that `skip_existing` left out.
    pub existing: u64,
    /// The lines whose payload or correlation data their source had cut short.
    pub truncated: Vec<usize>,
}

/// Takes each batch, which has the message columns from `time` on, and `live`.
pub type Append<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

pub struct Importer<'a> {
    pub options: &'a ImportOptions,
    append: Append<'a>,
    times: Times,
    now: i64,
    known: foldhash::HashMap<String, Option<Column>>,
    rows: Builder,
    /// For each of `rows`, whether it brought no time of its own.
    live: Vec<bool>,
    report: ImportReport,
    timed: Option<bool>,
    /// As in `line` and 7.
    last_row: (&'static str, usize),
    /// While every payload so far could be base64: one that shows it, if there is one.
    base64: Option<Option<String>>,
}

impl<'a> Importer<'a> {
    pub fn new(options: &'a ImportOptions, append: Append<'a>) -> Result<Self> {
        Ok(Self {
            options,
            append,
            times: options.times()?,
            now: clock::now(),
            known: Default::default(),
            rows: Builder::default(),
            live: Vec::new(),
            report: ImportReport::default(),
            timed: None,
            last_row: ("line", 0),
            base64: None,
        })
    }

    pub fn begin_file(&mut self, format: Format) {
        self.report.format = Some(format);
        let is_text_unclear =
            matches!(format, Format::Csv | Format::MqttRecorder | Format::Jsonl | Format::Json);
        self.base64 = (is_text_unclear && self.options.payload_encoding.is_none()).then_some(None);
    }

    /// Fails for what only the whole file shows.
    pub fn end_file(&mut self) -> Result<()> {
        self.times.finish().map_err(|error| error.context(self.last_row()))?;
        if self.timed.is_some() {
            self.check_named_columns()?;
        }
        if let Some(Some(payload)) = &self.base64 {
            bail!(
                InvalidInput,
                "payloads such as {} could be text or base64; pass payload_encoding='text' or 'base64'",
                quoted(payload)
            );
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ImportReport> {
        self.flush().map(|()| self.report)
    }

    /// Fails if `columns` names one that the file has not shown.
    pub fn check_named_columns(&self) -> Result<()> {
        let is_missing = |name: &&String| self.known.keys().all(|known| normal(known) != normal(name));
        match self.options.columns.values().flatten().find(is_missing) {
            Some(name) => bail!(InvalidInput, "columns names {}, but there is no such column", quoted(name)),
            None => Ok(()),
        }
    }

    /// What a name in the file means.
    pub fn column(&mut self, name: &str) -> Option<Column> {
        if let Some(known) = self.known.get(name) {
            return *known;
        }
        let mut renamed =
            self.options.columns.iter().map(|(ours, theirs)| (Column::named(ours), theirs.as_deref()));
        let alike = renamed.clone().filter(|(_, theirs)| theirs.map(normal) == Some(normal(name)));
        let column = match alike.min_by_key(|(_, theirs)| *theirs != Some(name)) {
            Some((ours, _)) => ours,
            None => Column::named(name).filter(|column| !renamed.any(|(ours, _)| ours == Some(*column))),
        };
        if self.known.len() < 10_000 || column.is_some() {
            self.known.insert(name.to_owned(), column);
        }
        column
    }

    pub fn header(&mut self, names: &[&str]) -> Result<Vec<Option<Column>>> {
        self.known.clear();
        let options = self.options;
        let is_best = |name, column| !names.iter().any(|other| options.prefers(other, name, column));
        let mut columns: Vec<_> =
            names.iter().map(|name| self.column(name).filter(|column| is_best(*name, *column))).collect();
        self.check_named_columns()?;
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
                return Err(two_names(names[first], name, column));
            }
            columns[index] = None;
        }
        let found: Vec<_> = columns.iter().flatten().copied().collect();
        if options.are_enough(&found) { Ok(columns) } else { Err(no_header()) }
    }

    pub fn reads_a_file(&self) -> bool {
        self.report.format.is_some()
    }

    fn last_row(&self) -> String {
        format!("{} {}", self.last_row.0, self.last_row.1)
    }

    pub fn add(&mut self, row: &Row, unit: &'static str, number: usize) -> Result<()> {
        self.last_row = (unit, number);
        self.take(row, number).map_err(|error| error.context(self.last_row()))?;
        if self.rows.bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn take(&mut self, row: &Row, number: usize) -> Result<()> {
        let (record, timed) = row.record(&mut self.times, self.options, self.now)?;
        if self.reads_a_file() && *self.timed.get_or_insert(timed) != timed {
            bail!(InvalidInput, "some messages have a time and some have none");
        } else if self.options.skip_existing && !timed && row.stray_time.is_none() {
            bail!(InvalidInput, "skip_existing knows a message by its time, and this one has none");
        } else if let Some(name) = row.stray_time.as_ref().filter(|_| !timed && !self.options.has_no_time()) {
            self.check_named_columns()?;
            bail!(
                InvalidInput,
                "{0} looks like the time; pass columns={{'time': {0}}}, or {{'time': None}} if it is not",
                quoted(name)
            );
        }
        let (payload, is_json) =
            (&record.message.payload, matches!(self.report.format, Some(Format::Jsonl | Format::Json)));
        if let Some(cause) = truncation(row, &record.message, is_json)? {
            self.report.truncated.push(number);
            match self.options.on_truncated {
                OnTruncated::Keep => {}
                OnTruncated::Skip => return Ok(()),
                OnTruncated::Fail => bail!(
                    InvalidInput,
                    "{cause}; pass on_truncated='skip' to leave such messages out, or 'keep' to take them as they are"
                ),
            }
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
        self.live.push(!timed);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows).finish()?;
        self.report.messages += rows.num_rows() as u64;
        (self.append)(columns::with_live(&rows, std::mem::take(&mut self.live))?)
    }
}

/// What the row's source has cut short. `mosquitto_sub -F %j` stops at a NUL, and gives only the payload's length.
fn truncation(row: &Row, message: &Message, is_json: bool) -> Result<Option<String>> {
    let Some(length) = row.number::<usize>(Column::PayloadLength)? else { return Ok(None) };
    let is_binary = |bytes: &[u8]| {
        !str::from_utf8(bytes).is_ok_and(|text| !text.is_empty() && !text.contains(char::is_control))
    };
    let correlation =
        message.properties.as_ref().and_then(|properties| properties.correlation_data.as_deref());
    Ok(if length != message.payload.len() && !matches!(row.get(Column::Payload), Some(Cell::Decimal(_))) {
        Some(format!(
            "the payload was cut short by its source: it has {} of {length} bytes",
            message.payload.len()
        ))
    } else if is_json && correlation.is_some_and(is_binary) {
        Some("the correlation data is binary, so its source may have cut it short at a NUL".into())
    } else {
        None
    })
}

pub fn two_names(first: &str, second: &str, column: Column) -> Error {
    let (first, second, ours) = (quoted(first), quoted(second), column.name());
    if first == second {
        return error!(InvalidInput, "two columns are named {first}; rename or remove one");
    }
    error!(InvalidInput, "both {first} and {second} could be the {ours}; pass columns={{'{ours}': {first}}}")
}

pub fn no_header() -> Error {
    error!(
        InvalidInput,
        "there are no columns named topic and payload; for other names pass columns={{'payload': 'message'}}, \
         and for a table with a time and a column for each value pass topic='plant/oven'"
    )
}
