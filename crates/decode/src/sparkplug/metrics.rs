//! A Sparkplug payload's metrics as values.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::Topic;
use super::births::{Births, Declarations};
use super::wire::{self, Content, DataSet, Payload};
use crate::formats::packed::signed;
use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::value::Member;
use crate::{Encoded, Value, Wanted};

// The specification's data types. Those that are not named here need no conversion.
const INT8: u32 = 1;
const INT64: u32 = 4;
const FLOAT: u32 = 9;
const DOUBLE: u32 = 10;
const DATE_TIME: u32 = 13;
/// The arrays of Int8 to Double follow in the order of those types.
const INT8_ARRAY: u32 = 22;
const BOOLEAN_ARRAY: u32 = 32;
const STRING_ARRAY: u32 = 33;
const DATE_TIME_ARRAY: u32 = 34;

const BROKEN_ARRAY: Undecodable = Undecodable("Sparkplug B with an array that is cut short");

#[derive(Clone)]
pub struct Metric<'a> {
    pub name: Cow<'a, str>,
    /// A template gives a metric for each of its members, as an object with only that member.
    pub value: Value<'a>,
    /// The metric's own timestamp, or else the payload's, in microseconds.
    pub time: Option<i64>,
    /// The payload's timestamp.
    pub sent_at: Option<i64>,
    pub is_historical: bool,
    /// Which line of the payload it is of, where the order of the metrics does not tell.
    pub record: Option<usize>,
}

pub fn metrics<'a>(message: &Encoded, births: &'a Births, wanted: &Wanted) -> Decoded<Vec<Metric<'a>>> {
    let payload = Payload::read(message.payload)?;
    let sent_at = micros(payload.timestamp);
    let topic = Topic::of_certificate(message.topic).or_else(|| Topic::parse(message.topic));
    let [node, device] =
        topic.map_or([None, None], |topic| births.declaring(&topic, message.position, sent_at));
    let declared = [device, node].map(|birth| birth.map(|birth| &*birth.declarations));
    let outer = Outer { time: sent_at, sent_at, is_historical: false, is_unknown: false, depth: 0 };
    convert_all(payload.metrics, declared, outer, wanted, &mut ValueCount::default())
}

