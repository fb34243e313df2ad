//! The retained messages as a second, short connection reads them, at QoS 0 and on a clean session.
//!
//! There they cannot be taken for a backlog, be cut off by the broker's queue limit, or push live messages out.

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use foldhash::HashSet;
use model::message::{Delivery, Message};

use crate::Sink;

#[derive(Clone, Copy, Default, PartialEq)]
enum FetchState {
    #[default]
    Idle,
    Due(Instant),
    Running,
    /// Until the answer to this ping, by which the main connection has brought whatever is newer.
    Waiting(u64),
    Storing,
}

#[derive(Default)]
pub struct Fetch {
    state: FetchState,
    filters: BTreeSet<String>,
    /// The topics on which the main connection has brought the retained value, or a later one.
    covered: HashSet<String>,
    messages: VecDeque<Message>,
    /// The main connection's own snapshot may have been cut off.
    pub must_complete: bool,
}

impl Fetch {
    pub fn schedule(&mut self, filters: impl Iterator<Item = String>, at: Instant) {
        self.filters.extend(filters);
        self.state = match self.state {
            FetchState::Idle | FetchState::Due(_) if !self.filters.is_empty() => FetchState::Due(at),
            state => state,
        };
    }

    pub fn due_at(&self) -> Option<Instant> {
        if let FetchState::Due(at) = self.state { Some(at) } else { None }
    }

    pub fn is_pending(&self, now: Instant) -> bool {
        self.state != FetchState::Idle && self.due_at().is_none_or(|at| at <= now)
    }

    pub fn start(&mut self, wanted: &BTreeSet<String>, now: Instant) -> Option<Vec<String>> {
        self.due_at().filter(|at| *at <= now)?;
        self.state = FetchState::Running;
        Some(std::mem::take(&mut self.filters).into_iter().filter(|filter| wanted.contains(filter)).collect())
    }

    pub fn is_running(&self) -> bool {
        self.state == FetchState::Running
    }

    pub fn cover(&mut self, topic: &str) {
        if !self.covered.contains(topic) {
            self.covered.insert(topic.to_owned());
        }
    }

    pub fn note_delivery(&mut self, topic: &str) {
        if !matches!(self.state, FetchState::Idle | FetchState::Due(_)) {
            self.cover(topic);
        }
    }

    pub fn store_after(&mut self, ping: u64, messages: Vec<Message>) {
        (self.state, self.messages) = (FetchState::Waiting(ping), messages.into());
    }

    pub fn note_pingresp(&mut self, ping: u64) {
        if matches!(self.state, FetchState::Waiting(awaited) if awaited <= ping) {
            self.state = FetchState::Storing;
        }
    }

    pub fn store(&mut self, now: Instant, sink: &mut impl Sink) {
        while self.state == FetchState::Storing && sink.has_room() {
            match self.messages.pop_front() {
                Some(message) if self.covered.contains(&*message.topic) => {}
                Some(message) => sink.received(message, Delivery::Retained, true),
                None => self.finish(now),
            }
        }
    }

    /// Filters that were scheduled meanwhile get a fetch of their own.
    pub fn finish(&mut self, now: Instant) {
        let filters = std::mem::take(&mut self.filters);
        *self = Self { must_complete: !filters.is_empty(), ..Self::default() };
        self.schedule(filters.into_iter(), now);
    }
}
