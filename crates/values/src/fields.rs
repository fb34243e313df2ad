//! `fields()`: what the payloads hold.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use columns::Table;
use decode::{Decoders, Field, Value, Wanted, quantity, suggest};
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use model::error::{Result, bail, quoted};
use model::newest::Newest;
use serde::{Deserialize, Serialize};

use crate::names::column_names;
use crate::page::entry;
use crate::readings::Content;
use crate::unpack::FieldType;
use crate::{Page, Skipped, ValueFilter};

const MOST_FIELDS: usize = 200_000;
const MOST_ADVICE: usize = 5;
/// In characters.
const LONGEST_LAST: usize = 1000;

/// Of some values of one field, in any order. The index keeps these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FieldStats {
    kind: FieldType,
    /// Not counting nulls.
    pub count: u64,
    pub range: Option<(f64, f64)>,
}

impl FieldStats {
    fn widen(&mut self, (low, high): (f64, f64)) {
        self.range = Some(self.range.map_or((low, high), |ours| (ours.0.min(low), ours.1.max(high))));
    }

    /// It adds to the count `times` times, and to all else in any case.
    pub fn add(&mut self, value: &Value, times: u64) {
        self.kind.include(value);
        self.count += if value.is_null() { 0 } else { times };
        // A state has no range.
        let number = Content::of(value)
            .ok()
            .filter(|content| !content.is_switch())
            .and_then(|content| content.number());
        number.into_iter().for_each(|number| self.widen((number, number)));
    }

    pub fn merge(&mut self, other: &Self) {
        self.kind.merge(&other.kind);
        self.count += other.count;
        other.range.into_iter().for_each(|range| self.widen(range));
    }
}

#[derive(Default)]
struct FieldTotals {
    stats: FieldStats,
    /// The hash of each topic.
    topics: HashSet<u64>,
    /// The different ones that its topics have.
    rules: Vec<Arc<Field>>,
    /// With its topic, if it may be a payload itself.
    last: Newest<(Value<'static>, Option<String>)>,
}

impl FieldTotals {
    fn add_rule(&mut self, rule: Option<&Arc<Field>>) {
        self.rules.extend(rule.filter(|rule| !self.rules.contains(rule)).cloned());
    }

    fn of_rules(&self, read: fn(&Field) -> Option<String>) -> Option<String> {
        let texts: BTreeSet<_> = self.rules.iter().filter_map(|rule| read(rule)).collect();
        (!texts.is_empty()).then(|| Vec::from_iter(texts).join("; "))
    }

    fn last(&self) -> Option<(Value<'static>, Option<String>)> {
        self.last.clone().finish().map(|(_, last)| last)
    }

    /// That of its rules, or else the one that its last value was written with.
    fn unit(&self) -> Option<String> {
        self.of_rules(|rule| rule.unit.clone()).or_else(|| match self.last()?.0 {
            Value::Text(text) if !self.rules.iter().any(|rule| rule.is_text()) => {
                Some(quantity(&text)?.1.to_owned()).filter(|unit| !unit.is_empty())
            }
            _ => None,
        })
    }
}

fn hash_of(topic: &str) -> u64 {
    FixedState::default().hash_one(topic)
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
    /// The messages whose `seq` is among `counted` are in the stats that go to `add_stats`. That list is in order.
    pub fn of(page: &Page, filter: &ValueFilter, counted: &[i64]) -> Self {
        let (mut summary, mut room) = (Self::default(), String::new());
        let Self { fields: all, undecoded, skipped, too_wide } = &mut summary;
        page.for_each_row(|row| {
            let (decoded, skipped_before) = (row.decode(&Wanted::All), skipped.count);
            let (topic, times) =
                (hash_of(row.topic()), counted.binary_search(&row.position().1).is_err().into());
            filter.for_each_decoded(row, &decoded, skipped, |fields, _| {
                fields.for_each(&mut room, &mut |name, value| {
                    if all.len() > MOST_FIELDS {
                        too_wide.get_or_insert_with(|| row.topic().to_owned());
                        return;
                    }
                    let totals = entry(all, name);
                    totals.stats.add(value, times);
                    if totals.topics.insert(topic) {
                        totals.add_rule(row.decoders().field(row.topic(), name));
                    }
                    if !value.is_null() {
                        let topic =
                            || matches!(value, Value::Text(_) | Value::List(_)).then(|| row.topic().into());
                        totals.last.see(row.stamp(), || (value.clone().into_owned(), topic()));
                    }
                });
            });
            if let (Err(reason), true) = (decoded, skipped.count > skipped_before) {
                let suggestion = || suggest::for_payload(row.encoded().payload);
                let first = || Undecoded { count: 0, reason: reason.0, suggestion: suggestion() };
                undecoded.entry(row.topic().to_owned()).or_insert_with(first).count += 1;
            }
        });
        summary
    }

    /// For messages that are not read, on these topics.
    pub fn add_stats<'t>(
        &mut self,
        field: &str,
        stats: &FieldStats,
        topics: impl Iterator<Item = &'t str>,
        decoders: &Decoders,
    ) {
        let totals = entry(&mut self.fields, field);
        totals.stats.merge(stats);
        for topic in topics {
            totals.topics.insert(hash_of(topic));
            totals.add_rule(decoders.field(topic, field));
        }
    }

