//! Query results.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use model::error::Result;

use crate::SCHEMA;

/// Query results: Arrow batches under one schema.
#[derive(Clone, Debug)]
pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn of(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }

    pub fn empty() -> Self {
        Self { schema: SCHEMA.clone(), batches: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn rows(&self) -> impl Iterator<Item = TableRow<'_>> {
        self.batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |index| TableRow { batch, index }))
    }

    /// The first cell, for queries that yield one integer.
    pub fn integer(&self) -> Option<i64> {
        self.rows().next()?.integer(0)
    }
}

/// One row of a query of our own, whose column types are therefore known.
#[derive(Clone, Copy)]
pub struct TableRow<'a> {
    batch: &'a RecordBatch,
    index: usize,
}

impl<'a> TableRow<'a> {
    fn cell(self, column: usize) -> Option<&'a ArrayRef> {
        Some(self.batch.column(column)).filter(|array| array.is_valid(self.index))
    }

    pub fn integer(self, column: usize) -> Option<i64> {
        Some(self.cell(column)?.as_primitive_opt::<Int64Type>()?.value(self.index))
    }

    pub fn text(self, column: usize) -> Option<&'a str> {
        Some(self.cell(column)?.as_string_opt::<i32>()?.value(self.index))
    }

    pub fn bytes(self, column: usize) -> Option<&'a [u8]> {
        Some(self.cell(column)?.as_binary_opt::<i32>()?.value(self.index))
    }
}

/// Receives a result: first an empty batch with the schema, then the rows. Returning `false` stops the query.
pub type OnBatch<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<bool>;

/// Collects the batches that `run` yields into a table.
pub fn gather(run: impl FnOnce(OnBatch) -> Result<()>) -> Result<Table> {
    let mut table = Table::empty();
    run(&mut |batch| {
        table.schema = batch.schema();
        table.batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
        Ok(true)
    })?;
    Ok(table)
}
