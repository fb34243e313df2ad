//! The lossless output of `mosquitto_sub`, with its payloads in hex.

use std::io::BufRead;

use crate::column::Column;
use crate::importer::Importer;
use crate::lines;
use crate::row::Row;
use columns::Cell;
use model::error::{Result, bail, error};

/// A line of `-F '%U %q %r %x %t'`.
pub fn row(line: &[u8]) -> Result<Row<'_>> {
    let text = std::str::from_utf8(line)
        .map_err(|_| error!(InvalidInput, "it is not UTF-8; save the file as UTF-8"))?;
    let [time, qos @ ("0" | "1" | "2"), retain, payload, topic] = text.splitn(5, ' ').collect::<Vec<_>>()[..]
    else {
        bail!(InvalidInput, "it is not a line of mosquitto_sub -F '%U %q %r %x %t'");
    };
    let payload =
        ::hex::decode(payload).map_err(|cause| error!(InvalidInput, "the payload is not hex: {cause}"))?;
    let mut row = Row::default();
    for (column, text) in
        [(Column::Time, time), (Column::Qos, qos), (Column::Retain, retain), (Column::Topic, topic)]
    {
        row.set(Some(column), "", Cell::Text(text.into()));
    }
    row.set(Some(Column::Payload), "", Cell::Bytes(payload.into()));
    Ok(row)
}

pub fn read(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    lines::for_each(input, |number, line| match line.trim_ascii() {
        [] => Ok(()),
        _ => importer.add(
            &row(line).map_err(|error| error.context(format_args!("line {number}")))?,
            "line",
            number,
        ),
    })
}
