//! The lines of a file, within a limit of length.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use model::error::{Result, bail};

/// Above the longest spelling that our own export gives a 64 MiB payload.
pub const LONGEST: usize = 400 << 20;

/// How far a parser has read.
#[derive(Default)]
pub struct Position {
    line_ends: Cell<usize>,
    bytes_in_record: Cell<usize>,
}

impl Position {
    pub fn line(&self) -> usize {
        self.line_ends.get() + 1
    }

    pub fn end_record(&self) {
        self.bytes_in_record.set(0);
    }
}

/// Fails once a record outgrows the limit, as one with an open quote would swallow the file.
pub struct Counted<'a, R>(pub R, pub &'a Position);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (read, position) = (self.0.read(buffer)?, self.1);
        position
            .line_ends
            .update(|count| count + buffer[..read].iter().filter(|byte| **byte == b'\n').count());
        position.bytes_in_record.update(|count| count + read);
        if position.bytes_in_record.get() > LONGEST {
            return Err(io::Error::other("a record is longer than 400 MiB; is a quote left open?"));
        }
        Ok(read)
    }
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Calls `each` with every line's number and content, without its ending.
pub fn for_each(mut input: impl BufRead, mut each: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
    let (mut line, mut windows) = (Vec::new(), None);
    for number in 1.. {
        line.clear();
        match input.by_ref().take(LONGEST as u64).read_until(b'\n', &mut line)? {
            0 => break,
            LONGEST => bail!(InvalidInput, "line {number} is longer than 400 MiB"),
            _ => {}
        }
        if number == 1 && !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') {
            bail!(
                InvalidInput,
                "its lines end in a bare carriage return; save it with Unix or Windows line ends"
            );
        }
        // In a Unix file, a carriage return is part of the payload.
        let ending: &[u8] = if *windows.get_or_insert(line.ends_with(b"\r\n")) { b"\r\n" } else { b"\n" };
        let content = line.strip_suffix(ending).or(line.strip_suffix(b"\n")).unwrap_or(&line);
        each(number, without_bom(content))?;
    }
    Ok(())
}
