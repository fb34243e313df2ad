//! Parameterised queries that yield Arrow batches.

use std::ptr::null_mut;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow_array::{ArrayRef, RecordBatch, StructArray};
use arrow_schema::{DataType, Schema, SchemaRef};
use libduckdb_sys as ffi;
use serde::{Deserialize, Serialize};

use super::{Connection, Owned, c_string, check_error_data, error_text, non_null};
use columns::{OnBatch, Table, gather};
use model::cancel::Cancel;
use model::error::{Kind, Result, bail};

const MAX_PREPARED: usize = 16;

pub(super) type Statement = Owned<ffi::duckdb_prepared_statement>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Param {
    Null,
    Flag(bool),
    Integer(i64),
    Real(#[serde(with = "bits")] f64),
    Text(String),
    Blob(Vec<u8>),
    Time(i64),
}

/// Serialises a float as its bits, because JSON has no NaN and may round.
mod bits {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u64(value.to_bits())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        u64::deserialize(deserializer).map(f64::from_bits)
    }
}

impl From<i64> for Param {
    fn from(value: i64) -> Self {
        Self::Integer(value)
    }
}

impl From<&str> for Param {
    fn from(value: &str) -> Self {
        Self::Text(value.to_owned())
    }
}

impl<T: Into<Param>> From<Option<T>> for Param {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// What a query does to the database's memory limit. DuckDB caches blocks up to that limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Memory {
    /// The query may sort or join many rows.
    Raise,
    Keep,
    /// The query is a page of a long stream, which must not fill the limit that earlier queries raised.
    Lower,
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub sql: String,
    pub params: Vec<Param>,
    /// Stop after the batch that brings the result to this many bytes.
    pub budget: Option<usize>,
    /// Set if the query yields only these message columns, in `seq` order, so `collect` may run it.
    pub messages: Option<SchemaRef>,
    /// Keeps the statement prepared, which halves the time of a small query. If it reads a table it must have
    /// parameters: without any, DuckDB 1 keeps a plan that rests on old statistics.
    pub recurring: bool,
    /// Set by `collect`.
    pub is_collected: bool,
}

impl Query {
    pub fn new(sql: impl Into<String>, params: impl Into<Vec<Param>>) -> Self {
        Self { sql: sql.into(), params: params.into(), ..Self::default() }
    }

    /// Adds a parameter and returns its placeholder.
    pub fn bind(&mut self, value: impl Into<Param>) -> String {
        self.params.push(value.into());
        format!("${}", self.params.len())
    }
}

/// Whether a budget of `bytes` has cut `table` short.
pub fn reaches(table: &Table, bytes: usize) -> bool {
    table.batches.iter().map(content_size).sum::<usize>() >= bytes
}

/// Counts content, not capacity, so that both ends of a socket agree on it.
pub fn content_size(batch: &RecordBatch) -> usize {
    fn content(column: &ArrayRef) -> usize {
        match column.data_type() {
            DataType::Utf8 => column.as_string::<i32>().values().len(),
            DataType::Binary => column.as_binary::<i32>().values().len(),
            DataType::List(_) => content(column.as_list::<i32>().values()),
            DataType::Struct(_) => column.as_struct().columns().iter().map(content).sum(),
            _ => 0,
        }
    }
    batch.columns().iter().map(content).sum::<usize>() + batch.num_rows() * batch.num_columns() * 4
}

struct Interrupt(ffi::duckdb_connection);

// SAFETY: `duckdb_interrupt` is meant to be called from another thread.
unsafe impl Send for Interrupt {}

impl Interrupt {
    fn fire(&self) {
        // SAFETY: `run` removes the hook that owns this before it returns, so the connection is open.
        unsafe { ffi::duckdb_interrupt(self.0) }
    }
}

impl Connection {
    /// Runs a statement of our own, which may write.
    pub fn execute(&self, sql: &str, params: impl Into<Vec<Param>>) -> Result<Table> {
        self.execute_until(&Query::new(sql, params), &Cancel::default())
    }

    pub fn execute_until(&self, query: &Query, cancel: &Cancel) -> Result<Table> {
        let run = |on_batch: OnBatch| {
            self.with_statement(query, |statement| self.run(statement, query, cancel, on_batch))
        };
        gather(run).map_err(|error| {
            if error.kind == Kind::QueryError { error.with_kind(Kind::StoreError) } else { error }
        })
    }

