//! Packed structs, in the syntax of Python's `struct`. Native sizes and alignment are those of 64-bit Linux.

use std::ops::Range;

use model::error::{Result, bail, error, quoted};

use crate::limits::{Decoded, Undecodable};
use crate::{Value, Wanted, json};

const LARGEST: usize = 64 << 20;

pub struct Layout {
    is_big_endian: bool,
    size: usize,
    /// Each field's name, format character and bytes.
    fields: Vec<(String, char, Range<usize>)>,
}

impl Layout {
    pub fn new(format: &str, names: &[String]) -> Result<Self> {
        let wrong = |why: String| error!(InvalidInput, "the struct format {} {why}", quoted(format));
        let order = format.chars().next().filter(|first| "@=<>!".contains(*first));
        let is_native = matches!(order, None | Some('@'));
        let (mut size, mut repeat, mut places, mut values) = (0usize, None::<usize>, Vec::new(), 0usize);
        for code in format.chars().skip(usize::from(order.is_some())).filter(|code| !code.is_whitespace()) {
            let width = match code {
                '0'..='9' => {
                    repeat =
                        Some((repeat.unwrap_or(0) * 10 + (code as usize - '0' as usize)).min(LARGEST + 1));
                    continue;
                }
                'x' | 'c' | 'b' | 'B' | '?' | 's' | 'p' => 1,
                'h' | 'H' | 'e' => 2,
                'l' | 'L' | 'n' | 'N' | 'P' if is_native => 8,
                'i' | 'I' | 'l' | 'L' | 'f' => 4,
                'q' | 'Q' | 'd' => 8,
                _ => return Err(wrong(format!("has the unknown character {}", quoted(&code.to_string())))),
            };
            let repeat = repeat.take().unwrap_or(1);
            let start = if is_native { size.next_multiple_of(width) } else { size };
            size = start + repeat * width;
            if size > LARGEST {
                return Err(wrong("is longer than 64 MiB".into()));
            }
            let (count, width) = match code {
                'x' => (0, width),
                's' | 'p' => (1, repeat),
                _ => (repeat, width),
            };
            values += count;
            let each = (0..count).map(|index| (code, start + index * width..start + (index + 1) * width));
            places.extend(each.take(names.len().saturating_sub(places.len())));
        }
        if repeat.is_some() {
            return Err(wrong("ends in a number".into()));
        } else if values != names.len() {
            return Err(wrong(format!("has {values} values, and {} names were given", names.len())));
        } else if names.iter().collect::<foldhash::HashSet<_>>().len() < names.len() {
            bail!(InvalidInput, "a struct's fields need different names");
        }
        let fields =
            names.iter().zip(places).map(|(name, (code, bytes))| (name.clone(), code, bytes)).collect();
        Ok(Self { is_big_endian: matches!(order, Some('>' | '!')), size, fields })
    }

    pub fn fits(&self, payload: &[u8]) -> bool {
        payload.len() == self.size
    }

    pub fn decode<'a>(&'a self, payload: &'a [u8], wanted: &Wanted) -> Decoded<Value<'a>> {
        if !self.fits(payload) {
            return Err(Undecodable("not of this struct's size"));
        }
        let fields = self.fields.iter().filter(|(name, ..)| wanted.has(name));
        Ok(Value::Map(
            fields
                .map(|(name, code, bytes)| (name.into(), self.value(*code, &payload[bytes.clone()])))
                .collect(),
        ))
    }

    fn value<'a>(&self, code: char, bytes: &'a [u8]) -> Value<'a> {
        let string = |bytes: &'a [u8]| match json::text(bytes) {
            Ok(text) => Value::Text(text.into()),
            Err(_) if bytes.iter().all(|byte| *byte == 0) => Value::Text("".into()),
            Err(_) => Value::Bytes(bytes.into()),
        };
        let push = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits =
            || if self.is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) };
        match code {
            's' | 'c' => string(bytes),
            'p' => string(
                bytes.split_first().map_or(bytes, |(length, rest)| &rest[..rest.len().min((*length).into())]),
            ),
            '?' => Value::Bool(bits() != 0),
            'e' => Value::float(half::f16::from_bits(bits() as u16).into()),
            'f' => Value::single(f32::from_bits(bits() as u32)),
            'd' => Value::float(f64::from_bits(bits())),
            'a'..='z' => Value::Integer(signed(bits(), bytes.len()).into()),
            _ => Value::Integer(bits().into()),
        }
    }
}

/// The low `bytes` of `bits` as two's complement.
pub fn signed(bits: u64, bytes: usize) -> i64 {
    let unused = 64 - 8 * bytes;
    (bits << unused) as i64 >> unused
}
