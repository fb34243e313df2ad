//! When we cease to know that a message's values hold: in a gap in which messages may have been lost, and when a
//! Sparkplug sender dies or is born again.

use std::ops::Range;
use std::sync::Arc;

use decode::sparkplug::{Births, MessageType, Topic};
use decode::{Field, Position};
use foldhash::HashMap;
use model::confirmation::Confirmation;
use model::newest::Stamp;
use serde::{Deserialize, Serialize};

use crate::{Page, Row};

/// Archives keep these, so the names are part of their format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordingGap {
    /// `None` for all of them.
    pub connection: Option<String>,
    pub start: i64,
    /// After a kill the true start may be this late.
    pub latest_start: i64,
    pub end: Option<i64>,
    /// The broker kept the QoS 1 and 2 messages.
    pub kept: bool,
}

/// The times in which a value is known to hold, unless a later reading takes its place.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub until: i64,
    /// After each gap at whose end the broker's retained message confirmed it.
    pub resumed: Option<Arc<Vec<Range<i64>>>>,
}

impl Hold {
    pub const OPEN: Self = Self { until: i64::MAX, resumed: None };

    /// The parts of `during` in which it holds.
    #[inline]
    pub fn within(&self, during: Range<i64>) -> impl Iterator<Item = Range<i64>> {
        let resumed = self.resumed.as_ref().map_or(&[][..], |all| all);
        let resumed = &resumed[resumed.partition_point(|part| part.end <= during.start)..];
        let parts = std::iter::once(i64::MIN..self.until).chain(resumed.iter().cloned());
        parts
            .take_while(move |part| part.start < during.end)
            .map(move |part| part.start.max(during.start)..part.end.min(during.end))
            .filter(|part| !part.is_empty())
    }

    /// With the `max_hold` of a reading that was taken at `time`. That `is_undated` if it is a retained snapshot's,
    /// which may be of any age.
    #[inline]
    pub fn limited_by(self, field: Option<&Field>, time: i64, is_undated: bool) -> Self {
        let Some(longest) = field.and_then(|field| field.max_hold) else { return self };
        let end = if is_undated { time } else { time.saturating_add(longest) };
        let resumed = self.resumed.as_ref().map(|_| Arc::new(self.within(self.until..end).collect()));
        Self { until: self.until.min(end), resumed }
    }

    /// The first moment after `time` at which it ceases to hold, or holds again.
    pub fn next_change(&self, time: i64) -> Option<i64> {
        let part = self.within(time..i64::MAX).next()?;
        Some(if part.start > time { part.start } else { part.end })
    }

    pub fn includes(&self, time: i64) -> bool {
        self.within(time..time.saturating_add(1)).next().is_some()
    }
}

/// Those of one connection. Each list is in order.
#[derive(Clone, Default)]
struct Gaps {
    all: Vec<RecordingGap>,
    not_kept: Vec<RecordingGap>,
}

pub struct ValidityIntervals {
    /// By the connection's number. The first stands for any that has no gaps of its own.
    gaps: Vec<Gaps>,
    connections: HashMap<String, u16>,
    /// By the message's recorder and `seq`.
    confirmations: HashMap<(u32, i64), Vec<Confirmation>>,
    /// By the topic on which the node or device sends data, each list in order.
    deaths: HashMap<String, Vec<Position>>,
}

impl Default for ValidityIntervals {
    fn default() -> Self {
        Self::new(Vec::new(), Vec::new())
    }
}

impl ValidityIntervals {
    pub fn new(mut all: Vec<RecordingGap>, confirmed: Vec<Confirmation>) -> Self {
        all.sort_by_key(|gap| gap.start);
        let mut connections = HashMap::<String, u16>::default();
        for name in all.iter().filter_map(|gap| gap.connection.clone()) {
            let number = u16::try_from(connections.len() + 1).unwrap_or(u16::MAX);
            connections.entry(name).or_insert(number);
        }
        let mut gaps = vec![Gaps::default(); connections.len() + 1];
        for gap in all {
            let own = gap.connection.as_ref().map(|name| usize::from(connections[name]));
            for of_one in own.map_or(0..gaps.len(), |own| own..own + 1) {
                gaps[of_one].not_kept.extend((!gap.kept).then(|| gap.clone()));
                gaps[of_one].all.push(gap.clone());
            }
        }
        let mut confirmations = HashMap::<_, Vec<_>>::default();
        for one in confirmed {
            confirmations.entry((one.recorder, one.seq)).or_default().push(one);
        }
        Self { gaps, connections, confirmations, deaths: HashMap::default() }
    }

