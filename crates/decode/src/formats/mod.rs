//! The formats of payloads: their names, their content types, and what decodes each.

mod cbor;
mod msgpack;
pub mod packed;
pub mod protobuf;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::error::{Result, bail, error, quoted};
use prost_reflect::MessageDescriptor;
use serde::{Deserialize, Serialize};

use crate::limits::{Decoded, Undecodable};
use crate::{Value, json};

type Decode = for<'a> fn(&'a [u8]) -> Decoded<Value<'a>>;

pub(crate) enum Decoder {
    JsonOrBare,
    Json,
    /// A format whose payload shows its own value.
    Text(Decode),
    /// One whose payload does not, with its name.
    Binary(&'static str, Decode),
    Sparkplug,
    Protobuf(MessageDescriptor),
    Struct(packed::Layout),
    /// The content type names something that has no fields, or needs a schema.
    Unable(Undecodable),
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
pub struct DecodeRule {
    pub filter: String,
    pub decoder: DecoderSetting,
}

/// `decode=` as it is saved with a stash and in an archive, so these names are part of both formats.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DecoderSetting {
    Json,
    Text,
    Cbor,
    Msgpack,
    Sparkplug,
    /// `schema` is a descriptor set in Base64.
    Protobuf {
        schema: Arc<str>,
        message: String,
    },
    Struct {
        format: String,
        fields: Arc<[String]>,
    },
}

impl DecoderSetting {
    pub fn named(name: &str) -> Result<Self> {
        let all = [Self::Json, Self::Text, Self::Cbor, Self::Msgpack, Self::Sparkplug];
        match all.iter().find(|setting| setting.name().eq_ignore_ascii_case(name)) {
            Some(setting) => Ok(setting.clone()),
            None => bail!(
                InvalidInput,
                "{} is not a decoder; use {}, a Protobuf or a Struct",
                quoted(name),
                all.each_ref().map(Self::name).join(", ")
            ),
        }
    }

    pub fn protobuf(path: &Path, message: &str, include: &[PathBuf]) -> Result<Self> {
        let schema = protobuf::read_schema(path, include)?;
        let message = protobuf::find_message(&schema, message)?.full_name().to_owned();
        Ok(Self::Protobuf { schema: BASE64_STANDARD.encode(schema).into(), message })
    }

    pub fn check(&self) -> Result<()> {
        self.decoder().map(drop)
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Text => "text",
            Self::Cbor => "cbor",
            Self::Msgpack => "msgpack",
            Self::Sparkplug => "sparkplug",
            Self::Protobuf { .. } => "protobuf",
            Self::Struct { .. } => "struct",
        }
    }

    pub(crate) fn decoder(&self) -> Result<Decoder> {
        Ok(match self {
            Self::Json => Decoder::Json,
            Self::Text => Decoder::Text(|payload| Ok(Value::Text(String::from_utf8_lossy(payload)))),
            Self::Cbor => Decoder::Binary(self.name(), cbor::decode),
            Self::Msgpack => Decoder::Binary(self.name(), msgpack::decode),
            Self::Sparkplug => Decoder::Sparkplug,
            Self::Protobuf { schema, message } => {
                let schema = BASE64_STANDARD
                    .decode(&**schema)
                    .map_err(|_| error!(StoreError, "a saved protobuf schema is damaged"))?;
                Decoder::Protobuf(protobuf::find_message(&schema, message)?)
            }
            Self::Struct { format, fields } => Decoder::Struct(packed::Layout::new(format, fields)?),
        })
    }
}

pub(crate) fn for_content_type(content_type: &str) -> &'static Decoder {
    let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    match media_type.rsplit(['/', '+', '-', '.']).next() {
        Some("cbor") => const { &Decoder::Binary("cbor", cbor::decode) },
        Some("msgpack" | "messagepack") => const { &Decoder::Binary("msgpack", msgpack::decode) },
        Some("protobuf") => const { &Decoder::Unable(Undecodable("protobuf, and has no schema")) },
        _ if media_type == "text/plain" => const { &Decoder::Text(json::bare) },
        _ if ["image/", "audio/", "video/"].iter().any(|kind| media_type.starts_with(kind)) => {
            const { &Decoder::Unable(Undecodable("an image, a sound or a video")) }
        }
        _ => &Decoder::JsonOrBare,
    }
}

/// The first format that reads this payload as several fields.
pub(crate) fn suggest(payload: &[u8], is_sparkplug: fn(&[u8]) -> bool) -> Option<&'static str> {
    let has_fields =
        |decode: Decode| matches!(decode(payload), Ok(Value::Map(members)) if !members.is_empty());
    let is_list = |decode: Decode| matches!(decode(payload), Ok(Value::List(items)) if items.len() > 1);
    [
        ("cbor", has_fields(cbor::decode)),
        ("msgpack", has_fields(msgpack::decode)),
        ("sparkplug", is_sparkplug(payload)),
        ("cbor", is_list(cbor::decode)),
        ("msgpack", is_list(msgpack::decode)),
    ]
    .into_iter()
    .find_map(|(name, fits)| fits.then_some(name))
}
