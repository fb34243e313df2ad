//! `line_format`: a layout in the notation of `mosquitto_sub -F`, matched by a regular expression.

use std::fmt::Write;
use std::iter::Peekable;
use std::str::Chars;

use regex::bytes::{Captures, Regex};

use super::payload::is_json;
use super::start::Start;
use super::topic_end::{TopicEnds, unclear};
use crate::column::Column;
use crate::times;
use model::error::{Result, bail, error, quoted};

const LONGEST_FORMAT: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Plain(Column),
    Topic,
    Payload,
    Hex,
    /// `%t %p`, whose border `TopicEnds` finds.
    TopicAndPayload,
    UserProperties,
    /// A letter of strftime.
    Clock(char),
    Unused,
}

enum Piece {
    Text(char),
    Field { field: Field, pattern: String, is_padded: bool },
}

pub struct Layout {
    fields: Vec<Field>,
    shortest_topic: Regex,
    longest_topic: Regex,
    /// How many lines a message takes, if its payload has one.
    pub lines: usize,
    pub ends_with_payload: bool,
}

fn message_field(letters: &mut Peekable<Chars>) -> Result<Piece> {
    let is_padded =
        std::iter::from_fn(|| letters.next_if(|letter| "-0123456789".contains(*letter))).count() > 0;
    let (text, number) = (r"[^\n]*?", r"\d*");
    let time = format!("{}|{}", times::DATE_AND_CLOCK, times::EPOCH);
    let (field, pattern) = match letters.next() {
        Some('%') => return Ok(Piece::Text('%')),
        Some('p' | 'x' | 'X') if is_padded => {
            bail!(InvalidInput, "a payload with a width may have been cut short")
        }
        Some('.') => bail!(InvalidInput, "a field with a precision may have been cut short"),
        Some('t') => (Field::Topic, ""),
        Some('p') => (Field::Payload, ""),
        Some('x' | 'X') => (Field::Hex, "(?:[[:xdigit:]]{2})*"),
        Some('I') => (Field::Plain(Column::Time), time.as_str()),
        Some('U') => (Field::Plain(Column::Time), r"\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?"),
        Some('q') => (Field::Plain(Column::Qos), "[012]"),
        Some('r') => (Field::Plain(Column::Retain), "[01]|(?i:true|false)"),
        Some('l') => (Field::Plain(Column::PayloadLength), r"\d+"),
        Some('C') => (Field::Plain(Column::ContentType), text),
        Some('R') => (Field::Plain(Column::ResponseTopic), text),
        Some('D') => (Field::Plain(Column::Correlation), text),
        Some('E') => (Field::Plain(Column::Expiry), number),
        Some('F') => (Field::Plain(Column::IsUtf8), "[01]?"),
        Some('P') => (Field::UserProperties, r"(?:[^\s:]+:\S*?(?: [^\s:]+:\S*?)*?)?"),
        Some('m' | 'A' | 'S') => (Field::Unused, number),
        Some('j' | 'J') => bail!(InvalidInput, "%j and %J can only stand alone"),
        other => bail!(
            InvalidInput,
            "%{} is no field of mosquitto_sub -F",
            other.map(String::from).unwrap_or_default()
        ),
    };
    Ok(Piece::Field { field, pattern: pattern.into(), is_padded })
}

fn clock_field(letter: Option<char>) -> Result<Piece> {
    let pattern = match letter {
        Some('@') => return Ok(Piece::Text('@')),
        Some('Y') => r"\d{4}",
        Some('y' | 'm' | 'd' | 'e' | 'H' | 'I' | 'M' | 'S') => r" ?\d\d?",
        Some('j' | 's' | 'N') => r"\d+",
        Some('a' | 'A' | 'b' | 'B' | 'h' | 'p' | 'Z') => "[A-Za-z]+",
        Some('z') => r"Z|[+-]\d\d:?\d\d",
        Some('F') => r"\d{4}-\d\d-\d\d",
        Some('D') => r"\d\d/\d\d/\d\d",
        Some('T') => r"\d\d:\d\d:\d\d",
        Some('R') => r"\d\d:\d\d",
        _ => bail!(
            InvalidInput,
            "@{} is no part of a time that can be read back",
            letter.map(String::from).unwrap_or_default()
        ),
    };
    Ok(Piece::Field {
        field: Field::Clock(letter.unwrap_or_default()),
        pattern: pattern.into(),
        is_padded: false,
    })
}

