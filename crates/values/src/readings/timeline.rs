//! One column's readings, in the order of their times, turned into samples and held values.

use std::ops::Range;

use foldhash::HashMap;
use model::message::Delivery;
use model::newest::Stamp;

use super::{Clock, ColumnKey, Content, Points, Reading, Role, Stretch};

/// Sums up one column. It hears only of known values within the range, and never of an earlier time than before.
pub trait Track {
    /// Before all else.
    fn begin(&mut self, _key: &ColumnKey) {}

    fn sample(&mut self, _reading: &Reading) {}

    /// One reading's hold may come in several parts.
    fn hold(&mut self, _during: Range<i64>, _reading: &Reading) {}

    /// For a track that follows several fields at once. It alone hears of unknown values, and of those before the range.
    fn newest(&mut self, _reading: &Reading) {}
}

/// A track that also takes many numbers at once, as the index has them. It need not keep them as text too.
pub trait BulkTrack: Track + Clone + Send + Sync {
    /// As a `sample` for each, and if `holds` with a `hold` until the next. `last` is the reading of the last.
    fn points(&mut self, points: Points, last: &Reading, holds: bool);

    /// Whether it has no need of the single points that `stretch` sums up.
    fn takes(&mut self, _stretch: &Stretch) -> bool {
        false
    }

    /// As `points`, for a stretch that it `takes`.
    fn stretch(&mut self, _stretch: &Stretch, _last: &Reading, _holds: bool) {}

    /// If the order of numbers does not matter to it, a blank track that can `merge`. That makes nothing of text.
    fn unordered(&self) -> Option<Self> {
        None
    }

    /// Adds what another `unordered` track has had.
    fn merge(&mut self, _other: Self) {}
}

/// A sender's value.
type Sent = (u64, Content);
/// A recorder and a `seq`.
type MessageId = (u32, i64);

pub struct Timeline {
    pub range: Range<i64>,
    pub reports_holds: bool,
    /// That of the last reading.
    position: Stamp,
    /// The newest reading so far.
    held: Option<Reading>,
    /// For each recorder and entry, the `seq` of the last live reading so far.
    last_live: Vec<((u32, u32), i64)>,
    /// The newest value of each sender but that of `held`.
    other_senders: HashMap<u64, Content>,
    /// The message that first gave each value for the present instant. Mostly there is only one.
    first_at_instant: Option<(Sent, MessageId)>,
    others_at_instant: HashMap<Sent, MessageId>,
    /// The senders whose first reading was a retained snapshot, which may repeat one from before the range.
    pub began_with_snapshot: Vec<u64>,
}

impl Timeline {
    pub fn new(range: Range<i64>, reports_holds: bool) -> Self {
        Self {
            range,
            reports_holds,
            position: Stamp { time: i64::MIN, ..Stamp::default() },
            held: None,
            last_live: Vec::new(),
            other_senders: HashMap::default(),
            first_at_instant: None,
            others_at_instant: HashMap::default(),
            began_with_snapshot: Vec::new(),
        }
    }

    #[inline]
    pub fn is_past(&self, reading: &Reading) -> bool {
        reading.stamp < self.position
    }

    /// That of the last reading, known or not.
    pub fn time(&self) -> i64 {
        self.position.time
    }

    /// Reports what has held up to this time.
    #[inline]
    pub fn advance(&mut self, time: i64, track: &mut impl Track) {
        if time <= self.position.time {
            return;
        }
        if let Some(held) = self.held.as_ref().filter(|held| self.reports_holds && held.content.is_known()) {
            let during = self.position.time.max(self.range.start)..time.min(self.range.end);
            held.hold.within(during).for_each(|part| track.hold(part, held));
        }
        self.position.time = time;
        self.first_at_instant = None;
        if !self.others_at_instant.is_empty() {
            self.others_at_instant = HashMap::default();
        }
    }

    #[inline]
    pub fn push(&mut self, reading: Reading, track: &mut impl Track) {
        self.advance(reading.time(), track);
        let may_be_sample = reading.role != Role::HoldOnly && reading.content.is_known();
        if may_be_sample && self.range.contains(&reading.time()) && !self.is_repeat(&reading) {
            track.sample(&reading);
        }
        if self.becomes_newest(&reading) {
            track.newest(&reading);
            self.hold(reading);
        }
    }

    /// Whether a live reading that was stored after `seq` has come already, so that those before it do not hold.
    pub fn overrules(&self, seq: i64) -> bool {
        self.last_live.iter().any(|(_, last)| *last > seq)
    }

    /// Goes on from a reading that the track has been told of.
    #[inline]
    pub fn take_as_last(&mut self, reading: Reading) {
        if self.becomes_newest(&reading) {
            self.hold(reading);
        }
    }

    #[inline]
    fn hold(&mut self, reading: Reading) {
        let sender = reading.sender;
        if let Some(before) = self.held.replace(reading).filter(|before| before.sender != sender) {
            self.other_senders.insert(before.sender, before.content);
        }
    }

    /// False if a live reading with an earlier time was stored after it, as when our clock has been set back.
    #[inline]
    fn becomes_newest(&mut self, &Reading { stamp, role, entry, .. }: &Reading) -> bool {
        self.position = stamp;
        if role == Role::SampleOnly {
            return false;
        }
        match self.last_live.iter_mut().find(|(source, _)| *source == (stamp.recorder, entry)) {
            Some((_, seq)) if *seq > stamp.seq => return false,
            Some((_, seq)) if stamp.live => *seq = stamp.seq,
            None if stamp.live => self.last_live.push(((stamp.recorder, entry), stamp.seq)),
            _ => {}
        }
        true
    }

