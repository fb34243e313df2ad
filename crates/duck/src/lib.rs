//! A thin, safe layer over the C API of the DuckDB in the `duckdb` wheel. All of our DuckDB `unsafe` is here.

mod binding;
mod collect;
mod decoding;
mod functions;
mod lending;
mod query;
mod vector;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;

use libduckdb_sys as ffi;

pub use binding::bind;
pub use collect::sql_type;
pub use decoding::DecodersLoan;
pub use lending::{Batches, CHUNK_ROWS, Rows, Runs};
pub use query::{Memory, Param, Query, content_size, reaches};

use model::error::{Result, bail, error};

/// Stays open until its last connection is dropped.
pub struct Database(ffi::duckdb_database);

// SAFETY: DuckDB's database handle is thread-safe.
unsafe impl Send for Database {}
// SAFETY: DuckDB locks the database internally, so threads may connect at the same time.
unsafe impl Sync for Database {}

impl Database {
    /// Opens `path`, or a database in memory.
    pub fn open(path: Option<&str>, settings: &[(&str, &str)]) -> Result<Arc<Self>> {
        let always = [("autoinstall_known_extensions", "false"), ("autoload_known_extensions", "false")];
        let path = c_string(path.unwrap_or(":memory:"))?;
        let mut config = Owned::new(null_mut(), ffi::duckdb_destroy_config);
        let (mut database, mut failure) = (null_mut(), null_mut());
        // SAFETY: every pointer outlives its call, and the error text is copied before it is freed.
        unsafe {
            check_state(ffi::duckdb_create_config(&mut config.raw), "create a configuration")?;
            for (name, value) in always.iter().chain(settings) {
                let state =
                    ffi::duckdb_set_config(config.raw, c_string(name)?.as_ptr(), c_string(value)?.as_ptr());
                if state != ffi::DuckDBSuccess {
                    bail!(StoreError, "DuckDB refused the setting {name} = {value}");
                }
            }
            if ffi::duckdb_open_ext(path.as_ptr(), &mut database, config.raw, &mut failure)
                != ffi::DuckDBSuccess
            {
                let message = error_text(failure, "open the database");
                ffi::duckdb_free(failure.cast());
                bail!(StoreError, "{message}");
            }
        }
        let database = Arc::new(Self(database));
        let connection = database.connect()?;
        functions::register(&connection)?;
        decoding::register(&connection)?;
        lending::register(&connection)?;
        collect::register(&connection)?;
        connection.execute("SET GLOBAL TimeZone = 'UTC'", [])?;
        Ok(database)
    }

    pub fn connect(self: &Arc<Self>) -> Result<Connection> {
        let mut raw = Owned::new(null_mut(), ffi::duckdb_disconnect);
        // SAFETY: the database is open for as long as `self` lives.
        check_state(unsafe { ffi::duckdb_connect(self.0, &mut raw.raw) }, "open a connection")?;
        Ok(Connection {
            prepared: RefCell::default(),
            key: uuid::Uuid::new_v4().as_u64_pair().1 as i64 & i64::MAX,
            handle: raw,
            _database: self.clone(),
        })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // SAFETY: connections hold an `Arc`, so none is left.
        unsafe { ffi::duckdb_close(&mut self.0) }
    }
}

/// The fields are dropped in this order: statements before the connection, and the database last.
pub struct Connection {
    /// Recurring statements by their SQL, the most recent last.
    prepared: RefCell<Vec<(String, query::Statement)>>,
    /// Under which it lends rows.
    key: i64,
    handle: Owned<ffi::duckdb_connection>,
    _database: Arc<Database>,
}

// SAFETY: a connection may move between threads. It is not `Sync`, so only one thread uses it at a time.
unsafe impl Send for Connection {}

/// A DuckDB object together with the function that destroys it.
struct Owned<T> {
    raw: T,
    destroy: unsafe fn(*mut T),
}

impl<T> Owned<T> {
    fn new(raw: T, destroy: unsafe fn(*mut T)) -> Self {
        Self { raw, destroy }
    }
}

impl<T> Owned<*mut T> {
    /// For the result of a call that returns null when it fails.
    fn non_null(raw: *mut T, destroy: unsafe fn(*mut *mut T), action: &str) -> Result<Self> {
        Ok(Self::new(non_null(raw, action)?, destroy))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each destructor accepts a null or live handle, and runs once.
        unsafe { (self.destroy)(&mut self.raw) }
    }
}

/// Runs the body of a callback from DuckDB, and passes an error or a panic to `report`.
///
/// # Safety
/// `info` is the argument of the running callback, and `report` is the function that sets its error.
unsafe fn run_callback<Info>(
    info: Info,
    report: unsafe fn(Info, *const c_char),
    work: impl FnOnce() -> Result<()>,
) {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    if let Err(error) = outcome.unwrap_or_else(|_| Err(error!(InternalError, "a SQL function panicked"))) {
        let message = c_string(&error.message.replace('\0', "\\0")).unwrap_or_default();
        // SAFETY: the caller vouches for `info` and `report`, and DuckDB copies the message.
        unsafe { report(info, message.as_ptr()) }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidInput, "SQL text and paths cannot hold NUL"))
}

fn failed_to(action: &str) -> String {
    format!("DuckDB failed to {action}, and gave no reason")
}

/// For a call that has a return code and no error text.
fn check_state(state: ffi::duckdb_state, action: &str) -> Result<()> {
    if state != ffi::DuckDBSuccess {
        bail!(StoreError, "{}", failed_to(action));
    }
    Ok(())
}

/// For a call that returns null when it fails.
fn non_null<T>(raw: *mut T, action: &str) -> Result<*mut T> {
    if raw.is_null() {
        bail!(StoreError, "{}", failed_to(action));
    }
    Ok(raw)
}

/// The message for a call that has failed. DuckDB does not always set one.
///
/// # Safety
/// `raw` is null or a C string.
unsafe fn error_text(raw: *const c_char, action: &str) -> String {
    // SAFETY: `raw` is not null here, so it is a C string.
    let text = (!raw.is_null()).then(|| unsafe { CStr::from_ptr(raw) }.to_string_lossy());
    text.filter(|text| !text.is_empty()).map_or_else(|| failed_to(action), Into::into)
}

/// For a call that returns error data, which this destroys.
///
/// # Safety
/// `raw` is null or error data that the caller owns.
unsafe fn check_error_data(raw: ffi::duckdb_error_data, action: &str) -> Result<()> {
    let data = Owned::new(raw, ffi::duckdb_destroy_error_data);
    // SAFETY: the error data is not null, and lives until `data` is dropped. So does its message.
    unsafe {
        if !raw.is_null() && ffi::duckdb_error_data_has_error(data.raw) {
            bail!(StoreError, "{}", error_text(ffi::duckdb_error_data_message(data.raw), action));
        }
    }
    Ok(())
}
