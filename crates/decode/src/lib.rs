//! The one decoder: a payload's bytes into a value, and that value's fields by name.

#![forbid(unsafe_code)]

mod cbor;
mod convert;
mod decoder;
mod fields;
mod json;
mod json_skim;
mod limits;
mod msgpack;
mod packed;
mod protobuf;
mod setting;
pub mod sparkplug;
mod value;

pub use convert::{LONGEST_EXACT, is_placeholder, is_unknown, quantity, switch_state};
pub use decoder::{Decoders, DecodersByStash, Encoded, Position};
pub use fields::{Fields, Wanted};
pub use limits::Undecodable;
pub use setting::{DecodeRule, DecoderSetting};
pub use value::Value;
