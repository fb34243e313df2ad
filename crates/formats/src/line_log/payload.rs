//! A payload that may go on over several lines. JSON shows by itself where it ends.

use serde::de::IgnoredAny;

use crate::lines::LONGEST;
use model::error::{Result, bail};

pub fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}

/// Whether it is a JSON object, array or string, or the beginning of one of the first two.
pub fn starts_json(bytes: &[u8]) -> bool {
    match bytes.first() {
        Some(b'{' | b'[') => {
            serde_json::from_slice::<IgnoredAny>(bytes).map_or_else(|cause| cause.is_eof(), |_| true)
        }
        Some(b'"') => is_json(bytes),
        _ => false,
    }
}

pub struct Payload {
    bytes: Vec<u8>,
    open_brackets: usize,
    /// Lines were added only because the JSON was unfinished.
    must_be_json: bool,
    is_one_line: bool,
}

impl Payload {
    pub fn new(bytes: Vec<u8>) -> Self {
        let open_brackets =
            if bytes.starts_with(b"{") || bytes.starts_with(b"[") { open_after(0, &bytes) } else { 0 };
        Self { bytes, open_brackets, must_be_json: false, is_one_line: true }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it is a whole JSON value, after which more text is unlikely. Parses only a first line.
    pub fn is_json(&self) -> bool {
        if self.is_one_line { is_json(&self.bytes) } else { self.must_be_json && self.open_brackets == 0 }
    }

    pub fn is_broken_json(&self) -> bool {
        self.must_be_json && !is_json(&self.bytes)
    }

    pub fn goes_on_as_json(&self, line: &[u8]) -> bool {
        let is_bare_value = || is_json(line.strip_suffix(b",").unwrap_or(line));
        self.open_brackets > 0
            && (line.first().is_none_or(|first| b" \t\"{}[],".contains(first)) || is_bare_value())
    }

    pub fn push_line(&mut self, line: &[u8], is_json: bool) -> Result<()> {
        if self.bytes.len() > LONGEST {
            bail!(InvalidInput, "the payload that it continues is longer than 400 MiB");
        }
        self.bytes.push(b'\n');
        self.bytes.extend(line);
        self.open_brackets = if is_json { open_after(self.open_brackets, line) } else { 0 };
        self.must_be_json |= is_json;
        self.is_one_line = false;
        Ok(())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

/// A JSON string never spans lines.
fn open_after(mut open: usize, line: &[u8]) -> usize {
    let (mut bytes, mut is_in_string) = (line.iter(), false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => _ = bytes.next(),
            b'{' | b'[' if !is_in_string => open += 1,
            b'}' | b']' if !is_in_string => open = open.saturating_sub(1),
            _ => {}
        }
    }
    if is_in_string { 0 } else { open }
}
