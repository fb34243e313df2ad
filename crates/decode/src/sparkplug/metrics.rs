//! A Sparkplug payload's metrics as values.

use std::borrow::Cow;

use super::Topic;
use super::births::{Births, Declarations};
use super::wire::{self, Content, DataSet, Payload};
use crate::limits::{Decoded, Undecodable, ValueCount};
use crate::packed::signed;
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
    pub value: Value<'a>,
    /// The metric's own timestamp, or else the payload's, in microseconds.
    pub time: Option<i64>,
    pub is_historical: bool,
}

pub fn metrics<'a>(message: &Encoded, births: &'a Births, wanted: &Wanted) -> Decoded<Vec<Metric<'a>>> {
    let payload = Payload::read(message.payload)?;
    let [node, device] =
        Topic::parse(message.topic).map_or([None, None], |topic| births.current(&topic, message.position));
    let declared = [device, node].map(|birth| birth.map(|birth| &*birth.declarations));
    convert_all(payload.metrics, declared, payload.timestamp, wanted, 0, &mut ValueCount::default())
}

/// Where a metric has several values, its current one counts, and else its last.
pub fn as_map(mut metrics: Vec<Metric<'_>>) -> Value<'_> {
    metrics.sort_by_key(|metric| !metric.is_historical);
    Value::map(metrics.into_iter().map(|metric| (metric.name, metric.value)).collect())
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
    sent_at: Option<u64>,
    wanted: &Wanted,
    depth: usize,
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
        count.add_at_depth(depth)?;
        let datatype =
            Some(metric.datatype).filter(|given| *given != 0).or(declaration.map(|known| known.datatype));
        let value = match metric.content.filter(|_| !metric.is_null) {
            // A definition describes a type, and holds no readings.
            Some(Content::Template(template)) if template.is_definition => continue,
            Some(Content::Template(template)) => {
                let members = [declaration.and_then(|known| known.members.as_deref()), None];
                as_map(convert_all(template.metrics, members, None, &Wanted::All, depth + 1, count)?)
            }
            content => convert(content, datatype.unwrap_or(0), count)?,
        };
        // Some devices send 0 for a clock that they do not have.
        let millis = [metric.timestamp, sent_at].into_iter().flatten().find(|millis| *millis != 0);
        let time = millis.and_then(|millis| {
            if let Value::Time(time) = integer(millis, DATE_TIME) { Some(time) } else { None }
        });
        converted.push(Metric { name, value, time, is_historical: metric.is_historical });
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
        None | Some(Content::Template(_)) => Value::Null,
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
