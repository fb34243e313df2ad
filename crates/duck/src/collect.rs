//! Whole results of messages, turned into Arrow on DuckDB's own threads by a function that sees each chunk.
//!
//! Fetching a result through the C API copies every row once more and converts it on one thread.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, SchemaRef};
use arrow_select::concat::concat_batches;
use foldhash::HashMap;
use libduckdb_sys as ffi;
use parking_lot::Mutex;

use super::functions::{plain_type, register_scalar};
use super::{CHUNK_ROWS, Connection, Query, run_callback, vector};
use columns::Table;
use model::cancel::Cancel;
use model::error::{Result, error};
use process::fork::PerProcess;

/// Each batch has a fixed cost for the reader, so each thread joins this many small chunks into one.
const CHUNKS_PER_JOIN: usize = 64;
const SMALL_ROWS: usize = CHUNK_ROWS / 8;
const SMALL_BYTES: usize = 256 << 10;

/// The running collections. Their keys are random, so that a user's SQL cannot reach one.
static COLLECTORS: PerProcess<Mutex<HashMap<i64, Arc<Collector>>>> = PerProcess::new(Mutex::default);

/// Sees each chunk while it is still in the processor's cache, and gives what is kept of it.
pub type Reduce = Box<dyn Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync>;

struct Collector {
    schema: SchemaRef,
    reduce: Reduce,
    batches: Mutex<Vec<RecordBatch>>,
    small: Mutex<HashMap<ThreadId, Vec<RecordBatch>>>,
}

impl Connection {
    /// The rows of `query` in `seq` order, with the columns of `schema`, a subset of the message columns.
    pub fn collect(
        &self,
        query: &Query,
        schema: &SchemaRef,
        reduce: Reduce,
        cancel: &Cancel,
    ) -> Result<Table> {
        let (key, mut query) = (uuid::Uuid::new_v4().as_u64_pair().1 as i64, query.clone());
        // The casts cost nothing, and guarantee the types that `receive` reads.
        let cast =
            |field: &Arc<arrow_schema::Field>| format!("{}::{}", field.name(), sql_type(field.data_type()));
        let columns = schema.fields().iter().map(cast).collect::<Vec<_>>().join(", ");
        query.is_collected = true;
        let placeholder = query.bind(key);
        // After a filter that it cannot optimise away, DuckDB packs scattered rows into full chunks.
        // This one costs nothing, where `random()` takes up to 14 ns a row.
        query.sql = format!(
            "SELECT count(mqttstash_collect({placeholder}, {columns})) FROM ({}) WHERE current_query() IS NOT NULL",
            query.sql
        );
        let collector = Arc::new(Collector {
            schema: schema.clone(),
            reduce,
            batches: Mutex::default(),
            small: Mutex::default(),
        });
        COLLECTORS.lock().insert(key, collector.clone());
        let outcome = self.read(&query, cancel, &mut |_| Ok(true));
        COLLECTORS.lock().remove(&key);
        outcome?;
        collector.small.lock().values().try_for_each(|small| collector.join(small))?;
        Ok(Table { schema: schema.clone(), batches: in_order(&collector.batches.lock()) })
    }
}

/// For the type of a message column.
pub fn sql_type(kind: &DataType) -> &'static str {
    match kind {
        DataType::Boolean => "BOOLEAN",
        DataType::UInt8 => "UTINYINT",
        DataType::UInt16 => "USMALLINT",
        DataType::UInt32 => "UINTEGER",
        DataType::Int64 => "BIGINT",
        DataType::Timestamp(..) => "TIMESTAMPTZ",
        DataType::Utf8 => "VARCHAR",
        DataType::Binary => "BLOB",
        _ => "STRUCT(key VARCHAR, value VARCHAR)[]",
    }
}

pub fn register(connection: &Connection) -> Result<()> {
    let (key, flag) = (ffi::DUCKDB_TYPE_DUCKDB_TYPE_BIGINT, ffi::DUCKDB_TYPE_DUCKDB_TYPE_BOOLEAN);
    let any = plain_type(ffi::DUCKDB_TYPE_DUCKDB_TYPE_ANY)?;
    // SAFETY: the function is still being defined, and DuckDB copies the type.
    register_scalar(connection, "mqttstash_collect", &[key], flag, receive, |function| unsafe {
        ffi::duckdb_scalar_function_set_varargs(function, any.raw);
        ffi::duckdb_scalar_function_set_special_handling(function);
        ffi::duckdb_scalar_function_set_volatile(function);
    })
}

