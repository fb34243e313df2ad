//! Columns that need not be read: the stash's name, and those that hold nothing in the whole store.
//!
//! A client's rows have no publisher, and most have no properties. Reading those takes DuckDB as long as all the rest.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};

use super::Selection;
use crate::cancel::Cancel;
use crate::columns::{FIRST_NULLABLE, SCHEMA, Table};
use crate::duck::{Memory, Query};
use crate::error::Result;
use crate::store::Store;

/// With fewer rows to look through, finding the columns costs more than it saves.
const WORTH_IT: i64 = 20_000;

#[derive(Default)]
pub struct Blanks {
    stash: String,
    names: Vec<&'static str>,
}

impl Blanks {
    /// The selection's end must be fixed, as later rows may fill any column.
    pub fn leave_out(store: &Store, stash: &str, pinned: &mut Selection, cancel: &Cancel) -> Result<Self> {
        if pinned.latest || pinned.span() < WORTH_IT {
            return Ok(Self::default());
        }
        let nullable = || SCHEMA.fields()[FIRST_NULLABLE..].iter().map(|field| field.name().as_str());
        let columns: Vec<_> = nullable().map(|name| format!("stats({name})::VARCHAR")).collect();
        let query = Query::new(format!("SELECT {} FROM messages LIMIT 1", columns.join(", ")), []);
        let statistics = store.query(&Query { memory: Memory::Keep, ..query }, cancel)?;
        let is_blank =
            |column| statistics.rows().next().and_then(|row| row.text(column)).is_some_and(says_all_null);
        let blank = nullable().enumerate().filter(|(column, _)| is_blank(*column)).map(|(_, name)| name);
        let names = ["stash"].into_iter().chain(blank).filter(|name| !pinned.without.contains(name));
        let names: Vec<_> = names.collect();
        pinned.without.extend(&names);
        Ok(Self { stash: stash.to_owned(), names })
    }

    /// Puts the columns back. All batches share their memory.
    pub fn restore(&self, table: Table) -> Result<Table> {
        if self.names.is_empty() {
            return Ok(table);
        }
        let rows = table.batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
        let (mut fields, mut columns) = (Vec::new(), Vec::<Result<usize, ArrayRef>>::new());
        for field in SCHEMA.fields() {
            columns.push(match (table.schema.index_of(field.name()), field.name().as_str()) {
                (Ok(index), _) => Ok(index),
                (_, name) if !self.names.contains(&name) => continue,
                (_, "stash") => Err(Arc::new(StringArray::new_repeated(&self.stash, rows))),
                _ => Err(new_null_array(field.data_type(), rows)),
            });
            fields.push(field.clone());
        }
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let whole = table.batches.iter().map(|batch| {
            let column = |source: &Result<usize, ArrayRef>| match source {
                Ok(index) => batch.column(*index).clone(),
                Err(blank) => blank.slice(0, batch.num_rows()),
            };
            RecordBatch::try_new(schema.clone(), columns.iter().map(column).collect())
        });
        Ok(Table { batches: whole.collect::<Result<_, _>>()?, schema })
    }
}

/// DuckDB 1 writes `Has No Null: false`, and DuckDB 2 `'has_no_null': false`.
fn says_all_null(statistics: &str) -> bool {
    let letters = statistics.to_lowercase().replace(|character: char| !character.is_ascii_alphabetic(), "");
    letters.contains("hasnonullfalse") && !letters.contains("hasnonulltrue")
}
