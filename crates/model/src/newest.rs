//! Which of two messages is the newer.
//!
//! A live message got its time from our clock, which may have been wrong, so it is newer than all that was stored
//! before it. Any other brought its own time, and takes its place by that. Exactly: take one recorder's messages in
//! `seq` order, and stack them. A live one goes on top. Any other goes directly above the topmost message whose time is
//! not later than its own, or else to the bottom. Between recorders, time decides.
//!
//! `store/src/tables/newest.rs` finds the top of that stack in SQL.

use std::collections::BinaryHeap;

/// All that decides how new a message is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub time: i64,
    pub seq: i64,
    pub recorder: u32,
    pub live: bool,
}

impl Stamp {
    /// Whether it takes the place of the newest of the messages that its recorder stored before it.
    pub fn supersedes(self, newest: Self) -> bool {
        self.live || self.time >= newest.time
    }
}

/// The newest of the messages that it has seen. Each recorder's must come in `seq` order.
#[derive(Clone, Debug)]
pub struct Newest<T>(Vec<(Stamp, T)>);

impl<T> Default for Newest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Newest<T> {
    /// `message` is called only if it is its recorder's newest so far.
    pub fn see(&mut self, stamp: Stamp, message: impl FnOnce() -> T) {
        match self.0.iter_mut().find(|(newest, _)| newest.recorder == stamp.recorder) {
            Some(newest) if stamp.supersedes(newest.0) => *newest = (stamp, message()),
            Some(_) => {}
            None => self.0.push((stamp, message())),
        }
    }

    pub fn finish(self) -> Option<(Stamp, T)> {
        self.0.into_iter().max_by_key(|(stamp, _)| *stamp)
    }
}

/// Puts messages that come in any order into that of `newest_first`.
pub fn newest_first(mut stamps: Vec<Stamp>) -> Vec<Stamp> {
    stamps.sort_unstable_by_key(|stamp| std::cmp::Reverse((stamp.recorder, stamp.seq)));
    let of_one_recorder = |last_first: &[Stamp]| {
        // Going back in `seq`, one with its own time waits for the first live one that is not later.
        let (mut ordered, mut waiting) = (Vec::with_capacity(last_first.len()), BinaryHeap::<Stamp>::new());
        for stamp in last_first {
            if !stamp.live {
                waiting.push(*stamp);
                continue;
            }
            while waiting.peek().is_some_and(|own| own.time >= stamp.time) {
                ordered.extend(waiting.pop());
            }
            ordered.push(*stamp);
        }
        ordered.into_iter().chain(waiting.into_sorted_vec().into_iter().rev())
    };
    let recorders = stamps.chunk_by(|one, next| one.recorder == next.recorder).map(of_one_recorder);
    merge_recorders(recorders.collect(), |stamp| *stamp).collect()
}

/// Merges lists that are each newest first, by always taking the first with the greatest time.
pub fn merge_recorders<T, Key: Ord>(
    lists: Vec<impl Iterator<Item = T>>,
    key: impl Fn(&T) -> Key,
) -> impl Iterator<Item = T> {
    let mut lists: Vec<_> = lists.into_iter().map(Iterator::peekable).collect();
    std::iter::from_fn(move || {
        let heads = lists.iter_mut().filter_map(|list| Some((key(list.peek()?), list)));
        heads.max_by(|one, other| one.0.cmp(&other.0))?.1.next()
    })
}
