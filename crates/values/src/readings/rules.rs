//! Which readings are asked for, and which column each goes into.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use decode::sparkplug::Births;
use decode::{Value, Wanted};
use foldhash::HashSet;
use foldhash::quality::FixedState;
use jiff::tz::TimeZone;
use model::clock::{DAY, EARLIEST_PLAUSIBLE, TimeFormat};
use model::topic::FilterSet;
use serde::{Deserialize, Serialize};

use super::waiting::SpareRuns;
use super::{Role, ValidityIntervals};
use crate::condition::Operand;
use crate::reducing::Folding;
use crate::{Page, ValueFilter};

/// One field that is asked for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Goes after the group in its columns' names.
    pub label: Option<String>,
    /// `None` for all selected topics.
    pub topics: Option<Vec<String>>,
    pub field: String,
}

/// What a column has the readings of.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Subject {
    #[default]
    EachField,
    /// One field, whose values are not measured: numbers and text may mix, and so may units.
    State,
    /// As a condition needs them.
    AllFields,
    /// Each message is a reading, whatever it holds. There is one entry, whose field does not count.
    Messages,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ReadingOptions {
    #[serde(skip)]
    pub subject: Subject,
    pub entries: Vec<Entry>,
    /// What makes a column. `None` puts all of an entry's readings into one.
    pub by: Option<String>,
    /// The field that holds a reading's time.
    pub time: Option<String>,
    pub time_format: Option<String>,
    /// Values hold through the gaps in the recording.
    pub across_gaps: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnKey {
    pub group: String,
    pub entry: usize,
}

pub struct ReadingRules {
    pub subject: Subject,
    /// For each entry, whether it is the first of its field and topics.
    is_first: Vec<bool>,
    pub entries: Vec<Entry>,
    /// Each entry's topics, unless it takes every message that is scanned.
    filters: Vec<Option<FilterSet>>,
    pub(super) by: Option<Operand>,
    pub time_field: Option<String>,
    time_format: Option<TimeFormat>,
    pub filter: ValueFilter,
    pub(super) wanted: Wanted,
    /// The fields by which messages may be folded into others. Empty if they may not.
    pub folded_names: Vec<String>,
    zone: TimeZone,
    pub range: Range<i64>,
    /// Readings with their own time are wanted from before the range too, as they may hold into it.
    pub takes_earlier: bool,
    /// Set if it matters for how long values hold.
    pub holds: Option<Arc<ValidityIntervals>>,
    pub(super) spare: SpareRuns,
}

fn filter_set(filters: &[String]) -> FilterSet {
    FilterSet::new(filters.iter().map(String::as_bytes))
}

impl ReadingRules {
    /// A payload's time may be this far ahead of its arrival. Any more is a clock that has not been set.
    pub const MOST_AHEAD: i64 = DAY;

    pub fn new(options: ReadingOptions, filter: ValueFilter, zone: TimeZone, range: Range<i64>) -> Self {
        let mut seen = HashSet::default();
        let is_first =
            options.entries.iter().map(|entry| seen.insert((&entry.topics, &entry.field))).collect();
        let mut rules = Self {
            subject: options.subject,
            is_first,
            filters: options.entries.iter().map(|entry| entry.topics.as_deref().map(filter_set)).collect(),
            entries: options.entries,
            by: options.by.map(|name| Operand::named(&name, &filter.levels)),
            time_field: options.time,
            time_format: options.time_format.as_deref().map(TimeFormat::new),
            filter,
            wanted: Wanted::All,
            folded_names: Vec::new(),
            zone,
            range,
            takes_earlier: false,
            holds: None,
            spare: SpareRuns::default(),
        };
        rules.wanted = rules.filter.wanted(rules.field_names());
        let names = BTreeSet::from_iter(rules.field_names().map(String::from));
        let is_plain = rules.filter.keeps_all()
            && rules.time_field.is_none()
            && (rules.by.is_none() || rules.is_by_topic());
        if is_plain && names.len() <= Folding::MOST_FIELDS {
            rules.folded_names = names.into_iter().collect();
        }
        rules
    }

    /// A Sparkplug metric holds from its birth on, also if only data topics are selected. Returns the topics to scan.
    pub fn with_holds(
        &mut self,
        holds: ValidityIntervals,
        selected: Option<&[String]>,
    ) -> Option<Vec<String>> {
        self.holds = Some(Arc::new(holds));
        let selected = selected?;
        let scanned = Births::add_to_filters(selected);
        if scanned.len() > selected.len() {
            self.filters
                .iter_mut()
                .for_each(|filters| _ = filters.get_or_insert_with(|| filter_set(selected)));
        }
        Some(scanned)
    }

    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        let fields = self
            .entries
            .iter()
            .filter(|_| self.subject != Subject::Messages)
            .map(|entry| entry.field.as_str());
        fields.chain(self.by.as_ref().and_then(Operand::first_field)).chain(self.time_field.as_deref())
    }

    /// Those that the condition reads too.
    pub fn all_field_names(&self) -> impl Iterator<Item = &str> {
        self.field_names().chain(self.filter.field_names())
    }

    pub(super) fn reads_payloads(&self) -> bool {
        self.all_field_names().next().is_some()
    }

    /// A field that is asked for twice, as for two aggregates, has its faults counted once.
    pub(super) fn counts_faults(&self, entry: usize) -> bool {
        self.is_first[entry]
    }

    /// The entry in the key of the column that this entry's readings go into.
    #[inline]
    pub(super) fn column_entry(&self, entry: usize) -> usize {
        if self.subject == Subject::EachField { entry } else { 0 }
    }

    /// Whether one column has the readings of several fields.
    pub fn joins_fields(&self) -> bool {
        self.subject == Subject::AllFields && self.entries.len() > 1
    }

    /// Whether `time=` is read as `Value::instant` does, from the message's own fields.
    pub fn has_usual_time_field(&self) -> bool {
        self.time_field.is_some() && self.time_format.is_none() && self.filter.each.is_none()
    }

    /// Whether a field's value is a reading as it stands, whatever other fields than `time=` its message has.
    pub fn takes_fields_as_they_are(&self) -> bool {
        self.filter.keeps_all() && self.has_one_column_per_topic()
    }

    /// The stored columns that `where` and `by` name.
    pub fn named_columns(&self) -> impl Iterator<Item = &'static str> {
        let by = if let Some(Operand::Stored(column)) = self.by { Some(column) } else { None };
        self.filter.named_columns().chain(by)
    }

    pub fn columns(&self) -> Vec<&'static str> {
        let for_holds = self.holds.iter().flat_map(|holds| holds.columns()).copied();
        let decoded = Page::COLUMNS.into_iter().filter(|name| *name != "payload" || self.reads_payloads());
        let always = decoded.chain(Page::STAMP_COLUMNS).chain(["delivery"]);
        always.chain(self.named_columns()).chain(for_holds).collect()
    }

    /// Whether all of a topic's readings of a field go into one column.
    pub fn has_one_column_per_topic(&self) -> bool {
        matches!(self.by, None | Some(Operand::Stored("topic") | Operand::Level(_)))
    }

    pub fn is_by_topic(&self) -> bool {
        matches!(self.by, Some(Operand::Stored("topic")))
    }

    pub fn has_groups(&self) -> bool {
        self.by.is_some()
    }

    pub fn name(&self, key: &ColumnKey) -> String {
        let parts = [self.by.as_ref().map(|_| key.group.as_str()), self.entries[key.entry].label.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(":")
    }

    /// The columns that exist even without a reading.
    pub(super) fn fixed_columns(&self) -> impl Iterator<Item = ColumnKey> + use<> {
        (0..if self.has_groups() { 0 } else { self.column_entry(self.entries.len().saturating_sub(1)) + 1 })
            .map(|entry| ColumnKey { group: String::new(), entry })
    }

    /// The entries that take readings from `topic`. `data_topic` differs from it for a Sparkplug birth.
    #[inline]
    pub(super) fn entries_for(&self, topic: &str, data_topic: &str) -> impl Iterator<Item = (usize, Role)> {
        self.filters.iter().enumerate().filter_map(move |(entry, filters)| match filters {
            None => Some((entry, Role::Both)),
            Some(filters) if filters.matches(topic.as_bytes()) => Some((entry, Role::Both)),
            Some(filters) => (topic != data_topic && filters.matches(data_topic.as_bytes()))
                .then_some((entry, Role::HoldOnly)),
        })
    }

    /// What the field `time=` says, or why that is of no use.
    #[inline]
    pub fn own_time(&self, value: Option<&Value>, arrival: i64) -> Result<i64, &'static str> {
        let time = value.and_then(|value| match &self.time_format {
            Some(format) => value.instant_as(format, &self.zone, arrival),
            None => value.instant(&self.zone, arrival),
        });
        by_a_set_clock(time.ok_or("missing, or not a time")?, arrival)
    }
}

/// What `Reading::sender` is for this topic.
pub(super) fn sender_of(data_topic: &str) -> u64 {
    FixedState::default().hash_one(data_topic)
}

/// A Sparkplug metric's time or why that is of no use, and the time at which its message was sent.
#[inline]
pub fn metric_times(
    time: Option<i64>,
    sent_at: Option<i64>,
    arrival: i64,
) -> (Result<i64, &'static str>, i64) {
    let checked = |time: Option<i64>| time.map_or(Ok(arrival), |time| by_a_set_clock(time, arrival));
    (checked(time), checked(sent_at).unwrap_or(arrival))
}

#[inline]
fn by_a_set_clock(time: i64, arrival: i64) -> Result<i64, &'static str> {
    match time {
        ..EARLIEST_PLAUSIBLE => Err("before 1990, as from a clock that is not set"),
        _ if time > arrival + ReadingRules::MOST_AHEAD => Err("over a day after its message's time"),
        _ => Ok(time),
    }
}
