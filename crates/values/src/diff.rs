//! `diff`: each topic's values at two moments.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use columns::Table;
use decode::sparkplug::{MessageType, Topic};
use decode::{Position, Value, Wanted};
use foldhash::{HashMap, HashSet};
use model::error::Result;

use crate::names::column_names;
use crate::page::entry;
use crate::unpack::check_size;
use crate::{Holds, Page, Skipped, ValueFilter};

/// A field's last value up to each of the two moments.
type LastValues = [Option<(Position, Value<'static>)>; 2];

#[derive(Default)]
pub struct States {
    topics: HashMap<String, HashMap<String, LastValues>>,
    /// Their state is unknown, which is no change.
    undecoded: HashSet<String>,
    pub skipped: Skipped,
}

fn keep_later(
    known: &mut Option<(Position, Value<'static>)>,
    position: Position,
    value: impl FnOnce() -> Value<'static>,
) {
    if known.as_ref().is_none_or(|(last, _)| *last <= position) {
        *known = Some((position, value()));
    }
}

impl States {
    /// For the messages that are their topic's last up to the first moment (`side` 0) or the second.
    pub fn of_last_messages(page: &Page, side: usize, filter: &ValueFilter) -> Self {
        let (mut states, mut room) = (Self::default(), String::new());
        page.for_each_row(|row| {
            if row.is_sparkplug() {
                return;
            }
            let decoded = row.decode(&Wanted::All);
            states.undecoded.extend(decoded.is_err().then(|| row.topic().to_owned()));
            filter.for_each_decoded(row, &decoded, &mut states.skipped, |fields, _| {
                let topic = entry(&mut states.topics, row.topic());
                fields.for_each(&mut room, &mut |name, value| {
                    entry(topic, name)[side] = Some((row.position(), value.clone().into_owned()))
                });
            });
        });
        states
    }

    /// Sparkplug sends only what has changed, so its state is made of all messages so far.
    pub fn of_sparkplug(page: &Page, moments: [i64; 2], filter: &ValueFilter, holds: &Holds) -> Self {
        let (mut states, mut room) = (Self::default(), String::new());
        page.for_each_row(|row| {
            let sender = Topic::parse(row.topic());
            if !row.is_sparkplug()
                || sender.is_some_and(|topic| matches!(topic.kind, MessageType::Command | MessageType::Death))
            {
                return;
            }
            let (name, held_until) = (
                sender.map_or(row.topic().into(), |topic| topic.of_data()),
                holds.until(row, sender.as_ref()),
            );
            let decoded = row.decoders().metrics(&row.encoded(), &Wanted::All).map(|metrics| {
                Value::map(
                    metrics
                        .into_iter()
                        .filter(|metric| !metric.is_historical)
                        .map(|metric| (metric.name, metric.value))
                        .collect(),
                )
            });
            filter.for_each_decoded(row, &decoded, &mut states.skipped, |fields, _| {
                let topic = entry(&mut states.topics, &name);
                fields.for_each(&mut room, &mut |name, value| {
                    for (known, moment) in
                        entry(topic, name).iter_mut().zip(moments).filter(|(_, moment)| row.time() <= *moment)
                    {
                        keep_later(known, row.position(), || {
                            if held_until > moment { value.clone().into_owned() } else { Value::Null }
                        });
                    }
                });
            });
        });
        states
    }

    pub fn merge(&mut self, other: Self) {
        for (topic, fields) in other.topics {
            let ours = self.topics.entry(topic).or_default();
            for (field, theirs) in fields {
                for (known, theirs) in ours.entry(field).or_default().iter_mut().zip(theirs) {
                    theirs.into_iter().for_each(|(position, value)| keep_later(known, position, || value));
                }
            }
        }
        self.undecoded.extend(other.undecoded);
        self.skipped.merge(other.skipped);
    }

    pub fn differences(&self) -> Result<Table> {
        let mut rows = Vec::new();
        for (topic, fields) in self.topics.iter().filter(|(topic, _)| !self.undecoded.contains(*topic)) {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| *name);
            let names = column_names(&[], &fields.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
            for (name, (_, values)) in names.into_iter().zip(fields) {
                let [before, after] =
                    values.each_ref().map(|known| known.as_ref().map_or(&Value::Null, |(_, value)| value));
                if !is_same(before, after) {
                    rows.push((
                        topic,
                        name,
                        [before, after].map(|value| (!value.is_null()).then(|| value.text())),
                    ));
                }
            }
        }
        rows.sort();
        check_size(rows.iter().flat_map(|(.., texts)| texts.iter().flatten()).map(|text| text.len()).sum())?;
        let side = |side: usize| {
            Arc::new(rows.iter().map(|(.., texts)| texts[side].as_deref()).collect::<StringArray>())
        };
        let columns: [(_, ArrayRef); 4] = [
            ("topic", Arc::new(StringArray::from_iter_values(rows.iter().map(|(topic, ..)| topic)))),
            ("field", Arc::new(StringArray::from_iter_values(rows.iter().map(|(_, field, _)| field)))),
            ("before", side(0)),
            ("after", side(1)),
        ];
        Ok(Table::of(RecordBatch::try_from_iter(columns)?))
    }
}

/// Many encoders write 20.0 as 20.
fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Integer(_), Value::Float(_)) | (Value::Float(_), Value::Integer(_)) => {
            one.number() == other.number()
        }
        (Value::List(ones), Value::List(others)) => {
            ones.len() == others.len() && ones.iter().zip(others).all(|(one, other)| is_same(one, other))
        }
        _ => one == other,
    }
}
