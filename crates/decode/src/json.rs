//! JSON as devices write it, and bare values.

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, NumberAny, NumberInt, Peek};
use regex::{Captures, Regex};

use crate::limits::{Decoded, MOST_NESTING, Undecodable, ValueCount};
use crate::{Value, Wanted, json_skim};

const BROKEN: Undecodable = Undecodable("broken JSON");
const BINARY: Undecodable = Undecodable("binary, and has no decoder");

impl From<JiterError> for Undecodable {
    fn from(_: JiterError) -> Self {
        BROKEN
    }
}

/// A JSON object or array, or else a bare value.
pub fn decode_or_bare<'a>(payload: &'a [u8], wanted: &'a Wanted) -> Decoded<Value<'a>> {
    if let Some(object) = skimmed(payload, wanted) {
        return Ok(object);
    }
    let content = without_lead_in(payload);
    match content.first() {
        // Packed numbers often begin with a zero byte, and the next may happen to be a bracket.
        Some(b'{' | b'[') if payload.starts_with(b"\0") => {
            decode(payload, wanted).map_err(|failure| if failure == BROKEN { BINARY } else { failure })
        }
        Some(b'{') => decode(payload, wanted),
        // A log line may begin with a bracket too.
        Some(b'[') => decode(payload, wanted).or_else(|failure| {
            let is_text = failure == BROKEN && !content[1..].trim_ascii_start().starts_with(b"{");
            if is_text { bare(payload) } else { Err(failure) }
        }),
        _ => bare(payload),
    }
}

pub fn decode<'a>(payload: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
    let content = without_lead_in(payload);
    match parse(content, wanted) {
        Err(BROKEN) => {
            parse(repaired(&String::from_utf8_lossy(content)).as_bytes(), &Wanted::All).map(Value::into_owned)
        }
        parsed => parsed,
    }
}

fn skimmed<'a>(payload: &'a [u8], wanted: &'a Wanted) -> Option<Value<'a>> {
    let Wanted::Few(keys) = wanted else { return None };
    let mut places = [const { 0..0 }; Wanted::FEW];
    json_skim::for_each_member(payload, |key, place| {
        let is_it = |wanted: &String| {
            wanted.len() == key.len() && wanted.bytes().zip(key).all(|(one, other)| one == *other)
        };
        if let Some(index) = keys.iter().position(is_it) {
            places[index] = place;
        }
    })?;
    let mut members = Vec::with_capacity(keys.len());
    for (key, place) in keys.iter().zip(places).filter(|(_, place)| !place.is_empty()) {
        members.push((key.into(), strict(&payload[place])?));
    }
    Some(Value::Map(members))
}

/// A value that `json_skim` has found. `None` if it needs repair.
#[inline(always)]
pub fn strict(json: &[u8]) -> Option<Value<'_>> {
    match short_number(json) {
        Some((number, true)) => Some(Value::Integer((number as i64).into())),
        Some((number, false)) => Some(Value::Float(number)),
        None => parse(json, &Wanted::All).ok(),
    }
}

/// The same for a number of up to 15 digits, with whether it is an integer.
///
/// Its digits and its power of ten are exact as floats, so one division rounds as a parser must.
#[inline(always)]
pub fn short_number(json: &[u8]) -> Option<(f64, bool)> {
    const POWERS: [f64; 15] =
        [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (sign, unsigned) = json.strip_prefix(b"-").map_or((1.0, json), |rest| (-1.0, rest));
    let (mut digits, mut decimals) = (0_i64, 0);
    for (place, byte) in Some(unsigned).filter(|all| all.len() <= POWERS.len())?.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' => decimals = unsigned.len() - 1 - place,
            _ => return None,
        }
    }
    let number = sign * digits as f64 / POWERS[decimals];
    // The integer -0 is 0.
    Some(if decimals == 0 { (number + 0.0, true) } else { (number, false) })
}

/// A JSON number, string, true, false or null. All other text is itself.
pub fn bare(payload: &[u8]) -> Decoded<Value<'_>> {
    let text = text(payload)?;
    let word = text.trim();
    let may_be_json = word.starts_with(|first: char| "\"tfn-".contains(first) || first.is_ascii_digit());
    if may_be_json && let Ok(value) = parse(word.as_bytes(), &Wanted::All) {
        return Ok(value);
    }
    let unsigned = word.trim_start_matches(['-', '+']);
    let is_no_reading = ["nan", "inf", "infinity"].iter().any(|other| other.eq_ignore_ascii_case(unsigned));
    Ok(if is_no_reading { Value::Null } else { Value::Text(text.into()) })
}