    /// The stored columns that it reads, beside those of decoding and of a row's stamp.
    pub fn columns(&self) -> &'static [&'static str] {
        if self.gaps.iter().all(|gaps| gaps.all.is_empty()) { &[] } else { &["connection", "qos"] }
    }

    pub fn add_deaths(&mut self, page: &Page) {
        page.for_each_row(|row| {
            let topic = Topic::parse(row.topic()).filter(|topic| topic.kind == MessageType::Death);
            if let Some(topic) =
                topic.filter(|topic| row.decoders().births.is_current_death(topic, &row.encoded()))
            {
                let deaths = self.deaths.entry(topic.of_data()).or_default();
                deaths.insert(deaths.partition_point(|death| *death < row.position()), row.position());
            }
        });
    }

    #[inline]
    pub fn connection(&self, name: &str) -> u16 {
        self.connections.get(name).copied().unwrap_or(0)
    }

    pub fn gaps_of(&self, connection: u16) -> &[RecordingGap] {
        &self.gaps[usize::from(connection)].all
    }

    /// The start of the connection's gap that still lasts.
    pub fn open_gap(&self, connection: u16) -> Option<i64> {
        self.gaps_of(connection).last().filter(|gap| gap.end.is_none()).map(|gap| gap.start)
    }

    /// Whether a gap of any connection may begin or end in this time, or leave a message of it in doubt.
    pub fn has_gap_within(&self, during: Range<i64>) -> bool {
        let mut all = self.gaps.iter().flat_map(|gaps| &gaps.all);
        all.any(|gap| during.contains(&gap.start) || gap.end.is_some_and(|end| during.contains(&end)))
    }

    #[inline]
    pub fn of(&self, row: Row, connection: u16, sparkplug: Option<&Topic>) -> Hold {
        self.after(
            row.stamp(),
            row.qos(),
            connection,
            sparkplug.map(|topic| (topic, &*row.decoders().births)),
        )
    }

    /// As `of`, for a message that arrived as `stamp` says.
    #[inline]
    pub fn after(
        &self,
        stamp: Stamp,
        qos: u8,
        connection: u16,
        sparkplug: Option<(&Topic, &Births)>,
    ) -> Hold {
        let gaps = &self.gaps[usize::from(connection)];
        let lossy = if qos == 0 { &gaps.all } else { &gaps.not_kept };
        let later = &lossy[lossy.partition_point(|gap| gap.latest_start < stamp.time)..];
        let end =
            sparkplug.and_then(|(topic, births)| self.end_of_session((stamp.time, stamp.seq), topic, births));
        let end = end.unwrap_or(i64::MAX);
        let until_gap = |place: usize| later.get(place).map_or(end, |gap| gap.start.min(end));
        let confirmed =
            (!later.is_empty()).then(|| self.confirmations.get(&(stamp.recorder, stamp.seq))).flatten();
        let resumed = confirmed.map(|confirmed| {
            let after_each = later.iter().enumerate().filter_map(|(place, gap)| {
                let is_confirmed = confirmed.iter().any(|one| one.confirms(gap.start));
                Some(gap.end.filter(|_| is_confirmed)?..until_gap(place + 1))
            });
            Arc::new(after_each.filter(|part| !part.is_empty()).collect())
        });
        Hold { until: until_gap(0), resumed }
    }

    /// The next death or birth of the device or its node.
    fn end_of_session(&self, position: Position, topic: &Topic, births: &Births) -> Option<i64> {
        let senders = (!self.deaths.is_empty()).then(|| [*topic, topic.of_node()]).into_iter().flatten();
        let deaths = senders.filter_map(|sender| {
            let deaths = self.deaths.get(&sender.of_data())?;
            deaths.get(deaths.partition_point(|death| *death < position)).map(|(time, _)| *time)
        });
        deaths.chain(births.next_after(topic, position)).min()
    }

    /// For how much of this time the connection was recording.
    #[inline]
    pub fn recorded(&self, connection: u16, Range { start, end }: Range<i64>) -> i64 {
        let gaps = self.gaps_of(connection);
        let first = gaps.partition_point(|gap| gap.start < start).saturating_sub(1);
        let within = gaps[first..].iter().take_while(|gap| gap.start < end);
        let missed: i64 =
            within.map(|gap| (gap.end.unwrap_or(end).min(end) - gap.start.max(start)).max(0)).sum();
        (end - start - missed).max(0)
    }
}
