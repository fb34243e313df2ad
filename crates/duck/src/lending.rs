//! Arrow rows that a connection's SQL reads as a table, through the table function `mqttstash_rows`.
//!
//! Appending goes this way too, as DuckDB's own appender copies every row once more and is set up anew for each commit.

use std::ffi::c_void;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Schema, SchemaRef};
use columns::Table;
use foldhash::HashMap;
use libduckdb_sys as ffi;
use model::error::{Error, Result, bail, error};
use parking_lot::Mutex;
use process::fork::PerProcess;

use super::functions::plain_type;
use super::{Connection, Owned, c_string, run_callback, vector};

/// DuckDB's vector size.
pub const CHUNK_ROWS: usize = 2048;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
/// Several of DuckDB's threads may each read one of these.
pub type Runs = Box<dyn Iterator<Item = Batches> + Send>;

pub trait Rows: Send + Sync {
    fn schema(&self) -> SchemaRef;

    /// The batches have just these `columns`, in this order. `portion` is as given to `Connection::lent_rows`.
    fn scan(&self, portion: i64, columns: Vec<usize>) -> Result<Runs>;

    /// With more than one, the rows come in no order.
    fn threads(&self) -> usize {
        1
    }
}

impl Rows for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn scan(&self, _: i64, columns: Vec<usize>) -> Result<Runs> {
        let batches = self.batches.clone().into_iter().map(move |batch| Ok(batch.project(&columns)?));
        Ok(Box::new(std::iter::once(Box::new(batches) as Batches)))
    }
}

/// By their connection's key. Keys are random, so that a user's SQL cannot reach a loan.
static LOANS: PerProcess<Mutex<HashMap<i64, Arc<Loan>>>> = PerProcess::new(Mutex::default);

struct Loan {
    rows: Arc<dyn Rows>,
    /// DuckDB would pass on only its text.
    failure: Mutex<Option<Error>>,
}

impl Loan {
    fn find(key: i64) -> Result<Arc<Self>> {
        LOANS.lock().get(&key).cloned().ok_or_else(|| error!(QueryError, "mqttstash_rows is internal"))
    }

    fn noting<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| _ = self.failure.lock().get_or_insert_with(|| error.clone()))
    }
}

impl Connection {
    /// The SQL for what `lend` has lent.
    pub fn lent_rows(&self, portion: i64) -> String {
        format!("mqttstash_rows({}, {portion})", self.key)
    }

    pub fn lend<T>(&self, rows: Arc<dyn Rows>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let loan = Arc::new(Loan { rows, failure: Mutex::default() });
        LOANS.lock().insert(self.key, loan.clone());
        let outcome = work();
        LOANS.lock().remove(&self.key);
        outcome.map_err(|error| loan.failure.lock().take().unwrap_or(error))
    }

    /// Appends within the open transaction.
    pub fn append(&self, table: &str, rows: &RecordBatch) -> Result<()> {
        let insert = format!("INSERT INTO {table} FROM {}", self.lent_rows(0));
        self.lend(Arc::new(Table::of(rows.clone())), || self.repeat(&insert))
    }
}

/// A prepared statement outlives the loan that it was bound with.
struct Bound {
    key: i64,
    portion: i64,
    schema: SchemaRef,
}

/// What DuckDB's threads share of one scan.
struct Scan {
    loan: Arc<Loan>,
    runs: Mutex<Runs>,
    columns: Vec<usize>,
    /// The place of each in DuckDB's chunk.
    places: Vec<u64>,
}

/// DuckDB's vectors point into `batch` until the thread asks for its next chunk.
#[derive(Default)]
struct ThreadScan {
    run: Option<Batches>,
    batch: Option<RecordBatch>,
    taken: usize,
}

impl ThreadScan {
    fn next(&mut self, scan: &Scan) -> Result<Option<&RecordBatch>> {
        while self.batch.as_ref().is_none_or(|batch| self.taken == batch.num_rows()) {
            (self.batch, self.taken) = (self.run.as_mut().and_then(Iterator::next).transpose()?, 0);
            if self.batch.is_none() {
                self.run = scan.runs.lock().next();
                if self.run.is_none() {
                    break;
                }
            }
        }
        Ok(self.batch.as_ref())
    }
}

fn types(schema: &Schema) -> impl Iterator<Item = &DataType> {
    schema.fields().iter().map(|field| field.data_type())
}

pub fn register(connection: &Connection) -> Result<()> {
    let number = plain_type(ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT)?;
    // SAFETY: DuckDB copies the definition.
    unsafe {
        let function = ffi::duckdb_create_table_function();
        let function = Owned::non_null(function, ffi::duckdb_destroy_table_function, "create a function")?;
        ffi::duckdb_table_function_set_name(function.raw, c"mqttstash_rows".as_ptr());
        ffi::duckdb_table_function_add_parameter(function.raw, number.raw);
        ffi::duckdb_table_function_add_parameter(function.raw, number.raw);
        ffi::duckdb_table_function_supports_projection_pushdown(function.raw, true);
        ffi::duckdb_table_function_set_bind(function.raw, Some(bind));
        ffi::duckdb_table_function_set_init(function.raw, Some(begin));
        ffi::duckdb_table_function_set_local_init(function.raw, Some(begin_thread));
        ffi::duckdb_table_function_set_function(function.raw, Some(fill));
        if ffi::duckdb_register_table_function(connection.handle.raw, function.raw) != ffi::DuckDBSuccess {
            bail!(StoreError, "DuckDB refused the function mqttstash_rows");
        }
    }
    Ok(())
}

