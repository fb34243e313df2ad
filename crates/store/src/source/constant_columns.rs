//! Columns that need not be read, because all rows have the same value there. Reading them would double the time.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray, new_null_array};
use columns::{SCHEMA, Table};
use model::error::Result;

use crate::catalog::Catalog;
use crate::tables::parts;
use query::Criteria;

/// Each name with its text, or with `None` for null.
pub struct ConstantColumns(Vec<(&'static str, Option<String>)>);

enum RestoredColumn {
    Read(usize),
    Constant(ArrayRef),
}

impl ConstantColumns {
    /// The criteria must end within `catalog`, as later rows may fill any column.
    pub fn leave_out(catalog: &Catalog, stash: &str, criteria: &mut Criteria) -> Self {
        let all = parts::constant_columns(&catalog.parts).map(|(name, text)| (name, text.map(Into::into)));
        let constants: Vec<_> = all
            .chain([("stash", Some(stash.into()))])
            .filter(|(name, _)| !criteria.leaves_out(name))
            .collect();
        criteria.without.extend(constants.iter().map(|(name, _)| name.to_string()));
        Self(constants)
    }

    /// Puts the columns back. All batches share their memory.
    pub fn restore(&self, table: Table) -> Result<Table> {
        let rows = table.batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
        let (mut fields, mut columns) = (Vec::new(), Vec::<RestoredColumn>::new());
        let added = table.schema.fields().iter().filter(|field| SCHEMA.index_of(field.name()).is_err());
        for field in SCHEMA.fields().iter().chain(added) {
            let constant = self.0.iter().find(|(name, _)| name == field.name());
            columns.push(match (table.schema.index_of(field.name()), constant) {
                (Ok(index), _) => RestoredColumn::Read(index),
                (_, None) => continue,
                (_, Some((_, Some(text)))) => {
                    RestoredColumn::Constant(Arc::new(StringArray::new_repeated(text, rows)))
                }
                (_, Some((_, None))) => RestoredColumn::Constant(new_null_array(field.data_type(), rows)),
            });
            fields.push(field.clone());
        }
        let schema = Arc::new(arrow_schema::Schema::new(fields));
        let whole = table.batches.iter().map(|batch| {
            let column = |source: &RestoredColumn| match source {
                RestoredColumn::Read(index) => batch.column(*index).clone(),
                RestoredColumn::Constant(constant) => constant.slice(0, batch.num_rows()),
            };
            RecordBatch::try_new(schema.clone(), columns.iter().map(column).collect())
        });
        Ok(Table { batches: whole.collect::<Result<_, _>>()?, schema })
    }
}
