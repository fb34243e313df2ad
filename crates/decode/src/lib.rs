//! The one decoder: a payload's bytes into a value, and that value's fields by name.

#![forbid(unsafe_code)]

mod convert;
mod decoder;
mod field;
mod fields;
mod formats;
mod json;
mod json_skim;
mod json_templates;
mod limits;
pub mod sparkplug;
pub mod suggest;
mod units;
mod value;

pub use convert::{LONGEST_EXACT, is_placeholder, is_unknown, quantity, switch_state};
pub use decoder::{Decoders, DecodersByStash, Decoding, Encoded, Position};
pub use field::{Field, FieldRule};
pub use fields::{DEEPEST_FIELD, Fields, Wanted};
pub use formats::{DecodeRule, DecoderSetting, line_protocol};
pub use json::{short_number, strict as strict_json};
pub use json_templates::{JsonTemplates, ScalarFields};
pub use limits::Undecodable;
pub use value::Value;
