//! Arrow batches from another library, checked and copied aside before they are imported.
//!
//! Their producer may be any code, even code that reads the same store. So it must have finished before the import
//! takes the store's writer, and nothing of it may be left for the importing thread to call.

use std::io::{BufReader, BufWriter};

use arrow_array::{Array, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::Schema;
use model::error::{Result, error};
use process::scratch;

use crate::Input;

pub struct Spool(StreamWriter<BufWriter<scratch::Spool>>);

impl Spool {
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new_buffered(scratch::Spool::default(), schema)?))
    }

    /// Arrow's C interface trusts offsets and text as they come, so they are checked here.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let invalid =
                |cause| error!(InvalidInput, "the column {} is not valid Arrow data: {cause}", field.name());
            column.to_data().validate_full().map_err(invalid)?;
        }
        Ok(self.0.write(batch)?)
    }

    pub fn finish(self) -> Result<Input> {
        let spool = self.0.into_inner()?.into_inner().map_err(|cause| cause.into_error())?;
        let (_, file) = spool.finish()?;
        Ok(Input::Arrow(Box::new(StreamReader::try_new(BufReader::new(file), None)?)))
    }
}
