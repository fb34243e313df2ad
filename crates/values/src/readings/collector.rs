//! Taking readings out of messages.

use std::borrow::Cow;

use arrow_buffer::Buffer;
use decode::sparkplug::{MessageType, Metric, Topic};
use decode::{Fields, Undecodable, Value, is_unknown};
use foldhash::{HashMap, HashSet};
use model::error::{Result, bail, quoted};
use model::message::Delivery;
use model::newest::Stamp;

use super::rules::{metric_times, sender_of};
use super::run::Run;
use super::second_pass::PageExtent;
use super::{Clock, ColumnKey, Content, Hold, Reading, ReadingRules, Role, Subject};
use crate::condition::{Operand, Scope};
use crate::reducing::{Follower, Followers};
use crate::{Extent, Page, Row, Skipped};

/// States repeat, so the first so many texts of a page are parsed and allocated only once.
const REMEMBERED_TEXTS: usize = 256;

/// Which messages of a page to read. Metrics are scanned apart, as their times may be far from their arrival.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Any,
    Metrics,
    NotMetrics,
}

impl Origin {
    #[inline]
    pub fn includes(self, has_metrics: bool) -> bool {
        self == Self::Any || has_metrics == (self == Self::Metrics)
    }
}

#[derive(Clone)]
pub(super) struct FoundColumn {
    pub key: ColumnKey,
    pub first_topic: String,
    pub first_sender: u64,
}

/// Whether the field `time=` was of any use, in the messages of the range.
#[derive(Clone, Default)]
pub(super) struct TimeFaults {
    pub has_good_time: bool,
    /// The first that was not, and why.
    first: Option<(String, &'static str)>,
}

impl TimeFaults {
    pub fn merge(&mut self, later: Self) {
        self.has_good_time |= later.has_good_time;
        self.first = self.first.take().or(later.first);
    }

    pub fn refuse_if_all(&self, rules: &ReadingRules) -> Result<()> {
        if let (Some((written, reason)), false) = (&self.first, self.has_good_time) {
            bail!(
                InvalidInput,
                "no reading has a usable time in {}: {} is {reason}; say how it is written with time_format='s', \
                 'ms', 'us', 'ns' or a pattern such as '%y%m%d%H%M%S', or leave out time= to use the messages' times",
                quoted(rules.time_field.as_deref().unwrap_or_default()),
                quoted(written)
            );
        }
        Ok(())
    }
}

/// Those of one page.
#[derive(Clone, Default)]
pub struct Readings {
    pub(super) run: Run,
    pub(super) columns: Vec<FoundColumn>,
    pub(super) extent: PageExtent,
    pub(super) snapshot_topics: HashMap<u64, String>,
    pub(super) time_faults: TimeFaults,
    pub(super) skipped: Skipped,
    /// The times of those that may be samples in the range.
    pub(crate) sample_times: Extent,
    /// How many of those were later than all before them. It leaves out folded messages.
    pub(crate) rising_times: i64,
}

impl Readings {
    pub fn count(&self) -> usize {
        self.run.len()
    }

    pub fn times(&self) -> Extent {
        self.extent.times
    }

    /// The entries whose value one of them gives.
    pub fn holding_entries(&self) -> impl Iterator<Item = usize> {
        let holding = self.run.readings.iter().filter(|reading| reading.role != Role::SampleOnly);
        holding.map(|reading| reading.entry as usize)
    }

    /// Those that give a value, each with what `by` makes of it. For messages that were not folded.
    pub(crate) fn holding(&self) -> impl Iterator<Item = (&ColumnKey, &Reading)> {
        let holding = self.run.readings.iter().filter(|reading| reading.role != Role::SampleOnly);
        holding.map(|reading| (&self.columns[reading.column as usize].key, reading))
    }

    /// The topics that have a retained snapshot among them.
    pub fn snapshot_topics(&self) -> impl Iterator<Item = &str> {
        self.snapshot_topics.values().map(String::as_str)
    }
}

impl ReadingRules {
    pub fn read(&self, page: &Page, origin: Origin) -> Readings {
        let mut collector = Collector::new(self);
        collector.found.run = self.spare.take();
        collector.found.run.readings.reserve_exact(page.batches.iter().map(|batch| batch.num_rows()).sum());
        page.for_each_row(|row| {
            let has_metrics = row.has_metrics();
            if origin.includes(has_metrics) {
                let before = collector.found.run.readings.len();
                collector.add_message(row, has_metrics);
                row.followers().inspect(|records| collector.add_followers(row, records, before));
            }
        });
        collector.found.run.sort(collector.found.columns.len());
        collector.found
    }