    /// Runs a statement of our own that recurs, and has neither parameters nor a result.
    pub fn repeat(&self, sql: &str) -> Result<()> {
        // SAFETY: the statement is prepared, and a zeroed result is a valid empty one.
        let run = |statement: &Statement| unsafe {
            let mut result = Owned::new(std::mem::zeroed(), ffi::duckdb_destroy_result);
            let state = ffi::duckdb_execute_prepared(statement.raw, &mut result.raw);
            check_result(state, &mut result.raw, &Cancel::default())
        };
        let query = Query { recurring: true, ..Query::new(sql, []) };
        self.with_statement(&query, run).map_err(|error| error.with_kind(Kind::StoreError))
    }

    /// Runs one query, and fails with a `QueryError`. Whether it only reads is for the caller to check.
    pub fn read(&self, query: &Query, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        self.with_statement(query, |statement| self.run(statement, query, cancel, on_batch))
    }

    /// Fails unless the statement's names and types make sense.
    pub fn check(&self, sql: &str) -> Result<()> {
        self.prepare(sql).map(drop)
    }

    fn with_statement(&self, query: &Query, work: impl FnOnce(&Statement) -> Result<()>) -> Result<()> {
        let kept = self.prepared.borrow_mut().extract_if(.., |(sql, _)| *sql == query.sql).next();
        let statement = kept.map_or_else(|| self.prepare(&query.sql), |(_, statement)| Ok(statement))?;
        bind(&statement, &query.params)?;
        work(&statement)?;
        if query.recurring {
            let mut prepared = self.prepared.borrow_mut();
            if prepared.len() == MAX_PREPARED {
                prepared.remove(0);
            }
            prepared.push((query.sql.clone(), statement));
        }
        Ok(())
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        let mut parsed = Owned::new(null_mut(), ffi::duckdb_destroy_extracted);
        let mut statement = Owned::new(null_mut(), ffi::duckdb_destroy_prepare);
        let (connection, sql) = (self.handle.raw, c_string(sql)?);
        // SAFETY: each handle is checked before use.
        unsafe {
            let count = ffi::duckdb_extract_statements(connection, sql.as_ptr(), &mut parsed.raw);
            let failure = ffi::duckdb_extract_statements_error(parsed.raw);
            if !failure.is_null() {
                bail!(QueryError, "{}", error_text(failure, "parse a statement"));
            } else if count != 1 {
                bail!(QueryError, "expected one SQL statement, found {count}");
            }
            let state =
                ffi::duckdb_prepare_extracted_statement(connection, parsed.raw, 0, &mut statement.raw);
            if state != ffi::DuckDBSuccess {
                let failure = ffi::duckdb_prepare_error(statement.raw);
                bail!(QueryError, "{}", error_text(failure, "prepare a statement"));
            }
        }
        Ok(statement)
    }

    fn run(&self, statement: &Statement, query: &Query, cancel: &Cancel, on_batch: OnBatch) -> Result<()> {
        let mut pending = Owned::new(null_mut(), ffi::duckdb_destroy_pending);
        // SAFETY: each handle is checked before use, a zeroed result is a valid empty one, and an exported
        // array owns its memory.
        unsafe {
            // A thread that waits for a stream spins, and `collect` has only one row to wait for.
            let start = if query.is_collected {
                ffi::duckdb_pending_prepared
            } else {
                ffi::duckdb_pending_prepared_streaming
            };
            if start(statement.raw, &mut pending.raw) != ffi::DuckDBSuccess {
                bail!(
                    QueryError,
                    "{}",
                    error_text(ffi::duckdb_pending_error(pending.raw), "start a statement")
                );
            }
            // Registered after the start, because starting a query clears an earlier interrupt.
            let interrupt = Interrupt(self.handle.raw);
            let _hook = cancel.on_cancel(move || interrupt.fire());
            let mut result = Owned::new(std::mem::zeroed(), ffi::duckdb_destroy_result);
            let state = ffi::duckdb_execute_pending(pending.raw, &mut result.raw);
            check_result(state, &mut result.raw, cancel)?;
            let options = ffi::duckdb_result_get_arrow_options(&mut result.raw);
            let options = Owned::non_null(options, ffi::duckdb_destroy_arrow_options, "describe a result")?;
            let schema = schema(&mut result.raw, options.raw)?;
            let mut wanted = on_batch(RecordBatch::new_empty(schema.clone()))?;
            let mut bytes = 0;
            while wanted && query.budget.is_none_or(|budget| bytes < budget) {
                let chunk = Owned::new(ffi::duckdb_fetch_chunk(result.raw), ffi::duckdb_destroy_data_chunk);
                if chunk.raw.is_null() {
                    // No chunk means the end, unless the result has an error.
                    return check_result(ffi::DuckDBSuccess, &mut result.raw, cancel);
                }
                let mut array = FFI_ArrowArray::empty();
                let failure =
                    ffi::duckdb_data_chunk_to_arrow(options.raw, chunk.raw, (&raw mut array).cast());
                check_error_data(failure, "convert rows to Arrow")?;
                let data = from_ffi_and_data_type(array, DataType::Struct(schema.fields().clone()))?;
                let batch = RecordBatch::try_new(schema.clone(), StructArray::from(data).into_parts().1)?;
                bytes += content_size(&batch);
                wanted = on_batch(batch)?;
            }
        }
        Ok(())
    }
}

