//! Keeps one row for a message that the broker sends once for each subscription that matches it.
//!
//! A copy is skipped only when the same message has already come under another subscription identifier. No two
//! deliveries under one identifier are ever merged, so a message that is really published twice gets two rows.

use model::message::Message;

use crate::{Change, checksum};

/// Brokers send the copies one after the other, so few messages are ever incomplete at once.
const MOST_INCOMPLETE: usize = 64;

#[derive(Default)]
pub struct Copies {
    /// Oldest first: a message's checksum, and the identifiers under which it has come.
    incomplete: Vec<(u32, Vec<usize>)>,
    is_changed: bool,
}

impl Copies {
    pub fn new(incomplete: Vec<(u32, Vec<usize>)>) -> Self {
        Self { incomplete, is_changed: false }
    }

    /// `ids` came with this delivery, and `matching` are those of all the subscriptions that match its topic.
    pub fn is_further_copy(&mut self, message: &Message, ids: &[usize], matching: &[usize]) -> bool {
        if ids.is_empty() || ids.len() >= matching.len() || !ids.iter().all(|id| matching.contains(id)) {
            return false;
        }
        self.is_changed = true;
        // The copies of a message have one QoS, as all our subscriptions do.
        let checksum = checksum(message).wrapping_add(message.qos.into());
        let lacks_these =
            |(other, seen): &(u32, Vec<usize>)| *other == checksum && !ids.iter().any(|id| seen.contains(id));
        let Some(index) = self.incomplete.iter().position(lacks_these) else {
            self.incomplete.drain(..self.incomplete.len().saturating_sub(MOST_INCOMPLETE - 1));
            self.incomplete.push((checksum, ids.to_vec()));
            return false;
        };
        self.incomplete[index].1.extend(ids);
        if self.incomplete[index].1.len() >= matching.len() {
            self.incomplete.remove(index);
        }
        true
    }

    /// Once a subscription has ended, a copy under its identifier no longer stands for later messages.
    pub fn clear(&mut self) {
        self.is_changed |= !std::mem::take(&mut self.incomplete).is_empty();
    }

    pub fn take_change(&mut self) -> Option<Change> {
        std::mem::take(&mut self.is_changed).then(|| Change::Copies(self.incomplete.clone()))
    }
}