    /// The topics of the messages that lack a field that is asked of them, whose value an earlier one may give.
    pub fn incomplete_topics(&self, page: &Page) -> Vec<String> {
        let mut incomplete = Vec::new();
        page.for_each_row(|row| {
            if row.has_metrics() {
                return;
            }
            let mut collector = Collector::new(self);
            collector.add_message(row, false);
            let entries: HashSet<_> =
                collector.found.run.readings.iter().map(|reading| reading.entry).collect();
            if entries.len() < self.entries_for(row.topic(), row.topic()).count() {
                incomplete.push(row.topic().to_owned());
            }
        });
        incomplete
    }
}

struct Collector<'r> {
    rules: &'r ReadingRules,
    is_by_topic: bool,
    found: Readings,
    /// For each entry, each group's place in `found.columns`.
    places: Vec<HashMap<String, usize>>,
    texts: HashMap<String, Content>,
    last_connection: Option<(String, u16)>,
}

/// What all readings of one message have in common.
struct Message<'a> {
    row: Row<'a>,
    /// For a Sparkplug birth, the topic of its sender's data.
    data_topic: Cow<'a, str>,
    is_birth: bool,
    /// A broker's copy of a birth arrives when we subscribe, and says nothing of what holds by then.
    is_certificate: bool,
    hold: Hold,
    connection: u16,
}

/// The message, or with `each` one element of it.
struct Element<'a> {
    message: &'a Message<'a>,
    group: Option<Cow<'a, str>>,
    /// False if `where` could not tell. Then only an unknown value counts.
    is_match: bool,
}

/// When readings were taken, and as what they count.
#[derive(Clone, Copy)]
struct Timing<'a> {
    clock: Clock,
    /// Or the name of what should have said it, and why that is of no use.
    time: Result<i64, (&'a str, &'static str)>,
    role: Role,
}

impl<'r> Collector<'r> {
    fn new(rules: &'r ReadingRules) -> Self {
        let places = rules.entries.iter().map(|_| HashMap::default()).collect();
        Self {
            rules,
            is_by_topic: rules.is_by_topic(),
            found: Readings::default(),
            places,
            texts: HashMap::default(),
            last_connection: None,
        }
    }

    fn hold_and_connection(&mut self, row: Row, sender: Option<&Topic>) -> (Hold, u16) {
        let Some(holds) = &self.rules.holds else { return (Hold::OPEN, 0) };
        let connection = match &self.last_connection {
            Some((name, number)) if name == row.connection() => *number,
            _ => {
                let number = holds.connection(row.connection());
                self.last_connection.insert((row.connection().into(), number)).1
            }
        };
        (holds.of(row, connection, sender), connection)
    }

    fn add_message(&mut self, row: Row, has_metrics: bool) {
        let rules = self.rules;
        let certified = has_metrics.then(|| Topic::of_certificate(row.topic())).flatten();
        let sender = certified.or_else(|| has_metrics.then(|| Topic::parse(row.topic()))?);
        if sender.is_some_and(|topic| matches!(topic.kind, MessageType::Command | MessageType::Death)) {
            return;
        }
        let birth = sender.filter(|topic| topic.kind == MessageType::Birth);
        let (hold, connection) = self.hold_and_connection(row, sender.as_ref());
        let message = Message {
            row,
            data_topic: birth.map_or(row.topic().into(), |birth| birth.of_data().into()),
            is_birth: birth.is_some(),
            is_certificate: certified.is_some(),
            hold,
            connection,
        };
        if !rules.reads_payloads() {
            return self.add_decoded(&message, &Ok(Value::Null), None);
        } else if !has_metrics || rules.filter.each.is_some() || rules.time_field.is_some() {
            return self.add_decoded(&message, &row.decode(&rules.wanted), None);
        }
        let reads_other_fields = !rules.filter.keeps_all() || matches!(rules.by, Some(Operand::Field(_)));
        match row.metrics(&rules.wanted) {
            Err(reason) => self.add_decoded(&message, &Err(reason), None),
            Ok(metrics) if reads_other_fields => {
                for (state, metrics) in Metric::by_moment(metrics) {
                    self.add_decoded(&message, &Ok(state), Some(metrics));
                }
            }
            Ok(metrics) => self.add_decoded(&message, &Ok(Value::Null), Some(metrics)),
        }
    }

