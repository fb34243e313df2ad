//! Payloads as fields.

#![forbid(unsafe_code)]

pub mod json;
mod unpack;

pub use unpack::ExtraColumns;
