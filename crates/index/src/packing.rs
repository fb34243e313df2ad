//! Numbers, texts and headers as bytes. Each `put` appends, and its `take` reads from the front.

use std::borrow::Cow;

use model::error::{Error, Result, error};
use pco::standalone::{simple_compress, simple_decompress};
use pco::{ChunkConfig, DeltaSpec, ModeSpec};
use serde::{Deserialize, Serialize};

const PCO_LEVEL: usize = 4;
const POWERS_OF_TEN: [f64; 10] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9];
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
    /// Each is near the one before, and they may share a factor, as milliseconds do.
    Rising,
    Near,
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
        Trend::Near => {
            config().with_delta_spec(DeltaSpec::TryConsecutive(1)).with_mode_spec(ModeSpec::Classic)
        }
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

/// The numbers that devices send mostly have few decimals. As integers they pack tighter, and unpack sooner.
fn as_decimals(floats: &[f64]) -> Option<(u8, Vec<i64>)> {
    let scaled = |float: f64, decimals: u8| {
        let scale = POWERS_OF_TEN[usize::from(decimals)];
        let whole = (float * scale + 0.5f64.copysign(float)) as i64;
        (whole.unsigned_abs() < 1 << 53 && (whole as f64 / scale).to_bits() == float.to_bits())
            .then_some(whole)
    };
    let enough = |fewest: u8, float: &f64| {
        (fewest..POWERS_OF_TEN.len() as u8).find(|decimals| scaled(*float, *decimals).is_some())
    };
    let decimals = floats.iter().try_fold(0, enough)?;
    Some((decimals, floats.iter().map(|float| scaled(*float, decimals)).collect::<Option<_>>()?))
}

/// Whether the steps between them take fewer bits than they do themselves.
fn wander(integers: &[i64]) -> bool {
    let bits = |one: i64, other: i64| u64::BITS - one.abs_diff(other).leading_zeros();
    let sampled = (1..integers.len()).step_by(7);
    let gain = sampled.map(|place| {
        i64::from(bits(integers[place], integers[place / 2]))
            - i64::from(bits(integers[place], integers[place - 1]))
    });
    gain.sum::<i64>() > (integers.len() / 14) as i64
}

pub fn put_floats(out: &mut Vec<u8>, floats: &[f64]) -> Result<()> {
    let decimals = as_decimals(floats);
    put(out, &decimals.as_ref().map(|(decimals, _)| decimals))?;
    match decimals {
        Some((_, integers)) => {
            put_integers(out, &integers, if wander(&integers) { Trend::Near } else { Trend::None })
        }
        None => put_bytes(out, &simple_compress(floats, &config()).map_err(unpackable)?),
    }
}

pub fn take_floats(bytes: &mut &[u8], count: usize) -> Result<Vec<f64>> {
    let Some(decimals) = take::<Option<u8>>(bytes)? else {
        return simple_decompress(take(bytes)?).map_err(damaged);
    };
    let scale = POWERS_OF_TEN[usize::from(decimals)];
    Ok(take_integers(bytes)?.into_vec(count).into_iter().map(|whole| whole as f64 / scale).collect())
}

fn config() -> ChunkConfig {
    ChunkConfig::default().with_compression_level(PCO_LEVEL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_come_back_bit_for_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        let odd = [-0.0, 1e300, 5e-324, 0.1 + 0.2, 9_007_199_254_740_992.0, -123_456_789.123_456_79, 4e15];
        for _ in 0..2000 {
            let scale = POWERS_OF_TEN[random.usize(..10)];
            let mut floats: Vec<_> =
                (0..random.usize(1..40)).map(|_| random.i32(..) as f64 / scale).collect();
            floats.extend(random.choice(odd).filter(|_| random.bool()));
            let mut packed = Vec::new();
            put_floats(&mut packed, &floats).unwrap();
            let unpacked = take_floats(&mut &packed[..], floats.len()).unwrap();
            assert!(
                unpacked.iter().map(|float| float.to_bits()).eq(floats.iter().map(|float| float.to_bits()))
            );
        }
    }
}
