//! SenML (RFC 8428), in JSON or CBOR. Each record is a reading of the field that its full name names.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use foldhash::HashMap;

use super::cbor;
use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::sparkplug::Metric;
use crate::{Encoded, Value, Wanted, json};

const NOT_SENML: Undecodable = Undecodable("not SenML");
const UNKNOWN_EXTENSION: Undecodable =
    Undecodable("SenML with a version or an extension that must be understood");
const VERSION: f64 = 10.0;
/// A smaller time is in seconds from now.
const LEAST_ABSOLUTE: f64 = (1 << 28) as f64;

/// These hold for the later records too.
#[derive(Default)]
struct Base<'a> {
    name: Cow<'a, str>,
    unit: Option<Cow<'a, str>>,
    time: f64,
    value: Option<f64>,
    sum: Option<f64>,
}

fn number(value: &Value) -> Decoded<f64> {
    value.number().filter(|_| matches!(value, Value::Integer(_) | Value::Float(_))).ok_or(NOT_SENML)
}

fn plus<'a>(base: Option<f64>, value: Value<'a>) -> Decoded<Value<'a>> {
    Ok(match base.filter(|_| !value.is_null()) {
        Some(base) => Value::float(base + number(&value)?),
        None => value,
    })
}

pub fn metrics<'a>(message: &Encoded<'a>, wanted: &Wanted) -> Decoded<Vec<Metric<'a>>> {
    let is_cbor_array = matches!(message.payload.first(), Some(0x80..=0x9f));
    let pack = if is_cbor_array {
        cbor::decode(message.payload)
    } else {
        json::decode(message.payload, &Wanted::All)
    };
    let Value::List(records) = pack? else { return Err(NOT_SENML) };
    let (mut base, mut count, mut found) = (Base::default(), ValueCount::default(), Vec::new());
    for record in records {
        let Value::Map(members) = record else { return Err(NOT_SENML) };
        let (mut name, mut unit, mut time, mut value, mut sum) = (Cow::Borrowed(""), None, 0.0, None, None);
        // CBOR has numbers for the labels.
        for (label, content) in members {
            match (&*label, content) {
                ("bn" | "-2", Value::Text(text)) => base.name = text,
                ("bu" | "-4", Value::Text(text)) => base.unit = Some(text),
                ("bt" | "-3", content) => base.time = number(&content)?,
                ("bv" | "-5", content) => base.value = Some(number(&content)?),
                ("bs" | "-6", content) => base.sum = Some(number(&content)?),
                ("bver" | "-1", content) if number(&content)? > VERSION => return Err(UNKNOWN_EXTENSION),
                ("n" | "0", Value::Text(text)) => name = text,
                ("u" | "1", Value::Text(text)) => unit = Some(text),
                ("t" | "6", content) => time = number(&content)?,
                ("v" | "2", content) => value = Some((content, true)),
                ("s" | "5", content) => sum = Some(content),
                ("vd", Value::Text(text)) => {
                    let bytes =
                        BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).map_err(|_| NOT_SENML)?;
                    value = Some((Value::Bytes(bytes.into()), false));
                }
                ("vs" | "3" | "vb" | "4" | "8", content) => value = Some((content, false)),
                (label, _) if label.ends_with('_') => return Err(UNKNOWN_EXTENSION),
                _ => {}
            }
        }
        if value.is_none() && sum.is_none() {
            continue;
        }
        // Each record copies the base name and unit.
        count.add(1 + (base.name.len() + base.unit.as_ref().map_or(0, |unit| unit.len())) / 64)?;
        let name = if base.name.is_empty() { name } else { [&*base.name, &name].concat().into() };
        if name.is_empty() {
            return Err(NOT_SENML);
        }
        let (seconds, unit) = (base.time + time, unit.or_else(|| base.unit.clone()));
        let origin = if seconds < LEAST_ABSOLUTE { message.position.0 } else { 0 };
        let time = (seconds != 0.0)
            .then(|| origin.saturating_add((seconds.clamp(-1e11, 1e11) * 1e6).round() as i64));
        // With a unit or a sum, its name may yet grow.
        if unit.is_none() && sum.is_none() && !wanted.has(&name) && base.value.is_none() {
            continue;
        }
        if let Some(sum) = sum {
            found.push((Metric::new(format!("{name}:sum").into(), plus(base.sum, sum)?, time), unit.clone()));
        }
        if let Some((value, is_number)) = value {
            found.push((Metric::new(name, plus(base.value.filter(|_| is_number), value)?, time), unit));
        }
    }
    if found.iter().any(|(_, unit)| *unit != found[0].1) {
        name_by_unit(&mut found);
    }
    Ok(found.into_iter().map(|(metric, _)| metric).filter(|metric| wanted.has(&metric.name)).collect())
}

/// A pack may use one name for humidity and longitude, and tell them apart by their units alone.
fn name_by_unit(found: &mut [(Metric, Option<Cow<str>>)]) {
    let mut by_name = HashMap::default();
    for (metric, unit) in found.iter().filter(|(_, unit)| unit.is_some()) {
        let (first, is_mixed) = by_name.entry(&*metric.name).or_insert((unit, false));
        *is_mixed |= *first != unit;
    }
    let mixed = foldhash::HashSet::from_iter(
        by_name.into_iter().filter(|(_, units)| units.1).map(|(name, _)| name.to_owned()),
    );
    for (metric, unit) in found {
        if let Some(unit) = unit.as_ref().filter(|_| mixed.contains(&*metric.name)) {
            metric.name = format!("{}:{unit}", metric.name).into();
        }
    }
}