    /// The readings are `metrics` if those are given, and `decoded` is then only for `where` and `by`.
    fn add_decoded(
        &mut self,
        message: &Message,
        decoded: &Result<Value, Undecodable>,
        mut metrics: Option<Vec<Metric>>,
    ) {
        let (rules, row) = (self.rules, message.row);
        // A message from outside the range is read only in case that its readings lie within.
        let (is_counted, mut uncounted) = (rules.range.contains(&row.time()), Skipped::default());
        let root = match decoded {
            Ok(root) => root,
            Err(reason) if is_counted && rules.filter.test(row, None, &mut uncounted) != Some(false) => {
                return self.found.skipped.payload(*reason, row.topic());
            }
            Err(_) => return,
        };
        for fields in Fields::rows(root, rules.filter.each.as_deref().filter(|_| !is_unknown(root))) {
            let skipped = if is_counted { &mut self.found.skipped } else { &mut uncounted };
            let truth = rules.filter.test(row, Some(fields), skipped);
            if truth == Some(false) {
                continue;
            }
            let group = match &rules.by {
                None => Some(Cow::Borrowed("")),
                _ if self.is_by_topic => Some(Cow::Borrowed(&*message.data_topic)),
                Some(by) => by
                    .value(&mut Scope { row: Some(row), fields: Some(fields), unusable: None })
                    .map(|value| value.text().into_owned().into()),
            };
            let element = Element { message, group, is_match: truth.is_some() };
            let role = if message.is_certificate { Role::SampleOnly } else { Role::Both };
            match (metrics.take(), &rules.time_field) {
                (Some(metrics), _) => {
                    metrics.into_iter().for_each(|metric| self.add_metric(&element, metric, role))
                }
                (None, Some(name)) => {
                    let time =
                        self.own_time(&element, fields, name).map_err(|reason| (name.as_str(), reason));
                    self.add_fields(&element, fields, Timing { clock: Clock::Field, time, role });
                }
                (None, None) => {
                    self.add_fields(
                        &element,
                        fields,
                        Timing { clock: Clock::Message, time: Ok(row.time()), role },
                    );
                }
            }
        }
    }

