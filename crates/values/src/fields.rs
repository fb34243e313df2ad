//! `fields()`: what the payloads hold.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use columns::Table;
use decode::{Decoders, Value, Wanted};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use model::error::{Result, bail, quoted};
use model::newest::Newest;

use crate::names::column_names;
use crate::page::entry;
use crate::readings::Content;
use crate::unpack::FieldType;
use crate::{Page, Row, Skipped, ValueFilter};

const MOST_FIELDS: usize = 200_000;
/// In characters.
const LONGEST_LAST: usize = 1000;

#[derive(Default)]
struct FieldTotals {
    kind: FieldType,
    /// The hash of each topic.
    topics: HashSet<u64>,
    count: i64,
    range: Option<(f64, f64)>,
    last: Newest<Value<'static>>,
}

impl FieldTotals {
    fn widen(&mut self, (low, high): (f64, f64)) {
        self.range = Some(self.range.map_or((low, high), |ours| (ours.0.min(low), ours.1.max(high))));
    }

    fn add(&mut self, row: Row, value: &Value) {
        self.count += 1;
        // A state has no range.
        let number = Content::of(value)
            .ok()
            .filter(|content| !content.is_switch())
            .and_then(|content| content.number());
        number.into_iter().for_each(|number| self.widen((number, number)));
        self.last.see(row.stamp(), || value.clone().into_owned());
    }
}

/// The payloads of one topic that did not decode.
#[derive(Clone, Default)]
pub struct Undecoded {
    pub count: u64,
    pub reason: &'static str,
    /// The decoder that would read the first of them.
    pub suggestion: Option<&'static str>,
}

#[derive(Default)]
pub struct FieldSummary {
    fields: HashMap<String, FieldTotals>,
    pub undecoded: BTreeMap<String, Undecoded>,
    pub skipped: Skipped,
    /// The topic that brought the fields past their limit.
    too_wide: Option<String>,
}

impl FieldSummary {
    pub fn of(page: &Page, filter: &ValueFilter) -> Self {
        let (mut summary, mut room) = (Self::default(), String::new());
        let Self { fields: all, undecoded, skipped, too_wide } = &mut summary;
        page.for_each_row(|row| {
            let (decoded, skipped_before) = (row.decode(&Wanted::All), skipped.count);
            let topic = FixedState::default().hash_one(row.topic());
            filter.for_each_decoded(row, &decoded, skipped, |fields, _| {
                fields.for_each(&mut room, &mut |name, value| {
                    if all.len() > MOST_FIELDS {
                        too_wide.get_or_insert_with(|| row.topic().to_owned());
                        return;
                    }
                    let totals = entry(all, name);
                    totals.kind.include(value);
                    totals.topics.insert(topic);
                    if !value.is_null() {
                        totals.add(row, value);
                    }
                });
            });
            if let (Err(reason), true) = (decoded, skipped.count > skipped_before) {
                let suggestion = || Decoders::suggest(row.encoded().payload);
                let first = || Undecoded { count: 0, reason: reason.0, suggestion: suggestion() };
                undecoded.entry(row.topic().to_owned()).or_insert_with(first).count += 1;
            }
        });
        summary
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        for (name, theirs) in other.fields {
            let ours = self.fields.entry(name).or_default();
            ours.kind.merge(&theirs.kind);
            ours.topics.extend(theirs.topics);
            ours.count += theirs.count;
            theirs.range.into_iter().for_each(|range| ours.widen(range));
            ours.last.merge(theirs.last);
        }
        for (topic, theirs) in other.undecoded {
            self.undecoded.entry(topic).or_insert(Undecoded { count: 0, ..theirs }).count += theirs.count;
        }
        self.skipped.merge(other.skipped);
        if self.fields.len() > MOST_FIELDS {
            let on = other.too_wide.map_or(String::new(), |topic| format!(", as on {}", quoted(&topic)));
            bail!(InvalidInput, "there are more than 200,000 different fields{on}; select fewer topics");
        }
        Ok(())
    }

    pub fn table(&self, filter: &ValueFilter) -> Result<Table> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|(name, _)| *name);
        let levels: Vec<_> = filter.levels.0.iter().map(|(_, name)| name.as_str()).collect();
        let names = column_names(&levels, &fields.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
        let all = || fields.iter().map(|(_, totals)| totals);
        let last = |totals: &FieldTotals| {
            let text = totals.last.clone().finish()?.1.text().into_owned();
            Some(
                text.char_indices()
                    .nth(LONGEST_LAST)
                    .map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])),
            )
        };
        let columns: [(_, ArrayRef); 7] = [
            ("field", Arc::new(StringArray::from_iter_values(&names[levels.len()..]))),
            ("type", Arc::new(StringArray::from_iter_values(all().map(|totals| totals.kind.name())))),
            (
                "topics",
                Arc::new(Int64Array::from_iter_values(all().map(|totals| totals.topics.len() as i64))),
            ),
            ("count", Arc::new(Int64Array::from_iter_values(all().map(|totals| totals.count)))),
            ("min", Arc::new(all().map(|totals| Some(totals.range?.0)).collect::<Float64Array>())),
            ("max", Arc::new(all().map(|totals| Some(totals.range?.1)).collect::<Float64Array>())),
            ("last", Arc::new(all().map(|totals| last(totals)).collect::<StringArray>())),
        ];
        Ok(Table::of(RecordBatch::try_from_iter(columns)?))
    }
}
