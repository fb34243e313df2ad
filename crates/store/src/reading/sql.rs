//! A user's own query.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{DurationMicrosecondType, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow_array::{ArrowPrimitiveType, RecordBatch};
use arrow_schema::Schema;
use columns::Table;
use decode::{Decoders, DecodersByStash, Decoding};
use duck::Param;
use model::cancel::Cancel;
use model::clock::DAY;
use model::error::Result;
use values::Page;

use super::Found;
use crate::source::ArchiveSource;
use crate::store::Store;
use crate::tables::Read;

/// Data frames know durations, and not SQL's intervals. A column that counts months has no fixed length, and stays.
fn with_durations(mut table: Table) -> Result<Table> {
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

impl Store {
    pub fn sql(&self, text: String, params: Vec<Param>, cancel: &Cancel) -> Result<Found> {
        let catalog = self.catalog(cancel)?;
        let table = self.read(Read::Sql { text, params, stashes: catalog.stashes.clone() }, cancel)?;
        let has_messages = Page::COLUMNS.iter().all(|name| table.schema.index_of(name).is_ok());
        let stashes = || catalog.stashes.iter().filter(|_| has_messages);
        let plain = stashes().map(|(name, stash)| Ok((name.clone(), Decoders::new(&[&stash.decoding])?)));
        let mut decoders = DecodersByStash(plain.collect::<Result<_>>()?);
        if has_messages && Page::has_sparkplug(&table.batches, &decoders) {
            for (name, stash) in stashes() {
                decoders.0.insert(
                    name.clone(),
                    self.births
                        .decoders(name, stash, &Decoding::default(), &|read| self.read(read, cancel))?,
                );
            }
        }
        Ok(Found { decoders: Arc::new(decoders), privacy: self.privacy(), ..with_durations(table)?.into() })
    }
}

impl ArchiveSource {
    pub fn sql(&self, text: &str, params: &[Param], cancel: &Cancel) -> Result<Found> {
        let (table, decoders) = self.archive.sql(self.stash.as_deref(), text, params, cancel)?;
        Ok(Found { decoders, privacy: self.archive.privacy(), ..with_durations(table)?.into() })
    }
}
