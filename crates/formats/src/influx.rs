//! InfluxDB's line protocol, as `influx_inspect export` and Telegraf write it. Each point becomes a JSON message.

use std::borrow::Cow;
use std::io::BufRead;

use columns::Cell;
use decode::Value;
use decode::line_protocol::{Fault, Point};
use model::error::{Result, bail};

use crate::column::Column;
use crate::importer::Importer;
use crate::lines;
use crate::row::Row;

/// An export has each field of a series on lines of its own. So many values are held to put its points together again.
const MOST_GATHERED: usize = 500_000;
/// In bytes. InfluxDB's own limit for a text is 64 KiB.
const MOST_GATHERED_TEXT: usize = 32 << 20;
const LONGEST_OPEN_TEXT: usize = 1 << 17;

type Text = Cow<'static, str>;

fn is_statement(line: &str) -> bool {
    line.starts_with("CREATE DATABASE ") || line.starts_with("CREATE RETENTION POLICY ")
}

/// A log of `mosquitto_sub -v` may look alike, but its topics have slashes, and it has no times at the end.
pub fn is_start(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&text[..text.len().min(1 << 16)]);
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_point = |mut line| {
        Point::take(&mut line).is_ok_and(|point| {
            point.is_some_and(|point| point.timestamp.is_some() && !point.measurement.contains('/'))
        })
    };
    lines().take(5).any(|line| ["# DDL", "# DML"].contains(&line))
        || lines().find(|line| !line.starts_with('#')).is_some_and(is_point)
}

/// The lines that follow each other with one measurement and the same tags.
#[derive(Default)]
struct Series {
    measurement: Text,
    tags: Vec<(Text, Text)>,
    /// Each with its time and its line.
    fields: Vec<(Option<i64>, usize, (Text, Value<'static>))>,
    bytes: usize,
}

impl Series {
    /// Without a tag named `topic`, series that differ in a tag get different topics.
    fn topic(&self) -> String {
        let levels = || [&self.measurement].into_iter().chain(self.tags.iter().map(|(_, value)| value));
        let made = || Vec::from_iter(levels().map(|level| level.replace(['+', '#'], "_"))).join("/");
        self.tags.iter().find(|(name, _)| name == "topic").map_or_else(made, |(_, topic)| topic.to_string())
    }

    fn flush(&mut self, importer: &mut Importer) -> Result<()> {
        let (mut fields, has_own_topic) =
            (std::mem::take(&mut self.fields), importer.options.topic.is_none());
        let (topic, properties) =
            (self.topic(), serde_json::to_string(&[("measurement", &self.measurement)])?);
        fields.sort_by_key(|(time, ..)| *time);
        for point in fields.chunk_by(|one, other| one.0 == other.0 && (one.0.is_some() || one.1 == other.1)) {
            let tags =
                self.tags.iter().filter(|(name, _)| !has_own_topic || name != "topic").cloned().collect();
            let fields = point.iter().map(|(.., field)| field.clone()).collect();
            let mut members =
                Point { measurement: self.measurement.clone(), tags, fields, timestamp: None }.into_members();
            members.retain(|(name, value)| {
                !has_own_topic || name != "measurement" || value.text() != self.measurement
            });
            let mut row = Row::default();
            let mut set = |column, text: Cow<'static, str>| row.set(Some(column), "", Cell::Text(text));
            set(Column::Payload, Value::map(members).json().into());
            point[0].0.into_iter().for_each(|time| set(Column::Time, time.to_string().into()));
            if has_own_topic {
                set(Column::Topic, topic.clone().into());
                set(Column::UserProperties, properties.clone().into());
            }
            importer.add(&row, "line", point[0].1)?;
        }
        self.bytes = 0;
        Ok(())
    }

    fn add(&mut self, point: Point, line: usize, bytes: usize, importer: &mut Importer) -> Result<()> {
        let owned = |text: Cow<str>| Text::Owned(text.into_owned());
        let is_same = point.measurement == self.measurement && point.tags == self.tags;
        if !is_same || self.fields.len() >= MOST_GATHERED || self.bytes >= MOST_GATHERED_TEXT {
            self.flush(importer)?;
            self.measurement = owned(point.measurement);
            self.tags = point.tags.into_iter().map(|(name, value)| (owned(name), owned(value))).collect();
        }
        let time = point.timestamp.and_then(|digits| digits.parse().ok());
        self.bytes +=
            if point.fields.iter().any(|(_, value)| matches!(value, Value::Text(_))) { bytes } else { 0 };
        self.fields.extend(
            point.fields.into_iter().map(|(name, value)| (time, line, (owned(name), value.into_owned()))),
        );
        Ok(())
    }
}

pub fn read(input: impl BufRead, importer: &mut Importer) -> Result<()> {
    // A text value may go on in the next line.
    let (mut series, mut text, mut first_line) = (Series::default(), String::new(), 0);
    lines::for_each(input, |number, line| {
        let Ok(line) = str::from_utf8(line) else {
            bail!(InvalidInput, "line {number}: it is not UTF-8; save the file as UTF-8")
        };
        let is_first = text.is_empty();
        if is_first && is_statement(line) {
            return Ok(());
        }
        first_line = if is_first { number } else { first_line };
        text.extend([line, "\n"]);
        let is_still_open = !is_first && !line.contains('"');
        match if is_still_open { Err(Fault::OpenQuote) } else { Point::take(&mut &*text) } {
            Ok(point) => {
                point.into_iter().try_for_each(|point| series.add(point, first_line, line.len(), importer))?
            }
            Err(Fault::OpenQuote) if text.len() <= LONGEST_OPEN_TEXT => return Ok(()),
            Err(Fault::OpenQuote) => bail!(InvalidInput, "line {first_line}: a quote is left open"),
            Err(Fault::Broken) => bail!(
                InvalidInput,
                "line {first_line}: it is not line protocol, such as 'oven,line=1 celsius=231.5 1772359200'"
            ),
        }
        text.clear();
        Ok(())
    })?;
    if !text.is_empty() {
        bail!(InvalidInput, "line {first_line}: a quote is left open, so the file may be cut short");
    }
    series.flush(importer)
}
