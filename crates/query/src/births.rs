//! Finding Sparkplug's births among a source's messages.

use decode::Decoders;
use decode::sparkplug::Births;
use values::Page;

use crate::{Condition, Criteria};

/// The births on the topics that `decoders` take for Sparkplug, and perhaps a few other messages.
pub fn criteria(decoders: &Decoders) -> Criteria {
    let include = vec![Condition::TopicContains("BIRTH/".into())];
    Criteria { topics: Some(decoders.sparkplug_filters()), include, ..Criteria::default() }
}

pub fn add_all(births: &mut Births, batches: Vec<arrow_array::RecordBatch>) {
    Page { batches, ..Page::default() }.for_each_row(|row| births.add(&row.encoded()));
}