/// Where a metric has several values, its current one counts, and else its last.
pub fn as_map(mut metrics: Vec<Metric<'_>>) -> Value<'_> {
    metrics.sort_by_key(|metric| !metric.is_historical);
    let has_templates = metrics.iter().any(|metric| matches!(metric.value, Value::Map(_)));
    let members = metrics.into_iter().map(|metric| (metric.name, metric.value)).collect();
    if has_templates { merged(members) } else { Value::map(members) }
}

/// As `Value::map`, but objects of one name become one.
fn merged(members: Vec<Member<'_>>) -> Value<'_> {
    let (mut places, mut unique) = (HashMap::default(), Vec::<Member>::new());
    for (name, value) in members {
        let place = *places.entry(name.clone()).or_insert(unique.len());
        match (unique.get_mut(place), value) {
            (Some((_, Value::Map(known))), Value::Map(more)) => known.extend(more),
            (Some((_, known)), value) => *known = value,
            (None, value) => unique.push((name, value)),
        }
    }
    let inner = |(name, value)| (name, if let Value::Map(members) = value { merged(members) } else { value });
    Value::Map(unique.into_iter().map(inner).collect())
}

impl<'a> Metric<'a> {
    /// For the other formats whose readings have times of their own.
    pub(crate) fn new(name: Cow<'a, str>, value: Value<'a>, time: Option<i64>) -> Self {
        Self { name, value, time, sent_at: None, is_historical: false, record: None }
    }

    /// A message's metrics by the moment that they were read at, each lot with the state of all metrics then.
    /// That is one lot, unless a metric has several values.
    pub fn by_moment(metrics: Vec<Self>) -> impl Iterator<Item = (Value<'a>, Vec<Self>)> {
        let (mut uses, mut last) = (HashMap::<_, usize>::default(), HashMap::<_, usize>::default());
        let mut lots = Vec::new();
        for (place, metric) in metrics.iter().enumerate() {
            let used = uses.entry((metric.path(), metric.time)).or_default();
            lots.push((metric.time, metric.record.unwrap_or(std::mem::replace(used, *used + 1))));
            let known = last.entry(metric.path()).or_insert(place);
            *known = if metric.is_historical && !metrics[*known].is_historical { *known } else { place };
        }
        let as_fallback = |place: &usize| Metric { is_historical: true, ..metrics[*place].clone() };
        let has_records = metrics.iter().any(|metric| metric.record.is_some());
        let has_repeats = has_records || last.len() < metrics.len();
        let others: Vec<_> = last.values().filter(|_| has_repeats && !has_records).map(as_fallback).collect();
        let mut by_lot = BTreeMap::<_, Vec<_>>::new();
        for (lot, metric) in lots.into_iter().zip(metrics) {
            by_lot.entry(has_repeats.then_some(lot)).or_default().push(metric);
        }
        by_lot.into_values().map(move |own| {
            let current = own.iter().map(|metric| Metric { is_historical: false, ..metric.clone() });
            (as_map(others.iter().cloned().chain(current).collect()), own)
        })
    }

    /// Tells a template's members apart, which all have its name.
    fn path(&self) -> Vec<&str> {
        let (mut path, mut value) = (vec![&*self.name], &self.value);
        while let Value::Map(members) = value
            && let [(name, inner)] = &members[..]
        {
            path.push(name);
            value = inner;
        }
        path
    }
}

/// Some devices send 0 for a clock that they do not have.
pub(super) fn micros(millis: Option<u64>) -> Option<i64> {
    if let Value::Time(time) = integer(millis.filter(|millis| *millis != 0)?, DATE_TIME) {
        Some(time)
    } else {
        None
    }
}

/// What a metric takes from the payload or the template around it.
#[derive(Clone, Copy)]
struct Outer {
    time: Option<i64>,
    sent_at: Option<i64>,
    is_historical: bool,
    is_unknown: bool,
    depth: usize,
}

pub fn looks_like_one(bytes: &[u8]) -> bool {
    Payload::read(bytes).is_ok_and(|payload| {
        payload.timestamp.is_some() && payload.metrics.iter().any(|metric| metric.content.is_some())
    })
}

fn text(bytes: &[u8]) -> Cow<'static, str> {
    String::from_utf8_lossy(bytes).into_owned().into()
}

fn convert_all<'a>(
    metrics: Vec<wire::Metric>,
    declared: [Option<&'a Declarations>; 2],
    outer: Outer,
    wanted: &Wanted,
    count: &mut ValueCount,
) -> Decoded<Vec<Metric<'a>>> {
    let mut converted = Vec::new();
    for metric in metrics {
        let declaration = declared.into_iter().flatten().find_map(|declared| declared.of(&metric));
        let name = match (declaration, metric.alias) {
            (Some(declaration), _) => Cow::Borrowed(declaration.name.as_str()),
            (None, Some(alias)) if metric.name.is_empty() => format!("alias.{alias}").into(),
            (None, _) => text(&metric.name),
        };
        if !wanted.has(&name) {
            continue;
        }
        count.add_at_depth(outer.depth)?;
        let datatype =
            Some(metric.datatype).filter(|given| *given != 0).or(declaration.map(|known| known.datatype));
        let own = Outer {
            time: micros(metric.timestamp).or(outer.time),
            is_historical: metric.is_historical || outer.is_historical,
            is_unknown: metric.is_unknown() || outer.is_unknown,
            depth: outer.depth + 1,
            ..outer
        };
        let value = match metric.content {
            // A definition describes a type, and holds no readings.
            Some(Content::Template(template)) if template.is_definition => continue,
            Some(Content::Template(template)) if !template.metrics.is_empty() && !metric.is_null => {
                let members = [declaration.and_then(|known| known.members.as_deref()), None];
                for member in convert_all(template.metrics, members, own, &Wanted::All, count)? {
                    // Each member copies the name.
                    count.add(1 + name.len() / 64)?;
                    let value = Value::Map(vec![(member.name, member.value)]);
                    converted.push(Metric { name: name.clone(), value, ..member });
                }
                continue;
            }
            _ if own.is_unknown => Value::Null,
            content => convert(content, datatype.unwrap_or(0), count)?,
        };
        let Outer { time, sent_at, is_historical, .. } = own;
        converted.push(Metric { name, value, time, sent_at, is_historical, record: None });
    }
    Ok(converted)
}

