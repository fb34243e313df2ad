//! Which decoder a message gets. Only gzip, and JSON against a bare value, are told from the bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use foldhash::quality::FixedState;
use model::error::Result;
use model::topic;
use serde::{Deserialize, Serialize};

use crate::field::apply_all;
use crate::formats::{Decoder, for_content_type, other_charset, protobuf};
use crate::limits::{Decoded, is_gzip, without_gzip};
use crate::sparkplug::{self, Births, Metric};
use crate::{DecodeRule, Field, FieldRule, Value, Wanted, json};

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

/// `decode=` and `fields=`, of a stash or of one read. In each list the first rule that matches counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decoding {
    pub decode: Vec<DecodeRule>,
    pub fields: Vec<FieldRule>,
}

impl Decoding {
    pub fn is_empty(&self) -> bool {
        self.decode.is_empty() && self.fields.is_empty()
    }
}

/// The decoders of one stash.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(into = "(Decoding, Arc<Births>)", try_from = "(Decoding, Arc<Births>)")]
pub struct Decoders {
    rules: Arc<[(DecodeRule, Decoder)]>,
    fields: Arc<[FieldRule]>,
    pub births: Arc<Births>,
}

impl From<Decoders> for (Decoding, Arc<Births>) {
    fn from(Decoders { rules, fields, births }: Decoders) -> Self {
        (
            Decoding {
                decode: rules.iter().map(|(rule, _)| rule.clone()).collect(),
                fields: fields.to_vec(),
            },
            births,
        )
    }
}

impl TryFrom<(Decoding, Arc<Births>)> for Decoders {
    type Error = model::error::Error;

    fn try_from((decoding, births): (Decoding, Arc<Births>)) -> Result<Self> {
        Ok(Self { births, ..Self::new(&[&decoding])? })
    }
}

