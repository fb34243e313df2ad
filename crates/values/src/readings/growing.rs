//! A column that is still taking readings: one by one, or many numbers at once.

use super::census::Census;
use super::timeline::Timeline;
use super::{BulkTrack, ColumnKey, Content, Points, Reading};
use crate::reducing::{Follower, Followers};

pub struct Growing<T> {
    pub key: ColumnKey,
    pub first_topic: String,
    pub timeline: Timeline,
    pub tracks: (Census, T),
    is_out_of_order: bool,
    has_bulk: bool,
}

/// Room for the numbers that go to a track at once.
#[derive(Default)]
pub struct Bulk {
    is_allowed: bool,
    times: Vec<i64>,
    values: Vec<f64>,
}

impl Bulk {
    pub fn allowed_if(is_allowed: bool) -> Self {
        Self { is_allowed, ..Self::default() }
    }
}

impl<T: BulkTrack> Growing<T> {
    pub fn new(key: ColumnKey, first_topic: String, timeline: Timeline, track: T) -> Self {
        Self {
            key,
            first_topic,
            timeline,
            tracks: (Census::default(), track),
            is_out_of_order: false,
            has_bulk: false,
        }
    }

    /// Once it has had all readings. A column that turns out to be text needs its numbers as they were written.
    pub fn needs_second_pass(&self) -> bool {
        self.is_out_of_order || (self.has_bulk && !self.tracks.0.is_numeric())
    }

    #[inline]
    pub fn push(&mut self, reading: Reading) {
        self.is_out_of_order |= self.timeline.is_past(&reading);
        if !self.is_out_of_order {
            self.timeline.push(reading, &mut self.tracks);
        }
    }

    /// `pass` tells the track of `count` numbers from the time `first` to the reading `last`.
    #[inline]
    pub fn push_in_bulk(
        &mut self,
        count: u64,
        first: i64,
        last: Reading,
        pass: impl FnOnce(&mut T, &Reading, bool),
    ) {
        self.timeline.advance(first, &mut self.tracks);
        self.tracks.0.add_numbers(count, first, &last);
        pass(&mut self.tracks.1, &last, self.timeline.reports_holds);
        self.timeline.take_as_last(last);
        self.has_bulk = true;
    }

    pub fn push_points(&mut self, points: Points, last: Reading) {
        let pass = |track: &mut T, last: &Reading, holds| track.points(points, last, holds);
        self.push_in_bulk(points.times.len() as u64, points.times[0], last, pass);
    }

    pub fn push_with(&mut self, reading: Reading, followers: &Followers, bulk: &mut Bulk) {
        self.push(reading.clone());
        let last = reading.of_follower(followers.last());
        let is_plain = matches!(reading.content, Content::Integer(_) | Content::Float(_))
            && self.timeline.range.contains(&reading.time())
            && last.time() < reading.hold.until
            && !self.timeline.overrules(reading.stamp.seq);
        if !(bulk.is_allowed && is_plain && self.tracks.0.is_numeric()) {
            followers.iter().for_each(|follower| self.push(reading.of_follower(follower)));
        } else if !self.is_out_of_order {
            let Bulk { times, values, .. } = bulk;
            times.clear();
            times.extend(followers.iter().map(Follower::time));
            values.clear();
            values.extend(followers.iter().map(Follower::number));
            self.push_points(Points { times, values }, last);
        }
    }
}
