//! `diff`: the value that each field of each topic held at two moments.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use columns::Table;
use decode::sparkplug::{self, MessageType, Topic};
use decode::{Field, Fields, Undecodable, Value, Wanted, is_unknown};
use foldhash::HashMap;
use model::error::Result;
use model::message::Delivery;
use model::newest::{Newest, Stamp};

use crate::names::column_names;
use crate::page::entry;
use crate::readings::ValidityIntervals;
use crate::unpack::check_size;
use crate::{Page, Row, Skipped, ValueFilter};

enum Said {
    /// This goes for the fields within it too.
    Unknown,
    /// Null if it has ceased to hold.
    Value(Value<'static>),
}

/// Only a recording that runs backwards in time has more.
const MOST_CANDIDATES: usize = 8;

/// What was said of a field and may be the newest, in the order of storing. Which one is depends on what was said of the
/// objects around it too.
#[derive(Default)]
struct Candidates(Vec<(Stamp, Said)>);

impl Candidates {
    fn see(&mut self, stamp: Stamp, said: Said) {
        // A live one stays for the sake of those that it overrules.
        let is_needless = |(earlier, _): &mut (Stamp, Said)| {
            earlier.recorder == stamp.recorder && stamp.supersedes(*earlier) && (stamp.live || !earlier.live)
        };
        while self.0.pop_if(is_needless).is_some() {}
        if self.0.len() >= MOST_CANDIDATES {
            self.0.pop_if(|(last, _)| last.recorder == stamp.recorder && !last.live);
        }
        self.0.push((stamp, said));
    }
}

/// Up to each of the two moments.
type Sides = [Candidates; 2];

#[derive(Default)]
struct TopicState {
    fields: HashMap<String, Sides>,
    /// The payloads that as a whole say "unknown".
    cleared: Sides,
    is_ever_cleared: bool,
    /// That of its first message.
    first_seq: Option<i64>,
}

/// Each recorder's messages must be added in `seq` order.
#[derive(Default)]
pub struct States {
    topics: HashMap<String, TopicState>,
    pub skipped: Skipped,
}

pub struct DiffRules<'a> {
    pub moments: [i64; 2],
    pub filter: &'a ValueFilter,
    pub holds: &'a ValidityIntervals,
}

