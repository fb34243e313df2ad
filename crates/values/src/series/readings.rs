//! Taking readings out of messages.

use std::borrow::Cow;
use std::ops::Range;

use decode::sparkplug::{self, MessageType, Topic};
use decode::{Fields, Value, Wanted, is_placeholder, switch_state};
use foldhash::{HashMap, HashSet};
use jiff::tz::TimeZone;
use model::topic::FilterSet;

use crate::condition::{Operand, Scope};
use crate::{Holds, Page, Row, Skipped, ValueFilter};

/// One field that is asked for.
#[derive(Clone)]
pub struct Entry {
    /// Goes after the group in its columns' names.
    pub label: Option<String>,
    /// `None` for all selected topics.
    pub topics: Option<Vec<String>>,
    pub field: String,
}

/// Which messages of a page to read. Sparkplug is scanned apart, as its readings may be far from their arrival.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Any,
    Sparkplug,
    NotSparkplug,
}

/// How a value was written, which decides whether its column is of numbers.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Number,
    /// With a unit or a decimal comma.
    Quantity,
    Switch,
    Text,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub time: i64,
    /// Never before `time`.
    pub holds_until: i64,
    /// NaN for text.
    pub number: f64,
    pub spelling: Spelling,
    /// Its place in `Readings::columns`.
    pub column: u32,
    /// Its place in `Readings::texts`, unless it is a plain number.
    pub text: u32,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnKey {
    pub group: String,
    pub entry: usize,
}

/// Those of one page.
#[derive(Default)]
pub struct Readings {
    pub(super) readings: Vec<Reading>,
    /// Each with the topic of its first reading, and whether that is Sparkplug.
    pub(super) columns: Vec<(ColumnKey, String, bool)>,
    pub(super) texts: Vec<String>,
    pub(super) connections: HashSet<String>,
    pub skipped: Skipped,
}

pub struct ReadingRules {
    pub entries: Vec<Entry>,
    filters: Vec<Option<FilterSet>>,
    /// What makes a column. `None` puts all of an entry's readings into one.
    by: Option<Operand>,
    pub time_field: Option<String>,
    filter: ValueFilter,
    wanted: Wanted,
    zone: TimeZone,
    pub range: Range<i64>,
    /// Whether readings from before the range are wanted, to start from.
    pub takes_earlier: bool,
    pub holds: Holds,
}

impl ReadingRules {
    pub fn new(
        entries: Vec<Entry>,
        by: Option<&str>,
        time_field: Option<String>,
        filter: ValueFilter,
        zone: TimeZone,
    ) -> Self {
        let by = by.map(|name| Operand::named(name, &filter.levels));
        let set = |entry: &Entry| {
            entry.topics.as_ref().map(|filters| FilterSet::new(filters.iter().map(String::as_bytes)))
        };
        let filters = entries.iter().map(set).collect();
        let (range, holds) = (i64::MIN..i64::MAX, Holds::default());
        let mut rules = Self {
            entries,
            filters,
            by,
            time_field,
            filter,
            wanted: Wanted::All,
            zone,
            range,
            takes_earlier: false,
            holds,
        };
        rules.wanted = rules.filter.wanted(rules.field_names());
        rules
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let fields = self.entries.iter().map(|entry| entry.field.as_str());
        fields.chain(self.by.as_ref().and_then(Operand::first_field)).chain(self.time_field.as_deref())
    }

