//! Leaving out the messages that `where` neither matches nor counts as skipped.

use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_select::filter::filter_record_batch;
use decode::{DecodersByStash, JsonTemplates, Value, strict_json};
use model::error::Result;
use process::parallel::PerThread;

use super::{DefaultDecoding, Reducer};
use crate::ValueFilter;
use crate::condition::Condition;
use crate::page::Rows;

pub struct Matching {
    condition: Arc<Condition>,
    default_decoding: DefaultDecoding,
    templates: PerThread<JsonTemplates>,
}

impl Matching {
    /// Whether a field's name is all that finds it, among other fields that are known by their names.
    pub fn can_test(filter: &ValueFilter) -> bool {
        filter.each.is_none()
            && filter.levels.0.is_empty()
            && filter.named_columns().next().is_none()
            && !filter.field_names().any(|name| name.starts_with("payload.") || name.starts_with('['))
    }

    /// For a filter that it `can_test`. `None` if that has no condition.
    pub fn new(filter: ValueFilter, default_decoding: DefaultDecoding) -> Option<Self> {
        Some(Self { condition: filter.condition?, default_decoding, templates: PerThread::default() })
    }
}

impl Reducer for Matching {
    fn reduce(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let (names, decoders) = (&self.condition.fields, DecodersByStash::default());
        let rows = Rows::of(&batch, &decoders);
        let is_kept = self.templates.with(
            || JsonTemplates::new(names.clone()),
            |templates| {
                // To a condition, a field that is missing is null.
                let mut root = Value::Map(names.iter().map(|name| (name.into(), Value::Null)).collect());
                let mut truth = |index| {
                    let row = Some(rows.at(index)).filter(|row| self.default_decoding.applies_to(*row))?;
                    let (fields, Value::Map(members)) = (row.scalar_fields(templates)?, &mut root) else {
                        return None;
                    };
                    for (name, (_, value)) in members.iter_mut().enumerate() {
                        *value =
                            if let Some(text) = fields.text(name) { strict_json(text)? } else { Value::Null };
                    }
                    self.condition.test_values(&root).ok().map(|truth| truth == Some(true))
                };
                BooleanBuffer::collect_bool(batch.num_rows(), |index| truth(index) != Some(false))
            },
        );
        Ok(filter_record_batch(&batch, &BooleanArray::new(is_kept, None))?)
    }
}
