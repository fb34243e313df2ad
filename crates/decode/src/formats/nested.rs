//! A payload inside a field of another.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use model::words;

use super::Decoder;
use crate::fields::{address, change_at, find};
use crate::{Value, is_unknown};

words!(Encoding, "payload's encoding": Base64 = "base64", Hex = "hex");

pub(crate) struct Nested {
    pub field: String,
    pub encoding: Option<Encoding>,
    pub inner: Decoder,
    pub outer: Decoder,
}

impl Encoding {
    pub(crate) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        let without =
            |signs: &[u8]| Vec::from_iter(text.iter().copied().filter(|byte| !signs.contains(byte)));
        match self {
            Self::Base64 if let Ok(bytes) = BASE64_STANDARD.decode(text) => Some(bytes),
            Self::Base64 => {
                let digits = without(b"= \r\n");
                BASE64_STANDARD_NO_PAD
                    .decode(&digits)
                    .or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(&digits))
                    .ok()
            }
            Self::Hex => {
                let digits = without(b" :-\r\n");
                hex::decode(digits.strip_prefix(b"0x").unwrap_or(&digits)).ok()
            }
        }
    }
}

impl Nested {
    /// If the inner payload does not decode, the fields around it stay.
    pub fn unpack(&self, root: &mut Value, decode: impl Fn(&[u8]) -> Option<Value<'static>>) {
        let Some(value) = find(root, &self.field).filter(|value| !is_unknown(value)) else { return };
        let bytes: Cow<[u8]> = match value {
            Value::Text(text) => text.as_bytes().into(),
            Value::Bytes(bytes) => Cow::Borrowed(bytes),
            // Its sender has unpacked it already.
            Value::Map(_) | Value::List(_) => return,
            other => other.json().into_bytes().into(),
        };
        let payload = self
            .encoding
            .map_or(Some(Cow::Borrowed(&*bytes)), |encoding| encoding.decode(&bytes).map(Cow::Owned));
        let mut inner = payload.and_then(|payload| decode(&payload)).unwrap_or(Value::Invalid);
        let target = [(address(value), ())];
        change_at(root, &target, &mut |value, ()| *value = std::mem::take(&mut inner));
    }
}