    pub fn columns(&self) -> Vec<&'static str> {
        let by = if let Some(Operand::Stored(column)) = self.by { Some(column) } else { None };
        Page::COLUMNS
            .into_iter()
            .chain(self.filter.columns())
            .chain(self.holds.columns().iter().copied())
            .chain(by)
            .collect()
    }

    /// Whether all of a topic's readings of a field go into one column.
    pub fn has_one_column_per_topic(&self) -> bool {
        matches!(self.by, None | Some(Operand::Stored("topic") | Operand::Level(_)))
    }

    pub fn is_by_topic(&self) -> bool {
        matches!(self.by, Some(Operand::Stored("topic")))
    }

    pub(super) fn name(&self, key: &ColumnKey) -> String {
        let parts = [self.by.as_ref().map(|_| key.group.as_str()), self.entries[key.entry].label.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }

    /// The columns that exist even without a reading.
    pub(super) fn fixed_columns(&self) -> impl Iterator<Item = ColumnKey> + use<> {
        (0..if self.by.is_none() { self.entries.len() } else { 0 })
            .map(|entry| ColumnKey { group: String::new(), entry })
    }

    fn entries_for(&self, topic: &str) -> impl Iterator<Item = usize> {
        (0..self.entries.len()).filter(move |entry| {
            self.filters[*entry].as_ref().is_none_or(|set| set.matches(topic.as_bytes()))
        })
    }

    pub fn read(&self, page: &Page, origin: Origin) -> Readings {
        let mut collector = Collector::new(self);
        page.for_each_row(|row| {
            let is_sparkplug = row.is_sparkplug();
            if origin == Origin::Any || is_sparkplug == (origin == Origin::Sparkplug) {
                collector.add_message(row, is_sparkplug);
            }
        });
        collector.found
    }

    /// The topic and time of each message that has a reading for every field that is asked of it.
    pub fn complete_messages(&self, page: &Page) -> HashMap<String, i64> {
        let (mut collector, mut complete) = (Collector::new(self), HashMap::default());
        page.for_each_row(|row| {
            collector.found.readings.clear();
            collector.add_message(row, row.is_sparkplug());
            let Readings { readings, columns, .. } = &collector.found;
            let is_read =
                |entry| readings.iter().any(|reading| columns[reading.column as usize].0.entry == entry);
            complete.extend(
                self.entries_for(row.topic()).all(is_read).then(|| (row.topic().to_owned(), row.time())),
            );
        });
        complete
    }
}

struct Collector<'r> {
    rules: &'r ReadingRules,
    found: Readings,
    /// For each entry, each group's place in `found.columns`.
    places: Vec<HashMap<String, u32>>,
    last_connection: String,
}

/// What all readings of one message, or of one element of it, have in common.
struct Source<'a> {
    row: Row<'a>,
    group: Option<Cow<'a, str>>,
    holds_until: i64,
    is_sparkplug: bool,
}

impl<'r> Collector<'r> {
    fn new(rules: &'r ReadingRules) -> Self {
        let places = rules.entries.iter().map(|_| HashMap::default()).collect();
        Self { rules, found: Readings::default(), places, last_connection: String::new() }
    }