/// A query or an archive may cover several stashes.
#[derive(Clone, Default, Serialize, Deserialize)]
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
    /// The earlier layers go before the later.
    pub fn new(layers: &[&Decoding]) -> Result<Self> {
        let compile = |rule: &DecodeRule| {
            topic::check_filter(&rule.filter)?;
            Ok((rule.clone(), rule.decoder.decoder()?))
        };
        let fields: Arc<[_]> = layers.iter().flat_map(|layer| &layer.fields).cloned().collect();
        fields
            .iter()
            .try_for_each(|rule| topic::check_filter(&rule.filter).and_then(|()| rule.field.check()))?;
        let rules = layers.iter().flat_map(|layer| &layer.decode).map(compile).collect::<Result<_>>()?;
        Ok(Self { rules, fields, births: Arc::default() })
    }

    #[inline]
    fn rule_for(&self, topic: &str) -> Option<&(DecodeRule, Decoder)> {
        self.rules.iter().find(|(rule, _)| topic::matches(rule.filter.as_bytes(), topic.as_bytes()))
    }

    /// A rule for a Sparkplug sender's data is one for its births too.
    fn field_rules(&self, topic: &str) -> impl Iterator<Item = &FieldRule> {
        let birth = sparkplug::Topic::of_certificate(topic).or_else(|| sparkplug::Topic::parse(topic));
        let data =
            birth.filter(|birth| birth.kind == sparkplug::MessageType::Birth).map(|birth| birth.of_data());
        self.fields.iter().filter(move |rule| {
            let matches = |topic: &str| topic::matches(rule.filter.as_bytes(), topic.as_bytes());
            matches(topic) || data.as_deref().is_some_and(matches)
        })
    }

    #[inline]
    pub fn field(&self, topic: &str, name: &str) -> Option<&Arc<Field>> {
        let is_named = |rule: &&FieldRule| rule.name == name;
        self.fields.iter().find(is_named)?;
        self.field_rules(topic).find(is_named).map(|rule| &rule.field)
    }

    pub fn has_max_hold(&self) -> bool {
        self.fields.iter().any(|rule| rule.field.max_hold.is_some())
    }

    /// Empty if none of them changes a value.
    #[inline]
    fn changing_rules(&self, topic: &str) -> Vec<&FieldRule> {
        let all = if self.fields.is_empty() { Vec::new() } else { self.field_rules(topic).collect() };
        if all.iter().any(|rule| rule.field.effect().is_some()) { all } else { Vec::new() }
    }

    /// Equal for two sets of rules that decode all topics alike.
    pub fn fingerprint(&self) -> u64 {
        let has_effect = self.fields.iter().any(|rule| rule.field.effect().is_some());
        let fields = self
            .fields
            .iter()
            .filter(|_| has_effect)
            .map(|rule| (&rule.filter, &rule.name, rule.field.effect()));
        FixedState::default()
            .hash_one((Vec::from_iter(self.rules.iter().map(|(rule, _)| rule)), Vec::from_iter(fields)))
    }

    /// Equal for two sets of rules that decode this topic alike.
    pub fn fingerprint_for(&self, topic: &str) -> u64 {
        let fields = Vec::from_iter(
            self.changing_rules(topic).into_iter().map(|rule| (&rule.name, rule.field.effect())),
        );
        match self.rule_for(topic).map(|(rule, _)| &rule.decoder) {
            None if fields.is_empty() => 0,
            decoder => FixedState::default().hash_one((decoder, fields)),
        }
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

    fn filters_of(&self, is_wanted: fn(&Decoder) -> bool) -> Vec<String> {
        let set = self.rules.iter().filter(|(_, decoder)| is_wanted(decoder));
        let usual = [sparkplug::NAMESPACE, Births::CERTIFICATES].map(|prefix| format!("{prefix}#"));
        set.map(|(rule, _)| rule.filter.clone()).chain(usual).collect()
    }

    /// Topic filters that cover all Sparkplug messages.
    pub fn sparkplug_filters(&self) -> Vec<String> {
        self.filters_of(|decoder| matches!(decoder, Decoder::Sparkplug))
    }

    /// The same for all messages that have metrics.
    pub fn metric_filters(&self) -> Vec<String> {
        self.filters_of(|decoder| matches!(decoder, Decoder::Sparkplug | Decoder::Metrics(_)))
    }

    #[inline]
    pub fn is_sparkplug(&self, topic: &str) -> bool {
        matches!(self.choose(topic, None), Decoder::Sparkplug)
    }

    /// Whether its readings have times of their own, as those of Sparkplug, line protocol and SenML do.
    #[inline]
    pub fn has_metrics(&self, topic: &str) -> bool {
        matches!(self.choose(topic, None), Decoder::Sparkplug | Decoder::Metrics(_))
    }

    /// Whether the payload alone, without its topic and its stash, decodes to the same.
    #[inline]
    pub fn is_default(&self, message: &Encoded) -> bool {
        matches!(self.choose(message.topic, message.content_type), Decoder::JsonOrBare)
            && message.content_type.and_then(other_charset).is_none()
            && self.changing_rules(message.topic).is_empty()
    }

    /// Topic filters that cover all messages which a rule may decode or change.
    pub fn ruled_filters(&self) -> Vec<String> {
        let changing =
            self.fields.iter().filter(|rule| rule.field.effect().is_some()).map(|rule| &rule.filter);
        self.rules.iter().map(|(rule, _)| &rule.filter).chain(changing).cloned().collect()
    }

    /// The format's name, unless the payload is plain text that shows its own value.
    fn binary_format(&self, message: &Encoded) -> Option<&'static str> {
        match self.choose(message.topic, message.content_type) {
            Decoder::Protobuf(_) => Some("protobuf"),
            _ if message.payload.is_empty() => None,
            Decoder::Binary(name, _) => Some(*name),
            Decoder::Sparkplug => Some("sparkplug"),
            Decoder::Struct(_) => Some("struct"),
            Decoder::Nested(_) => Some("nested"),
            _ => is_gzip(message.payload).then_some("gzip"),
        }
    }

    /// Fields that are not `wanted` may be left out. An empty payload is null.
    pub fn decode<'a>(&'a self, message: &Encoded<'a>, wanted: &'a Wanted) -> Decoded<Value<'a>> {
        let decoder = self.choose(message.topic, message.content_type);
        let is_text = matches!(decoder, Decoder::JsonOrBare | Decoder::Text(_) | Decoder::Delimited(_));
        let mut value = match message.content_type.filter(|_| is_text).and_then(other_charset) {
            None => self.decode_with(decoder, message, wanted)?,
            Some(charset) => {
                let bytes = without_gzip(message.payload)?;
                let (text, ..) = charset.decode(&bytes);
                self.decode_plain(decoder, &Encoded { payload: text.as_bytes(), ..*message }, wanted)?
                    .into_owned()
            }
        };
        if let rules @ [_, ..] = &self.changing_rules(message.topic)[..] {
            apply_all(rules, &mut value);
        }
        Ok(value)
    }

    #[inline]
    fn decode_with<'a>(
        &'a self,
        decoder: &'a Decoder,
        message: &Encoded<'a>,
        wanted: &'a Wanted,
    ) -> Decoded<Value<'a>> {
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
            Decoder::Text(decode) => decode(payload, wanted),
            Decoder::Binary(_, decode) => decode(payload),
            Decoder::Delimited(layout) => layout.decode(payload, wanted),
            Decoder::Metrics(decode) => decode(message, wanted).map(sparkplug::as_map),
            Decoder::Nested(nested) => {
                let mut root = self.decode_with(&nested.outer, message, wanted)?;
                nested.unpack(&mut root, |payload| {
                    self.decode_with(&nested.inner, &Encoded { payload, ..*message }, &Wanted::All)
                        .ok()
                        .map(Value::into_owned)
                });
                Ok(root)
            }
            Decoder::Struct(layout) => layout.decode(payload, wanted),
            Decoder::Sparkplug => sparkplug::metrics(message, &self.births, wanted).map(sparkplug::as_map),
            Decoder::Unable(reason) => Err(*reason),
        }
    }

    /// Each metric of a message that `has_metrics`, with its own time. One name may occur several times, and a template
    /// does so for each of its members.
    pub fn metrics<'a>(&'a self, message: &Encoded<'a>, wanted: &Wanted) -> Decoded<Vec<Metric<'a>>> {
        let mut metrics = match self.rule_for(message.topic) {
            Some((_, Decoder::Metrics(_))) if message.payload.is_empty() => Vec::new(),
            Some((_, Decoder::Metrics(decode))) => match without_gzip(message.payload)? {
                Cow::Borrowed(_) => decode(message, wanted)?,
                Cow::Owned(payload) => {
                    let owned = |metric: Metric| Metric {
                        record: metric.record,
                        ..Metric::new(metric.name.into_owned().into(), metric.value.into_owned(), metric.time)
                    };
                    decode(&Encoded { payload: &payload, ..*message }, wanted)?
                        .into_iter()
                        .map(owned)
                        .collect()
                }
            },
            _ => sparkplug::metrics(message, &self.births, wanted)?,
        };
        let rules = self.changing_rules(message.topic);
        for metric in metrics.iter_mut().take_while(|_| !rules.is_empty()) {
            let mut alone = Value::Map(vec![(metric.name.clone(), std::mem::take(&mut metric.value))]);
            apply_all(&rules, &mut alone);
            if let Value::Map(mut members) = alone {
                metric.value = members.remove(0).1;
            }
        }
        Ok(metrics)
    }

    /// For showing a binary payload: its format's name, and its value as JSON if it decodes.
    pub fn describe(&self, message: &Encoded) -> Option<(&'static str, Option<String>)> {
        let format = self.binary_format(message)?;
        Some((format, self.decode(message, &Wanted::All).ok().map(|value| value.json())))
    }
}
