//! Which decoder would make fields of a payload, or of a field's text. It is only ever advice.

use crate::formats::nested::Encoding;
use crate::formats::{cbor, line_protocol, msgpack, plain_text, senml, xml};
use crate::limits::{Decoded, without_gzip};
use crate::{Encoded, Value, Wanted, json, sparkplug};

fn has_fields(decoded: Decoded<Value>, least: usize) -> bool {
    matches!(decoded, Ok(Value::Map(members)) if members.len() >= least)
}

fn first_that_fits<const N: usize>(candidates: [(&'static str, bool); N]) -> Option<&'static str> {
    candidates.into_iter().find_map(|(name, fits)| fits.then_some(name))
}

fn is_senml(payload: &[u8]) -> bool {
    senml::metrics(&Encoded { payload, ..Encoded::default() }, &Wanted::All).is_ok_and(|all| !all.is_empty())
}

/// The first format that reads this payload as several fields.
pub fn for_payload(payload: &[u8]) -> Option<&'static str> {
    let payload = &*without_gzip(payload).ok()?;
    let is_list = |decoded| matches!(decoded, Ok(Value::List(items)) if items.len() > 1);
    first_that_fits([
        ("senml", is_senml(payload)),
        ("cbor", has_fields(cbor::decode(payload), 1)),
        ("msgpack", has_fields(msgpack::decode(payload), 1)),
        ("sparkplug", sparkplug::looks_like_one(payload)),
        ("cbor", is_list(cbor::decode(payload))),
        ("msgpack", is_list(msgpack::decode(payload))),
    ])
}

fn for_text(text: &str) -> Option<String> {
    let (payload, all) = (text.as_bytes(), &Wanted::All);
    let is_word = |key: &str| key.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
    let named = first_that_fits([
        ("senml", is_senml(payload)),
        ("json", has_fields(json::decode(payload, all), 1)),
        ("xml", has_fields(xml::decode(payload, all), 1)),
        (
            "line-protocol",
            line_protocol::metrics(&Encoded { payload, ..Encoded::default() }, all).is_ok_and(|all| {
                all.iter().any(|metric| metric.name == "measurement" && is_word(&metric.value.text()))
            }),
        ),
        (
            "key-value",
            matches!(plain_text::key_value(payload, all), Ok(Value::Map(members))
            if members.len() > 1 && members.iter().all(|(key, _)| is_word(key))),
        ),
    ]);
    named.map(|name| format!("'{name}'")).or_else(|| {
        [";", "|", "\t", ","].into_iter().find_map(|separator| {
            let cells = Vec::from_iter(text.split_terminator(separator).take(100));
            let numbers = cells.iter().filter(|cell| crate::quantity(cell).is_some()).count();
            // 21,5 is one number.
            let fits = numbers >= 2 && 2 * numbers > cells.len() && crate::quantity(text).is_none();
            fits.then(|| format!("Delimited('{}', names)", separator.escape_default()))
        })
    })
}

/// As it is written in Python. `field` is `None` for a payload that is this value alone.
pub fn for_value(value: &Value, field: Option<&str>) -> Option<String> {
    let (decoder, encoding) = match value {
        Value::List(_) if field.is_none() => {
            (is_senml(value.json().as_bytes()).then(|| "'senml'".into())?, "")
        }
        Value::Text(text) if let Some(decoder) = for_text(text) => (decoder, ""),
        Value::Text(text) if field.is_some() => {
            let payload = Encoding::Base64.decode(text.as_bytes())?;
            (
                has_fields(json::decode(&payload, &Wanted::All), 1).then(|| "'json'".into())?,
                ", encoding='base64'",
            )
        }
        _ => return None,
    };
    Some(field.map_or(decoder.clone(), |name| {
        format!("Nested({}, {decoder}{encoding})", model::error::quoted(name))
    }))
}