fn pieces(format: &str) -> Result<Vec<Piece>> {
    let (mut letters, mut pieces) = (format.chars().peekable(), Vec::new());
    while let Some(letter) = letters.next() {
        pieces.push(match letter {
            '%' => message_field(&mut letters)?,
            '@' => clock_field(letters.next())?,
            '\\' => {
                let escaped = letters.next().and_then(|letter| "\\0aenrtv".find(letter));
                let byte = escaped.map(|at| b"\\\0\x07\x1b\n\r\t\x0b"[at]);
                Piece::Text(
                    byte.ok_or_else(|| error!(InvalidInput, "a backslash must lead one of \\0aenrtv"))?
                        .into(),
                )
            }
            _ => Piece::Text(letter),
        });
        if let [
            ..,
            Piece::Field { field: topic @ Field::Topic, is_padded: false, .. },
            Piece::Text(' '),
            Piece::Field { field: Field::Payload, .. },
        ] = &mut pieces[..]
        {
            *topic = Field::TopicAndPayload;
            pieces.truncate(pieces.len() - 2);
        }
    }
    Ok(pieces)
}

fn compile(pieces: &[Piece], topic: &str, payload: &str) -> Result<Regex> {
    let mut expression = String::from("(?-u)^");
    for piece in pieces {
        match piece {
            Piece::Text(letter) => {
                letter.to_string().bytes().try_for_each(|byte| write!(expression, r"\x{byte:02x}"))
            }
            Piece::Field { field, pattern, is_padded } => {
                let pattern = match field {
                    Field::Topic => topic,
                    Field::Payload | Field::TopicAndPayload => payload,
                    _ => pattern,
                };
                write!(expression, "{0}({pattern}){0}", if *is_padded { " *" } else { "" })
            }
        }
        .ok();
    }
    Regex::new(&(expression + "$")).map_err(|cause| error!(InvalidInput, "{cause}"))
}

/// As `Times` reads it.
fn time_text(parts: &[(char, String)]) -> Result<String> {
    let (mut format, mut text, mut fraction) = (String::new(), String::new(), "0");
    for (letter, part) in parts {
        let (letter, part) = match (letter, part.as_str()) {
            ('N', _) => {
                fraction = part;
                continue;
            }
            ('z' | 'Z', "Z" | "UTC" | "GMT") => ('z', "+0000".into()),
            ('z', _) => ('z', part.replace(':', "")),
            // A zone's abbreviation has several meanings.
            ('Z', _) => continue,
            _ => (*letter, part.trim().into()),
        };
        format += &format!("%{letter} ");
        text += &format!("{part} ");
    }
    if let Some((_, seconds)) = parts.iter().find(|(letter, _)| *letter == 's') {
        return Ok(format!("{seconds}.{fraction}"));
    }
    let impossible = |cause| error!(InvalidInput, "{} is an impossible time: {cause}", quoted(text.trim()));
    let time = jiff::fmt::strtime::parse(&format, &text).map_err(impossible)?;
    // `Times` says what to do about a time without a date.
    let Ok(local) = time.to_datetime() else { return Ok(text) };
    let offset = time.offset().map(|offset| offset.to_string()).unwrap_or_default();
    Ok(format!("{}.{fraction:.9}{offset}", local.strftime("%Y-%m-%dT%H:%M:%S")))
}

impl Layout {
    pub fn parse(format: &str, is_topic_given: bool) -> Result<Self> {
        Self::of(format, is_topic_given)
            .map_err(|error| error.context(format_args!("the line format {}", quoted(format))))
    }