    fn own_time(&mut self, element: &Element, fields: Fields, name: &str) -> Result<i64, &'static str> {
        let (written, arrival) = (fields.get(name), element.message.row.time());
        let (time, faults) = (self.rules.own_time(written, arrival), &mut self.found.time_faults);
        if element.is_match && self.rules.range.contains(&arrival) {
            faults.has_good_time |= time.is_ok();
            if let (Err(reason), Some(written), None) = (time, written, &faults.first) {
                faults.first = (!is_unknown(written)).then(|| (written.text().into_owned(), reason));
            }
        }
        time
    }

    fn add_metric(&mut self, element: &Element, metric: Metric, role: Role) {
        let (time, sent_at) = metric_times(metric.time, metric.sent_at, element.message.row.time());
        let clock = if element.message.row.is_sparkplug() { Clock::Sparkplug } else { Clock::Field };
        let time = match time {
            Err(reason) if metric.is_historical || clock == Clock::Field => Err(("timestamp", reason)),
            // A current value is that of the moment at which it was sent, whatever the device's clock says.
            time => Ok(time.unwrap_or(sent_at)),
        };
        // A birth tells when a value last changed. What held while its sender was away is not known.
        let is_older_than_birth =
            element.message.is_birth && !metric.is_historical && time.is_ok_and(|time| time < sent_at);
        let alone = Value::Map(vec![(metric.name, metric.value)]);
        let mut add = |time, role| self.add_fields(element, Fields::of(&alone), Timing { clock, time, role });
        if is_older_than_birth && role == Role::Both {
            add(time, Role::SampleOnly);
            add(Ok(sent_at), Role::HoldOnly);
        } else {
            add(time, role);
        }
    }

    #[inline]
    fn content(&mut self, value: &Value) -> Result<Content, &'static str> {
        let Value::Text(text) = value else { return Content::of(value) };
        if let Some(known) = self.texts.get(&**text) {
            return Ok(known.clone());
        }
        let content = Content::of(value)?;
        if self.texts.len() < REMEMBERED_TEXTS {
            self.texts.insert(text.to_string(), content.clone());
        }
        Ok(content)
    }

    #[inline]
    fn add_fields(&mut self, element: &Element, fields: Fields, timing: Timing) {
        let (rules, message) = (self.rules, element.message);
        let (row, time) = (message.row, timing.time.unwrap_or(message.row.time()));
        // A message from before the range is scanned only if it is needed, unless it has its own times.
        let takes_earlier = rules.takes_earlier || timing.clock == Clock::Message;
        if time >= rules.range.end || (time < rules.range.start && !takes_earlier) {
            return;
        }
        for (entry, role) in rules.entries_for(row.topic(), &message.data_topic) {
            let role = match (role, timing.role) {
                (Role::Both, role) | (role, Role::Both | Role::HoldOnly) => role,
                _ => continue,
            };
            let field = &rules.entries[entry].field;
            let value = if rules.subject == Subject::Messages {
                Some(&Value::Bool(true))
            } else {
                fields.reading(field)
            };
            let Some(value) = value.filter(|value| element.is_match || is_unknown(value)) else {
                continue;
            };
            let (content, fault) = match (self.content(value), timing.time, &element.group) {
                (Err(reason), ..) => (Some(Content::Unknown), Some((&**field, reason))),
                (Ok(Content::Unknown), ..) => (Some(Content::Unknown), None),
                (_, Err(fault), _) => (None, Some(fault)),
                (.., None) => (None, Some((&**field, "without the field or level to group it by"))),
                (Ok(content), ..) => (Some(content), None),
            };
            let is_counted = role != Role::HoldOnly && element.is_match && time >= rules.range.start;
            if let Some((name, reason)) = fault.filter(|_| is_counted && rules.counts_faults(entry)) {
                self.found.skipped.value(name, reason, row.topic());
            }
            if let (Some(content), Some(group)) = (content, &element.group) {
                let (stamp, (column, sender)) =
                    (row.stamp(), self.column(rules.column_entry(entry), group, message));
                let field = row.decoders().field(row.topic(), field).cloned();
                let is_undated = timing.clock == Clock::Message && row.delivery() == Delivery::Retained;
                let reading = Reading {
                    stamp: Stamp { time, live: stamp.live && timing.clock == Clock::Message, ..stamp },
                    clock: timing.clock,
                    content: content.typed_by(field.as_deref()),
                    role,
                    hold: message.hold.clone().limited_by(field.as_deref(), time, is_undated),
                    field,
                    entry: entry as u32,
                    sender,
                    column,
                    delivery: row.delivery(),
                    connection: message.connection,
                };
                if reading.delivery == Delivery::Retained {
                    self.found.snapshot_topics.entry(sender).or_insert_with(|| row.topic().into());
                }
                self.keep(reading, row.time());
            }
        }
    }

    /// For each of the readings from `first` on, which are those of `row`.
    fn add_followers(&mut self, row: Row, records: &Buffer, first: usize) {
        let (rules, names) = (self.rules, &self.rules.folded_names);
        let followers_of = |reading: &Reading| {
            let field = names.iter().position(|name| *name == rules.entries[reading.entry as usize].field)?;
            Followers::new(row.position(), records.clone(), field, names.len(), rules.range.end)
        };
        let hold_of = |reading: &Reading, follower: Follower| {
            let stamp = reading.stamp_of(follower);
            let hold =
                rules.holds.as_ref().map(|holds| holds.after(stamp, row.qos(), reading.connection, None));
            hold.unwrap_or(Hold::OPEN).limited_by(reading.field.as_deref(), stamp.time, false)
        };
        // Holds end later and later, so all are alike if the first and the last are.
        let hold_alike = self.found.run.readings[first..].iter().all(|reading| {
            followers_of(reading).is_none_or(|followers| hold_of(reading, followers.last()) == reading.hold)
        });
        for place in first..self.found.run.readings.len() {
            let reading = self.found.run.readings[place].clone();
            match followers_of(&reading) {
                Some(followers) if hold_alike => self.keep_folded(place, followers),
                Some(followers) => followers.iter().for_each(|follower| {
                    let hold = hold_of(&reading, follower);
                    self.keep(Reading { hold, ..reading.of_follower(follower) }, follower.time());
                }),
                None => {}
            }
        }
    }

    fn keep_folded(&mut self, place: usize, followers: Followers) {
        let (found, last) = (&mut self.found, followers.last().time());
        found.extent.include(last, last);
        let first_in_range =
            followers.iter().map(Follower::time).find(|time| *time >= self.rules.range.start);
        if let Some(first) = first_in_range.filter(|_| found.run.readings[place].content.is_known()) {
            [first, last].into_iter().for_each(|time| found.sample_times.include(time));
        }
        found.run.add_followers(place, followers);
    }

    #[inline]
    fn keep(&mut self, reading: Reading, arrival: i64) {
        let (found, time) = (&mut self.found, reading.time());
        found.extent.include(time, arrival);
        if reading.role != Role::HoldOnly && reading.content.is_known() && time >= self.rules.range.start {
            found.rising_times += i64::from(time > found.sample_times.greatest);
            found.sample_times.include(time);
        }
        found.run.readings.push(reading);
    }

    /// Its place, and the message's sender.
    #[inline]
    fn column(&mut self, entry: usize, group: &str, message: &Message) -> (u32, u64) {
        let (columns, sender) = (&mut self.found.columns, || sender_of(&message.data_topic));
        let place = self.places[entry].get(group).copied().unwrap_or_else(|| {
            let key = ColumnKey { group: group.into(), entry };
            columns.push(FoundColumn {
                key,
                first_topic: message.row.topic().into(),
                first_sender: sender(),
            });
            self.places[entry].insert(group.into(), columns.len() - 1);
            columns.len() - 1
        });
        (place as u32, if self.is_by_topic { columns[place].first_sender } else { sender() })
    }
}
