//! A thin, safe layer over the C API of the DuckDB in the `duckdb` wheel. All of our DuckDB `unsafe` is here.

mod append;
mod binding;
mod collect;
mod functions;
mod query;
mod vector;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;

use libduckdb_sys as ffi;

pub use append::CHUNK_ROWS;
pub use binding::bind;
pub use query::{Flow, Memory, Param, Query, gather};

use crate::error::{Result, bail, error};

/// Closes when the last of its connections has.
pub struct Database(ffi::duckdb_database);

// SAFETY: DuckDB's database handle is thread-safe.
unsafe impl Send for Database {}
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
            ffi::duckdb_create_config(&mut config.raw);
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
                let message = text(failure);
                ffi::duckdb_free(failure.cast());
                bail!(StoreError, "{message}");
            }
        }
        let database = Arc::new(Self(database));
        let connection = database.connect()?;
        functions::register(&connection)?;
        append::register(&connection)?;
        collect::register(&connection)?;
        connection.execute("SET GLOBAL TimeZone = 'UTC'", [])?;
        Ok(database)
    }

    pub fn connect(self: &Arc<Self>) -> Result<Connection> {
        let mut raw = Owned::new(null_mut(), ffi::duckdb_disconnect);
        // SAFETY: the database is open for as long as `self` lives.
        if unsafe { ffi::duckdb_connect(self.0, &mut raw.raw) } != ffi::DuckDBSuccess {
            bail!(StoreError, "cannot connect to DuckDB");
        }
        Ok(Connection {
            prepared: RefCell::default(),
            feed: Default::default(),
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

/// In the order of closing.
pub struct Connection {
    /// Recurring statements by their SQL, the most recent last.
    prepared: RefCell<Vec<(String, query::Statement)>>,
    feed: append::Feed,
    handle: Owned<ffi::duckdb_connection>,
    _database: Arc<Database>,
}

// SAFETY: a connection may move between threads. It is not `Sync`, so one uses it at a time.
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

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: each destructor accepts a null or live handle, and runs once.
        unsafe { (self.destroy)(&mut self.raw) }
    }
}

/// Runs a callback of DuckDB's, and hands it the error or the panic.
unsafe fn guarded<Info>(
    info: Info,
    report: unsafe fn(Info, *const c_char),
    work: impl FnOnce() -> Result<()>,
) {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    if let Err(error) = outcome.unwrap_or_else(|_| Err(error!(InternalError, "a SQL function panicked"))) {
        unsafe { report(info, c_string(&error.message).unwrap_or_default().as_ptr()) }
    }
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidInput, "SQL text and paths cannot hold NUL"))
}

/// # Safety
/// `raw` is null or a C string.
unsafe fn text(raw: *const c_char) -> String {
    if raw.is_null() { String::new() } else { unsafe { CStr::from_ptr(raw) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `raw` is null or error data that the caller owns.
unsafe fn check(raw: ffi::duckdb_error_data) -> Result<()> {
    let data = Owned::new(raw, ffi::duckdb_destroy_error_data);
    if !raw.is_null() && unsafe { ffi::duckdb_error_data_has_error(data.raw) } {
        bail!(StoreError, "{}", unsafe { text(ffi::duckdb_error_data_message(data.raw)) });
    }
    Ok(())
}