    /// `other` has the messages that follow.
    pub fn merge(&mut self, other: Self) -> Result<()> {
        for (name, theirs) in other.fields {
            let ours = self.fields.entry(name).or_default();
            ours.stats.merge(&theirs.stats);
            ours.topics.extend(theirs.topics);
            theirs.rules.iter().for_each(|rule| ours.add_rule(Some(rule)));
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

    /// The decoders that would make fields of the last values, as sentences.
    pub fn advice(&self) -> Vec<String> {
        let of_field = |(name, totals): (&String, &FieldTotals)| {
            let (value, topic) = totals.last()?;
            let (topic, field) = (topic?, Some(name.as_str()).filter(|name| *name != "value"));
            let decoder = suggest::for_value(&value, field)?;
            Some(format!(
                "{} may have fields of its own; try decode={{{}: {decoder}}}",
                quoted(name),
                quoted(&topic)
            ))
        };
        self.fields
            .iter()
            .filter_map(of_field)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .take(MOST_ADVICE)
            .collect()
    }

    pub fn table(&self, filter: &ValueFilter) -> Result<Table> {
        let mut fields: Vec<_> = self.fields.iter().collect();
        fields.sort_by_key(|(name, _)| *name);
        let levels: Vec<_> = filter.levels.0.iter().map(|(_, name)| name.as_str()).collect();
        let names = column_names(&levels, &fields.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>());
        let all = || fields.iter().map(|(_, totals)| totals);
        let last = |totals: &FieldTotals| {
            let text = totals.last()?.0.text().into_owned();
            Some(
                text.char_indices()
                    .nth(LONGEST_LAST)
                    .map_or(text.clone(), |(end, _)| format!("{}…", &text[..end])),
            )
        };
        let columns: [(_, ArrayRef); 9] = [
            ("field", Arc::new(StringArray::from_iter_values(&names[levels.len()..]))),
            ("type", Arc::new(StringArray::from_iter_values(all().map(|totals| totals.stats.kind.name())))),
            (
                "topics",
                Arc::new(Int64Array::from_iter_values(all().map(|totals| totals.topics.len() as i64))),
            ),
            ("count", Arc::new(Int64Array::from_iter_values(all().map(|totals| totals.stats.count as i64)))),
            ("min", Arc::new(all().map(|totals| Some(totals.stats.range?.0)).collect::<Float64Array>())),
            ("max", Arc::new(all().map(|totals| Some(totals.stats.range?.1)).collect::<Float64Array>())),
            ("last", Arc::new(all().map(|totals| last(totals)).collect::<StringArray>())),
            ("unit", Arc::new(all().map(|totals| totals.unit()).collect::<StringArray>())),
            (
                "rule",
                Arc::new(
                    all()
                        .map(|totals| totals.of_rules(|rule| Some(rule.describe())))
                        .collect::<StringArray>(),
                ),
            ),
        ];
        Ok(Table::of(RecordBatch::try_from_iter(columns)?))
    }
}
