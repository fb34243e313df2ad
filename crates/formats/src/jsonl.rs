//! JSON Lines: our own, `mosquitto_sub -F %j`, and any with a topic and a payload.

use std::io::BufRead;

use arrow_array::RecordBatch;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::import::Importer;
use super::lines;
use super::row::{Column, Row};
use crate::json::{self, Members};
use columns::Cell;
use model::error::{Result, bail, error};

/// Nulls are left out. Bytes that are not text go under `<name>_base64`.
pub fn write(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let names = batch.schema_ref().fields().iter().map(|field| serde_json::to_string(field.name()));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (name, array) in names.iter().zip(batch.columns()).filter(|(_, array)| array.is_valid(row)) {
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

pub fn read(input: impl BufRead, unit: &'static str, importer: &mut Importer) -> Result<()> {
    lines::for_each(input, |number, line| {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        // mosquitto_sub copies a binary payload into its JSON, byte for byte.
        let text = std::str::from_utf8(line);
        let widened: String =
            if text.is_err() { line.iter().copied().map(char::from).collect() } else { String::new() };
        let mut row = Row::default();
        let filled = fill(&mut row, text.unwrap_or(&widened), text.is_err(), importer).and_then(|()| {
            if text.is_err() && row.get(Column::PayloadLength).is_none() {
                bail!(InvalidInput, "it is not UTF-8; save the file as UTF-8");
            }
            Ok(())
        });
        filled.map_err(|error| error.context(format_args!("{unit} {number}")))?;
        importer.add(&row, unit, number)
    })
}

fn fill<'a>(row: &mut Row<'a>, object: &'a str, widened: bool, importer: &mut Importer) -> Result<()> {
    let invalid = |cause: serde_json::Error| {
        error!(InvalidInput, "it is not one JSON object: {}", model::error::Error::from(cause))
    };
    let Members(members) = serde_json::from_str(object).map_err(invalid)?;
    for (name, value) in members {
        let column = importer.column(&name);
        if column == Some(Column::Properties)
            && value.get().starts_with('{')
            && row.get(Column::Properties).is_none()
        {
            row.set(column, &name, Cell::Flag(true));
            fill(row, value.get(), widened, importer)?;
            continue;
        }
        if let Some(column) = column.filter(|column| row.get(*column).is_some()) {
            // Our own exports put unpacked fields, such as `ts`, after the stored columns.
            if name != column.name() && row.get(Column::Verdict).is_some() {
                continue;
            }
            let (name, ours) = (model::error::quoted(&name), column.name());
            bail!(
                InvalidInput,
                "both {name} and another member could be the {ours}; pass columns={{'{ours}': {name}}}"
            );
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
        row.set(column, &name, cell);
    }
    Ok(())
}
