//! CBOR (RFC 8949).

use std::borrow::Cow;

use jiff::tz::TimeZone;
use minicbor::Decoder;
use minicbor::data::{IanaTag, Type};

use super::packed::signed;
use crate::Value;
use crate::limits::{Decoded, Undecodable, ValueCount};

const NOT_CBOR: Undecodable = Undecodable("not CBOR");

impl From<minicbor::decode::Error> for Undecodable {
    fn from(_: minicbor::decode::Error) -> Self {
        NOT_CBOR
    }
}

pub fn decode(payload: &[u8]) -> Decoded<Value<'_>> {
    let mut input = Decoder::new(payload);
    let value = item(&mut input, 0, &mut ValueCount::default())?;
    if input.position() == payload.len() { Ok(value) } else { Err(NOT_CBOR) }
}

/// Reads `length` entries, or without one up to the break.
fn entries<'a, T>(
    input: &mut Decoder<'a>,
    length: Option<u64>,
    mut entry: impl FnMut(&mut Decoder<'a>) -> Decoded<T>,
) -> Decoded<Vec<T>> {
    let mut entries = Vec::new();
    while Some(entries.len() as u64) != length {
        if length.is_none() && input.datatype()? == Type::Break {
            input.set_position(input.position() + 1);
            break;
        }
        entries.push(entry(input)?);
    }
    Ok(entries)
}

fn item<'a>(input: &mut Decoder<'a>, depth: usize, count: &mut ValueCount) -> Decoded<Value<'a>> {
    count.add_at_depth(depth)?;
    let mut inner = |input: &mut Decoder<'a>| item(input, depth + 1, count);
    Ok(match input.datatype()? {
        Type::Null | Type::Undefined => input.skip().map(|()| Value::Null)?,
        Type::Bool => Value::Bool(input.bool()?),
        Type::Simple => Value::Integer(input.simple()?.into()),
        Type::F16 => Value::float(input.f16()?.into()),
        Type::F32 => Value::single(input.f32()?),
        Type::F64 => Value::float(input.f64()?),
        Type::String => Value::Text(input.str()?.into()),
        Type::StringIndef => Value::Text(input.str_iter()?.collect::<Result<String, _>>()?.into()),
        Type::Bytes => Value::Bytes(input.bytes()?.into()),
        Type::BytesIndef => Value::Bytes(input.bytes_iter()?.collect::<Result<Vec<_>, _>>()?.concat().into()),
        Type::Array | Type::ArrayIndef => {
            let length = input.array()?;
            Value::List(entries(input, length, inner)?)
        }
        Type::Map | Type::MapIndef => {
            let length = input.map()?;
            Value::map(entries(input, length, |input| Ok((key(inner(input)?)?, inner(input)?)))?)
        }
        Type::Tag => {
            let (tag, content) = (input.tag()?, inner(input)?);
            match (u64::from(tag), &content) {
                (tag @ (64..=75 | 77..=82 | 84..=86), Value::Bytes(bytes)) => typed_array(tag, bytes, count)?,
                _ => tagged(IanaTag::try_from(tag).ok(), &content).unwrap_or(content),
            }
        }
        _ => Value::Integer(input.int()?.into()),
    })
}

/// RFC 8746. The tag's bits say: float, signed, little-endian, and in the last two the width.
fn typed_array(tag: u64, bytes: &[u8], count: &mut ValueCount) -> Decoded<Value<'static>> {
    let [is_float, is_signed, is_little] = [16, 8, 4].map(|bit| tag & bit != 0);
    let width = 1 << ((tag & 3) + u64::from(is_float));
    count.add(bytes.len() / width)?;
    let element = |bytes: &[u8]| {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = if is_little { bytes.iter().rev().fold(0, append) } else { bytes.iter().fold(0, append) };
        match (is_float, width) {
            (true, 2) => Value::float(half::f16::from_bits(bits as u16).into()),
            (true, 4) => Value::single(f32::from_bits(bits as u32)),
            (true, _) => Value::float(f64::from_bits(bits)),
            _ if is_signed => Value::Integer(signed(bits, width).into()),
            _ => Value::Integer(bits.into()),
        }
    };
    let is_whole = bytes.len().is_multiple_of(width);
    is_whole.then(|| Value::List(bytes.chunks(width).map(element).collect())).ok_or(NOT_CBOR)
}

/// As text, a key that nests others would double in size with each level.
pub fn key(value: Value<'_>) -> Decoded<Cow<'_, str>> {
    match value {
        Value::List(_) | Value::Map(_) => Err(Undecodable("a map whose keys are lists or maps")),
        scalar => Ok(scalar.into_key()),
    }
}

/// Times, large integers and decimals. Other tags leave their content as it is.
fn tagged(tag: Option<IanaTag>, content: &Value) -> Option<Value<'static>> {
    let unsigned = |bytes: &[u8]| {
        bytes.iter().try_fold(0i128, |sum, byte| Some(sum.checked_mul(256)? + i128::from(*byte)))
    };
    Some(match (tag?, content) {
        (IanaTag::DateTime, Value::Text(_)) => Value::Time(content.instant(&TimeZone::UTC, 0)?),
        (IanaTag::Timestamp, _) => Value::time((content.number()? * 1e6).round() as i128),
        (IanaTag::PosBignum, Value::Bytes(bytes)) => Value::Integer(unsigned(bytes)?),
        (IanaTag::NegBignum, Value::Bytes(bytes)) => Value::Integer(-1 - unsigned(bytes)?),
        (IanaTag::Decimal, Value::List(parts)) => match parts[..] {
            [Value::Integer(exponent), Value::Integer(digits)] => {
                Value::float(format!("{digits}e{exponent}").parse().ok()?)
            }
            _ => return None,
        },
        _ => return None,
    })
}
