//! What a query may call. To DuckDB, one that turns on its log or forces a checkpoint is a SELECT like any other.

use std::collections::{BTreeMap, BTreeSet};

use model::error::{Error, Result, bail, error, quoted};
use serde_json::Value;

use crate::payloads::is_payload;
use crate::tree::{arguments, function_name, nodes, text};

/// Any other is refused, so one that a later DuckDB adds is too. `query` is missing because its SQL is only text.
const TABLE_FUNCTIONS: &[&str] = &[
    "duckdb_columns",
    "duckdb_constraints",
    "duckdb_databases",
    "duckdb_dependencies",
    "duckdb_functions",
    "duckdb_indexes",
    "duckdb_keywords",
    "duckdb_memory",
    "duckdb_schemas",
    "duckdb_sequences",
    "duckdb_settings",
    "duckdb_tables",
    "duckdb_temporary_files",
    "duckdb_types",
    "duckdb_views",
    "generate_series",
    "icu_calendar_names",
    "json_each",
    "json_tree",
    "pg_timezone_names",
    "pragma_collations",
    "pragma_database_size",
    "pragma_metadata_info",
    "pragma_platform",
    "pragma_show",
    "pragma_storage_info",
    "pragma_table_info",
    "pragma_version",
    "range",
    "repeat",
    "repeat_row",
    "summary",
    "unnest",
];

/// These only read too, from a table or view whose name they take as an argument.
const TABLE_FUNCTIONS_BY_NAME: &[&str] = &["histogram", "histogram_values", "query_table"];

/// `json_serialize_plan` binds whatever SQL it is given, and `sleep_ms` holds up checkpoints.
const WITH_SIDE_EFFECTS: &[&str] =
    &["json_serialize_plan", "nextval", "setseed", "setval", "sleep_ms", "write_log"];

/// DuckDB 2 also has nodes that insert, update or delete within a WITH.
const QUERY_NODES: &[&str] = &["CTE_NODE", "RECURSIVE_CTE_NODE", "SELECT_NODE", "SET_OPERATION_NODE"];

pub fn not_a_query() -> Error {
    error!(
        QueryError,
        "sql() only reads, with a SELECT; change a stash with its append, delete or import_file"
    )
}

/// What is allowed in one store. The default is for one without views and macros of the user's.
#[derive(Default)]
pub struct Permissions {
    pub(crate) table_macros: BTreeSet<String>,
    /// Those that may read an argument as JSON.
    pub(crate) json_macros: BTreeSet<String>,
    /// Each with the reason.
    pub(crate) refused_macros: BTreeMap<String, Error>,
    pub(crate) refused_views: BTreeMap<String, Error>,
}

impl Permissions {
    pub(crate) fn check(&self, query: &Value) -> Result<()> {
        nodes(query).try_for_each(|node| self.check_node(node))
    }

    fn check_node(&self, node: &Value) -> Result<()> {
        let (kind, function) = (text(&node["type"]), function_name(node));
        let table = text(&node["table_name"]).to_lowercase();
        if let Some(refusal) = self.refused_macros.get(&function).or(self.refused_views.get(&table)) {
            return Err(refusal.clone());
        } else if kind.ends_with("_NODE") && !QUERY_NODES.contains(&kind) {
            return Err(not_a_query());
        } else if WITH_SIDE_EFFECTS.contains(&function.as_str()) || function.starts_with("mqttstash_") {
            bail!(QueryError, "sql() only reads, so it does not allow the function {}", quoted(&function));
        } else if self.json_macros.contains(&function) && arguments(node).into_iter().any(is_payload) {
            bail!(
                QueryError,
                "the macro {} does not decode a payload; pass it mqtt_json(payload)",
                quoted(&function)
            );
        }
        let name = function_name(&node["function"]);
        if kind == "TABLE_FUNCTION" && !self.allows_table_function(&name) {
            bail!(
                QueryError,
                "sql() only reads the store, so it does not allow the table function {}",
                quoted(&name)
            );
        }
        Ok(())
    }

    fn allows_table_function(&self, name: &str) -> bool {
        TABLE_FUNCTIONS.contains(&name)
            || self.table_macros.contains(name)
            || (TABLE_FUNCTIONS_BY_NAME.contains(&name) && self.refused_views.is_empty())
    }
}