/// Gives DuckDB a value, and the function with which it releases that once.
fn hand_over<T>(value: T) -> (*mut c_void, ffi::duckdb_delete_callback_t) {
    unsafe extern "C" fn release<T>(value: *mut c_void) {
        // SAFETY: this is the box that `hand_over` made.
        drop(unsafe { Box::from_raw(value.cast::<T>()) });
    }
    (Box::into_raw(Box::new(value)).cast(), Some(release::<T>))
}

unsafe extern "C" fn bind(info: ffi::duckdb_bind_info) {
    // SAFETY: the function has two parameters, and DuckDB copies names and types.
    unsafe {
        run_callback(info, ffi::duckdb_bind_set_error, || {
            let [key, portion] = [0, 1].map(|index| {
                let value =
                    Owned::new(ffi::duckdb_bind_get_parameter(info, index), ffi::duckdb_destroy_value);
                if ffi::duckdb_is_null_value(value.raw) { 0 } else { ffi::duckdb_get_int64(value.raw) }
            });
            let schema = Loan::find(key)?.rows.schema();
            for field in schema.fields() {
                let (name, kind) = (c_string(field.name())?, vector::logical_type(field.data_type())?);
                ffi::duckdb_bind_add_result_column(info, name.as_ptr(), kind.raw);
            }
            let (bound, release) = hand_over(Bound { key, portion, schema });
            ffi::duckdb_bind_set_bind_data(info, bound, release);
            Ok(())
        });
    }
}

unsafe extern "C" fn begin(info: ffi::duckdb_init_info) {
    // SAFETY: the bind data is what `bind` set.
    unsafe {
        run_callback(info, ffi::duckdb_init_set_error, || {
            let Bound { key, portion, schema } = &*ffi::duckdb_init_get_bind_data(info).cast::<Bound>();
            let loan = Loan::find(*key)?;
            if !types(&loan.rows.schema()).eq(types(schema)) {
                bail!(InternalError, "the lent rows do not have the statement's columns");
            }
            let asked = (0..ffi::duckdb_init_get_column_count(info))
                .map(|place| (place, ffi::duckdb_init_get_column_index(info, place) as usize));
            // To count rows, DuckDB may ask for a column that does not exist.
            let (places, columns): (_, Vec<_>) =
                asked.filter(|(_, column)| *column < schema.fields().len()).unzip();
            let runs = Mutex::new(loan.noting(loan.rows.scan(*portion, columns.clone()))?);
            ffi::duckdb_init_set_max_threads(info, loan.rows.threads() as _);
            let (scan, release) = hand_over(Scan { loan, runs, columns, places });
            ffi::duckdb_init_set_init_data(info, scan, release);
            Ok(())
        });
    }
}

unsafe extern "C" fn begin_thread(info: ffi::duckdb_init_info) {
    let (thread, release) = hand_over(ThreadScan::default());
    // SAFETY: `info` is the argument of this callback.
    unsafe { ffi::duckdb_init_set_init_data(info, thread, release) }
}

unsafe extern "C" fn fill(info: ffi::duckdb_function_info, chunk: ffi::duckdb_data_chunk) {
    // SAFETY: the data are what the two `begin`s set, and the second is this thread's alone. The types are checked.
    unsafe {
        run_callback(info, ffi::duckdb_function_set_error, || {
            let Bound { schema, .. } = &*ffi::duckdb_function_get_bind_data(info).cast::<Bound>();
            let scan = &*ffi::duckdb_function_get_init_data(info).cast::<Scan>();
            let thread = &mut *ffi::duckdb_function_get_local_init_data(info).cast::<ThreadScan>();
            let Some(batch) = scan.loan.noting(thread.next(scan))?.cloned() else { return Ok(()) };
            let rows = thread.taken..batch.num_rows().min(thread.taken + CHUNK_ROWS);
            if batch.num_columns() != scan.places.len() {
                bail!(InternalError, "the lent rows do not have the columns that were asked for");
            }
            for ((place, column), wanted) in scan.places.iter().zip(batch.columns()).zip(&scan.columns) {
                if !column.data_type().equals_datatype(schema.field(*wanted).data_type()) {
                    bail!(InternalError, "the lent column {} has another type", schema.field(*wanted).name());
                }
                vector::fill(ffi::duckdb_data_chunk_get_vector(chunk, *place), column, rows.clone())?;
            }
            ffi::duckdb_data_chunk_set_size(chunk, rows.len() as _);
            thread.taken = rows.end;
            Ok(())
        });
    }
}
