//! Parquet, and Arrow tables.

use std::fs::File;
use std::io::Write;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use crate::column::Column;
use crate::importer::Importer;
use crate::row::Row;
use columns::Cell;
use model::error::{Error, Result, error};

const ROW_GROUP_BYTES: usize = 24 << 20;
const BATCH_BYTES: i64 = 8 << 20;

fn failed(cause: ParquetError) -> Error {
    error!(FileError, "{cause}")
}

pub struct ParquetWriter<Out: Write + Send = File> {
    writer: ArrowWriter<Out>,
    rows: usize,
}

impl<Out: Write + Send> ParquetWriter<Out> {
    pub fn new(file: Out, schema: SchemaRef) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(3).map_err(failed)?))
            .set_max_row_group_row_count(Some(1 << 17));
        for counter in ["seq", "time"].into_iter().filter(|name| {
            schema.field_with_name(name).is_ok_and(|field| {
                columns::SCHEMA.field_with_name(name).is_ok_and(|ours| ours.data_type() == field.data_type())
            })
        }) {
            properties = properties
                .set_column_dictionary_enabled(counter.into(), false)
                .set_column_encoding(counter.into(), Encoding::DELTA_BINARY_PACKED);
        }
        Ok(Self {
            writer: ArrowWriter::try_new(file, schema, Some(properties.build())).map_err(failed)?,
            rows: 0,
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.writer.write(batch).map_err(failed)?;
        if self.writer.memory_size() > ROW_GROUP_BYTES {
            self.writer.flush().map_err(failed)?;
        }
        Ok(())
    }

    /// Adds to the footer.
    pub fn annotate(&mut self, key: &str, value: String) {
        self.writer.append_key_value_metadata(KeyValue::new(key.into(), value));
    }

    /// Returns the number of rows.
    pub fn finish(self) -> Result<usize> {
        self.writer.close().map_err(failed)?;
        Ok(self.rows)
    }
}

pub fn read_parquet(file: File, importer: &mut Importer) -> Result<()> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(failed)?;
    let groups = builder.metadata().row_groups().iter();
    let row_bytes = groups.map(|group| group.total_byte_size() / group.num_rows().max(1)).max().unwrap_or(1);
    let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, 2048);
    read(&mut builder.with_batch_size(rows as usize).build().map_err(failed)?, importer)
}

pub fn read(batches: &mut dyn RecordBatchReader, importer: &mut Importer) -> Result<()> {
    let schema = batches.schema();
    let names: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
    let columns = importer.header(&names)?;
    let (has_time, mut number) = (columns.contains(&Some(Column::Time)), 0);
    for batch in batches {
        let batch = batch?;
        for index in 0..batch.num_rows() {
            number += 1;
            let mut row = Row::default();
            for ((column, name), array) in columns.iter().zip(&names).zip(batch.columns()) {
                if column.is_some() || (!has_time && !array.data_type().is_nested()) {
                    row.set(*column, name, Cell::of(array, index)?);
                }
            }
            importer.add(&row, "row", number)?;
        }
    }
    Ok(())
}
