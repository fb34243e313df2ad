//! SQL functions that decode a whole payload.

use std::sync::Arc;

use decode::{Decoders, DecodersByStash, Encoded, Wanted};
use foldhash::HashMap;
use libduckdb_sys as ffi;
use model::error::{Result, bail, error};
use parking_lot::Mutex;
use process::fork::PerProcess;

use super::functions::{BLOB, TEXT, TIME, register_scalar};
use super::vector::{bytes, is_valid, set_null, set_string};
use super::{Connection, run_callback};

const INTEGER: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT;

static LENT: PerProcess<Mutex<HashMap<i64, Arc<Lent>>>> = PerProcess::new(Mutex::default);

/// No decoder reads this. A null would be passed over by aggregates, which would then pick another message.
const UNDECODABLE: &[u8] = b"\xff";

struct Lent {
    by_stash: DecodersByStash,
    /// Whether a user has set any, so that even text may mean something else.
    are_set: bool,
}

fn lent(key: Option<&i64>) -> Result<Arc<Lent>> {
    key.and_then(|key| LENT.lock().get(key).cloned())
        .ok_or_else(|| error!(QueryError, "this function is internal"))
}

/// While it lives, `mqttstash_decoded(payload, stash, topic, content_type, time, seq, key)` uses these decoders.
///
/// That function gives a payload with the same values that needs no decoder to be set.
/// `mqttstash_decoded_alone(payload, key)` gives the payload, and fails if its message might choose another decoder.
pub struct DecodersLoan {
    pub key: i64,
}

impl DecodersLoan {
    pub fn new(by_stash: DecodersByStash, are_set: bool) -> Self {
        let key = (uuid::Uuid::new_v4().as_u64_pair().1 >> 1) as i64;
        LENT.lock().insert(key, Arc::new(Lent { by_stash, are_set }));
        Self { key }
    }
}

impl Drop for DecodersLoan {
    fn drop(&mut self) {
        LENT.lock().remove(&self.key);
    }
}

pub fn register(connection: &Connection) -> Result<()> {
    register_scalar(connection, "mqtt_json", &[BLOB], TEXT, as_json, |_| {})?;
    register_scalar(connection, "mqttstash_decoded_alone", &[BLOB, INTEGER], BLOB, decoded_alone, |_| {})?;
    register_scalar(connection, "mqttstash_not_json", &[TEXT], TEXT, not_json, |_| {})?;
    let parameters = [BLOB, TEXT, TEXT, TEXT, TIME, INTEGER, INTEGER];
    // SAFETY: the function is still being defined. Without this, a null content type would make it null.
    register_scalar(connection, "mqttstash_decoded", &parameters, BLOB, decoded, |function| unsafe {
        ffi::duckdb_scalar_function_set_special_handling(function);
    })
}

/// Each row of one argument, or `None` where that is null.
///
/// # Safety
/// `chunk` is a running call's flat input, and the cells of this column are `T`s.
unsafe fn argument<'a, T: 'a>(chunk: ffi::duckdb_data_chunk, column: u64) -> impl Fn(usize) -> Option<&'a T> {
    // SAFETY: the caller vouches for the column, and asks only for rows of the chunk.
    unsafe {
        let vector = ffi::duckdb_data_chunk_get_vector(chunk, column);
        let (cells, mask) =
            (ffi::duckdb_vector_get_data(vector).cast::<T>(), ffi::duckdb_vector_get_validity(vector));
        move |row| (mask.is_null() || is_valid(mask, row)).then(|| &*cells.add(row))
    }
}

unsafe extern "C" fn as_json(
    info: ffi::duckdb_function_info,
    chunk: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: `register` gives this a blob and a text result.
    unsafe {
        run_callback(info, ffi::duckdb_scalar_function_set_error, || {
            let (payloads, decoders) = (argument(chunk, 0), Decoders::default());
            for row in 0..ffi::duckdb_data_chunk_get_size(chunk) as usize {
                let message =
                    payloads(row).map(|payload| Encoded { payload: bytes(payload), ..Encoded::default() });
                match message.and_then(|message| decoders.decode(&message, &Wanted::All).ok()) {
                    Some(value) if !value.is_null() => set_string(output, row, value.json().as_bytes()),
                    _ => set_null(output, row),
                }
            }
            Ok(())
        });
    }
}