    #[inline]
    fn is_repeat(&mut self, reading: &Reading) -> bool {
        match (reading.clock, reading.delivery) {
            (Clock::Message, Delivery::Retained) => {
                let held = self.held.as_ref().filter(|held| held.sender == reading.sender);
                let last = held.map(|held| &held.content).or_else(|| self.other_senders.get(&reading.sender));
                self.began_with_snapshot.extend(last.is_none().then_some(reading.sender));
                last == Some(&reading.content)
            }
            (Clock::Message, _) => false,
            _ => {
                let sent = (reading.sender, reading.content.clone());
                let message = (reading.stamp.recorder, reading.stamp.seq);
                let first = match &self.first_at_instant {
                    None => self.first_at_instant.insert((sent, message)).1,
                    Some((first, of_message)) if *first == sent => *of_message,
                    Some(_) => *self.others_at_instant.entry(sent).or_insert(message),
                };
                first != message
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::readings::Hold;

    #[derive(Clone, Debug, Default, PartialEq)]
    pub struct Log {
        samples: Vec<(i64, i64)>,
        holds: Vec<(Range<i64>, i64)>,
    }

    impl Track for Log {
        fn sample(&mut self, reading: &Reading) {
            self.samples.push((reading.time(), reading.content.number().unwrap() as i64));
        }

        fn hold(&mut self, during: Range<i64>, reading: &Reading) {
            let value = reading.content.number().unwrap() as i64;
            match self.holds.last_mut() {
                Some((last, held)) if last.end == during.start && *held == value => last.end = during.end,
                _ => self.holds.push((during, value)),
            }
        }
    }

    impl BulkTrack for Log {
        fn points(&mut self, points: Points, _: &Reading, _: bool) {
            self.samples.extend(points.iter().map(|(time, value)| (time, value as i64)));
        }
    }

    pub fn live(seq: i64, time: i64, value: i64) -> Reading {
        Reading {
            stamp: Stamp { time, seq, recorder: 0, live: true },
            clock: Clock::Message,
            content: Content::Integer(value),
            role: Role::Both,
            hold: Hold::OPEN,
            field: None,
            entry: 0,
            sender: 0,
            delivery: Delivery::Live,
            connection: 0,
            column: 0,
        }
    }

    fn imported(seq: i64, time: i64, value: i64) -> Reading {
        Reading { stamp: Stamp { time, seq, recorder: 0, live: false }, ..live(seq, time, value) }
    }

    pub fn run(range: Range<i64>, mut readings: Vec<Reading>) -> Log {
        readings.sort_by_key(|reading| reading.stamp);
        let (mut timeline, mut log) = (Timeline::new(range.clone(), true), Log::default());
        readings.into_iter().for_each(|reading| timeline.push(reading, &mut log));
        timeline.advance(range.end, &mut log);
        log
    }

    #[test]
    fn a_value_holds_into_the_range_and_until_an_unknown() {
        let unknown = Reading { content: Content::Unknown, ..live(2, 20, 0) };
        let log = run(10..50, vec![live(1, 0, 600), unknown, live(3, 30, 0), live(4, 50, 1)]);
        assert_eq!(log, Log { samples: vec![(30, 0)], holds: vec![(10..20, 600), (30..50, 0)] });
    }

    #[test]
    fn a_confirmed_value_holds_again_after_a_gap() {
        let hold = Hold { until: 10, resumed: Some(Arc::new(vec![12..20, 40..i64::MAX])) };
        let log = run(0..60, vec![Reading { hold, ..live(1, 0, 7) }, live(2, 50, 8)]);
        assert_eq!(log.holds, [(0..10, 7), (12..20, 7), (40..50, 7), (50..60, 8)]);
    }

    #[test]
    fn what_was_stored_before_the_clock_was_set_back_does_not_return() {
        let log = run(0..60, vec![live(1, 0, 1), live(2, 40, 2), live(3, 10, 3), imported(4, 20, 4)]);
        assert_eq!(log.samples, [(0, 1), (10, 3), (20, 4), (40, 2)]);
        assert_eq!(log.holds, [(0..10, 1), (10..20, 3), (20..60, 4)]);
    }

    #[test]
    fn a_snapshot_counts_only_if_it_differs_from_its_own_topics_value() {
        let snapshot = |seq, value| Reading { delivery: Delivery::Retained, ..live(seq, seq, value) };
        let other_topic = Reading { sender: 1, ..live(2, 2, 4) };
        let log = run(0..9, vec![live(1, 1, 3), other_topic, snapshot(3, 3), snapshot(4, 4), live(5, 5, 4)]);
        assert_eq!(log.samples, [(1, 3), (2, 4), (4, 4), (5, 4)]);
    }

    #[test]
    fn a_later_message_does_not_count_a_value_twice_at_one_instant() {
        let timed = |seq, time, value| Reading { clock: Clock::Field, ..imported(seq, time, value) };
        let sent = [(1, 0, 4), (1, 0, 4), (1, 0, 5), (2, 0, 4), (3, 0, 5), (3, 0, 6), (4, 1, 4)];
        let log = run(0..9, sent.map(|(seq, time, value)| timed(seq, time, value)).into());
        assert_eq!(log.samples, [(0, 4), (0, 4), (0, 5), (0, 6), (1, 4)]);
    }
}