/// Without a byte-order mark and NUL padding. Control characters tell binary data that happens to be UTF-8.
pub fn text(payload: &[u8]) -> Decoded<&str> {
    let text = str::from_utf8(without_byte_order_mark(payload)).map_err(|_| BINARY)?.trim_end_matches('\0');
    let is_control = |byte: u8| byte < b' ' && !b"\t\n\r\x1b".contains(&byte);
    if text.is_empty() || text.bytes().any(is_control) { Err(BINARY) } else { Ok(text) }
}

pub fn number(text: &[u8]) -> Option<Value<'static>> {
    match NumberAny::from_bytes(text, false) {
        Ok(NumberAny::Int(NumberInt::Int(number))) => return Some(Value::Integer(number.into())),
        Ok(NumberAny::Float(number)) if number.is_finite() => return Some(Value::Float(number)),
        _ => {}
    }
    let value = text
        .first()
        .filter(|first| **first == b'-' || first.is_ascii_digit())
        .and_then(|_| parse(text, &Wanted::All).ok())?;
    matches!(value, Value::Integer(_) | Value::Float(_)).then(|| value.into_owned())
}

fn without_byte_order_mark(payload: &[u8]) -> &[u8] {
    payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload)
}

/// A device may send the NUL that ended its last string at the start of the next.
fn without_lead_in(payload: &[u8]) -> &[u8] {
    fn without_blanks(bytes: &[u8]) -> &[u8] {
        &bytes[bytes.iter().take_while(|byte| **byte == 0 || byte.is_ascii_whitespace()).count()..]
    }
    without_blanks(without_byte_order_mark(without_blanks(payload)))
}

fn parse<'a>(json: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
    let mut parser = Parser { rest: json, tokens: Jiter::new(json), count: ValueCount::default() };
    let first = parser.tokens.peek()?;
    let value = parser.value(first, 0, wanted)?;
    // A C string ends at its NUL, whatever else its buffer holds.
    match parser.rest[parser.tokens.current_index()..].trim_ascii_start().first() {
        None | Some(0) => Ok(value),
        Some(_) => Err(BROKEN),
    }
}

struct Parser<'a> {
    /// What `tokens` reads.
    rest: &'a [u8],
    tokens: Jiter<'a>,
    count: ValueCount,
}

/// jiter lends a string only until its next call. One without escapes lies within `json`, and is borrowed from there.
fn borrow_from<'a>(json: &'a [u8], text: &str) -> Cow<'a, str> {
    let start = text.as_ptr().addr().wrapping_sub(json.as_ptr().addr());
    let same = json.get(start..).and_then(|rest| str::from_utf8(rest.get(..text.len())?).ok());
    same.map_or_else(|| text.to_owned().into(), Cow::Borrowed)
}

