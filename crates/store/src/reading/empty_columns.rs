//! Columns that need not be read: the stash's name, and those that hold nothing in the whole store.
//!
//! A client's rows have no publisher, and most have no properties. Reading those takes DuckDB as long as all the rest.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};

use crate::selection::Criteria;
use crate::store::Store;
use crate::tables::Read;
use columns::{FIRST_NULLABLE, SCHEMA, Table};
use model::cancel::Cancel;
use model::error::Result;

/// With fewer rows to look through, finding the columns costs more than it saves.
const WORTH_IT: i64 = 20_000;

#[derive(Default)]
pub struct EmptyColumns {
    stash: String,
    names: Vec<&'static str>,
}

enum RestoredColumn {
    Read(usize),
    Constant(ArrayRef),
}

impl EmptyColumns {
    /// The selection's end must be fixed, as later rows may fill any column.
    pub fn leave_out(store: &Store, stash: &str, pinned: &mut Criteria, cancel: &Cancel) -> Result<Self> {
        if pinned.latest || pinned.span() < WORTH_IT {
            return Ok(Self::default());
        }
        let nullable = || SCHEMA.fields()[FIRST_NULLABLE..].iter().map(|field| field.name().as_str());
        let statistics = store.read(Read::Statistics, cancel)?;
        let is_empty =
            |column| statistics.rows().next().and_then(|row| row.text(column)).is_some_and(says_all_null);
        let empty = nullable().enumerate().filter(|(column, _)| is_empty(*column)).map(|(_, name)| name);
        let names = ["stash"].into_iter().chain(empty).filter(|name| !pinned.leaves_out(name));
        let names: Vec<_> = names.collect();
        pinned.without.extend(names.iter().map(|name| name.to_string()));
        Ok(Self { stash: stash.to_owned(), names })
    }

    /// Puts the columns back. All batches share their memory.
    pub fn restore(&self, table: Table) -> Result<Table> {
        if self.names.is_empty() {
            return Ok(table);
        }
        let rows = table.batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
        let (mut fields, mut columns) = (Vec::new(), Vec::<RestoredColumn>::new());
        for field in SCHEMA.fields() {
            columns.push(match (table.schema.index_of(field.name()), field.name().as_str()) {
                (Ok(index), _) => RestoredColumn::Read(index),
                (_, name) if !self.names.contains(&name) => continue,
                (_, "stash") => {
                    RestoredColumn::Constant(Arc::new(StringArray::new_repeated(&self.stash, rows)))
                }
                _ => RestoredColumn::Constant(new_null_array(field.data_type(), rows)),
            });
            fields.push(field.clone());
        }
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let whole = table.batches.iter().map(|batch| {
            let column = |source: &RestoredColumn| match source {
                RestoredColumn::Read(index) => batch.column(*index).clone(),
                RestoredColumn::Constant(empty) => empty.slice(0, batch.num_rows()),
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
