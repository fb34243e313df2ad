//! The line with which a message starts.

use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::column::Column;
use crate::row::Row;
use crate::times;
use columns::Cell;

pub const STATE_LAYOUT: &str =
    "state the layout as for mosquitto_sub -F, as in line_format='@d/@b/@Y:@T %q %t %p'";

static TIME_IN_FRONT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(&format!(r"(?-u)^\[?({}|{})\]?:?(\t| +)", times::DATE_AND_CLOCK, times::EPOCH)).ok()
});

/// The time, whether a tab follows it, and the rest.
pub fn after_time(line: &[u8]) -> Option<(&[u8], bool, &[u8])> {
    let (whole, [time, separator]) = TIME_IN_FRONT.as_ref()?.captures(line)?.extract();
    Some((time, separator == b"\t", &line[whole.len()..]))
}

/// A message as far as its first line has it.
#[derive(Default)]
pub struct Start {
    pub row: Row<'static>,
    pub payload: Vec<u8>,
}

impl Start {
    pub fn set(&mut self, column: Column, bytes: &[u8]) {
        self.row.set(Some(column), "", Cell::Bytes(bytes.to_vec().into()));
    }
}
