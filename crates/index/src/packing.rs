//! Numbers, texts and headers as bytes. Each `put` appends, and its `take` reads from the front.

use std::borrow::Cow;

use model::error::{Error, Result, error};
use pco::standalone::{simple_compress, simple_decompress};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use serde::{Deserialize, Serialize};

const PCO_LEVEL: usize = 4;
const ZSTD_LEVEL: i32 = 1;
/// Fewer bytes are not worth unpacking.
const FEWEST_COMPRESSED: usize = 1024;

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(StoreError, "the index is damaged: {cause}")
}

fn unpackable(cause: impl std::fmt::Display) -> Error {
    error!(InternalError, "cannot pack the index: {cause}")
}

pub fn put(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    postcard::to_io(value, out).map(drop).map_err(unpackable)
}

#[inline]
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let value;
    (value, *bytes) = postcard::take_from_bytes(bytes).map_err(damaged)?;
    Ok(value)
}

/// `take` gives them back as a `&[u8]`.
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    put(out, &bytes.len())?;
    out.extend_from_slice(bytes);
    Ok(())
}

pub fn put_compressed(out: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
    put(out, &bytes.len())?;
    match bytes.len() {
        ..FEWEST_COMPRESSED => put_bytes(out, bytes),
        _ => put_bytes(out, &zstd::bulk::compress(bytes, ZSTD_LEVEL).map_err(unpackable)?),
    }
}

pub fn take_compressed<'a>(bytes: &mut &'a [u8]) -> Result<Cow<'a, [u8]>> {
    Ok(match take::<(usize, &[u8])>(bytes)? {
        (..FEWEST_COMPRESSED, plain) => plain.into(),
        (length, compressed) => zstd::bulk::decompress(compressed, length).map_err(damaged)?.into(),
    })
}

/// Most lists of integers are constant or count up, and are then not written out.
pub enum Integers {
    Steps { first: i64, step: i64 },
    Listed(Vec<i64>),
}

impl Integers {
    #[inline]
    pub fn at(&self, place: usize) -> i64 {
        match self {
            Self::Steps { first, step } => first + step * place as i64,
            Self::Listed(all) => all[place],
        }
    }

    pub fn into_vec(self, count: usize) -> Vec<i64> {
        match self {
            Self::Listed(all) => all,
            steps => (0..count).map(|place| steps.at(place)).collect(),
        }
    }
}

/// How a list of integers mostly goes.
#[derive(Clone, Copy)]
pub enum Trend {
    Rising,
    None,
}

pub fn put_integers(out: &mut Vec<u8>, integers: &[i64], trend: Trend) -> Result<()> {
    let first = integers.first().copied().unwrap_or(0);
    let step = integers.get(1).map_or(0, |second| second - first);
    let has_steps = integers.windows(2).all(|pair| pair[1] - pair[0] == step);
    put(out, &has_steps.then_some((first, step)))?;
    if has_steps {
        return Ok(());
    }
    let config = match trend {
        Trend::Rising => config().with_delta_spec(DeltaSpec::TryConsecutive(1)),
        Trend::None => config().with_delta_spec(DeltaSpec::NoOp).with_mode_spec(ModeSpec::Classic),
    };
    put_bytes(out, &simple_compress(integers, &config).map_err(unpackable)?)
}

pub fn take_integers(bytes: &mut &[u8]) -> Result<Integers> {
    Ok(match take(bytes)? {
        Some((first, step)) => Integers::Steps { first, step },
        None => Integers::Listed(simple_decompress(take(bytes)?).map_err(damaged)?),
    })
}

pub fn put_floats(out: &mut Vec<u8>, floats: &[f64]) -> Result<()> {
    let only = floats.first().filter(|first| floats.iter().all(|float| float.to_bits() == first.to_bits()));
    put(out, &only)?;
    match only {
        Some(_) => Ok(()),
        None => put_bytes(out, &simple_compress(floats, &config()).map_err(unpackable)?),
    }
}

pub fn take_floats(bytes: &mut &[u8], count: usize) -> Result<Vec<f64>> {
    match take(bytes)? {
        Some(only) => Ok(vec![only; count]),
        None => simple_decompress(take(bytes)?).map_err(damaged),
    }
}

fn config() -> ChunkConfig {
    ChunkConfig::default().with_compression_level(PCO_LEVEL)
}
