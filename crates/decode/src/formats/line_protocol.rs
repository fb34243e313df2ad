//! InfluxDB's line protocol: `measurement,tag=text field=1.5,other=2i 1772359200000000000`.

use std::borrow::Cow;

use jiff::tz::TimeZone;

use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::sparkplug::Metric;
use crate::value::Member;
use crate::{Encoded, Value, Wanted, json};

const NOT_LINE_PROTOCOL: Undecodable = Undecodable("not line protocol");

pub struct Point<'a> {
    pub measurement: Cow<'a, str>,
    pub tags: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub fields: Vec<Member<'a>>,
    /// As it is written, in whichever unit.
    pub timestamp: Option<&'a str>,
}

/// Why some text does not begin with a point.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Broken,
    /// A text value may go on in the next line.
    OpenQuote,
}

/// Takes all up to the first byte that `ends` it. A backslash makes any of `escaped` an ordinary character.
#[inline]
fn take<'a>(rest: &mut &'a str, escaped: &[u8], ends: impl Fn(u8) -> bool) -> Cow<'a, str> {
    let (bytes, mut end, mut start, mut unescaped) = (rest.as_bytes(), 0, 0, String::new());
    while let Some(&byte) = bytes.get(end).filter(|byte| !ends(**byte)) {
        if byte == b'\\' && bytes.get(end + 1).is_some_and(|next| escaped.contains(next)) {
            unescaped.push_str(&rest[start..end]);
            end += 1;
            start = end;
        }
        end += 1;
    }
    let last = &rest[start..end];
    *rest = &rest[end..];
    if start == 0 { last.into() } else { (unescaped + last).into() }
}

#[inline]
fn skip(rest: &mut &str, sign: char) -> bool {
    rest.strip_prefix(sign).map(|after| *rest = after).is_some()
}

fn ends_word(byte: u8) -> bool {
    matches!(byte, b',' | b' ' | b'\n' | b'\r')
}

fn key<'a>(rest: &mut &'a str) -> Result<Cow<'a, str>, Fault> {
    let key = take(rest, b",= ", |byte| byte == b'=' || ends_word(byte));
    if !key.is_empty() && skip(rest, '=') { Ok(key) } else { Err(Fault::Broken) }
}

fn field_value<'a>(rest: &mut &'a str) -> Result<Value<'a>, Fault> {
    if skip(rest, '"') {
        let text = take(rest, b"\"\\", |byte| byte == b'"');
        return if skip(rest, '"') { Ok(Value::Text(text)) } else { Err(Fault::OpenQuote) };
    }
    Ok(match &*take(rest, b"", ends_word) {
        "t" | "T" | "true" | "True" | "TRUE" => Value::Bool(true),
        "f" | "F" | "false" | "False" | "FALSE" => Value::Bool(false),
        word => match word.strip_suffix(['i', 'u']) {
            Some(digits) => Value::Integer(digits.parse().map_err(|_| Fault::Broken)?),
            None => Value::float(word.parse().map_err(|_| Fault::Broken)?),
        },
    })
}

impl<'a> Point<'a> {
    /// Takes the next point, with the comments and empty lines before it.
    pub fn take(rest: &mut &'a str) -> Result<Option<Self>, Fault> {
        *rest = rest.trim_ascii_start();
        while rest.starts_with('#') {
            *rest = rest.split_once('\n').map_or("", |(_, after)| after.trim_ascii_start());
        }
        if rest.is_empty() {
            return Ok(None);
        }
        let (measurement, mut tags, mut fields) = (take(rest, b", ", ends_word), Vec::new(), Vec::new());
        while skip(rest, ',') {
            tags.push((key(rest)?, take(rest, b",= ", ends_word)));
        }
        *rest = rest.trim_start_matches(' ');
        while fields.is_empty() || skip(rest, ',') {
            fields.push((key(rest)?, field_value(rest)?));
        }
        let (timestamp, after) = rest.split_once('\n').unwrap_or((rest, ""));
        let is_apart = timestamp.starts_with(' ');
        let timestamp = Some(timestamp.trim_ascii()).filter(|written| !written.is_empty());
        if measurement.is_empty()
            || timestamp.is_some_and(|written| !is_apart || written.parse::<i64>().is_err())
        {
            return Err(Fault::Broken);
        }
        *rest = after;
        Ok(Some(Self { measurement, tags, fields, timestamp }))
    }

    /// A field keeps its name. A tag of the same name, or one named `measurement`, gets `tag.` before its own.
    pub fn into_members(self) -> Vec<Member<'a>> {
        const MEASUREMENT: &str = "measurement";
        let Self { measurement, tags, mut fields, .. } = self;
        let few = &fields[..];
        let many =
            (few.len() > 32).then(|| foldhash::HashSet::from_iter(few.iter().map(|(name, _)| &**name)));
        let is_field = |name: &str| {
            many.as_ref().map_or_else(|| few.iter().any(|(own, _)| own == name), |all| all.contains(name))
        };
        let labels = [(MEASUREMENT.into(), measurement, false)].into_iter();
        let labels = labels.chain(tags.into_iter().map(|(name, text)| (name, text, true)));
        let labels = Vec::from_iter(labels.map(|(name, text, is_tag): (Cow<str>, _, _)| {
            let is_taken = is_field(&name) || (is_tag && name == MEASUREMENT);
            (if is_taken { format!("tag.{name}").into() } else { name }, Value::Text(text))
        }));
        drop(many);
        fields.extend(labels);
        fields
    }
}

pub fn metrics<'a>(message: &Encoded<'a>, wanted: &Wanted) -> Decoded<Vec<Metric<'a>>> {
    let (mut rest, mut count) = (json::text(message.payload)?, ValueCount::default());
    let (mut metrics, mut record) = (Vec::new(), 0);
    let (mut first_names, mut are_alike) = (Vec::new(), true);
    while let Some(point) = Point::take(&mut rest).map_err(|_| NOT_LINE_PROTOCOL)? {
        let time = point
            .timestamp
            .and_then(|digits| Value::Integer(digits.parse().ok()?).instant(&TimeZone::UTC, 0));
        let members = point.into_members();
        count.add(members.len())?;
        let names = members.iter().map(|(name, _)| name);
        if record > 0 {
            are_alike &= names.eq(&first_names);
        } else if !rest.is_empty() {
            first_names.extend(names.cloned());
        }
        let wanted = members.into_iter().filter(|(name, _)| wanted.has(name));
        metrics.extend(
            wanted.map(|(name, value)| Metric { record: Some(record), ..Metric::new(name, value, time) }),
        );
        record += 1;
    }
    // The order then tells each one's line, and the index can take them.
    if are_alike {
        metrics.iter_mut().for_each(|metric| metric.record = None);
    }
    Ok(metrics)
}