/// Encoders disagree on how far to extend a negative number's sign, so only the type's own bytes count.
fn integer(bits: u64, datatype: u32) -> Value<'static> {
    match datatype {
        INT8..=INT64 => Value::Integer(signed(bits, 1 << (datatype - INT8)).into()),
        DATE_TIME => Value::time(i128::from(bits as i64) * 1000),
        _ => Value::Integer(bits.into()),
    }
}

fn convert(content: Option<Content>, datatype: u32, count: &mut ValueCount) -> Decoded<Value<'static>> {
    Ok(match content {
        None => Value::Null,
        Some(Content::Template(_)) => Value::Map(Vec::new()),
        Some(Content::Int(bits)) if datatype == INT64 => Value::Integer((bits as i32).into()),
        Some(Content::Int(bits)) => integer(bits.into(), datatype),
        Some(Content::Long(bits)) => integer(bits, datatype),
        Some(Content::Float(number)) => Value::single(number),
        Some(Content::Double(number)) => Value::float(number),
        Some(Content::Boolean(flag)) => Value::Bool(flag),
        Some(Content::Text(bytes)) => Value::Text(text(&bytes)),
        Some(Content::Bytes(bytes)) if (INT8_ARRAY..=DATE_TIME_ARRAY).contains(&datatype) => {
            Value::List(array(&bytes, datatype, count)?)
        }
        Some(Content::Bytes(bytes)) => Value::Bytes(bytes.into()),
        Some(Content::DataSet(table)) => data_set(*table, count)?,
    })
}

/// A list with an object for each row.
fn data_set(table: DataSet, count: &mut ValueCount) -> Decoded<Value<'static>> {
    let mut rows = Vec::new();
    for row in table.rows {
        let mut members = Vec::new();
        for (index, (name, element)) in table.columns.iter().zip(row.elements).enumerate() {
            // Each row copies the names.
            count.add(1 + name.len() / 64)?;
            members.push((
                text(name),
                convert(element.into_content(), table.types.get(index).copied().unwrap_or(0), count)?,
            ));
        }
        count.add(1)?;
        rows.push(Value::map(members));
    }
    Ok(Value::List(rows))
}

/// Numbers are packed little-endian. Booleans are bits after their count, and each string ends in NUL.
fn array(bytes: &[u8], datatype: u32, count: &mut ValueCount) -> Decoded<Vec<Value<'static>>> {
    let element_type = match datatype {
        BOOLEAN_ARRAY => {
            let (length, bits) = bytes.split_first_chunk().ok_or(BROKEN_ARRAY)?;
            let length = u32::from_le_bytes(*length) as usize;
            count.add(length)?;
            let bit =
                |index: usize| bits.get(index / 8).map(|byte| Value::Bool(byte << (index % 8) & 0x80 != 0));
            return (0..length).map(bit).collect::<Option<_>>().ok_or(BROKEN_ARRAY);
        }
        STRING_ARRAY => {
            let strings = || bytes.split_inclusive(|byte| *byte == 0);
            count.add(strings().count())?;
            return Ok(strings()
                .map(|string| Value::Text(text(string.strip_suffix(&[0]).unwrap_or(string))))
                .collect());
        }
        DATE_TIME_ARRAY => DATE_TIME,
        _ => datatype - INT8_ARRAY + INT8,
    };
    let width = match element_type {
        FLOAT => 4,
        DOUBLE | DATE_TIME => 8,
        _ => 1 << ((element_type - INT8) % 4),
    };
    count.add(bytes.len() / width)?;
    let element = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        match element_type {
            FLOAT => Value::single(f32::from_bits(bits as u32)),
            DOUBLE => Value::float(f64::from_bits(bits)),
            _ => integer(bits, element_type),
        }
    };
    if bytes.len().is_multiple_of(width) {
        Ok(bytes.chunks(width).map(element).collect())
    } else {
        Err(BROKEN_ARRAY)
    }
}
