//! A model of the process around the session: its store, whose commits take several steps, and its callers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use model::message::{Delivery, Message};
use mqttstash_session::{Change, Commit, Notice, Outcome, Receipt, Retry, SavedState, Sink};

use crate::ledger::{Ledger, OwnMessage};
use crate::wire::Content;

enum Entry {
    Row { content: Content, is_snapshot: bool },
    State(Change),
}

/// What survives a crash.
#[derive(Default)]
pub struct Disk {
    pub saved: SavedState,
    last_payloads: BTreeMap<Bytes, Bytes>,
}

/// A commit gathers, is written, becomes durable, and is then announced. A crash may come between any two.
#[derive(Default)]
pub struct Store {
    gathering: Vec<Entry>,
    writing: Option<Vec<Entry>>,
    begun: Commit,
    durable: Commit,
    pub announced: Commit,
    pub is_full: bool,
}

impl Store {
    pub fn next_commit(&self) -> Commit {
        self.begun + u64::from(!self.gathering.is_empty())
    }

    pub fn is_idle(&self) -> bool {
        self.announced == self.next_commit()
    }

    pub fn advance(&mut self, disk: &mut Disk, ledger: &mut Ledger) {
        if self.announced < self.durable {
            self.announced = self.durable;
        } else if let Some(entries) = self.writing.take() {
            entries.into_iter().for_each(|entry| disk.write(entry, ledger));
            self.durable = self.begun;
        } else if !self.gathering.is_empty() {
            (self.writing, self.begun) = (Some(std::mem::take(&mut self.gathering)), self.begun + 1);
        }
    }
}

impl Disk {
    fn write(&mut self, entry: Entry, ledger: &mut Ledger) {
        match entry {
            Entry::State(change) => self.saved.apply(change),
            Entry::Row { content, is_snapshot } => {
                let last = self.last_payloads.insert(content.topic.clone(), content.payload.clone());
                if !is_snapshot || last.as_ref() != Some(&content.payload) {
                    ledger.add_row(content);
                }
            }
        }
    }
}

impl Sink for Store {
    fn has_room(&self) -> bool {
        !self.is_full
    }

    fn received(&mut self, message: Message, _: Delivery, is_snapshot: bool) {
        let content = Content { topic: message.topic.into_bytes(), payload: message.payload };
        self.gathering.push(Entry::Row { content, is_snapshot });
    }

    fn published(&mut self, message: Message) {
        self.received(message, Delivery::Live, false);
    }

    fn duplicate(&mut self) {}

    fn unstorable(&mut self, _: &'static str) {}

    fn save(&mut self, change: Change) {
        self.gathering.push(Entry::State(change));
    }

    fn notice(&mut self, _: Notice) {}
}

pub struct Caller {
    pub message: Rc<RefCell<OwnMessage>>,
    pub is_withdrawn: Rc<RefCell<bool>>,
    pub retry: Retry,
}

impl Receipt for Caller {
    fn is_withdrawn(&self) -> bool {
        *self.is_withdrawn.borrow()
    }

    fn retry(&self) -> Retry {
        self.retry
    }

    fn needs_confirmation(&self) -> bool {
        self.retry == Retry::Always
    }

    fn sent(&mut self, may_double: bool) {
        assert!(!self.is_withdrawn(), "a withdrawn message was sent");
        assert!(!may_double || self.retry == Retry::Always, "a caller's message was sent twice");
        self.message.borrow_mut().may_be_doubled |= may_double;
    }

    fn settle(self, outcome: Outcome) {
        self.message.borrow_mut().outcome = Some(outcome);
    }
}
