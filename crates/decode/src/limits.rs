//! What one payload may cost, and why one does not decode. `docs/values.md` states these limits.

use std::borrow::Cow;
use std::io::Read;

/// Deeper JSON stays text. The other formats do not decode.
pub const MOST_NESTING: usize = 64;
const MOST_VALUES: usize = 4_000_000;
const MOST_UNPACKED_BYTES: u64 = 64 << 20;
/// Their libraries build the whole tree before its values can be counted.
const MOST_BINARY_BYTES: usize = 16 << 20;

/// Completes "the payload is …".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Undecodable(pub &'static str);

pub type Decoded<T> = Result<T, Undecodable>;

pub const TOO_DEEP: Undecodable = Undecodable("nested more than 64 deep");
pub const TOO_MANY_VALUES: Undecodable = Undecodable("made of more than 4,000,000 values");

/// How many values one payload has yielded.
#[derive(Default)]
pub struct ValueCount(usize);

impl ValueCount {
    pub fn add(&mut self, count: usize) -> Decoded<()> {
        self.0 = self.0.saturating_add(count);
        if self.0 > MOST_VALUES { Err(TOO_MANY_VALUES) } else { Ok(()) }
    }

    pub fn add_at_depth(&mut self, depth: usize) -> Decoded<()> {
        if depth > MOST_NESTING { Err(TOO_DEEP) } else { self.add(1) }
    }
}

pub fn check_binary_size(payload: &[u8]) -> Decoded<()> {
    if payload.len() > MOST_BINARY_BYTES {
        Err(Undecodable("binary, and larger than 16 MiB"))
    } else {
        Ok(())
    }
}

pub fn is_gzip(payload: &[u8]) -> bool {
    payload.starts_with(&[0x1f, 0x8b, 0x08])
}

pub fn without_gzip(payload: &[u8]) -> Decoded<Cow<'_, [u8]>> {
    Ok(if is_gzip(payload) {
        inflate(flate2::bufread::MultiGzDecoder::new(payload))?.into()
    } else {
        payload.into()
    })
}

pub fn inflate(compressed: impl Read) -> Decoded<Vec<u8>> {
    let mut unpacked = Vec::new();
    match compressed.take(MOST_UNPACKED_BYTES + 1).read_to_end(&mut unpacked) {
        Ok(size) if size as u64 > MOST_UNPACKED_BYTES => Err(Undecodable("larger than 64 MiB when unpacked")),
        Ok(_) => Ok(unpacked),
        Err(_) => Err(Undecodable("compressed, and damaged")),
    }
}