fn bind(statement: &Statement, params: &[Param]) -> Result<()> {
    // SAFETY: the statement is prepared, and binding copies its value.
    unsafe {
        let (raw, wanted) = (statement.raw, ffi::duckdb_nparams(statement.raw) as usize);
        if wanted != params.len() {
            bail!(QueryError, "the query has {wanted} parameters, but {} were given", params.len());
        }
        for (at, param) in (1..).zip(params) {
            let state = match param {
                Param::Null => ffi::duckdb_bind_null(raw, at),
                Param::Flag(flag) => ffi::duckdb_bind_boolean(raw, at, *flag),
                Param::Integer(number) => ffi::duckdb_bind_int64(raw, at, *number),
                Param::Real(number) => ffi::duckdb_bind_double(raw, at, *number),
                Param::Text(text) => {
                    ffi::duckdb_bind_varchar_length(raw, at, text.as_ptr().cast(), text.len() as _)
                }
                Param::Blob(data) => ffi::duckdb_bind_blob(raw, at, data.as_ptr().cast(), data.len() as _),
                Param::Time(micros) => {
                    ffi::duckdb_bind_timestamp_tz(raw, at, ffi::duckdb_timestamp { micros: *micros })
                }
            };
            if state != ffi::DuckDBSuccess {
                bail!(QueryError, "cannot bind parameter {at}");
            }
        }
    }
    Ok(())
}

/// Fails if the return code or the result reports an error. Either can do so without the other.
///
/// # Safety
/// `result` points to a result that is zeroed or that DuckDB has filled.
unsafe fn check_result(
    state: ffi::duckdb_state,
    result: *mut ffi::duckdb_result,
    cancel: &Cancel,
) -> Result<()> {
    // SAFETY: DuckDB returns null or a C string that the result owns.
    unsafe {
        let failure = ffi::duckdb_result_error(result);
        if state != ffi::DuckDBSuccess || !failure.is_null() {
            cancel.check()?;
            bail!(QueryError, "{}", error_text(failure, "run a statement"));
        }
    }
    Ok(())
}

/// # Safety
/// `result` points to a successful result, and `options` are its Arrow options.
unsafe fn schema(result: *mut ffi::duckdb_result, options: ffi::duckdb_arrow_options) -> Result<SchemaRef> {
    const ACTION: &str = "describe a result";
    let mut exported = FFI_ArrowSchema::empty();
    // SAFETY: each column exists, and its type and name are not null and outlive the export.
    unsafe {
        let count = ffi::duckdb_column_count(result);
        let (mut types, mut names) = (Vec::new(), Vec::new());
        for column in 0..count {
            let kind = ffi::duckdb_column_logical_type(result, column);
            types.push(Owned::non_null(kind, ffi::duckdb_destroy_logical_type, ACTION)?);
            names.push(non_null(ffi::duckdb_column_name(result, column).cast_mut(), ACTION)?.cast_const());
        }
        let mut raw_types: Vec<_> = types.iter().map(|kind| kind.raw).collect();
        let out = (&raw mut exported).cast();
        let failure =
            ffi::duckdb_to_arrow_schema(options, raw_types.as_mut_ptr(), names.as_mut_ptr(), count, out);
        check_error_data(failure, ACTION)?;
    }
    Ok(Arc::new(Schema::try_from(&exported)?))
}
