//! The times between two messages in which their sender was overdue, as `silent` judges it.

use std::ops::Range;
use std::sync::Arc;

use model::message::Delivery;

use super::{Episode, EpisodeTrack, Moment, Outcome};
use crate::readings::{BulkTrack, Clock, Points, Reading, Track, ValidityIntervals};
use crate::rhythm::Rhythm;

#[derive(Clone)]
pub struct Silences {
    /// `None` leaves it to the rhythm.
    longer_than: Option<i64>,
    holds: Arc<ValidityIntervals>,
    /// As for a `Watch`.
    lead_in: Range<i64>,
    rhythm: Rhythm,
    /// The time of the last message, and its connection.
    last: Option<(i64, u16)>,
    last_on_time: Option<i64>,
    /// How many more messages before `since` would make those before the lead-in needless.
    wanted: usize,
    has_earlier: bool,
    outcome: Outcome,
}

impl Silences {
    pub fn new(longer_than: Option<i64>, holds: Arc<ValidityIntervals>, lead_in: Range<i64>) -> Self {
        let wanted = longer_than.map_or(Rhythm::REMEMBERED + 1, |_| 1);
        let (rhythm, outcome) = Default::default();
        Self {
            longer_than,
            holds,
            lead_in,
            rhythm,
            last: None,
            last_on_time: None,
            wanted,
            has_earlier: false,
            outcome,
        }
    }

    /// The start of a silence that has gone on for too long by `time`.
    fn overdue_since(&self, time: i64) -> Option<i64> {
        let (last, connection) = self.last?;
        let silence = self.holds.recorded(connection, last..time);
        self.longer_than
            .map_or_else(|| self.rhythm.is_overdue(silence), |allowed| silence > allowed)
            .then_some(last)
    }

    /// The longest silence that is not too long, if there is one.
    fn allowed(&self) -> Option<i64> {
        self.longer_than.or_else(|| self.rhythm.allowed())
    }

    fn arrive(&mut self, time: i64, like: &Reading) {
        self.has_earlier |= time < self.lead_in.start;
        // A retained snapshot says nothing of its sender, and counts only if there is no other message.
        if like.clock == Clock::Message && like.delivery == Delivery::Retained {
            self.last.get_or_insert((time, like.connection));
            return;
        }
        if let Some(start) = self.overdue_since(time).filter(|_| time > self.lead_in.end) {
            let ending = Moment { is_late: true, ..Moment::default() };
            let moments = (!like.delivery.is_dated()).then(|| Box::new([Moment::default(), ending]));
            self.outcome.episodes.push(Episode {
                start,
                rank: 0,
                end: Some((time, "message")),
                extremes: Vec::new(),
                moments,
            });
        }
        self.last = Some((time, like.connection));
        let is_on_time = like.delivery.is_dated() || like.clock != Clock::Message;
        let before = is_on_time.then(|| self.last_on_time.replace(time)).flatten();
        let interval = before.map_or(0, |before| self.holds.recorded(like.connection, before..time));
        self.rhythm.observe(interval);
        let counts = self.longer_than.is_some() || (interval > 0 && time >= self.lead_in.start);
        self.wanted = self.wanted.saturating_sub(usize::from(counts && time <= self.lead_in.end));
    }
}

impl Track for Silences {
    fn newest(&mut self, reading: &Reading) {
        self.arrive(reading.time(), reading);
    }
}

impl BulkTrack for Silences {
    fn points(&mut self, points: Points, last: &Reading, _: bool) {
        points.times.iter().for_each(|time| self.arrive(*time, last));
    }
}

impl EpisodeTrack for Silences {
    fn finish(mut self, end: i64) -> Outcome {
        let since = self.overdue_since(end);
        let open =
            since.map(|start| Episode { start, rank: 0, end: None, extremes: Vec::new(), moments: None });
        self.outcome.episodes.extend(open);
        let awaited =
            self.last.filter(|(_, connection)| since.is_none() && self.holds.open_gap(*connection).is_none());
        let due = awaited.zip(self.allowed()).map(|((last, connection), allowed)| {
            end.saturating_add(allowed - self.holds.recorded(connection, last..end)).saturating_add(1)
        });
        Outcome { needs_earlier: self.has_earlier && self.wanted > 0, due, ..self.outcome }
    }

    fn time(&self) -> i64 {
        self.last.map_or(i64::MIN, |(time, _)| time)
    }

    fn quiet_until(&mut self) -> Option<i64> {
        let until = || self.allowed().map_or(i64::MAX, |allowed| self.time().saturating_add(allowed));
        self.outcome.episodes.is_empty().then(until)
    }

    fn forget_ended(&mut self) {
        self.outcome.episodes.clear();
    }
}
