//! The times in which messages may have been missed, and so for how long a value is known to hold.

use decode::Position;
use decode::sparkplug::{MessageType, Topic};
use foldhash::HashMap;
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

#[derive(Default)]
pub struct Holds {
    /// By connection, each list in order. All lists include the gaps of all connections, which are under "".
    gaps: HashMap<String, Vec<RecordingGap>>,
    /// By the topic on which the node or device sends data, each list in order.
    deaths: HashMap<String, Vec<Position>>,
}

impl Holds {
    pub fn new(mut all: Vec<RecordingGap>) -> Self {
        all.sort_by_key(|gap| gap.start);
        let name = |gap: &RecordingGap| gap.connection.clone().unwrap_or_default();
        let mut gaps: HashMap<_, _> = all.iter().map(|gap| (name(gap), Vec::new())).collect();
        for gap in all {
            match &gap.connection {
                Some(name) => gaps.entry(name.clone()).or_default().push(gap),
                None => gaps.values_mut().for_each(|list| list.push(gap.clone())),
            }
        }
        Self { gaps, deaths: HashMap::default() }
    }

    /// The stored columns that `until` reads, beside those of decoding.
    pub fn columns(&self) -> &'static [&'static str] {
        if self.gaps.is_empty() { &[] } else { &["connection", "qos"] }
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

    pub fn gaps_of(&self, connection: &str) -> &[RecordingGap] {
        self.gaps.get(connection).or_else(|| self.gaps.get("")).map_or(&[], Vec::as_slice)
    }

    /// When we cease to know that this message's values hold: at the next gap, or at its sender's death.
    #[inline]
    pub fn until(&self, row: Row, sparkplug: Option<&Topic>) -> i64 {
        if self.gaps.is_empty() && self.deaths.is_empty() {
            return i64::MAX;
        }
        let gaps = self.gaps_of(row.connection());
        let later = &gaps[gaps.partition_point(|gap| gap.latest_start < row.time())..];
        let gap = later.iter().find(|gap| !gap.kept || row.qos() == 0).map(|gap| gap.start);
        let senders = sparkplug
            .filter(|_| !self.deaths.is_empty())
            .into_iter()
            .flat_map(|topic| [*topic, topic.of_node()]);
        let deaths = senders.filter_map(|sender| {
            let deaths = self.deaths.get(&sender.of_data())?;
            deaths.get(deaths.partition_point(|death| *death < row.position())).map(|(time, _)| *time)
        });
        deaths.chain(gap).min().unwrap_or(i64::MAX)
    }

    /// For how much of this time the connection was recording.
    pub fn recorded_between(&self, connection: &str, start: i64, end: i64) -> i64 {
        let gaps = self.gaps_of(connection);
        let first = gaps.partition_point(|gap| gap.start < start).saturating_sub(1);
        let within = gaps[first..].iter().take_while(|gap| gap.start < end);
        let missed: i64 =
            within.map(|gap| (gap.end.unwrap_or(end).min(end) - gap.start.max(start)).max(0)).sum();
        (end - start - missed).max(0)
    }
}
