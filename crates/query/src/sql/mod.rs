//! Criteria as SQL, for a store's tables and an archive's files alike.

mod durations;
pub mod newest;
pub mod select;
pub(crate) mod summary;
pub mod totals;
pub mod user_sql;

use columns::SCHEMA;
use duck::sql_type;
pub use durations::with_durations;

/// A store's view of `messages` that also has `payload_bytes`, and `large_bytes` for a large payload. Neither reads a large payload.
/// It also has `live`, which is null for the rows of earlier formats.
pub const SIZED: &str = "_sized_messages";

/// The 22 columns with no row.
pub fn no_messages() -> String {
    let typed = SCHEMA
        .fields()
        .iter()
        .map(|field| format!("NULL::{} AS {}", sql_type(field.data_type()), field.name()));
    format!("SELECT {} WHERE false", typed.collect::<Vec<_>>().join(", "))
}
