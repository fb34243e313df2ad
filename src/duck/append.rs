//! The Arrow appender.

use std::ptr::{null, null_mut};

use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_array::{Array, RecordBatch, StructArray};
use libduckdb_sys as ffi;

use super::{Connection, Owned, c_string, check};
use crate::error::Result;

/// DuckDB's vector size.
pub const CHUNK_ROWS: usize = 2048;

unsafe fn destroy_appender(appender: *mut ffi::duckdb_appender) {
    unsafe { ffi::duckdb_appender_destroy(appender) };
}

impl Connection {
    /// Appends within the open transaction. DuckDB reads text and payloads in place.
    pub fn append(&self, table: &str, batch: &RecordBatch) -> Result<()> {
        let (connection, table) = (self.handle.raw, c_string(table)?);
        let mut schema = FFI_ArrowSchema::try_from(batch.schema_ref().as_ref())?;
        let mut types = Owned::new(null_mut(), ffi::duckdb_destroy_arrow_converted_schema);
        let mut appender = Owned::new(null_mut(), destroy_appender);
        // SAFETY: DuckDB takes over each exported array and releases it with its chunk.
        unsafe {
            let created = ffi::duckdb_appender_create(connection, null(), table.as_ptr(), &mut appender.raw);
            let outcome = |state| match state {
                ffi::DuckDBSuccess => Ok(()),
                _ => check(ffi::duckdb_appender_error_data(appender.raw)),
            };
            outcome(created)?;
            check(ffi::duckdb_schema_from_arrow(connection, (&raw mut schema).cast(), &mut types.raw))?;
            for start in (0..batch.num_rows()).step_by(CHUNK_ROWS) {
                let rows = StructArray::from(batch.slice(start, CHUNK_ROWS.min(batch.num_rows() - start)));
                let mut array = FFI_ArrowArray::new(&rows.to_data());
                let mut chunk = Owned::new(null_mut(), ffi::duckdb_destroy_data_chunk);
                let array = (&raw mut array).cast();
                check(ffi::duckdb_data_chunk_from_arrow(connection, array, types.raw, &mut chunk.raw))?;
                outcome(ffi::duckdb_append_data_chunk(appender.raw, chunk.raw))?;
            }
            outcome(ffi::duckdb_appender_close(appender.raw))
        }
    }
}
