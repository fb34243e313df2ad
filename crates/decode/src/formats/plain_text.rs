//! `a=1,b=2`, and values between separators.

use std::borrow::Cow;

use model::error::{Result, bail};

use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::{Value, Wanted, json};

const NOT_PAIRS: Undecodable = Undecodable("not pairs of keys and values");
const OTHER_COUNT: Undecodable = Undecodable("made of more or fewer values than Delimited has names");

/// A number, true or false if it is written as JSON's are, and else text.
pub fn scalar(text: &str) -> Value<'_> {
    match text.trim() {
        "true" => Value::Bool(true),
        "false" => Value::Bool(false),
        word => json::number(word.as_bytes()).unwrap_or(Value::Text(word.into())),
    }
}

/// The text between the quotes that `text` begins with, and what follows them. A quote within is doubled or escaped.
fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let inner = text.strip_prefix('"')?;
    let (bytes, mut end) = (inner.as_bytes(), 0);
    loop {
        end += match (bytes.get(end)?, bytes.get(end + 1)) {
            (b'\\' | b'"', Some(b'"')) => 2,
            (b'"', _) => break,
            _ => 1,
        };
    }
    let (content, rest) = (&inner[..end], &inner[end + 1..]);
    let unescaped = || content.replace("\\\"", "\"").replace("\"\"", "\"").into();
    Some((if content.contains('"') { unescaped() } else { content.into() }, rest))
}

fn is_pair_separator(byte: u8) -> bool {
    matches!(byte, b',' | b';' | b'&' | b'|' | b'\n' | b'\r' | b'\t')
}

/// A value runs to the separator before the next key. So it may have spaces, or a decimal comma.
fn end_of_value(text: &str, sign: u8) -> usize {
    let (bytes, mut separator, mut space) = (text.as_bytes(), None, None);
    for (place, &byte) in bytes.iter().enumerate() {
        let next = bytes.get(place + 1).copied().unwrap_or(b' ');
        match byte {
            b',' if next.is_ascii_digit() && place > 0 && bytes[place - 1].is_ascii_digit() => {}
            b' ' if next != b' ' && next != sign => space = Some(place),
            _ if is_pair_separator(byte) => separator = Some(place),
            // A time of day has no key in it.
            b':' if place > 0 && bytes[place - 1].is_ascii_digit() && separator.is_none() => {}
            _ if byte == sign
                && let Some(end) = separator.or(space) =>
            {
                return end;
            }
            _ => {}
        }
    }
    bytes.len()
}

pub fn key_value<'a>(payload: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
    let is_blank = |letter: char| letter == ' ' || u8::try_from(letter).is_ok_and(is_pair_separator);
    let mut rest = json::text(payload)?.trim_matches(is_blank);
    let sign = if rest.contains('=') { b'=' } else { b':' };
    let (mut members, mut count) = (Vec::new(), ValueCount::default());
    while !rest.is_empty() {
        let (key, after) = rest.split_once(char::from(sign)).ok_or(NOT_PAIRS)?;
        let key = Some(key.trim_end()).filter(|key| !key.is_empty()).ok_or(NOT_PAIRS)?;
        count.add(1)?;
        let (value, after) = match quoted(after.trim_start()) {
            Some((text, after)) => (Value::Text(text), after),
            None => {
                let (text, after) = after.split_at(end_of_value(after, sign));
                (if wanted.has(key) { scalar(text.trim_end_matches(is_blank)) } else { Value::Null }, after)
            }
        };
        members.extend(wanted.has(key).then(|| (key.into(), value)));
        rest = after.trim_start_matches(is_blank);
    }
    Ok(Value::map(members))
}

pub struct Delimited {
    separator: String,
    names: Vec<String>,
}

impl Delimited {
    pub fn new(separator: &str, names: &[String]) -> Result<Self> {
        if separator.is_empty() || separator.contains('"') {
            bail!(InvalidInput, "Delimited needs a separator, such as ';'");
        } else if names.is_empty() || foldhash::HashSet::from_iter(names).len() < names.len() {
            bail!(InvalidInput, "Delimited needs a name for each value, and no name twice");
        }
        Ok(Self { separator: separator.into(), names: names.into() })
    }

    pub fn decode<'a>(&'a self, payload: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
        let (mut rest, mut members) = (Some(json::text(payload)?), Vec::new());
        for name in &self.names {
            let cell = rest.ok_or(OTHER_COUNT)?.trim_start_matches(' ');
            let (in_quotes, cell) = quoted(cell).map_or((None, cell), |(text, after)| (Some(text), after));
            let end = cell
                .as_bytes()
                .windows(self.separator.len())
                .position(|part| part == self.separator.as_bytes());
            let text = &cell[..end.unwrap_or(cell.len())];
            rest = end.map(|end| &cell[end + self.separator.len()..]);
            if wanted.has(name) {
                members.push((name.into(), in_quotes.map_or_else(|| scalar(text), Value::Text)));
            }
        }
        // Many devices end each value with the separator, the last too.
        if rest.is_none_or(|rest| rest.trim().is_empty()) {
            Ok(Value::Map(members))
        } else {
            Err(OTHER_COUNT)
        }
    }
}
