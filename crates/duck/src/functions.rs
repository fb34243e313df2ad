//! SQL functions that treat text and binary payloads alike. DuckDB's own throw on invalid UTF-8.

use std::cell::RefCell;
use std::rc::Rc;

use decode::{Decoders, Encoded, Fields, Value, Wanted};
use libduckdb_sys as ffi;
use memchr::memmem::Finder;
use regex::bytes::Regex;

use super::vector::{bytes, is_valid, set_null, set_string};
use super::{Connection, Owned, c_string, run_callback};
use model::clock;
use model::error::{Result, bail};
use model::topic::{self, FilterSet};

pub const BLOB: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_BLOB;
pub const TEXT: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_VARCHAR;
const BOOLEAN: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN;
pub const TIME: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_TIMESTAMP_TZ;
const DOUBLE: ffi::DUCKDB_TYPE = ffi::DUCKDB_TYPE_DUCKDB_TYPE_DOUBLE;

/// # Safety
/// The call has the parameter types and the result type that `FUNCTIONS` lists for this body.
type Body = unsafe fn(&Invocation) -> Result<()>;

/// The name, the two parameter types, the result type and the body. The second argument is mostly constant.
const FUNCTIONS: &[(&str, [ffi::DUCKDB_TYPE; 2], ffi::DUCKDB_TYPE, Body)] = &[
    ("mqtt_topic_matches", [TEXT, TEXT], BOOLEAN, topic_matches),
    ("mqtt_topic_matches_any", [TEXT, BLOB], BOOLEAN, topic_matches_any),
    ("mqtt_contains", [BLOB, BLOB], BOOLEAN, contains),
    ("mqtt_regex", [BLOB, TEXT], BOOLEAN, regex),
    ("mqtt_number", [BLOB, TEXT], DOUBLE, number),
    ("mqtt_value", [BLOB, TEXT], TEXT, value),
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

/// `customise` may set further options on the function before it is registered.
pub fn register_scalar(
    connection: &Connection,
    name: &str,
    parameters: &[ffi::DUCKDB_TYPE],
    returns: ffi::DUCKDB_TYPE,
    callback: Callback,
    customise: impl FnOnce(ffi::duckdb_scalar_function),
) -> Result<()> {
    // SAFETY: DuckDB copies the definition.
    unsafe {
        let function = ffi::duckdb_create_scalar_function();
        let function = Owned::non_null(function, ffi::duckdb_destroy_scalar_function, "create a function")?;
        ffi::duckdb_scalar_function_set_name(function.raw, c_string(name)?.as_ptr());
        for parameter in parameters {
            ffi::duckdb_scalar_function_add_parameter(function.raw, plain_type(*parameter)?.raw);
        }
        ffi::duckdb_scalar_function_set_return_type(function.raw, plain_type(returns)?.raw);
        ffi::duckdb_scalar_function_set_function(function.raw, Some(callback));
        customise(function.raw);
        if ffi::duckdb_register_scalar_function(connection.handle.raw, function.raw) != ffi::DuckDBSuccess {
            bail!(StoreError, "DuckDB refused the function {name}");
        }
    }
    Ok(())
}

pub fn plain_type(kind: ffi::DUCKDB_TYPE) -> Result<Owned<ffi::duckdb_logical_type>> {
    // SAFETY: DuckDB answers an unknown kind with an invalid type.
    let raw = unsafe { ffi::duckdb_create_logical_type(kind) };
    Owned::non_null(raw, ffi::duckdb_destroy_logical_type, "create a type")
}

unsafe extern "C" fn invoke(
    info: ffi::duckdb_function_info,
    input: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: the extra info is the `Body` that `register` put there, with the types it expects.
    unsafe {
        let body: Body = std::mem::transmute(ffi::duckdb_scalar_function_get_extra_info(info));
        run_callback(info, ffi::duckdb_scalar_function_set_error, || body(&Invocation { input, output }));
    }
}

/// One chunk of rows. DuckDB has flattened its vectors.
struct Invocation {
    input: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
}

impl Invocation {
    /// Calls `each` for every row that has no null. If it returns `false`, the row's result is null.
    /// `prepare` runs on the second argument whenever that changes.
    ///
    /// # Safety
    /// The first column holds `Cell`s, and the second holds text or blobs.
    unsafe fn rows<Cell, Prepared>(
        &self,
        prepare: impl Fn(&[u8]) -> Result<Prepared>,
        mut each: impl FnMut(usize, &Cell, &Prepared) -> bool,
    ) -> Result<()> {
        // SAFETY: the vectors are flat, have the types that the caller vouches for, and hold `rows` rows.
        unsafe {
            let rows = ffi::duckdb_data_chunk_get_size(self.input) as usize;
            let vectors = [0, 1].map(|column| ffi::duckdb_data_chunk_get_vector(self.input, column));
            let masks = vectors.map(|vector| ffi::duckdb_vector_get_validity(vector));
            let values = ffi::duckdb_vector_get_data(vectors[0]).cast::<Cell>();
            let arguments = ffi::duckdb_vector_get_data(vectors[1]).cast::<ffi::duckdb_string_t>();
            let mut last: Option<([u64; 2], Prepared)> = None;
            for row in 0..rows {
                let mut valid = masks.iter().all(|mask| mask.is_null() || is_valid(*mask, row));
                if valid {
                    let cell = arguments.add(row).cast::<[u64; 2]>().read_unaligned();
                    if last.as_ref().is_none_or(|(known, _)| *known != cell) {
                        last = Some((cell, prepare(bytes(&*arguments.add(row)))?));
                    }
                    valid = last.as_ref().is_some_and(|(_, prepared)| each(row, &*values.add(row), prepared));
                }
                if !valid {
                    set_null(self.output, row);
                }
            }
        }
        Ok(())
    }

    /// Writes the result of `apply` for each row, or null for `None`.
    ///
    /// # Safety
    /// Both columns hold text or blobs, and the output holds `Out`s.
    unsafe fn map<Prepared, Out>(
        &self,
        prepare: impl Fn(&[u8]) -> Result<Prepared>,
        apply: impl Fn(&[u8], &Prepared) -> Option<Out>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the types, and the output has room for every input row.
        unsafe {
            let out = ffi::duckdb_vector_get_data(self.output).cast::<Out>();
            self.rows(prepare, |row, value, prepared| {
                apply(bytes(value), prepared).map(|result| out.add(row).write(result)).is_some()
            })
        }
    }
}

unsafe fn topic_matches(call: &Invocation) -> Result<()> {
    let prepare =
        |filter: &[u8]| topic::check_filter(&String::from_utf8_lossy(filter)).map(|()| filter.to_vec());
    // SAFETY: `FUNCTIONS` registers this with two texts and a boolean result.
    unsafe { call.map(prepare, |name, filter| Some(topic::matches(filter, name))) }
}

/// The second argument is topic filters with a NUL between each two.
unsafe fn topic_matches_any(call: &Invocation) -> Result<()> {
    // Cached, because making the set takes longer than matching a chunk.
    thread_local!(static LAST: RefCell<Option<(Vec<u8>, Rc<FilterSet>)>> = const { RefCell::new(None) });
    let prepare = |joined: &[u8]| {
        LAST.with_borrow_mut(|last| {
            last.take_if(|(known, _)| known != joined);
            let make = || (joined.to_vec(), Rc::new(FilterSet::new(joined.split(|byte| *byte == 0))));
            Ok(last.get_or_insert_with(make).1.clone())
        })
    };
    // SAFETY: `FUNCTIONS` registers this with a text, a blob and a boolean result.
    unsafe { call.map(prepare, |name, filters| Some(filters.matches(name))) }
}

unsafe fn contains(call: &Invocation) -> Result<()> {
    let prepare = |needle: &[u8]| Ok(Finder::new(needle).into_owned());
    // SAFETY: `FUNCTIONS` registers this with two blobs and a boolean result.
    unsafe { call.map(prepare, |value, finder| Some(finder.find(value).is_some())) }
}

unsafe fn regex(call: &Invocation) -> Result<()> {
    // Cached, because compiling takes longer than matching a chunk, and a regex gets faster with use.
    thread_local!(static COMPILED: RefCell<Vec<Rc<Regex>>> = const { RefCell::new(Vec::new()) });
    let prepare = |pattern: &[u8]| {
        COMPILED.with_borrow_mut(|compiled| {
            if let Some(known) = compiled.iter().find(|regex| regex.as_str().as_bytes() == pattern) {
                return Ok(known.clone());
            }
            let regex = Rc::new(model::pattern::compile(&String::from_utf8_lossy(pattern), false)?);
            compiled.truncate(63);
            compiled.insert(0, regex.clone());
            Ok(regex)
        })
    };
    // SAFETY: `FUNCTIONS` registers this with a blob, a text and a boolean result.
    unsafe { call.map(prepare, |value, regex| Some(regex.is_match(value))) }
}

/// A field of a payload that needs no decoder to be set.
struct FieldReader {
    name: String,
    wanted: Wanted,
    decoders: Decoders,
}

impl FieldReader {
    /// The empty name is that of a bare value.
    fn new(name: &[u8]) -> Result<Self> {
        let name = String::from_utf8_lossy(if name.is_empty() { b"value" } else { name }).into_owned();
        Ok(Self { wanted: Wanted::fields([name.as_str()]), name, decoders: Decoders::default() })
    }

    fn read<T>(&self, payload: &[u8], convert: impl FnOnce(&Value) -> Option<T>) -> Option<T> {
        let root = self.decoders.decode(&Encoded { payload, ..Encoded::default() }, &self.wanted).ok()?;
        convert(Fields::of(&root).get(&self.name).filter(|value| !value.is_null())?)
    }
}

unsafe fn number(call: &Invocation) -> Result<()> {
    // SAFETY: `FUNCTIONS` registers this with a blob, a text and a double result.
    unsafe { call.map(FieldReader::new, |payload, field| field.read(payload, |value| value.number())) }
}

unsafe fn value(call: &Invocation) -> Result<()> {
    // SAFETY: `FUNCTIONS` registers this with a blob, a text and a text result.
    unsafe {
        call.rows(FieldReader::new, |row, payload, field| {
            let text = field.read(bytes(payload), |value| Some(value.text().into_owned()));
            text.map(|text| set_string(call.output, row, text.as_bytes())).is_some()
        })
    }
}

unsafe fn time_text(call: &Invocation) -> Result<()> {
    let prepare = |name: &[u8]| clock::zone(Some(&String::from_utf8_lossy(name)));
    // SAFETY: `FUNCTIONS` registers this with a timestamp, a text and a blob result. DuckDB copies the text.
    unsafe {
        call.rows(prepare, |row, time: &i64, zone| {
            set_string(call.output, row, &clock::dotted(*time, zone));
            true
        })
    }
}
