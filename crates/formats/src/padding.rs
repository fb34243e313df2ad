//! CSV with spaces after its separators, which would otherwise hide the quotes behind them.

use std::io::{self, Read};

#[derive(Clone, Copy, PartialEq)]
enum Within {
    FieldStart,
    Bare,
    Quotes,
    /// After a quote that either ends the field or is doubled.
    QuoteEnd,
}

/// Drops the spaces at the start of each field, if it is given a separator.
pub struct Unpadded<R> {
    input: R,
    separator: Option<u8>,
    within: Within,
}

impl<R> Unpadded<R> {
    pub fn new(input: R, separator: Option<u8>) -> Self {
        Self { input, separator, within: Within::FieldStart }
    }
}

impl<R: Read> Read for Unpadded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.input.read(buffer)?;
            let Some(separator) = self.separator.filter(|_| read > 0) else { return Ok(read) };
            let mut kept = 0;
            for at in 0..read {
                let byte = buffer[at];
                self.within = match (self.within, byte) {
                    (Within::FieldStart, b' ') => continue,
                    (Within::FieldStart | Within::QuoteEnd, b'"') => Within::Quotes,
                    (Within::Quotes, b'"') => Within::QuoteEnd,
                    (Within::Quotes, _) => Within::Quotes,
                    _ if byte == separator || byte == b'\n' => Within::FieldStart,
                    _ => Within::Bare,
                };
                buffer[kept] = byte;
                kept += 1;
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}