    fn add_message(&mut self, row: Row, is_sparkplug: bool) {
        let (rules, sender) = (self.rules, is_sparkplug.then(|| Topic::parse(row.topic())).flatten());
        if sender.is_some_and(|topic| matches!(topic.kind, MessageType::Command | MessageType::Death)) {
            return;
        }
        if !rules.holds.columns().is_empty() && row.connection() != self.last_connection {
            row.connection().clone_into(&mut self.last_connection);
            self.found.connections.insert(self.last_connection.clone());
        }
        let mut metrics = None;
        let decoded = if is_sparkplug && rules.filter.each.is_none() && rules.time_field.is_none() {
            row.decoders().metrics(&row.encoded(), &rules.wanted).map(|all| {
                let needs_whole = !rules.filter.keeps_all()
                    || rules.by.as_ref().is_some_and(|by| by.first_field().is_some());
                let whole = if needs_whole { sparkplug::as_map(all.clone()) } else { Value::Null };
                metrics = Some(all);
                whole
            })
        } else {
            row.decode(&rules.wanted)
        };
        // A message from outside the range is read only in case that its readings lie within.
        let mut skipped = if rules.range.contains(&row.time()) {
            std::mem::take(&mut self.found.skipped)
        } else {
            Skipped::default()
        };
        rules.filter.for_each_decoded(row, &decoded, &mut skipped, |fields, skipped| {
            let group = match (&rules.by, sender) {
                (None, _) => Some(Cow::Borrowed("")),
                (Some(Operand::Stored("topic")), Some(birth)) if birth.kind == MessageType::Birth => {
                    Some(birth.of_data().into())
                }
                (Some(Operand::Stored("topic")), _) => Some(row.topic().into()),
                (Some(by), _) => by
                    .value(&mut Scope { row, fields: Some(fields), unusable: None })
                    .map(|value| value.text().into_owned().into()),
            };
            let source =
                Source { row, group, holds_until: rules.holds.until(row, sender.as_ref()), is_sparkplug };
            match (metrics.take(), &rules.time_field) {
                (Some(metrics), _) => {
                    for metric in metrics {
                        let (time, alone) = (
                            metric.time.unwrap_or(row.time()),
                            Value::Map(vec![(metric.name, metric.value)]),
                        );
                        self.add_fields(&source, Fields::of(&alone), Some(time), skipped);
                    }
                }
                (None, Some(name)) => {
                    let time = fields.get(name).and_then(|time| time.instant(&rules.zone, row.time()));
                    self.add_fields(&source, fields, time, skipped);
                }
                (None, None) => self.add_fields(&source, fields, Some(row.time()), skipped),
            }
        });
        if rules.range.contains(&row.time()) {
            self.found.skipped = skipped;
        }
    }

    fn add_fields(&mut self, source: &Source, fields: Fields, time: Option<i64>, skipped: &mut Skipped) {
        let (rules, topic) = (self.rules, source.row.topic());
        if time
            .is_some_and(|time| time >= rules.range.end || (time < rules.range.start && !rules.takes_earlier))
        {
            return;
        }
        for entry in rules.entries_for(topic) {
            let field = &rules.entries[entry].field;
            let Some(value) = fields.get(field).filter(|value| !value.is_null()) else { continue };
            match (spell(value), time, &source.group) {
                (Err(reason), ..) => skipped.value(field, reason, topic),
                (_, None, _) => skipped.value(
                    rules.time_field.as_deref().unwrap_or_default(),
                    "missing, or not a time",
                    topic,
                ),
                (_, _, None) => skipped.value(field, "without the field or level to group it by", topic),
                (Ok((spelling, number)), Some(time), Some(group)) => {
                    let (column, text) = (self.column(entry, group, source), self.found.texts.len() as u32);
                    self.found
                        .texts
                        .extend((spelling != Spelling::Number).then(|| value.text().into_owned()));
                    self.found.readings.push(Reading {
                        time,
                        holds_until: source.holds_until.max(time),
                        number,
                        spelling,
                        column,
                        text,
                    });
                }
            }
        }
    }

    fn column(&mut self, entry: usize, group: &str, source: &Source) -> u32 {
        self.places[entry].get(group).copied().unwrap_or_else(|| {
            let place = self.found.columns.len() as u32;
            self.found.columns.push((
                ColumnKey { group: group.into(), entry },
                source.row.topic().into(),
                source.is_sparkplug,
            ));
            self.places[entry].insert(group.into(), place);
            place
        })
    }
}

/// How the value is written and its number, or why it is no reading.
fn spell(value: &Value) -> Result<(Spelling, f64), &'static str> {
    Ok(match (value, value.number()) {
        (Value::Integer(_) | Value::Float(_), Some(number)) => (Spelling::Number, number),
        _ if is_placeholder(value) => return Err("a placeholder for no reading"),
        (Value::List(_), _) => return Err("a list, and no element or each= was named"),
        (Value::Map(_) | Value::Bytes(_), _) => return Err("neither a number nor text"),
        (_, None) => (Spelling::Text, f64::NAN),
        (_, Some(number)) if switch_state(value).is_some() => (Spelling::Switch, number),
        (_, Some(number)) if value.unquoted().is_some() => (Spelling::Number, number),
        (_, Some(number)) => (Spelling::Quantity, number),
    })
}
