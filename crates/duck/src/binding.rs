//! Binds the C API to the library in the `duckdb` wheel, so that a process has one DuckDB and we compile none.

use std::ffi::{c_char, c_void};
use std::path::Path;

use libduckdb_sys as ffi;
use libloading::Library;

use model::error::{Result, bail, error};

/// Fills the slots of the function table that we call, each from the symbol of its name.
macro_rules! fill {
    ($table:ident from $library:ident: $($name:ident)+) => {$(
        let name = stringify!($name);
        let symbol = $library.get(name.as_bytes()).map_err(|_| error!(StoreError, "it does not export {name}"))?;
        $table.$name = Some(*symbol);
    )+};
}

/// Hands back the table that `bind` passed as the extension's info.
unsafe extern "C" fn get_api(info: ffi::duckdb_extension_info, _version: *const c_char) -> *const c_void {
    info.cast()
}

pub fn bind(path: &Path) -> Result<()> {
    // SAFETY: the library is the `_duckdb` module, which is never unloaded. An all-null table is valid,
    // and the initialiser copies the pointers out of it.
    unsafe {
        let library = Box::leak(Box::new(Library::new(path).map_err(|cause| error!(StoreError, "{cause}"))?));
        let mut table: ffi::duckdb_ext_api_v1 = std::mem::zeroed();
        fill!(table from library:
            duckdb_bind_add_result_column duckdb_bind_blob duckdb_bind_boolean duckdb_bind_double
            duckdb_bind_get_parameter duckdb_bind_int64 duckdb_bind_null duckdb_bind_set_bind_data
            duckdb_bind_set_error duckdb_bind_timestamp_tz duckdb_bind_varchar_length duckdb_close
            duckdb_column_count duckdb_column_logical_type duckdb_column_name duckdb_connect
            duckdb_create_config duckdb_create_list_type duckdb_create_logical_type
            duckdb_create_scalar_function duckdb_create_struct_type duckdb_create_table_function
            duckdb_data_chunk_get_size duckdb_data_chunk_get_vector duckdb_data_chunk_set_size
            duckdb_data_chunk_to_arrow duckdb_destroy_arrow_options duckdb_destroy_config
            duckdb_destroy_data_chunk duckdb_destroy_error_data duckdb_destroy_extracted
            duckdb_destroy_logical_type duckdb_destroy_pending duckdb_destroy_prepare duckdb_destroy_result
            duckdb_destroy_scalar_function duckdb_destroy_table_function duckdb_destroy_value
            duckdb_disconnect duckdb_error_data_has_error duckdb_error_data_message duckdb_execute_pending
            duckdb_execute_prepared duckdb_extract_statements duckdb_extract_statements_error
            duckdb_fetch_chunk duckdb_free duckdb_function_get_bind_data duckdb_function_get_init_data
            duckdb_function_get_local_init_data duckdb_function_set_error duckdb_get_int64
            duckdb_init_get_bind_data duckdb_init_get_column_count duckdb_init_get_column_index
            duckdb_init_set_error duckdb_init_set_init_data duckdb_init_set_max_threads duckdb_interrupt
            duckdb_is_null_value duckdb_list_vector_get_child duckdb_list_vector_reserve
            duckdb_list_vector_set_size duckdb_nparams duckdb_open_ext duckdb_pending_error
            duckdb_pending_prepared duckdb_pending_prepared_streaming duckdb_prepare_error
            duckdb_prepare_extracted_statement duckdb_prepared_statement_type duckdb_register_scalar_function
            duckdb_register_table_function duckdb_result_error duckdb_result_get_arrow_options
            duckdb_scalar_function_add_parameter duckdb_scalar_function_get_extra_info
            duckdb_scalar_function_set_error duckdb_scalar_function_set_extra_info
            duckdb_scalar_function_set_function duckdb_scalar_function_set_name
            duckdb_scalar_function_set_return_type duckdb_scalar_function_set_special_handling
            duckdb_scalar_function_set_varargs duckdb_scalar_function_set_volatile duckdb_set_config
            duckdb_struct_vector_get_child duckdb_table_function_add_parameter duckdb_table_function_set_bind
            duckdb_table_function_set_function duckdb_table_function_set_init
            duckdb_table_function_set_local_init duckdb_table_function_set_name
            duckdb_table_function_supports_projection_pushdown duckdb_to_arrow_schema
            duckdb_vector_assign_string_element_len duckdb_vector_ensure_validity_writable
            duckdb_vector_get_data duckdb_vector_get_validity
        );
        let access =
            ffi::duckdb_extension_access { set_error: None, get_database: None, get_api: Some(get_api) };
        let bound = ffi::duckdb_rs_extension_api_init((&raw mut table).cast(), &access, "v1.2.0");
        if !bound.map_err(|cause| error!(StoreError, "{cause}"))? {
            bail!(StoreError, "its function table was not accepted");
        }
        Ok(())
    }
}
