//! Appending Arrow rows: one prepared INSERT reads them from a table function.
//!
//! DuckDB's own appender copies every row once more, and is set up anew for each commit.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};
use libduckdb_sys as ffi;
use parking_lot::Mutex;

use super::{Connection, Owned, c_string, run_callback, vector};
use model::error::{Result, bail, error};

/// DuckDB's vector size.
pub const CHUNK_ROWS: usize = 2048;

/// The rows that a connection is appending, and how many of them DuckDB has taken.
pub(super) type RowsToAppend = Arc<Mutex<Option<(RecordBatch, usize)>>>;

/// Where a prepared INSERT finds its rows, and the columns that it expects.
type BindData = (RowsToAppend, SchemaRef);

// Set only during `append`, so that the table function fails in a user's SQL.
thread_local!(static APPENDING: RefCell<Option<BindData>> = const { RefCell::new(None) });

impl Connection {
    /// Appends within the open transaction.
    pub fn append(&self, table: &str, rows: &RecordBatch) -> Result<()> {
        *self.rows_to_append.lock() = Some((rows.clone(), 0));
        APPENDING.set(Some((self.rows_to_append.clone(), rows.schema())));
        let outcome = self.repeat(&format!("INSERT INTO {table} FROM mqttstash_appending()"));
        APPENDING.take();
        self.rows_to_append.lock().take();
        outcome
    }
}

fn types(schema: &Schema) -> impl Iterator<Item = &DataType> {
    schema.fields().iter().map(|field| field.data_type())
}

pub fn register(connection: &Connection) -> Result<()> {
    // SAFETY: DuckDB copies the definition.
    unsafe {
        let function = ffi::duckdb_create_table_function();
        let function = Owned::non_null(function, ffi::duckdb_destroy_table_function, "create a function")?;
        ffi::duckdb_table_function_set_name(function.raw, c"mqttstash_appending".as_ptr());
        ffi::duckdb_table_function_set_bind(function.raw, Some(bind));
        ffi::duckdb_table_function_set_init(function.raw, Some(init));
        ffi::duckdb_table_function_set_function(function.raw, Some(scan));
        if ffi::duckdb_register_table_function(connection.handle.raw, function.raw) != ffi::DuckDBSuccess {
            bail!(StoreError, "DuckDB refused the function mqttstash_appending");
        }
    }
    Ok(())
}

unsafe extern "C" fn bind(info: ffi::duckdb_bind_info) {
    unsafe extern "C" fn release(bind_data: *mut c_void) {
        // SAFETY: this is the box that `bind` made, and DuckDB releases it once.
        drop(unsafe { Box::from_raw(bind_data.cast::<BindData>()) });
    }
    // SAFETY: DuckDB copies names and types, and releases the bind data once.
    unsafe {
        run_callback(info, ffi::duckdb_bind_set_error, || {
            let bind_data = APPENDING.with_borrow(Clone::clone);
            let bind_data = bind_data.ok_or_else(|| error!(QueryError, "mqttstash_appending is internal"))?;
            for field in bind_data.1.fields() {
                let (name, kind) = (c_string(field.name())?, vector::logical_type(field.data_type())?);
                ffi::duckdb_bind_add_result_column(info, name.as_ptr(), kind.raw);
            }
            ffi::duckdb_bind_set_bind_data(info, Box::into_raw(Box::new(bind_data)).cast(), Some(release));
            Ok(())
        });
    }
}

/// Leaves DuckDB's default of one scanning thread, which keeps the rows in order.
unsafe extern "C" fn init(_: ffi::duckdb_init_info) {}

unsafe extern "C" fn scan(info: ffi::duckdb_function_info, chunk: ffi::duckdb_data_chunk) {
    // SAFETY: the chunk has the bound types, and `append` keeps the rows alive until the statement has ended.
    unsafe {
        run_callback(info, ffi::duckdb_function_set_error, || {
            let (to_append, schema) = &*ffi::duckdb_function_get_bind_data(info).cast::<BindData>();
            let mut to_append = to_append.lock();
            let Some((rows, taken)) =
                to_append.as_mut().filter(|(rows, _)| types(rows.schema_ref()).eq(types(schema)))
            else {
                bail!(InternalError, "the rows to append do not have the table's columns");
            };
            let range = *taken..rows.num_rows().min(*taken + CHUNK_ROWS);
            for (index, column) in (0..).zip(rows.columns()) {
                vector::fill(ffi::duckdb_data_chunk_get_vector(chunk, index), column, range.clone())?;
            }
            ffi::duckdb_data_chunk_set_size(chunk, range.len() as _);
            *taken = range.end;
            Ok(())
        });
    }
}
