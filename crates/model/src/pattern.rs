//! Regular expressions that users write.

pub use regex::bytes::Regex;
use regex::bytes::RegexBuilder;

use crate::error::{Result, error, quoted};

pub fn compile(pattern: &str, ignore_case: bool) -> Result<Regex> {
    RegexBuilder::new(pattern).case_insensitive(ignore_case).build().map_err(|cause| {
        // The crate's message draws the pattern over several lines, and ends with the cause.
        let cause = cause.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        error!(InvalidInput, "invalid regex {}: {cause}", quoted(pattern))
    })
}
