//! Reads the TOML configuration file, and says where it is wrong. No message shows a value: it may be a password.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::Read;
use std::path::Path;

use model::error::{Error, Result, bail, error};

pub use toml::Table;

const LARGEST_FILE: u64 = 16 << 20;

/// The file's tables. Python's `config/keys.py` declares the keys.
pub fn load(path: &Path) -> Result<Table> {
    let mut content = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut content));
    read.map_err(|cause| Error::file(path, cause))?;
    parse(&content).map_err(|error| error.context(path.display()))
}

fn parse(content: &[u8]) -> Result<Table> {
    if content.len() as u64 > LARGEST_FILE {
        bail!(InvalidInput, "it is larger than 16 MiB");
    }
    let text = str::from_utf8(content)
        .map_err(|_| error!(InvalidInput, "it is not UTF-8; save the file as UTF-8"))?;
    toml::from_str(text).map_err(|cause| {
        let line = 1 + content[..cause.span().map_or(0, |span| span.start)]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        error!(InvalidInput, "it is not TOML: {} (at line {line})", cause.message())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_named_with_its_line_and_without_its_value() {
        let message = parse(b"\npassword = secret").unwrap_err().message;
        assert!(message.ends_with("(at line 2)") && !message.contains("secret"), "{message}");
        assert!(parse(format!("a = {}", "[".repeat(100_000)).as_bytes()).is_err());
    }

    #[test]
    fn a_valid_file_keeps_its_values_and_gains_none() {
        let text = "store = 'a'\n[[connections]]\nurl = 'b'\nprotocol = 5\ntimeout = 1.5\n[stashes.c]\nmax_age = '1d'";
        assert_eq!(parse(format!("\u{feff}{text}").as_bytes()).unwrap(), text.parse::<Table>().unwrap());
    }
}