/// Sparkplug's historical values say nothing of the present.
fn current_values(row: Row<'_>) -> Result<Value<'_>, Undecodable> {
    if !row.has_metrics() {
        return row.decode(&Wanted::All);
    }
    let mut metrics = row.metrics(&Wanted::All)?;
    metrics.retain(|metric| !metric.is_historical);
    Ok(sparkplug::as_map(metrics))
}

impl States {
    pub fn of(page: &Page, is_wanted: impl Fn(Row) -> bool, rules: &DiffRules) -> Self {
        let (mut states, mut room) = (Self::default(), String::new());
        page.for_each_row(|row| {
            let sender = row.has_metrics().then(|| Topic::parse(row.topic())).flatten();
            let is_state = sender.is_none_or(|topic| {
                matches!(topic.kind, MessageType::Birth | MessageType::Data)
                    && Topic::of_certificate(row.topic()).is_none()
            });
            if is_state && is_wanted(row) {
                states.add(row, sender, rules, &mut room);
            }
        });
        states
    }

    fn add(&mut self, row: Row, sender: Option<Topic>, rules: &DiffRules, room: &mut String) {
        let (stamp, data_topic) = (row.stamp(), sender.map(|topic| topic.of_data()));
        let topic = entry(&mut self.topics, data_topic.as_deref().unwrap_or(row.topic()));
        topic.first_seq.get_or_insert(stamp.seq);
        let decoded = current_values(row);
        // Of the earlier messages, only as many are read as it takes.
        let skipped = if row.time() > rules.moments[0] { &mut self.skipped } else { &mut Skipped::default() };
        let truth = rules.filter.test(row, decoded.as_ref().ok().map(Fields::of), skipped);
        let root = match decoded {
            _ if truth == Some(false) => return,
            Ok(root) => root,
            Err(reason) => return skipped.payload(reason, row.topic()),
        };
        let hold = rules.holds.of(row, rules.holds.connection(row.connection()), sender.as_ref());
        let note = |known: &mut Sides, value: &Value, field: Option<&Field>| {
            let hold = hold.clone().limited_by(field, row.time(), row.delivery() == Delivery::Retained);
            let sides = rules.moments.map(|moment| (row.time() <= moment).then(|| hold.includes(moment)));
            for (newest, is_held) in
                known.iter_mut().zip(sides).filter_map(|(newest, side)| Some((newest, side?)))
            {
                newest.see(
                    stamp,
                    match is_held {
                        _ if is_unknown(value) => Said::Unknown,
                        true => Said::Value(value.clone().into_owned()),
                        false => Said::Value(Value::Null),
                    },
                );
            }
        };
        if is_unknown(&root) {
            topic.is_ever_cleared = true;
            return note(&mut topic.cleared, &root, None);
        }
        Fields::of(&root).for_each(room, &mut |name, value| {
            if truth.is_some() || is_unknown(value) {
                note(
                    entry(&mut topic.fields, name),
                    value,
                    row.decoders().field(row.topic(), name).map(Arc::as_ref),
                );
            }
        });
    }

    pub fn merge(&mut self, later: Self) {
        let merge = |ours: &mut Sides, theirs: Sides| {
            for (ours, theirs) in ours.iter_mut().zip(theirs) {
                theirs.0.into_iter().for_each(|(stamp, said)| ours.see(stamp, said));
            }
        };
        for (topic, theirs) in later.topics {
            let ours = self.topics.entry(topic).or_default();
            for (field, sides) in theirs.fields {
                merge(ours.fields.entry(field).or_default(), sides);
            }
            merge(&mut ours.cleared, theirs.cleared);
            ours.is_ever_cleared |= theirs.is_ever_cleared;
            ours.first_seq = ours.first_seq.or(theirs.first_seq);
        }
        self.skipped.merge(later.skipped);
    }

    /// `self` is of each topic's newest message up to the first moment, and `between` of all up to the second.
    /// Forgets and returns the topics for which that does not settle what has changed.
    pub fn merge_if_settled(&mut self, between: Self) -> Vec<String> {
        let is_unsettled = |(topic, later): &(&String, &TopicState)| {
            self.topics.get(*topic).is_some_and(|earlier| {
                later.is_ever_cleared
                    || later.first_seq < earlier.first_seq
                    || later.fields.keys().any(|field| !earlier.fields.contains_key(field))
            })
        };
        let unsettled: Vec<_> =
            between.topics.iter().filter(is_unsettled).map(|(topic, _)| topic.clone()).collect();
        self.merge(between);
        unsettled.iter().for_each(|topic| _ = self.topics.remove(topic));
        unsettled
    }

    /// Keeps only these topics, whose skipped values have been counted before.
    pub fn retain(&mut self, topics: &[String]) {
        self.topics = topics.iter().filter_map(|topic| self.topics.remove_entry(topic)).collect();
        self.skipped = Skipped::default();
    }

    pub fn differences(self) -> Result<Table> {
        let topics: Vec<_> = self.topics.into_iter().map(|(topic, state)| (topic, state.changes())).collect();
        let mut rows: Vec<_> = topics
            .iter()
            .flat_map(|(topic, changes)| changes.iter().map(move |change| (topic, change)))
            .collect();
        rows.sort();
        check_size(rows.iter().flat_map(|(_, (_, texts))| texts.iter().flatten()).map(String::len).sum())?;
        let side = |side: usize| {
            Arc::new(rows.iter().map(|(_, (_, texts))| texts[side].as_deref()).collect::<StringArray>())
        };
        let columns: [(_, ArrayRef); 4] = [
            ("topic", Arc::new(StringArray::from_iter_values(rows.iter().map(|(topic, _)| topic)))),
            ("field", Arc::new(StringArray::from_iter_values(rows.iter().map(|(_, (field, _))| field)))),
            ("before", side(0)),
            ("after", side(1)),
        ];
        Ok(Table::of(RecordBatch::try_from_iter(columns)?))
    }
}

impl TopicState {
    /// Each field that differs, with its two values as text.
    fn changes(self) -> Vec<(String, [Option<String>; 2])> {
        let Self { fields, cleared, .. } = &self;
        let value = |name: &str, side: usize| {
            let outer = name.match_indices(['.', '[']).filter_map(|(end, _)| fields.get(&name[..end]));
            let unknowns = outer.chain([cleared]).flat_map(|sides| &sides[side].0);
            let unknowns = unknowns.filter(|(_, said)| matches!(said, Said::Unknown));
            let (mut all, mut newest) =
                (Vec::from_iter(unknowns.chain(&fields[name][side].0)), Newest::default());
            all.sort_by_key(|(stamp, _)| stamp.seq);
            all.into_iter().for_each(|(stamp, said)| newest.see(*stamp, || said));
            if let Some((_, Said::Value(value))) = newest.finish() { value } else { &Value::Null }
        };
        let mut names: Vec<_> = fields.keys().map(String::as_str).collect();
        names.sort_unstable();
        let change = |(shown, name): (String, &&str)| {
            let values = [0, 1].map(|side| value(name, side));
            let texts = || values.map(|value| (!value.is_null()).then(|| value.text().into_owned()));
            (!is_same(values[0], values[1])).then(|| (shown, texts()))
        };
        column_names(&[], &names).into_iter().zip(&names).filter_map(change).collect()
    }
}

/// Many encoders write 20.0 as 20.
pub(crate) fn is_same(one: &Value, other: &Value) -> bool {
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