unsafe extern "C" fn decoded(
    info: ffi::duckdb_function_info,
    chunk: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: `register` gives this these types. DuckDB's text is UTF-8.
    unsafe {
        run_callback(info, ffi::duckdb_scalar_function_set_error, || {
            let [payloads, stashes, topics, content_types] =
                [0, 1, 2, 3].map(|column| argument(chunk, column));
            let [times, seqs, keys] = [4, 5, 6].map(|column| argument::<i64>(chunk, column));
            let text = |cell: Option<_>| cell.map(|cell| str::from_utf8_unchecked(bytes(cell)));
            let rows = ffi::duckdb_data_chunk_get_size(chunk) as usize;
            if rows == 0 {
                return Ok(());
            }
            let lent = lent(keys(0))?;
            for row in 0..rows {
                let Some(payload) = payloads(row) else {
                    set_null(output, row);
                    continue;
                };
                let message = Encoded {
                    topic: text(topics(row)).unwrap_or_default(),
                    payload: bytes(payload),
                    content_type: text(content_types(row)),
                    position: (times(row).copied().unwrap_or(0), seqs(row).copied().unwrap_or(0)),
                };
                match lent.by_stash.of(text(stashes(row))) {
                    decoders if decoders.is_default(&message) => set_string(output, row, message.payload),
                    decoders => match decoders.decode(&message, &Wanted::All) {
                        Ok(value) => set_string(output, row, value.json().as_bytes()),
                        Err(_) => set_string(output, row, UNDECODABLE),
                    },
                }
            }
            Ok(())
        });
    }
}

unsafe extern "C" fn decoded_alone(
    info: ffi::duckdb_function_info,
    chunk: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: `register` gives this a blob, an integer and a blob result.
    unsafe {
        run_callback(info, ffi::duckdb_scalar_function_set_error, || {
            let (payloads, keys) = (argument(chunk, 0), argument::<i64>(chunk, 1));
            let rows = ffi::duckdb_data_chunk_get_size(chunk) as usize;
            let (are_set, decoders) = (rows > 0 && lent(keys(0))?.are_set, Decoders::default());
            for row in 0..rows {
                let Some(payload) = payloads(row).map(|payload| bytes(payload)) else {
                    set_null(output, row);
                    continue;
                };
                // A content type or a Sparkplug topic chooses only binary formats.
                let is_plain = match str::from_utf8(payload) {
                    Ok(text) => !text.contains(|letter: char| letter < ' ' && !letter.is_whitespace()),
                    Err(_) => {
                        decoders.decode(&Encoded { payload, ..Encoded::default() }, &Wanted::All).is_ok()
                    }
                };
                if are_set || !is_plain {
                    bail!(
                        QueryError,
                        "to decode a payload, it must be called payload, and the columns stash, topic, content_type, \
                         time and seq must be at hand: select them in the subquery too, or decode there, as in \
                         mqtt_json(payload) AS decoded"
                    );
                }
                set_string(output, row, payload);
            }
            Ok(())
        });
    }
}

/// Fails for any row. DuckDB's own `error` has side effects, so an expression with it could not be named in another.
unsafe extern "C" fn not_json(
    info: ffi::duckdb_function_info,
    chunk: ffi::duckdb_data_chunk,
    _: ffi::duckdb_vector,
) {
    // SAFETY: `register` gives this a text.
    unsafe {
        run_callback(info, ffi::duckdb_scalar_function_set_error, || {
            if ffi::duckdb_data_chunk_get_size(chunk) == 0 {
                return Ok(());
            }
            let kind = String::from_utf8_lossy(argument(chunk, 0)(0).map_or(&[], |kind| bytes(kind)));
            bail!(
                QueryError,
                "a {kind} cannot be read as JSON; put mqtt_json(payload)::JSON into it in place of payload"
            )
        });
    }
}
