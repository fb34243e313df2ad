//! SQL functions that treat text and binary payloads alike. DuckDB's own throw on invalid UTF-8.

use std::cell::RefCell;

use libduckdb_sys as ffi;
use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::vector::{bytes, is_valid};
use super::{Connection, Owned, c_string, guarded};
use crate::error::{Result, bail};
use crate::{clock, topic};

const BLOB: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_BLOB;
const TEXT: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR;
const FLAG: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN;
const TIME: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ;
const REAL: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE;

type Body = unsafe fn(&Call) -> Result<()>;

/// Name, the types of a value and of a mostly constant argument, and the result's type.
const FUNCTIONS: &[(&str, [ffi::DUCKDB_TYPE; 2], ffi::DUCKDB_TYPE, Body)] = &[
    ("mqtt_topic_matches", [TEXT, TEXT], FLAG, topic_matches),
    ("mqtt_contains", [BLOB, BLOB], FLAG, contains),
    ("mqtt_regex", [BLOB, TEXT], FLAG, regex),
    ("mqtt_number", [BLOB, TEXT], REAL, number),
    ("mqtt_time_text", [TIME, TEXT], BLOB, time_text),
];

type Callback = unsafe extern "C" fn(ffi::duckdb_function_info, ffi::duckdb_data_chunk, ffi::duckdb_vector);

pub fn register(connection: &Connection) -> Result<()> {
    FUNCTIONS.iter().try_for_each(|(name, parameters, returns, body)| {
        // SAFETY: `body` is a static function, which `invoke` calls with these types.
        register_scalar(connection, name, parameters, *returns, invoke, |function| unsafe {
            ffi::duckdb_scalar_function_set_extra_info(function, *body as *mut _, None);
        })
    })
}

/// `finish` adds what is particular to the function.
pub fn register_scalar(
    connection: &Connection,
    name: &str,
    parameters: &[ffi::DUCKDB_TYPE],
    returns: ffi::DUCKDB_TYPE,
    callback: Callback,
    finish: impl FnOnce(ffi::duckdb_scalar_function),
) -> Result<()> {
    // SAFETY: DuckDB copies the definition.
    unsafe {
        let function = Owned::new(ffi::duckdb_create_scalar_function(), ffi::duckdb_destroy_scalar_function);
        ffi::duckdb_scalar_function_set_name(function.raw, c_string(name)?.as_ptr());
        for parameter in parameters {
            ffi::duckdb_scalar_function_add_parameter(function.raw, plain_type(*parameter).raw);
        }
        ffi::duckdb_scalar_function_set_return_type(function.raw, plain_type(returns).raw);
        ffi::duckdb_scalar_function_set_function(function.raw, Some(callback));
        finish(function.raw);
        if ffi::duckdb_register_scalar_function(connection.handle.raw, function.raw) != ffi::DuckDBSuccess {
            bail!(StoreError, "DuckDB refused the function {name}");
        }
    }
    Ok(())
}

pub fn plain_type(kind: ffi::DUCKDB_TYPE) -> Owned<ffi::duckdb_logical_type> {
    // SAFETY: DuckDB answers an unknown kind with an invalid type.
    Owned::new(unsafe { ffi::duckdb_create_logical_type(kind) }, ffi::duckdb_destroy_logical_type)
}

unsafe extern "C" fn invoke(
    info: ffi::duckdb_function_info,
    input: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: the extra info is the `Body` that `register` put there, with the types it expects.
    unsafe {
        let body: Body = std::mem::transmute(ffi::duckdb_scalar_function_get_extra_info(info));
        guarded(info, ffi::duckdb_scalar_function_set_error, || body(&Call { input, output }));
    }
}

/// One chunk of rows. DuckDB has flattened its vectors.
struct Call {
    input: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
}