impl<'a> Parser<'a> {
    fn value(&mut self, first: Peek, depth: usize, wanted: &Wanted) -> Decoded<Value<'a>> {
        self.count.add(1)?;
        Ok(match first {
            Peek::Object | Peek::Array if depth == MOST_NESTING => self.unparsed()?,
            Peek::Object => self.object(depth, wanted)?,
            Peek::Array => {
                let (mut items, mut next) = (Vec::new(), self.tokens.known_array()?);
                while let Some(first) = next {
                    items.push(self.value(first, depth + 1, &Wanted::All)?);
                    next = self.tokens.array_step()?;
                }
                Value::List(items)
            }
            Peek::String => Value::Text(borrow_from(self.rest, self.tokens.known_str()?)),
            Peek::Null => self.tokens.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => Value::Bool(self.tokens.known_bool(first)?),
            _ => match self.tokens.known_number(first) {
                Ok(NumberAny::Int(NumberInt::Int(number))) => Value::Integer(number.into()),
                Ok(NumberAny::Float(number)) => Value::float(number),
                // jiter's own integers end at 18 digits.
                Err(_) => {
                    let digits = String::from_utf8_lossy(self.tokens.known_number_bytes(first)?);
                    digits.parse().map_or_else(|_| Value::Text(digits.into_owned().into()), Value::Integer)
                }
            },
        })
    }

    fn object(&mut self, depth: usize, wanted: &Wanted) -> Decoded<Value<'a>> {
        let mut members = Vec::with_capacity(if matches!(wanted, Wanted::All) && depth == 0 { 8 } else { 0 });
        let mut next = self.tokens.known_object()?;
        while let Some(key) = next {
            let key = wanted.has(key).then(|| borrow_from(self.rest, key));
            let first = self.tokens.peek()?;
            match key {
                Some(key) => members.push((key, self.value(first, depth + 1, &Wanted::All)?)),
                None if first == Peek::String => self.tokens.known_bytes().map(drop)?,
                None if first.is_num() => self.tokens.known_number_bytes(first).map(drop)?,
                None => self.tokens.known_skip(first)?,
            }
            next = self.tokens.next_key()?;
        }
        Ok(Value::map(members))
    }

    /// The next value as text. serde_json finds its end without recursion.
    fn unparsed(&mut self) -> Decoded<Value<'a>> {
        let rest = &self.rest[self.tokens.current_index()..];
        let mut values =
            serde_json::Deserializer::from_slice(rest).into_iter::<&serde_json::value::RawValue>();
        let text = values.next().and_then(Result::ok).ok_or(BROKEN)?.get();
        self.rest = &rest[values.byte_offset()..];
        self.tokens = Jiter::new(self.rest);
        Ok(Value::Text(text.into()))
    }
}

/// JSON's spelling of a number as `printf` may write it: `9.`, `.5`, `+5` or `007`. `None` if it is no number.
fn strict_number(word: &str) -> Option<String> {
    let sign = if word.starts_with('-') { "-" } else { "" };
    let unsigned = word.strip_prefix(['-', '+']).unwrap_or(word);
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
    let whole = Some(whole.trim_start_matches('0')).filter(|rest| !rest.is_empty()).unwrap_or("0");
    let fraction = if fraction == "." { ".0" } else { fraction };
    word.parse::<f64>().is_ok().then(|| format!("{sign}{whole}{fraction}{exponent}"))
}

/// A string in single quotes, as Python writes it, in double quotes.
fn double_quoted(string: &str) -> String {
    let (mut letters, mut out) = (string[1..string.len() - 1].chars(), String::from('"'));
    while let Some(letter) = letters.next() {
        match (letter, (letter == '\\').then(|| letters.next()).flatten()) {
            ('"', _) => out.push_str("\\\""),
            (_, Some('\'')) => out.push('\''),
            (_, Some('x')) => out.push_str("\\u00"),
            (_, escaped) => out.extend([letter].into_iter().chain(escaped)),
        }
    }
    out + "\""
}

/// Writes `nan` and `inf` as null, and numbers and Python's `repr` as JSON does. Escapes what a string may not hold.
fn repaired(json: &str) -> Cow<'_, str> {
    static PATTERNS: LazyLock<Option<[Regex; 2]>> = LazyLock::new(|| {
        let string_or_word = r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|True|False|None|[()]|[-+]?(?i:nan|infinity|inf)|(?<number>[-+.0-9][-+.0-9eE]*)"#;
        let escape = r#"(?<valid>\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2})|\\["\\/bfnrt])|(?<surrogate>\\u(?i:d[0-9a-f]{3}))|[\\\x00-\x1f]"#;
        Some([Regex::new(string_or_word).ok()?, Regex::new(escape).ok()?])
    });
    let Some([string_or_word, escape]) = &*PATTERNS else { return json.into() };
    let repair_escape = |found: &Captures| match (found.name("valid"), found.name("surrogate")) {
        (Some(valid), _) => valid.as_str().to_owned(),
        (_, Some(_)) => "\u{fffd}".to_owned(),
        _ => format!("\\u{:04x}", found[0].as_bytes()[0]),
    };
    string_or_word.replace_all(json, |found: &Captures| match &found[0] {
        string if string.starts_with('"') => escape.replace_all(string, repair_escape).into_owned(),
        string if string.starts_with('\'') => {
            escape.replace_all(&double_quoted(string), repair_escape).into_owned()
        }
        word @ ("True" | "False") => word.to_lowercase(),
        "(" => "[".to_owned(),
        ")" => "]".to_owned(),
        word if found.name("number").is_some() => strict_number(word).unwrap_or_else(|| word.to_owned()),
        _ => "null".to_owned(),
    })
}
