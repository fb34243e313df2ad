//! Reads the TOML configuration file, and says where it is wrong. No message shows a value: it may be a password.

#![forbid(unsafe_code)]

mod keys;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use model::error::{Error, Result, bail, error, quoted};
use serde_path_to_error::Segment;
use serde_value::{DeserializerError, Value};

pub use toml::Table;

const LARGEST_FILE: u64 = 16 << 20;

/// The file's tables, with only known keys and values of the right type.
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
    // By way of `Value`, whose errors say what went wrong as data, where toml's have only a text.
    let value: Value = toml::from_str(text).map_err(|cause| {
        let line = 1 + content[..cause.span().map_or(0, |span| span.start)]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count();
        error!(InvalidInput, "it is not TOML: {} (at line {line})", cause.message())
    })?;
    let config: keys::ConfigFile = serde_path_to_error::deserialize(value).map_err(explain)?;
    Table::try_from(config).map_err(|cause| error!(InternalError, "{cause}"))
}

/// Such as `connections[2].qos`, counted from 1.
fn place(segments: &[&Segment]) -> String {
    let spell = |segment: &&Segment| match segment {
        Segment::Seq { index } => format!("[{}]", index + 1),
        key => format!(".{key}"),
    };
    segments.iter().map(spell).collect::<String>().trim_start_matches('.').to_owned()
}

fn within(table: &[&Segment]) -> String {
    if table.is_empty() { "at the top level".into() } else { format!("in {}", place(table)) }
}

fn explain(error: serde_path_to_error::Error<DeserializerError>) -> Error {
    let segments: Vec<&Segment> = error.path().iter().collect();
    let at = place(&segments);
    match error.inner() {
        DeserializerError::UnknownField(key, known) => {
            let likeness = |other: &str| {
                strsim::normalized_damerau_levenshtein(&key.to_lowercase(), &other.to_lowercase())
            };
            let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
            let hint = match nearest.filter(|nearest| likeness(nearest) >= 0.5) {
                Some(nearest) => format!("did you mean '{nearest}'?"),
                None => format!("there are {}", known.join(", ")),
            };
            error!(
                InvalidInput,
                "unknown key {} {}; {hint}",
                quoted(key),
                within(&segments[..segments.len().saturating_sub(1)])
            )
        }
        DeserializerError::MissingField(key) => {
            error!(InvalidInput, "'{key}' is missing {}", within(&segments))
        }
        DeserializerError::Custom(expected) => error!(InvalidInput, "{at} must be {expected}"),
        _ if ["rules", "connections", "forward", "triggers"].iter().any(|list| at.ends_with(list)) => {
            error!(InvalidInput, "{at} must be a list of tables; write [[{at}]]")
        }
        _ if at.ends_with(".decode") => error!(InvalidInput, "{at} must be a list, like [\"lora/#=cbor\"]"),
        _ => error!(InvalidInput, "{at} must be a table"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_named_with_its_place_and_without_its_value() {
        for (content, expected) in [
            ("Store = 'a'", "unknown key 'Store' at the top level; did you mean 'store'?"),
            ("[mqttbroker]\nx = 1", "unknown key 'x' in mqttbroker; there are maxActionPerTask"),
            ("[broker.users.plc]\npassword = 1234", "broker.users.plc.password must be text"),
            ("[stashes.a]\nmax_age = true", "stashes.a.max_age must be text or a number"),
            ("stashes = 'secret'", "stashes must be a table"),
            ("[[connections]]\nurl = 'a'\ntls = true", "connections[1].tls must be a table"),
            ("[[connections]]\nurl = 'a'\nwill = {}", "'topic' is missing in connections[1].will"),
            ("[broker.rules]\ntopic = 'a'", "broker.rules must be a list of tables; write [[broker.rules]]"),
        ] {
            assert_eq!(parse(content.as_bytes()).unwrap_err().message, expected);
        }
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