impl Call {
    /// Calls `each` per row without nulls, preparing the argument anew only when it changes. `false` makes a null.
    unsafe fn rows<Value, Prepared>(
        &self,
        prepare: impl Fn(&[u8]) -> Result<Prepared>,
        mut each: impl FnMut(usize, &Value, &Prepared) -> bool,
    ) -> Result<()> {
        unsafe {
            let rows = ffi::duckdb_data_chunk_get_size(self.input) as usize;
            let vectors = [0, 1].map(|column| ffi::duckdb_data_chunk_get_vector(self.input, column));
            let masks = vectors.map(|vector| ffi::duckdb_vector_get_validity(vector));
            let values = ffi::duckdb_vector_get_data(vectors[0]).cast::<Value>();
            let arguments = ffi::duckdb_vector_get_data(vectors[1]).cast::<ffi::duckdb_string_t>();
            let mut last: Option<([u64; 2], Prepared)> = None;
            for row in 0..rows {
                let mut valid = masks.iter().all(|mask| mask.is_null() || is_valid(*mask, row));
                if valid {
                    let identity = arguments.add(row).cast::<[u64; 2]>().read_unaligned();
                    if last.as_ref().is_none_or(|(known, _)| *known != identity) {
                        last = Some((identity, prepare(bytes(&*arguments.add(row)))?));
                    }
                    valid = last.as_ref().is_some_and(|(_, prepared)| each(row, &*values.add(row), prepared));
                }
                if !valid {
                    ffi::duckdb_vector_ensure_validity_writable(self.output);
                    *ffi::duckdb_vector_get_validity(self.output).add(row / 64) &= !(1 << (row % 64));
                }
            }
        }
        Ok(())
    }

    unsafe fn map<Prepared, Out>(
        &self,
        prepare: impl Fn(&[u8]) -> Result<Prepared>,
        apply: impl Fn(&[u8], &Prepared) -> Option<Out>,
    ) -> Result<()> {
        unsafe {
            let out = ffi::duckdb_vector_get_data(self.output).cast::<Out>();
            self.rows(prepare, |row, value, prepared| {
                apply(bytes(value), prepared).map(|result| out.add(row).write(result)).is_some()
            })
        }
    }
}

unsafe fn topic_matches(call: &Call) -> Result<()> {
    let prepare =
        |filter: &[u8]| topic::check_filter(&String::from_utf8_lossy(filter)).map(|()| filter.to_vec());
    unsafe { call.map(prepare, |name, filter| Some(topic::matches(filter, name))) }
}

unsafe fn contains(call: &Call) -> Result<()> {
    let prepare = |needle: &[u8]| Ok(Finder::new(needle).into_owned());
    unsafe { call.map(prepare, |value, finder| Some(finder.find(value).is_some())) }
}

unsafe fn regex(call: &Call) -> Result<()> {
    // Compiling takes longer than matching a chunk, and a regex warms up as it is used.
    thread_local!(static COMPILED: RefCell<Vec<std::rc::Rc<Regex>>> = const { RefCell::new(Vec::new()) });
    let prepare = |pattern: &[u8]| {
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.iter().find(|regex| regex.as_str().as_bytes() == pattern) {
                return Ok(known.clone());
            }
            let regex = std::rc::Rc::new(crate::select::compile_regex(&String::from_utf8_lossy(pattern))?);
            compiled.truncate(63);
            compiled.insert(0, regex.clone());
            Ok(regex)
        })
    };
    unsafe { call.map(prepare, |value, regex| Some(regex.is_match(value))) }
}

/// The payload as a number, or with a path such as `a.b` that field of its JSON.
unsafe fn number(call: &Call) -> Result<()> {
    let prepare = |path: &[u8]| {
        let mut escaped = String::new();
        for character in String::from_utf8_lossy(path).chars() {
            // Only the dot is syntax for us.
            escaped.extend((character.is_ascii_punctuation() && !"._".contains(character)).then_some('\\'));
            escaped.push(character);
        }
        Ok(escaped)
    };
    let parse = |text: &str| match text.trim().trim_matches('"') {
        "true" => Some(1.0),
        "false" => Some(0.0),
        text => text.parse::<f64>().ok().filter(|number| number.is_finite()),
    };
    unsafe {
        call.map(prepare, |payload, path| {
            let text = std::str::from_utf8(payload).ok()?;
            if path.is_empty() { parse(text) } else { parse(gjson::get(text, path).json()) }
        })
    }
}

unsafe fn time_text(call: &Call) -> Result<()> {
    let prepare = |name: &[u8]| clock::zone(Some(&String::from_utf8_lossy(name)));
    unsafe {
        call.rows(prepare, |row, time: &i64, zone| {
            let text = clock::dotted(*time, zone);
            ffi::duckdb_vector_assign_string_element_len(
                call.output,
                row as _,
                text.as_ptr().cast(),
                text.len() as _,
            );
            true
        })
    }
}