unsafe extern "C" fn receive(
    info: ffi::duckdb_function_info,
    chunk: ffi::duckdb_data_chunk,
    output: ffi::duckdb_vector,
) {
    // SAFETY: DuckDB has flattened the chunk. Only `collect` knows a key, and it passes the schema's columns.
    unsafe {
        run_callback(info, ffi::duckdb_scalar_function_set_error, || {
            let rows: Vec<_> = (0..ffi::duckdb_data_chunk_get_size(chunk) as usize).collect();
            if rows.is_empty() {
                return Ok(());
            }
            ffi::duckdb_vector_get_data(output).cast::<bool>().write_bytes(0, rows.len());
            let column = |index| ffi::duckdb_data_chunk_get_vector(chunk, index);
            let key = vector::read(column(0), &DataType::Int64, &[0])?;
            let key = key.as_primitive::<Int64Type>().iter().flatten().next();
            let collector = key.and_then(|key| COLLECTORS.lock().get(&key).cloned());
            let collector = collector.ok_or_else(|| error!(QueryError, "mqttstash_collect is internal"))?;
            let fields = (1..).zip(collector.schema.fields());
            let arrays = fields.map(|(index, field)| vector::read(column(index), field.data_type(), &rows));
            let batch = RecordBatch::try_new(collector.schema.clone(), arrays.collect::<Result<_>>()?)?;
            collector.add((collector.reduce)(batch)?.into_parts().1)
        });
    }
}

impl Collector {
    fn add(&self, mut arrays: Vec<ArrayRef>) -> Result<()> {
        // Most columns repeat one value. Sharing the previous chunk's equal array saves their memory.
        let last = self.batches.lock().last().filter(|last| last.num_rows() == arrays[0].len()).cloned();
        for (array, earlier) in arrays.iter_mut().zip(last.iter().flat_map(RecordBatch::columns)) {
            if array == earlier {
                *array = earlier.clone();
            }
        }
        let batch = RecordBatch::try_new(self.schema.clone(), arrays)?;
        if batch.num_rows() > SMALL_ROWS || batch.get_array_memory_size() > SMALL_BYTES {
            self.batches.lock().push(batch);
            return Ok(());
        }
        let mut all = self.small.lock();
        let small = all.entry(thread::current().id()).or_default();
        small.push(batch);
        let enough = if small.len() < CHUNKS_PER_JOIN { Vec::new() } else { std::mem::take(small) };
        drop(all);
        self.join(&enough)
    }

    fn join(&self, small: &[RecordBatch]) -> Result<()> {
        if !small.is_empty() {
            let joined = concat_batches(&self.schema, small)?;
            self.batches.lock().push(joined);
        }
        Ok(())
    }
}

/// Slices of `batches` in `seq` order. Chunks come in any order, and one batch may hold several runs of rows.
fn in_order(batches: &[RecordBatch]) -> Vec<RecordBatch> {
    let mut runs = BinaryHeap::new();
    for (index, batch) in batches.iter().enumerate() {
        let mut start = 0;
        for run in columns::seqs(batch).chunk_by(|seq, next| seq < next) {
            runs.push(Reverse((run[0], index, start, start + run.len())));
            start += run.len();
        }
    }
    let mut slices = Vec::new();
    while let Some(Reverse((_, index, start, end))) = runs.pop() {
        let (batch, next) = (&batches[index], runs.peek().map_or(i64::MAX, |Reverse(run)| run.0));
        let seqs = columns::seqs(batch);
        let stop = start + seqs[start..end].partition_point(|seq| *seq <= next);
        slices.push(if stop - start == batch.num_rows() {
            batch.clone()
        } else {
            batch.slice(start, stop - start)
        });
        runs.extend((stop < end).then(|| Reverse((seqs[stop], index, stop, end))));
    }
    slices
}

#[cfg(test)]
mod tests {
    use arrow_array::Int64Array;

    use super::*;

    #[test]
    fn chunks_that_overlap_or_are_out_of_order_come_out_in_order() {
        let batch =
            |seqs: Vec<i64>| RecordBatch::try_from_iter([("seq", Arc::new(Int64Array::from(seqs)) as _)]);
        let batches = [vec![8, 9], vec![1, 2, 6, 7, 3], vec![4, 5, 10]].map(|seqs| batch(seqs).unwrap());
        let seqs: Vec<_> = in_order(&batches).iter().flat_map(columns::seqs).copied().collect();
        assert_eq!(seqs, (1..=10).collect::<Vec<_>>());
    }
}
