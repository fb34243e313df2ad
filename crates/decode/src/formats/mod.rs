//! The formats of payloads: their names, their content types, and what decodes each.

pub mod cbor;
pub mod line_protocol;
pub mod msgpack;
pub mod nested;
pub mod packed;
pub mod plain_text;
pub mod protobuf;
pub mod senml;
pub mod xml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::error::{Result, bail, error, quoted};
use prost_reflect::MessageDescriptor;
use serde::{Deserialize, Serialize};

use crate::limits::{Decoded, Undecodable};
use crate::sparkplug::Metric;
use crate::{Encoded, Value, Wanted, json};

/// So many decoders may be nested in each other.
const MOST_NESTED: usize = 8;

type Decode = for<'a> fn(&'a [u8]) -> Decoded<Value<'a>>;
type DecodeWanted = for<'a> fn(&'a [u8], &'a Wanted) -> Decoded<Value<'a>>;
type DecodeMetrics = for<'a> fn(&Encoded<'a>, &Wanted) -> Decoded<Vec<Metric<'a>>>;

pub(crate) enum Decoder {
    JsonOrBare,
    /// A format whose payload shows its own value.
    Text(DecodeWanted),
    /// One whose payload does not, with its name.
    Binary(&'static str, Decode),
    Sparkplug,
    /// Another format whose readings have times of their own.
    Metrics(DecodeMetrics),
    Delimited(plain_text::Delimited),
    Nested(Box<nested::Nested>),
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
#[serde(rename_all = "kebab-case")]
pub enum DecoderSetting {
    Json,
    Text,
    Cbor,
    Msgpack,
    Sparkplug,
    LineProtocol,
    KeyValue,
    Xml,
    Senml,
    Delimited {
        separator: String,
        names: Arc<[String]>,
    },
    Nested {
        field: String,
        decoder: Arc<Self>,
        encoding: Option<nested::Encoding>,
        outer: Arc<Self>,
    },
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
        let all = [
            Self::Json,
            Self::Text,
            Self::Cbor,
            Self::Msgpack,
            Self::Sparkplug,
            Self::LineProtocol,
            Self::KeyValue,
            Self::Xml,
            Self::Senml,
        ];
        match all.iter().find(|setting| setting.name().eq_ignore_ascii_case(name)) {
            Some(setting) => Ok(setting.clone()),
            None => bail!(
                InvalidInput,
                "{} is not a decoder; use {}, a Protobuf, a Struct, a Delimited or a Nested",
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
            Self::LineProtocol => "line-protocol",
            Self::KeyValue => "key-value",
            Self::Xml => "xml",
            Self::Senml => "senml",
            Self::Delimited { .. } => "delimited",
            Self::Nested { .. } => "nested",
            Self::Protobuf { .. } => "protobuf",
            Self::Struct { .. } => "struct",
        }
    }

    fn depth(&self) -> usize {
        if let Self::Nested { decoder, outer, .. } = self {
            1 + decoder.depth().max(outer.depth())
        } else {
            0
        }
    }

    pub(crate) fn decoder(&self) -> Result<Decoder> {
        Ok(match self {
            Self::Json => Decoder::Text(json::decode),
            Self::Text => Decoder::Text(|payload, _| Ok(Value::Text(String::from_utf8_lossy(payload)))),
            Self::Cbor => Decoder::Binary(self.name(), cbor::decode),
            Self::Msgpack => Decoder::Binary(self.name(), msgpack::decode),
            Self::Sparkplug => Decoder::Sparkplug,
            Self::LineProtocol => Decoder::Metrics(line_protocol::metrics),
            Self::Senml => Decoder::Metrics(senml::metrics),
            Self::KeyValue => Decoder::Text(plain_text::key_value),
            Self::Xml => Decoder::Text(xml::decode),
            Self::Delimited { separator, names } => {
                Decoder::Delimited(plain_text::Delimited::new(separator, names)?)
            }
            Self::Nested { .. } if self.depth() > MOST_NESTED => {
                bail!(InvalidInput, "decoders may be nested 8 deep")
            }
            Self::Nested { field, decoder, encoding, outer } => Decoder::Nested(Box::new(nested::Nested {
                field: field.clone(),
                encoding: *encoding,
                inner: decoder.decoder()?,
                outer: outer.decoder()?,
            })),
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
        _ if media_type == "text/plain" => {
            const {
                &Decoder::Text(|payload, wanted| {
                    json::decode_or_bare(payload, wanted).or_else(|_| json::bare(payload))
                })
            }
        }
        _ if ["image/", "audio/", "video/"].iter().any(|kind| media_type.starts_with(kind)) => {
            const { &Decoder::Unable(Undecodable("an image, a sound or a video")) }
        }
        _ => &Decoder::JsonOrBare,
    }
}

/// The character set that a content type names, unless it is UTF-8.
pub(crate) fn other_charset(content_type: &str) -> Option<&'static encoding_rs::Encoding> {
    let mut parameters = content_type.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, label) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    encoding_rs::Encoding::for_label(label.trim_matches([' ', '"']).as_bytes())
        .filter(|found| *found != encoding_rs::UTF_8)
}
