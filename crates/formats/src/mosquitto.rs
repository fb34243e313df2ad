//! The plain-text output of `mosquitto_sub`.

use std::io::BufRead;

use super::import::Importer;
use super::lines;
use super::row::{Column, Row};
use columns::Cell;
use model::clock::Written;
use model::error::{Result, bail, error};
use model::topic;

/// A line of `-F '%U %q %r %x %t'`.
pub fn hex_row(line: &[u8]) -> Result<Row<'_>> {
    let text = std::str::from_utf8(line)
        .map_err(|_| error!(InvalidInput, "it is not UTF-8; save the file as UTF-8"))?;
    let [time, qos @ ("0" | "1" | "2"), retain, payload, topic] = text.splitn(5, ' ').collect::<Vec<_>>()[..]
    else {
        bail!(InvalidInput, "it is not a line of mosquitto_sub -F '%U %q %r %x %t'");
    };
    let payload =
        hex::decode(payload).map_err(|cause| error!(InvalidInput, "the payload is not hex: {cause}"))?;
    let mut row = Row::default();
    for (column, text) in
        [(Column::Time, time), (Column::Qos, qos), (Column::Retain, retain), (Column::Topic, topic)]
    {
        row.set(Some(column), "", Cell::Text(text.into()));
    }
    row.set(Some(Column::Payload), "", Cell::Bytes(payload.into()));
    Ok(row)
}

pub fn read_hex(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    lines::for_each(input, |number, line| match line.trim_ascii() {
        [] => Ok(()),
        _ => importer.add(
            &hex_row(line).map_err(|error| error.context(format_args!("line {number}")))?,
            "line",
            number,
        ),
    })
}

/// Takes off the time that `-F '%I %t %p'` puts first.
pub fn split_time(line: &[u8]) -> (Option<&str>, &[u8]) {
    let end = memchr::memchr(b' ', line).unwrap_or(0);
    let time = std::str::from_utf8(&line[..end]).ok();
    match time.filter(|time| matches!(Written::parse(time), Ok(Written::Absolute(_)))) {
        Some(time) => (Some(time), &line[end + 1..]),
        None => (None, line),
    }
}

/// Where the topic ends, or `None` for a line that continues the last payload.
fn topic_end(line: &[u8], importer: &Importer) -> Result<Option<usize>> {
    let mut spaces = memchr::memchr_iter(b' ', line);
    let (filters, payload_starts) = (&importer.options.topics, &importer.options.payload_starts);
    if filters.is_empty() && payload_starts.is_none() {
        return match (spaces.next(), spaces.next()) {
            (Some(space), None) => Ok(Some(space)),
            _ => bail!(
                InvalidInput,
                "it is unclear where the topic ends, as topics may hold spaces and payloads line breaks; \
                 list the topics, as in topics=['plant/#', 'a topic/with spaces'], or pass payload_starts='{{'"
            ),
        };
    }
    let is_listed = |filter: &String, end: usize| {
        // A wildcard stands for levels without spaces, unless the payload's start is known.
        let spaces = |text: &[u8]| memchr::memchr_iter(b' ', text).count();
        topic::matches(filter.as_bytes(), &line[..end])
            && (payload_starts.is_some() || spaces(filter.as_bytes()) == spaces(&line[..end]))
    };
    let mut ends = spaces.take(64).filter(|&end| {
        payload_starts.as_ref().is_none_or(|start| line[end + 1..].starts_with(start.as_bytes()))
            && (filters.is_empty() || filters.iter().any(|filter| is_listed(filter, end)))
    });
    Ok(if payload_starts.is_some() { ends.next() } else { ends.last() })
}

struct Open {
    line: usize,
    time: Option<String>,
    topic: Vec<u8>,
    payload: Vec<u8>,
}

impl Open {
    fn finish(self, importer: &mut Importer) -> Result<()> {
        let mut row = Row::default();
        row.set(Some(Column::Time), "", self.time.map_or(Cell::Null, |time| Cell::Text(time.into())));
        row.set(Some(Column::Topic), "", Cell::Bytes(self.topic.into()));
        row.set(
            Some(Column::Payload),
            "",
            Cell::Bytes(if self.payload == b"(null)" { Vec::new() } else { self.payload }.into()),
        );
        importer.add(&row, "line", self.line)
    }
}

/// The output of `-v`, which does not mark where a topic or a payload ends.
pub fn read_verbose(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    let mut open: Option<Open> = None;
    lines::for_each(input, |line, content| {
        let (time, rest) = split_time(content);
        let end = topic_end(rest, importer).map_err(|error| error.context(format_args!("line {line}")))?;
        match (end, &mut open) {
            (Some(end), _) => {
                let next = Open {
                    line,
                    time: time.map(Into::into),
                    topic: rest[..end].into(),
                    payload: rest[end + 1..].into(),
                };
                open.replace(next).map_or(Ok(()), |done| done.finish(importer))?;
            }
            (None, Some(open)) if time.is_none() && open.payload.len() < lines::LONGEST => {
                open.payload.push(b'\n');
                open.payload.extend(content);
            }
            (None, _) => bail!(
                InvalidInput,
                "line {line}: it does not start with a topic, as the options describe them"
            ),
        }
        Ok(())
    })?;
    open.map_or(Ok(()), |done| done.finish(importer))
}
