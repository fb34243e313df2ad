//! The one error type. Each `Kind` is the name of an exception class in `mqttstash.errors`.

use std::{fmt, io, path::Path};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    InvalidInput,
    NotFound,
    Timeout,
    ConnectError,
    PublishError,
    QueryError,
    StoreError,
    StoreLocked,
    FileError,
    MissingFile,
    CursorOvertaken,
    Closed,
    InternalError,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    /// A failed publish whose packet had already left.
    pub maybe_delivered: bool,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[macro_export]
macro_rules! __error {
    ($kind:ident, $($text:tt)+) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($text)+))
    };
}

#[macro_export]
macro_rules! __bail {
    ($($all:tt)+) => {
        return Err($crate::error::error!($($all)+))
    };
}

pub use {__bail as bail, __error as error};

impl Error {
    pub fn new(kind: Kind, message: String) -> Self {
        Self { kind, message, maybe_delivered: false }
    }

    pub fn file(path: &Path, cause: io::Error) -> Self {
        let kind = if cause.kind() == io::ErrorKind::NotFound { Kind::MissingFile } else { Kind::FileError };
        Self::new(kind, format!("{}: {cause}", path.display()))
    }

    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn with_kind(mut self, kind: Kind) -> Self {
        self.kind = kind;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(cause: arrow_schema::ArrowError) -> Self {
        error!(InvalidInput, "{cause}")
    }
}

impl From<serde_json::Error> for Error {
    fn from(cause: serde_json::Error) -> Self {
        // Imports name the line themselves, and serde's position counts within it.
        let text = cause.to_string();
        let position = format!(" at line {} column {}", cause.line(), cause.column());
        error!(InvalidInput, "{}", text.strip_suffix(&position).unwrap_or(&text))
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        error!(FileError, "{cause}")
    }
}

/// Users' text for an error message: quoted, cut short, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    let mut shown = String::from("'");
    for character in text.chars().take(200) {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown + if text.chars().nth(200).is_some() { "…'" } else { "'" }
}
