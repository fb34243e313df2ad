//! A page's readings. Those of messages that were folded into another stay as they came, behind that one's reading.

use model::newest::Stamp;

use super::Reading;
use crate::reducing::{Follower, Followers};

impl Reading {
    /// That of a message that was folded into this reading's, as far as it holds as this one does.
    #[inline]
    pub(super) fn of_follower(&self, follower: Follower) -> Self {
        let content = follower.content().unwrap_or_else(|| self.content.clone());
        Self { stamp: self.stamp_of(follower), content, ..self.clone() }
    }

    #[inline]
    pub(super) fn stamp_of(&self, follower: Follower) -> Stamp {
        Stamp { time: follower.time(), seq: follower.seq(), ..self.stamp }
    }
}

/// Once it is sorted, each column's readings are in the order of time, and so are those that are not followers.
#[derive(Clone, Default)]
pub struct Run {
    pub readings: Vec<Reading>,
    /// Each with the place of the reading that they follow.
    followers: Vec<(usize, Followers)>,
    follower_count: usize,
}

impl From<Vec<Reading>> for Run {
    fn from(readings: Vec<Reading>) -> Self {
        Self { readings, ..Self::default() }
    }
}

impl Run {
    pub fn len(&self) -> usize {
        self.readings.len() + self.follower_count
    }

    pub fn last_stamp(&self) -> Option<Stamp> {
        let of_followers =
            self.followers.iter().map(|(place, all)| self.readings[*place].stamp_of(all.last()));
        of_followers.chain(self.readings.last().map(|last| last.stamp)).max()
    }

    /// Places must rise.
    pub fn add_followers(&mut self, place: usize, followers: Followers) {
        self.follower_count += followers.iter().len();
        self.followers.push((place, followers));
    }

    fn iter(&self) -> impl Iterator<Item = (&Reading, Option<&Followers>)> {
        let mut followers = self.followers.iter().peekable();
        let with_own = move |(place, reading)| {
            (reading, followers.next_if(|(own, _)| *own == place).map(|(_, all)| all))
        };
        self.readings.iter().enumerate().map(with_own)
    }

    /// Whether no reading of a column falls among the followers of another.
    fn keeps_followers_apart(&self, columns: usize) -> bool {
        let mut ends = vec![None; columns];
        self.iter().all(|(reading, followers)| {
            let end = followers.map_or(reading.stamp, |all| reading.stamp_of(all.last()));
            ends[reading.column as usize].replace(end) <= Some(reading.stamp)
        })
    }

    pub fn sort(&mut self, columns: usize) {
        // Sorting allocates even if there is nothing to do.
        let is_sorted = self.readings.is_sorted_by_key(|reading| reading.stamp);
        if !is_sorted || !(self.followers.is_empty() || self.keeps_followers_apart(columns)) {
            self.unfold();
        }
        self.readings.shrink_to(2 * self.readings.len());
    }

    fn unfold(&mut self) {
        let mut all = std::mem::take(&mut self.readings);
        all.reserve(std::mem::take(&mut self.follower_count));
        for (place, followers) in self.followers.drain(..) {
            let first = all[place].clone();
            all.extend(followers.iter().map(|follower| first.of_follower(follower)));
        }
        all.sort_by_key(|reading| reading.stamp);
        self.readings = all;
    }

    /// All in the order of time, if it was sorted.
    pub fn into_readings(mut self) -> Vec<Reading> {
        if !self.followers.is_empty() {
            self.unfold();
        }
        self.readings
    }

    /// The column and the time of every so many, in no order.
    pub fn every(&self, step: usize, mut skip: usize, mut take: impl FnMut(u32, i64)) {
        let mut next = |count: usize| {
            let places = (skip..count).step_by(step);
            skip = skip + places.len() * step - count;
            places
        };
        next(self.readings.len())
            .for_each(|place| take(self.readings[place].column, self.readings[place].time()));
        for (place, all) in &self.followers {
            let chosen = next(all.iter().len()).map(|number| all.at(number));
            chosen.for_each(|follower| take(self.readings[*place].column, follower.time()));
        }
    }

    /// Leaves its memory for another.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(Reading, Option<Followers>)) {
        let mut followers = self.followers.drain(..).peekable();
        for (place, reading) in self.readings.drain(..).enumerate() {
            take(reading, followers.next_if(|(own, _)| *own == place).map(|(_, all)| all));
        }
        self.follower_count = 0;
    }
}
