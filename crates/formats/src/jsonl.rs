//! JSON Lines: our own, `mosquitto_sub -F %j`, and any with a topic and a payload.

use std::io::BufRead;

use arrow_array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::line_log::verbose;
use super::{lines, mqttx};
use crate::column::Column;
use crate::importer::{Importer, two_names};
use crate::json::{self, Members};
use crate::row::Row;
use columns::Cell;
use model::error::{Error, Result, bail, error};

/// Bytes that are not text go under `<name>_base64`.
pub fn write(batch: &RecordBatch, with_nulls: bool, out: &mut Vec<u8>) -> Result<()> {
    let names = batch.schema_ref().fields().iter().map(|field| serde_json::to_string(field.name()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (name, array) in
            names.iter().zip(batch.columns()).filter(|(_, array)| with_nulls || array.is_valid(row))
        {
            out.extend((out.last() != Some(&b'{')).then_some(b','));
            match Cell::of(array, row)? {
                Cell::Bytes(bytes) if std::str::from_utf8(&bytes).is_err() || bytes.contains(&0) => {
                    out.extend(
                        format!("{}_base64\":\"{}\"", &name[..name.len() - 1], BASE64_STANDARD.encode(bytes))
                            .as_bytes(),
                    );
                }
                cell => {
                    out.extend(name.as_bytes());
                    out.push(b':');
                    cell.write_json(out)?;
                }
            }
        }
        out.extend(b"}\n");
    }
    Ok(())
}

/// Whether a line has nothing of a message, not even of one that was cut.
fn is_title(line: &[u8], importer: &mut Importer) -> bool {
    let is_essential = |column: Column| column == Column::Topic || column.is_payload();
    match serde_json::from_slice(line) {
        Ok(Members(members)) => {
            !members.iter().any(|(name, _)| importer.column(name).is_some_and(is_essential))
        }
        Err(_) => !line.iter().any(|byte| b"{}".contains(byte)) && !verbose::is_first_line(line),
    }
}

pub fn read(input: impl BufRead, unit: &'static str, importer: &mut Importer) -> Result<()> {
    // A file's first line is a title only if a message follows it.
    let (mut may_be_title, mut title) = (importer.reads_a_file(), None);
    lines::for_each(input, |number, line| {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        if std::mem::take(&mut may_be_title) && is_title(line, importer) {
            title = Some((number, line.to_vec()));
            return Ok(());
        }
        match title.take() {
            Some((number, title)) if is_title(line, importer) => add(&title, unit, number, importer),
            _ => add(line, unit, number, importer),
        }
    })?;
    title.map_or(Ok(()), |(number, title)| add(&title, unit, number, importer))
}

fn add(line: &[u8], unit: &'static str, number: usize, importer: &mut Importer) -> Result<()> {
    // mosquitto_sub copies a binary payload into its JSON, byte for byte.
    let text = std::str::from_utf8(line);
    let widened: String =
        if text.is_err() { line.iter().copied().map(char::from).collect() } else { String::new() };
    let mut row = Row::default();
    let members = serde_json::from_str(text.unwrap_or(&widened)).map_err(invalid);
    let filled =
        members.and_then(|members| fill(&mut row, members, text.is_err(), importer)).and_then(|()| {
            if text.is_err() && row.get(Column::PayloadLength).is_none() {
                bail!(InvalidInput, "it is not UTF-8; save the file as UTF-8");
            }
            Ok(())
        });
    filled.map_err(|error| error.context(format_args!("{unit} {number}")))?;
    importer.add(&row, unit, number)
}

fn invalid(cause: serde_json::Error) -> Error {
    error!(InvalidInput, "it is not one JSON object: {}", Error::from(cause))
}

/// With `widened`, each character stands for one byte.
pub fn fill<'a>(
    row: &mut Row<'a>,
    Members(mut members): Members<'a>,
    widened: bool,
    importer: &mut Importer,
) -> Result<()> {
    let is_mqttx = members.iter().any(|(name, _)| name == mqttx::TIME);
    let nested = members.iter().position(|(name, value)| {
        value.get().starts_with('{') && importer.column(name) == Some(Column::Properties)
    });
    if let Some(at) = nested {
        let Members(mut properties) = serde_json::from_str(members.remove(at).1.get()).map_err(invalid)?;
        // MQTTX repeats the whole message there.
        properties.retain(|(name, _)| !is_mqttx || members.iter().all(|(outer, _)| outer != name));
        members.append(&mut properties);
    }
    for (at, &(ref name, value)) in members.iter().enumerate() {
        let column = importer.column(name);
        if is_mqttx
            && name == "meta"
            && let Some(encoding) = mqttx::payload_encoding(value)
        {
            row.set(Some(Column::PayloadEncoding), name, Cell::Text(encoding.into()));
            continue;
        }
        if is_mqttx && name == "out" {
            let direction = if value.get() == "true" { "published" } else { "received" };
            row.set(Some(Column::Direction), name, Cell::Text(direction.into()));
            continue;
        }
        if let Some(column) = column.filter(|column| row.get(*column).is_some()) {
            // Our own exports put unpacked fields, such as `ts`, after the stored columns.
            let (is_unpacked, options) =
                (name != column.name() && row.get(Column::Verdict).is_some(), importer.options);
            let is_best = |name: &str| !members.iter().any(|(other, _)| options.prefers(other, name, column));
            if is_unpacked || !is_best(name) {
                continue;
            }
            let mut earlier = members[..at].iter().map(|(other, _)| other);
            if let Some(first) =
                earlier.find(|other| importer.column(other) == Some(column) && is_best(other))
            {
                return Err(two_names(first, name, column));
            }
        }
        let text = json::text(value).map_err(invalid)?;
        let cell = match (column, value.get()) {
            (Some(Column::Payload), "null") => Cell::Text("".into()),
            (_, "null") => Cell::Null,
            _ if widened => Cell::Bytes(text.chars().map(|character| character as u8).collect()),
            // `mosquitto_sub -F %J` rewrites a JSON payload, so its length says nothing.
            (Some(Column::Payload), written) if !written.starts_with('"') => Cell::Decimal(text.into()),
            _ => Cell::Text(text),
        };
        row.set(column, name, cell);
    }
    if is_mqttx { mqttx::adapt(row) } else { Ok(()) }
}
