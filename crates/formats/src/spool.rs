//! Arrow batches from another library, checked and copied aside before they are imported.
//!
//! Their producer may be any code, even code that reads the same store. So it must have finished before the import
//! takes the store's writer, and nothing of it may be left for the importing thread to call.

use std::io::{BufReader, BufWriter, Seek};

use arrow_array::{Array, RecordBatch};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::Schema;
use model::error::{Result, error};
use tempfile::SpooledTempFile;

use crate::Input;

const IN_MEMORY: usize = 32 << 20;

pub struct Spool(StreamWriter<BufWriter<SpooledTempFile>>);

impl Spool {
    pub fn new(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new_buffered(tempfile::spooled_tempfile(IN_MEMORY), schema)?))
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
        let mut file = self.0.into_inner()?.into_inner().map_err(|cause| cause.into_error())?;
        file.rewind()?;
        Ok(Input::Arrow(Box::new(StreamReader::try_new(BufReader::new(file), None)?)))
    }
}
