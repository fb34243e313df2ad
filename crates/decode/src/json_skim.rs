//! Finds a few members of a JSON object without parsing the others.
//!
//! It gives up on anything unusual, and the parser then decides.

use std::ops::Range;

const DEEPEST: usize = 16;

/// Calls `member` with each key and the place of its value. `None` unless all of `json` is one plain object.
#[inline]
pub fn for_each_member<'a>(json: &'a [u8], mut member: impl FnMut(&'a [u8], Range<usize>)) -> Option<()> {
    let end = object_end(json, 0, 0, &mut member)?;
    (after_spaces(json, end) == json.len()).then_some(())
}

/// The places of all numbers, strings, flags and nulls, at any depth. `None` as for `for_each_member`.
pub fn scalars(json: &[u8]) -> Option<Vec<Range<usize>>> {
    for_each_member(json, |_, _| {})?;
    let (mut places, mut at) = (Vec::new(), 0);
    while at < json.len() {
        let end = scalar_end(json, at);
        places.extend(end.filter(|end| after(b':', json, *end).is_none()).map(|end| at..end));
        at = end.unwrap_or(at + 1);
    }
    Some(places)
}

#[inline(always)]
fn after_spaces(json: &[u8], mut at: usize) -> usize {
    while json.get(at).is_some_and(|byte| *byte <= b' ' && matches!(byte, b' ' | b'\n' | b'\r' | b'\t')) {
        at += 1;
    }
    at
}

/// After `byte`, which only spaces may come before.
#[inline(always)]
fn after(byte: u8, json: &[u8], at: usize) -> Option<usize> {
    if json.get(at) == Some(&byte) {
        return Some(at + 1);
    }
    let at = after_spaces(json, at);
    (json.get(at) == Some(&byte)).then_some(at + 1)
}

#[inline(always)]
fn object_end<'a>(
    json: &'a [u8],
    start: usize,
    depth: usize,
    member: &mut impl FnMut(&'a [u8], Range<usize>),
) -> Option<usize> {
    let mut at = after(b'{', json, start)?;
    if let end @ Some(_) = after(b'}', json, at) {
        return end;
    }
    loop {
        let key_start = after(b'"', json, at)?;
        let key_end = closing_quote(json, key_start)?;
        let value_start = after_spaces(json, after(b':', json, key_end + 1)?);
        let value_end = value_end(json, value_start, depth)?;
        member(json.get(key_start..key_end)?, value_start..value_end);
        match after(b',', json, value_end) {
            Some(next) => at = next,
            None => return after(b'}', json, value_end),
        }
    }
}

#[inline(always)]
fn value_end(json: &[u8], start: usize, depth: usize) -> Option<usize> {
    scalar_end(json, start).or_else(|| container_end(json, start, depth + 1))
}

#[inline(always)]
pub fn scalar_end(json: &[u8], start: usize) -> Option<usize> {
    match json.get(start)? {
        b'"' => closing_quote(json, start + 1).map(|quote| quote + 1),
        b'-' => number_end(json, start + 1),
        b'0'..=b'9' => number_end(json, start),
        _ => ["true", "false", "null"]
            .iter()
            .find(|word| json[start..].starts_with(word.as_bytes()))
            .map(|word| start + word.len()),
    }
}

fn container_end(json: &[u8], start: usize, depth: usize) -> Option<usize> {
    match json.get(start)? {
        _ if depth > DEEPEST => None,
        b'{' => object_end(json, start, depth, &mut |_, _| {}),
        b'[' => after(b']', json, start + 1).or_else(|| {
            let mut end = value_end(json, after_spaces(json, start + 1), depth)?;
            while let Some(next) = after(b',', json, end) {
                end = value_end(json, after_spaces(json, next), depth)?;
            }
            after(b']', json, end)
        }),
        _ => None,
    }
}

#[inline(always)]
fn number_end(json: &[u8], start: usize) -> Option<usize> {
    let mut end = if json.get(start) == Some(&b'0') { start + 1 } else { digits_end(json, start)? };
    if json.get(end) == Some(&b'.') {
        end = digits_end(json, end + 1)?;
    }
    if matches!(json.get(end), Some(b'e' | b'E')) {
        end = digits_end(json, end + 1 + usize::from(matches!(json.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}

/// Eight copies of a byte.
const fn repeated(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; 8])
}

/// The first byte from `at` on whose top bit `marks` sets. It looks at eight at a time, with zeros past the end.
#[inline(always)]
fn first_marked(json: &[u8], mut at: usize, marks: impl Fn(u64) -> u64) -> Option<usize> {
    loop {
        let rest = json.get(at..)?;
        let padded = || rest.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        match marks(rest.first_chunk().map_or_else(padded, |bytes| u64::from_le_bytes(*bytes)))
            & repeated(0x80)
        {
            0 => at += 8,
            marked => return Some(at + marked.trailing_zeros() as usize / 8),
        }
    }
}

#[inline(always)]
fn digits_end(json: &[u8], start: usize) -> Option<usize> {
    let not_digits =
        |word: u64| word.wrapping_sub(repeated(b'0')) | word.wrapping_add(repeated(0x7f - b'9')) | word;
    first_marked(json, start, not_digits).filter(|end| *end > start)
}

/// `None` if the string has an escape.
#[inline(always)]
fn closing_quote(json: &[u8], start: usize) -> Option<usize> {
    let zeros = |word: u64| word.wrapping_sub(repeated(1)) & !word;
    let found =
        first_marked(json, start, |word| zeros(word ^ repeated(b'"')) | zeros(word ^ repeated(b'\\')))?;
    (json.get(found) == Some(&b'"')).then_some(found)
}