    fn of(format: &str, is_topic_given: bool) -> Result<Self> {
        if format.len() > LONGEST_FORMAT {
            bail!(InvalidInput, "it is longer than {LONGEST_FORMAT} bytes");
        }
        let pieces = pieces(format)?;
        let field_of =
            |piece: &Piece| if let Piece::Field { field, .. } = piece { Some(*field) } else { None };
        let fields: Vec<Field> = pieces.iter().filter_map(field_of).collect();
        let count = |kinds: &[Field]| fields.iter().filter(|field| kinds.contains(field)).count();
        if count(&[Field::Topic, Field::TopicAndPayload]) + usize::from(is_topic_given) != 1
            || count(&[Field::Payload, Field::Hex, Field::TopicAndPayload]) != 1
        {
            bail!(InvalidInput, "it needs one %t, and one %p or %x; in place of %t, pass topic='plant/oven'");
        }
        Ok(Self {
            shortest_topic: compile(&pieces, r"[^\n]+?", r"[^\n]*")?,
            longest_topic: compile(&pieces, r"[^\n]+", r"[^\n]*?")?,
            lines: 1 + pieces.iter().filter(|piece| matches!(piece, Piece::Text('\n'))).count(),
            ends_with_payload: matches!(
                pieces.last().and_then(field_of),
                Some(Field::Payload | Field::TopicAndPayload)
            ),
            fields,
        })
    }

    /// Of two readings that differ in whether words belong to the topic, the one that the options or JSON prove.
    fn reading<'t>(&self, text: &'t [u8], topic_ends: &TopicEnds) -> Result<Option<Captures<'t>>> {
        let group = |wanted| self.fields.iter().position(|field| *field == wanted).map(|at| at + 1);
        let (short, Some(topic)) = (self.shortest_topic.captures(text), group(Field::Topic)) else {
            return Ok(self.shortest_topic.captures(text));
        };
        let Some((short, long)) = short.zip(self.longest_topic.captures(text)) else { return Ok(None) };
        let span = |reading: &Captures| reading.get(topic).map_or(0..0, |found| found.range());
        let (inner, outer) = (span(&short), span(&long));
        let has_words_beside = (outer.end > inner.end && text[inner.end] == b' ')
            || (outer.start < inner.start && text[inner.start - 1] == b' ');
        if topic_ends.is_named(&long[topic]) {
            Ok(Some(long))
        } else if !has_words_beside
            || short[topic].trim_ascii() == long[topic].trim_ascii()
            || topic_ends.is_matched(&short[topic])
            || group(Field::Payload).is_some_and(|payload| is_json(&short[payload]))
        {
            Ok(Some(short))
        } else {
            Err(unclear())
        }
    }

    pub(super) fn start(&self, text: &[u8], topic_ends: &mut TopicEnds) -> Result<Option<Start>> {
        let Some(reading) = self.reading(text, topic_ends)? else { return Ok(None) };
        let (mut start, mut clock) = (Start::default(), Vec::new());
        for (field, found) in self.fields.iter().zip(reading.iter().skip(1).flatten()) {
            let (bytes, text) = (found.as_bytes(), || String::from_utf8_lossy(found.as_bytes()));
            match field {
                Field::Topic => start.set(Column::Topic, bytes),
                Field::Payload => start.payload = bytes.to_vec(),
                Field::Hex => {
                    start.payload = hex::decode(bytes).map_err(|cause| error!(InvalidInput, "{cause}"))?
                }
                Field::TopicAndPayload => {
                    let Some(end) = topic_ends.find(bytes)? else { return Ok(None) };
                    start.set(Column::Topic, &bytes[..end]);
                    start.payload = bytes[end + 1..].to_vec();
                }
                Field::Clock(letter) => clock.push((*letter, text().into_owned())),
                _ if bytes.is_empty() => {}
                Field::Plain(column) => start.set(*column, bytes),
                Field::UserProperties => {
                    let text = text();
                    let pairs: Vec<_> = text.split(' ').filter_map(|pair| pair.split_once(':')).collect();
                    start.set(Column::UserProperties, &serde_json::to_vec(&pairs)?);
                }
                Field::Unused => {}
            }
        }
        if !clock.is_empty() && start.row.get(Column::Time).is_none() {
            start.set(Column::Time, time_text(&clock)?.as_bytes());
        }
        Ok(Some(start))
    }
}
