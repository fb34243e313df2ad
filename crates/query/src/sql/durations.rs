//! SQL's intervals as durations.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{DurationMicrosecondType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow_array::{ArrowPrimitiveType, RecordBatch};
use arrow_schema::Schema;
use columns::Table;
use model::clock::DAY;
use model::error::Result;

/// Data frames know durations, and not SQL's intervals. A column that counts months has no fixed length, and stays.
pub fn with_durations(mut table: Table) -> Result<Table> {
    let duration = |interval: IntervalMonthDayNano| {
        let micros = i64::from(interval.days)
            .checked_mul(DAY)
            .and_then(|days| days.checked_add(interval.nanoseconds / 1000));
        micros.filter(|_| interval.months == 0).ok_or(())
    };
    for (place, field) in table.schema.clone().fields().iter().enumerate() {
        let convert = |batch: &RecordBatch| {
            batch
                .column(place)
                .as_primitive::<IntervalMonthDayNanoType>()
                .try_unary::<_, DurationMicrosecondType, _>(duration)
        };
        let is_interval = *field.data_type() == IntervalMonthDayNanoType::DATA_TYPE;
        let Some(Ok(arrays)) =
            is_interval.then(|| table.batches.iter().map(convert).collect::<Result<Vec<_>, _>>())
        else {
            continue;
        };
        let mut fields = table.schema.fields().to_vec();
        fields[place] = Arc::new(field.as_ref().clone().with_data_type(DurationMicrosecondType::DATA_TYPE));
        table.schema = Arc::new(Schema::new(fields));
        for (batch, durations) in table.batches.iter_mut().zip(arrays) {
            let mut columns = batch.columns().to_vec();
            columns[place] = Arc::new(durations);
            *batch = RecordBatch::try_new(table.schema.clone(), columns)?;
        }
    }
    Ok(table)
}
