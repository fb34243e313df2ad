//! MessagePack.

use std::borrow::Cow;

use rmpv::ValueRef;
use rmpv::decode::{Error, read_value_ref_with_max_depth};

use super::cbor;
use crate::Value;
use crate::limits::{Decoded, MOST_NESTING, TOO_DEEP, Undecodable, ValueCount, check_binary_size};

const NOT_MESSAGEPACK: Undecodable = Undecodable("not MessagePack");

pub fn decode(mut payload: &[u8]) -> Decoded<Value<'_>> {
    check_binary_size(payload)?;
    // rmpv counts each level twice, and a string as two more.
    match read_value_ref_with_max_depth(&mut payload, 2 * MOST_NESTING + 4) {
        Ok(value) if payload.is_empty() => convert(value, 0, &mut ValueCount::default()),
        Err(Error::DepthLimitExceeded) => Err(TOO_DEEP),
        _ => Err(NOT_MESSAGEPACK),
    }
}

fn convert<'a>(value: ValueRef<'a>, depth: usize, count: &mut ValueCount) -> Decoded<Value<'a>> {
    count.add_at_depth(depth)?;
    let mut inner = |value| convert(value, depth + 1, count);
    Ok(match value {
        ValueRef::Nil => Value::Null,
        ValueRef::Boolean(flag) => Value::Bool(flag),
        ValueRef::Integer(number) => number
            .as_i64()
            .map(i128::from)
            .or(number.as_u64().map(i128::from))
            .map_or(Value::Null, Value::Integer),
        ValueRef::F32(number) => Value::single(number),
        ValueRef::F64(number) => Value::float(number),
        ValueRef::String(text) => Value::Text(
            text.into_str()
                .map_or_else(|| String::from_utf8_lossy(text.as_bytes()).into_owned().into(), Cow::Borrowed),
        ),
        ValueRef::Ext(-1, bytes) => Value::time(timestamp(bytes).ok_or(NOT_MESSAGEPACK)?),
        ValueRef::Binary(bytes) | ValueRef::Ext(_, bytes) => Value::Bytes(bytes.into()),
        ValueRef::Array(items) => Value::List(items.into_iter().map(inner).collect::<Decoded<_>>()?),
        ValueRef::Map(members) => {
            let members =
                members.into_iter().map(|(key, value)| Ok((cbor::key(inner(key)?)?, inner(value)?)));
            Value::map(members.collect::<Decoded<_>>()?)
        }
    })
}

/// The timestamp extension in its three sizes, in microseconds.
fn timestamp(bytes: &[u8]) -> Option<i128> {
    let number = bytes.iter().take(12).fold(0, |number, byte| number << 8 | i128::from(*byte));
    let (seconds, nanos) = match bytes.len() {
        4 => (number, 0),
        8 => (number & ((1 << 34) - 1), number >> 34),
        12 => (i128::from(number as i64), number >> 64),
        _ => return None,
    };
    Some(seconds * 1_000_000 + nanos / 1000)
}
