//! Which decoder a message gets. Only gzip, and JSON against a bare value, are told from the bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::FixedState;
use model::error::Result;
use model::topic;

use crate::formats::{self, Decoder, for_content_type, protobuf};
use crate::limits::{Decoded, is_gzip, without_gzip};
use crate::sparkplug::{self, Births, Metric};
use crate::{DecodeRule, Value, Wanted, json};

/// A message's time and `seq`, which put it in order with the Sparkplug births.
pub type Position = (i64, i64);

/// All that decoding needs of a message.
#[derive(Clone, Copy, Default)]
pub struct Encoded<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub content_type: Option<&'a str>,
    pub position: Position,
}

/// The decoders of one stash.
#[derive(Clone, Default)]
pub struct Decoders {
    rules: Arc<[(DecodeRule, Decoder)]>,
    pub births: Arc<Births>,
}

/// A query or an archive may cover several stashes.
#[derive(Clone, Default)]
pub struct DecodersByStash(pub BTreeMap<String, Decoders>);

impl DecodersByStash {
    /// A row that does not name its stash is of the only one.
    pub fn of(&self, stash: Option<&str>) -> &Decoders {
        static DEFAULT: LazyLock<Decoders> = LazyLock::new(Decoders::default);
        let only = || self.0.values().next().filter(|_| self.0.len() == 1);
        stash.map_or_else(only, |name| self.0.get(name)).unwrap_or(&DEFAULT)
    }
}

impl Decoders {
    pub fn new<'a>(rules: impl IntoIterator<Item = &'a DecodeRule>) -> Result<Self> {
        let compile = |rule: &DecodeRule| {
            topic::check_filter(&rule.filter)?;
            Ok((rule.clone(), rule.decoder.decoder()?))
        };
        Ok(Self { rules: rules.into_iter().map(compile).collect::<Result<_>>()?, births: Arc::default() })
    }

    #[inline]
    fn rule_for(&self, topic: &str) -> Option<&(DecodeRule, Decoder)> {
        self.rules.iter().find(|(rule, _)| topic::matches(rule.filter.as_bytes(), topic.as_bytes()))
    }

    /// Equal for two sets of rules that are the same.
    pub fn fingerprint(&self) -> u64 {
        FixedState::default().hash_one(Vec::from_iter(self.rules.iter().map(|(rule, _)| rule)))
    }

    /// Equal for two sets of rules that decode this topic alike.
    pub fn fingerprint_for(&self, topic: &str) -> u64 {
        self.rule_for(topic).map_or(0, |(rule, _)| FixedState::default().hash_one(&rule.decoder))
    }

    #[inline]
    fn choose(&self, topic: &str, content_type: Option<&str>) -> &Decoder {
        match self.rule_for(topic) {
            Some((_, Decoder::Sparkplug)) if sparkplug::is_host_state(topic) => &Decoder::JsonOrBare,
            Some((_, decoder)) => decoder,
            None if topic.starts_with(sparkplug::NAMESPACE) && !sparkplug::is_host_state(topic) => {
                &Decoder::Sparkplug
            }
            None if topic.starts_with(Births::CERTIFICATES) => &Decoder::Sparkplug,
            None => content_type.map_or(&Decoder::JsonOrBare, for_content_type),
        }
    }

    /// Topic filters that cover all of its Sparkplug messages.
    pub fn sparkplug_filters(&self) -> Vec<String> {
        let set = self.rules.iter().filter(|(_, decoder)| matches!(decoder, Decoder::Sparkplug));
        let usual = [sparkplug::NAMESPACE, Births::CERTIFICATES].map(|prefix| format!("{prefix}#"));
        set.map(|(rule, _)| rule.filter.clone()).chain(usual).collect()
    }

    #[inline]
    pub fn is_sparkplug(&self, topic: &str) -> bool {
        matches!(self.choose(topic, None), Decoder::Sparkplug)
    }

    /// Whether the payload alone, without its topic and its stash, decodes to the same.
    #[inline]
    pub fn is_default(&self, message: &Encoded) -> bool {
        matches!(self.choose(message.topic, message.content_type), Decoder::JsonOrBare)
    }

    /// The format's name, unless the payload is plain text that shows its own value.
    fn binary_format(&self, message: &Encoded) -> Option<&'static str> {
        match self.choose(message.topic, message.content_type) {
            Decoder::Protobuf(_) => Some("protobuf"),
            _ if message.payload.is_empty() => None,
            Decoder::Binary(name, _) => Some(*name),
            Decoder::Sparkplug => Some("sparkplug"),
            Decoder::Struct(_) => Some("struct"),
            _ => is_gzip(message.payload).then_some("gzip"),
        }
    }

    /// Fields that are not `wanted` may be left out. An empty payload is null.
    pub fn decode<'a>(&'a self, message: &Encoded<'a>, wanted: &'a Wanted) -> Decoded<Value<'a>> {
        let decoder = self.choose(message.topic, message.content_type);
        match decoder {
            Decoder::JsonOrBare if message.payload.starts_with(b"{") => {
                json::decode_or_bare(message.payload, wanted)
            }
            // A struct may begin as gzip does.
            Decoder::Struct(layout) if layout.fits(message.payload) => layout.decode(message.payload, wanted),
            _ => match without_gzip(message.payload)? {
                Cow::Borrowed(_) => self.decode_plain(decoder, message, wanted),
                Cow::Owned(payload) => self
                    .decode_plain(decoder, &Encoded { payload: &payload, ..*message }, wanted)
                    .map(Value::into_owned),
            },
        }
    }

    fn decode_plain<'a>(
        &'a self,
        decoder: &'a Decoder,
        message: &Encoded<'a>,
        wanted: &'a Wanted,
    ) -> Decoded<Value<'a>> {
        let payload = message.payload;
        match decoder {
            // Here an empty payload is a message whose fields are all zero.
            Decoder::Protobuf(descriptor) => protobuf::decode(descriptor, payload),
            _ if payload.is_empty() => Ok(Value::Null),
            Decoder::JsonOrBare => json::decode_or_bare(payload, wanted),
            Decoder::Json => json::decode(payload, wanted),
            Decoder::Text(decode) | Decoder::Binary(_, decode) => decode(payload),
            Decoder::Struct(layout) => layout.decode(payload, wanted),
            Decoder::Sparkplug => Ok(sparkplug::as_map(self.metrics(message, wanted)?)),
            Decoder::Unable(reason) => Err(*reason),
        }
    }

    /// Each metric of a Sparkplug message with its own time. One name may occur several times, and a template
    /// does so for each of its members.
    pub fn metrics(&self, message: &Encoded, wanted: &Wanted) -> Decoded<Vec<Metric<'_>>> {
        sparkplug::metrics(message, &self.births, wanted)
    }

    /// For showing a binary payload: its format's name, and its value as JSON if it decodes.
    pub fn describe(&self, message: &Encoded) -> Option<(&'static str, Option<String>)> {
        let format = self.binary_format(message)?;
        Some((format, self.decode(message, &Wanted::All).ok().map(|value| value.json())))
    }

    /// A format that would read this payload as several fields. It is only ever advice.
    pub fn suggest(payload: &[u8]) -> Option<&'static str> {
        formats::suggest(&without_gzip(payload).ok()?, sparkplug::looks_like_one)
    }
}
