//! Which of two messages is the newer.
//!
//! A live message got its time from our clock, which may have been wrong, so it is newer than all that was stored
//! before it. Any other brought its own time, and takes its place by that. Exactly: take one recorder's messages in
//! `seq` order, and stack them. A live one goes on top. Any other goes directly above the topmost message whose time is
//! not later than its own, or else to the bottom. Between recorders, time decides.
//!
//! `query/src/sql/newest.rs` finds the top of that stack in SQL.

use std::collections::{BTreeMap, BinaryHeap};
use std::iter::Fuse;

use crate::error::Result;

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
pub struct Newest<T>(Vec<OfRecorder<T>>);

#[derive(Clone, Debug)]
struct OfRecorder<T> {
    stamp: Stamp,
    message: T,
    /// It has seen a live message, so that it is newer than all that was stored before the first that it saw.
    has_live: bool,
}

impl<T> Default for Newest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Newest<T> {
    /// `message` is called only if it is its recorder's newest so far.
    #[inline]
    pub fn see(&mut self, stamp: Stamp, message: impl FnOnce() -> T) {
        self.take(stamp, stamp.live, message);
    }

    /// `later` has seen the messages that follow.
    pub fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|theirs| self.take(theirs.stamp, theirs.has_live, || theirs.message));
    }

    #[inline]
    fn take(&mut self, stamp: Stamp, has_live: bool, message: impl FnOnce() -> T) {
        match self.0.iter_mut().find(|ours| ours.stamp.recorder == stamp.recorder) {
            Some(ours) if has_live || stamp.supersedes(ours.stamp) => {
                *ours = OfRecorder { stamp, message: message(), has_live: has_live || ours.has_live };
            }
            Some(_) => {}
            None => self.0.push(OfRecorder { stamp, message: message(), has_live }),
        }
    }

    pub fn finish(self) -> Option<(Stamp, T)> {
        self.0.into_iter().map(|one| (one.stamp, one.message)).max_by_key(|(stamp, _)| *stamp)
    }
}

/// Messages of one recorder that are read together.
pub struct Block<Place> {
    pub place: Place,
    /// If none of them is live, a time that none is later than. They are then read only when their turn may have come.
    pub latest_own_time: Option<i64>,
}

/// One recorder's messages in the order of `newest_first`, each with a `T` of the caller's.
///
/// Going back in `seq`, a message with its own time waits for the first live one that is not later.
pub struct NewestFirst<Blocks, Read, Place, T> {
    blocks: Fuse<Blocks>,
    read: Read,
    /// What is left of the current block, which ends with the next live message once that is found.
    current: Vec<(Stamp, T)>,
    waiting: BinaryHeap<(Stamp, T)>,
    /// By their latest time, and a number that keeps them apart.
    unread: BTreeMap<(i64, usize), Place>,
    blocks_seen: usize,
}

impl<Blocks, Read, Place, T: Ord> NewestFirst<Blocks, Read, Place, T>
where
    Blocks: Iterator<Item = Result<Block<Place>>>,
    Read: FnMut(Place) -> Result<Vec<(Stamp, T)>>,
{
    /// `blocks` go back from the end, and `read` gives one's messages in the order in which they were stored.
    pub fn new(blocks: Blocks, read: Read) -> Self {
        let (current, waiting, unread) = Default::default();
        Self { blocks: blocks.fuse(), read, current, waiting, unread, blocks_seen: 0 }
    }

    /// Goes back to the next live message, and gives its time.
    fn next_live_time(&mut self) -> Result<Option<i64>> {
        loop {
            while let Some(own) = self.current.pop_if(|(stamp, _)| !stamp.live) {
                self.waiting.push(own);
            }
            if let Some((live, _)) = self.current.last() {
                return Ok(Some(live.time));
            }
            let Some(Block { place, latest_own_time }) = self.blocks.next().transpose()? else {
                return Ok(None);
            };
            self.blocks_seen += 1;
            match latest_own_time {
                Some(time) => _ = self.unread.insert((time, self.blocks_seen), place),
                None => self.current = (self.read)(place)?,
            }
        }
    }

    fn try_next(&mut self) -> Result<Option<(Stamp, T)>> {
        let live_time = self.next_live_time()?;
        loop {
            let own_time = self.waiting.peek().map(|(stamp, _)| stamp.time);
            match self.unread.last_entry().filter(|block| Some(block.key().0) >= own_time.max(live_time)) {
                Some(block) => self.waiting.extend((self.read)(block.remove())?),
                None if own_time >= live_time => return Ok(self.waiting.pop()),
                None => return Ok(self.current.pop()),
            }
        }
    }
}

