//! The steps from earlier formats. A file that is only read stays as it is, and an overlay shows it in the current one.

use duck::{Connection, Param};
use model::clock::SECOND;
use model::error::Result;

use super::engine::Engine;
use super::parts::{self, names, optional};
use super::schema::FORMAT;
use super::{Transaction, confirmations, deleted, totals};
use crate::catalog::{Catalog, TotalsMark};
use crate::part::Part;

/// Format 1 did not count properties into a row's size, so its rows may need more memory than it says.
/// Until the first transaction, DuckDB has no limit of ours.
pub fn make_room(connection: &Connection, engine: &Engine) -> Result<()> {
    connection.execute("CHECKPOINT", [])?;
    engine.raise_memory()
}

/// No row is copied: the old tables become the first of those behind the view, and new rows go to a new one.
pub fn migrate(transaction: &mut Transaction, format: i64) -> Result<()> {
    let (connection, catalog) = (transaction.connection, transaction.edit());
    if format == 1 {
        catalog.parts =
            vec![Part { table: "_messages_format_1".into(), ..table_of_format_1(connection, "messages")? }];
        catalog.new_events = i64::from(i32::MAX);
        connection.execute("ALTER TABLE messages RENAME TO _messages_format_1", [])?;
    }
    catalog.parts.iter_mut().for_each(|part| part.takes_rows = false);
    // The totals of format 2 do not know each topic's newest message. The owner works them out again.
    catalog.stashes.values_mut().for_each(|stash| stash.totals = TotalsMark::at(stash.trimmed));
    connection.execute("DROP TABLE IF EXISTS _topic_totals", [])?;
    for table in [totals::CREATE, deleted::CREATE].iter().chain(&confirmations::CREATE) {
        connection.execute(table, [])?;
    }
    connection.execute("UPDATE mqttstash SET format = $1", [FORMAT.into()])?;
    parts::define_views(connection, &catalog.parts)?;
    deleted::work_out(connection, catalog)
}

/// In an overlay, copies the small tables of the file, which is attached as `stored`.
pub fn copy_into_overlay(connection: &Connection) -> Result<()> {
    ["mqttstash", "events", "notes"].iter().try_for_each(|table| {
        connection.execute(&format!("CREATE TABLE {table} AS FROM stored.{table}"), []).map(drop)
    })
}

/// In an overlay, shows the file's messages as the current format does. Returns its tables under the names that they have there.
pub fn show_in_overlay(connection: &Connection, format: i64, catalog: &Catalog) -> Result<Vec<Part>> {
    let stored = &catalog.parts;
    let attached =
        |part: &Part| Part { table: format!("stored.{}", part.table), takes_rows: false, ..part.clone() };
    let (parts, totals) = match format {
        1 => (vec![table_of_format_1(connection, "stored.messages")?], totals::CREATE),
        2 => (stored.iter().map(attached).collect(), totals::CREATE),
        _ => {
            (stored.iter().map(attached).collect(), "CREATE VIEW _topic_totals AS FROM stored._topic_totals")
        }
    };
    connection.execute(totals, [])?;
    for (table, create) in confirmations::TABLES.iter().zip(confirmations::CREATE) {
        let copy = format!("CREATE TABLE {table} AS FROM stored.{table}");
        connection.execute(if format < 3 { create } else { &copy }, [])?;
    }
    parts::define_views(connection, &parts)?;
    if format < 3 {
        connection.execute(deleted::CREATE, [])?;
        deleted::work_out(connection, catalog)?;
    } else {
        connection.execute("CREATE VIEW _deleted AS FROM stored._deleted", [])?;
    }
    Ok(parts)
}

/// An owner of format 1 saved its catalog only every five seconds. This adds what its later rows tell.
pub fn complete_catalog(connection: &Connection, format: i64, catalog: &mut Catalog) -> Result<()> {
    if format != 1 || catalog.owner.is_none() {
        return Ok(());
    }
    for row in connection.execute("SELECT stash, max(seq) FROM messages GROUP BY stash", [])?.rows() {
        if let Some(stash) = row.text(0).and_then(|name| catalog.stashes.get_mut(name)) {
            stash.last_seq = stash.last_seq.max(row.integer(1).unwrap_or(0));
        }
    }
    for (name, alive) in &mut catalog.alive {
        let sql = "SELECT epoch_us(max(time)) FROM messages WHERE connection = $1 AND time BETWEEN $2 AND $3";
        let params = [name.as_str().into(), Param::Time(*alive), Param::Time(*alive + 5 * SECOND)];
        *alive = connection.execute(sql, params)?.integer().unwrap_or(*alive);
    }
    Ok(())
}

/// The table of format 1, which has every column but may have no use for some.
fn table_of_format_1(connection: &Connection, table: &str) -> Result<Part> {
    let optional_columns = || names().filter_map(|name| Some((name, optional(name)?.0)));
    let asked: Vec<_> = optional_columns().map(|(name, _)| format!("stats({name})::VARCHAR")).collect();
    let statistics = connection.execute(&format!("SELECT {} FROM {table} LIMIT 1", asked.join(", ")), [])?;
    let is_used =
        |column| !statistics.rows().next().and_then(|row| row.text(column)).is_some_and(says_all_null);
    let used = optional_columns().enumerate().filter(|(column, _)| is_used(*column));
    Ok(Part {
        table: table.into(),
        groups: used.map(|(_, (_, group))| group).collect(),
        takes_rows: false,
        tells_live: false,
        seq_offset: 0,
    })
}

/// DuckDB 1 writes `Has No Null: false`, and DuckDB 2 `'has_no_null': false`.
fn says_all_null(statistics: &str) -> bool {
    let letters = statistics.to_lowercase().replace(|character: char| !character.is_ascii_alphabetic(), "");
    letters.contains("hasnonullfalse") && !letters.contains("hasnonulltrue")
}
