//! `decode=` as it is saved with a stash and in an archive, so these names are part of both formats.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use model::error::{Result, bail, error, quoted};
use serde::{Deserialize, Serialize};

use crate::decoder::Decoder;
use crate::{packed, protobuf};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecodeRule {
    pub filter: String,
    pub decoder: DecoderSetting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
        match all.into_iter().find(|setting| setting.name().eq_ignore_ascii_case(name)) {
            Some(setting) => Ok(setting),
            None => bail!(
                InvalidInput,
                "{} is not a decoder; use json, text, cbor, msgpack, sparkplug, a Protobuf or a Struct",
                quoted(name)
            ),
        }
    }

    pub fn protobuf(path: &Path, message: &str, include: &[PathBuf]) -> Result<Self> {
        let schema = protobuf::read_schema(path, include)?;
        let message = protobuf::find_message(&schema, message)?.full_name().to_owned();
        Ok(Self::Protobuf { schema: BASE64_STANDARD.encode(schema).into(), message })
    }

    pub fn packed(format: String, fields: Vec<String>) -> Result<Self> {
        packed::Layout::new(&format, &fields).map(|_| Self::Struct { format, fields: fields.into() })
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
            Self::Text => Decoder::Text,
            Self::Cbor => Decoder::Cbor,
            Self::Msgpack => Decoder::Msgpack,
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