impl<Blocks, Read, Place, T: Ord> Iterator for NewestFirst<Blocks, Read, Place, T>
where
    Blocks: Iterator<Item = Result<Block<Place>>>,
    Read: FnMut(Place) -> Result<Vec<(Stamp, T)>>,
{
    type Item = Result<(Stamp, T)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.try_next().transpose()
    }
}

/// Puts messages that come in any order into that of `newest_first`.
pub fn newest_first(mut stamps: Vec<Stamp>) -> Vec<Stamp> {
    stamps.sort_unstable_by_key(|stamp| (stamp.recorder, stamp.seq));
    let read = |place: &[Stamp]| Ok(place.iter().map(|stamp| (*stamp, ())).collect());
    let recorders = stamps.chunk_by(|one, next| one.recorder == next.recorder).map(|place| {
        let all = std::iter::once(Ok(Block { place, latest_own_time: None }));
        NewestFirst::new(all, read).flatten().map(|(stamp, ())| stamp)
    });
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Every history of five messages, each live or not, at one of three times.
    fn histories() -> impl Iterator<Item = Vec<Stamp>> {
        (0..6_i64.pow(5)).map(|number| {
            let stamp = |seq: i64| {
                let digit = number / 6_i64.pow(seq as u32) % 6;
                Stamp { time: digit / 2, seq, recorder: 0, live: digit % 2 == 0 }
            };
            (0..5).map(stamp).collect()
        })
    }

    /// The definition, with the top first.
    fn stacked(history: &[Stamp]) -> Vec<Stamp> {
        let mut stack = Vec::<Stamp>::new();
        for stamp in history {
            let place = stack.iter().position(|below| stamp.live || below.time <= stamp.time);
            stack.insert(place.unwrap_or(stack.len()), *stamp);
        }
        stack
    }

    #[test]
    fn the_order_and_the_newest_are_those_of_the_definition() {
        for history in histories() {
            let (stack, mut newest) = (stacked(&history), Newest::default());
            history.iter().for_each(|stamp| newest.see(*stamp, || ()));
            assert_eq!(newest.finish(), Some((stack[0], ())));
            let mut merged = Newest::default();
            for part in history.chunks(2) {
                let mut of_part = Newest::default();
                part.iter().for_each(|stamp| of_part.see(*stamp, || ()));
                merged.merge(of_part);
            }
            assert_eq!(merged.finish(), Some((stack[0], ())));
            assert_eq!(newest_first(history), stack);
        }
    }

    fn in_blocks(history: &[Stamp], size: usize) -> impl Iterator<Item = Result<Block<&[Stamp]>>> {
        history.rchunks(size).map(|place| {
            let latest = place.iter().map(|stamp| stamp.time).max();
            Ok(Block { place, latest_own_time: latest.filter(|_| place.iter().all(|stamp| !stamp.live)) })
        })
    }

    #[test]
    fn blocks_do_not_change_the_order() {
        for (history, size) in histories().flat_map(|history| [(history.clone(), 1), (history, 2)]) {
            let read = |place: &[Stamp]| Ok(place.iter().map(|stamp| (*stamp, ())).collect());
            let order = NewestFirst::new(in_blocks(&history, size), read).flatten();
            assert_eq!(order.map(|(stamp, ())| stamp).collect::<Vec<_>>(), stacked(&history));
        }
    }

    #[test]
    fn a_backfill_is_not_read_for_the_newest() {
        let backfill = (2..100).map(|seq| Stamp { time: seq, seq, recorder: 0, live: false });
        let live = Stamp { time: 1000, seq: 1, recorder: 0, live: true };
        let history: Vec<_> = [live].into_iter().chain(backfill).collect();
        let read = |place: &[Stamp]| {
            assert_eq!(place, [live]);
            Ok(vec![(live, ())])
        };
        assert_eq!(NewestFirst::new(in_blocks(&history, 1), read).next(), Some(Ok((live, ()))));
    }

    #[test]
    fn between_recorders_time_decides() {
        let live = |recorder, seq, time| Stamp { time, seq, recorder, live: true };
        let (stepped_back, other) = ([live(0, 1, 90), live(0, 2, 10)], live(1, 1, 20));
        assert_eq!(
            newest_first(vec![stepped_back[0], other, stepped_back[1]]),
            [other, stepped_back[1], stepped_back[0]]
        );
    }
}
