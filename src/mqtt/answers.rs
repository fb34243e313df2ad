//! The acknowledgements of one connection: when each may leave, and which packet ids are still in use.
//!
//! They wait for their commit, and stay within reach of the oldest unfinished QoS 2 exchange. Mosquitto searches
//! its messages in flight from the oldest for each one, so that a large backlog answered at once takes it minutes.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::wire::{Ack, RECEIVE_MAXIMUM, Wire};
use crate::store::Ticket;

/// In messages. Twice this and the Receive Maximum are less than one lap of the packet ids.
const REACH: u64 = 2_000;
/// A broker that keeps to our Receive Maximum is never further ahead of the oldest unfinished exchange.
const FURTHEST: u64 = RECEIVE_MAXIMUM as u64 + REACH;

/// What may leave after one commit. Messages are numbered from 0 as they are taken.
#[derive(Default)]
struct Due {
    taken: u64,
    released: Vec<u16>,
    /// Exchanges before this message will never be released.
    abandoned: Option<u64>,
    /// The subscriptions take their next step once these have left.
    then_step: bool,
}

#[derive(Default)]
pub struct Answers {
    unsealed: Due,
    waiting: VecDeque<(Ticket, Due)>,
    /// The PUBACKs and PUBRECs of the messages from `sent` on.
    unsent: VecDeque<(Ack, u16)>,
    sent: u64,
    sealed: u64,
    durable: u64,
    step_after: Option<u64>,
    /// QoS 2 messages whose PUBCOMP has not left, in order and by id.
    unfinished: VecDeque<(u64, u16)>,
    in_use: HashMap<u16, u64>,
    /// How many answers had left before each unanswered ping, and before the last answered one.
    before_pings: VecDeque<u64>,
    confirmed: u64,
}

impl Answers {
    fn taken(&self) -> u64 {
        self.sent + self.unsent.len() as u64
    }

    pub fn take(&mut self, qos: u8, id: u16) {
        if qos == 2 {
            let number = self.taken();
            self.unfinished.push_back((number, id));
            self.in_use.entry(id).or_insert(number);
        }
        self.unsent.push_back((if qos == 2 { Ack::Receive } else { Ack::Acknowledge }, id));
    }

    pub fn is_in_use(&self, id: u16) -> bool {
        self.in_use.contains_key(&id)
    }

    /// Whether the broker's ids may have come round to those of exchanges that it has not finished.
    pub fn is_lapped(&self) -> bool {
        self.unfinished.front().is_some_and(|(oldest, _)| self.taken() - oldest > FURTHEST)
    }

    /// Answers a retransmission, unless the first answer is still to come.
    pub fn repeat(&self, id: u16, wire: &mut Wire) {
        if self.in_use.get(&id).is_some_and(|number| *number < self.sent) {
            Wire::ack(&mut wire.bytes, Ack::Receive, id);
        }
    }

    pub fn release(&mut self, id: u16) {
        self.unsealed.released.push(id);
    }

    pub fn pinged(&mut self) {
        self.before_pings.push_back(self.sent);
    }

    pub fn ponged(&mut self) {
        self.confirmed = self.before_pings.pop_front().unwrap_or(self.confirmed);
        // A broker that forgets an exchange must not hold up all later ones.
        if self.unfinished.front().is_some_and(|(oldest, _)| *oldest < self.confirmed) {
            self.unsealed.abandoned = Some(self.confirmed);
        }
    }

    /// How many answers the broker may not have read yet.
    pub fn unconfirmed(&self) -> u64 {
        self.sent - self.confirmed
    }

    /// Makes all since the last seal wait for `ticket`. Says whether there was anything.
    pub fn seal(&mut self, ticket: Ticket, then_step: bool) -> bool {
        let due = Due { taken: self.taken(), then_step, ..std::mem::take(&mut self.unsealed) };
        let any = then_step || due.taken > self.sealed || !due.released.is_empty() || due.abandoned.is_some();
        if any {
            self.sealed = due.taken;
            self.waiting.push_back((ticket, due));
        }
        any
    }

    /// Sends what is durable, up to a step of the subscriptions. Says whether one is due.
    pub fn send_durable(&mut self, durable: Ticket, wire: &mut Wire) -> bool {
        while let Some((_, due)) = self.waiting.pop_front_if(|(ticket, _)| *ticket <= durable) {
            for id in due.released {
                Wire::ack(&mut wire.bytes, Ack::Complete, id);
                // Releases come in order.
                let number = self.in_use.get(&id).filter(|number| **number < self.sent);
                self.finish_before(number.map_or(0, |number| number + 1));
            }
            self.finish_before(due.abandoned.unwrap_or(0));
            self.durable = due.taken;
            self.step_after = self.step_after.or(due.then_step.then_some(due.taken));
            self.send_within_reach(wire);
            if self.step_after.take_if(|after| *after <= self.sent).is_some() {
                return true;
            }
        }
        false
    }

    fn finish_before(&mut self, end: u64) {
        while let Some((_, id)) = self.unfinished.pop_front_if(|(number, _)| *number < end) {
            self.in_use.remove(&id);
        }
    }

    fn send_within_reach(&mut self, wire: &mut Wire) {
        let end =
            self.unfinished.front().map_or(self.durable, |(oldest, _)| self.durable.min(oldest + REACH));
        while self.sent < end
            && let Some(&(ack, id)) = self.unsent.front()
            // The broker would take it for the earlier message of this id.
            && self.in_use.get(&id).is_none_or(|number| *number >= self.sent)
        {
            if ack == Ack::Receive {
                self.in_use.insert(id, self.sent);
            }
            Wire::ack(&mut wire.bytes, ack, id);
            self.unsent.pop_front();
            self.sent += 1;
        }
    }

    /// Before a goodbye, so that no QoS 1 message is sent again. Those at QoS 2 will be recognised.
    pub fn send_last(&mut self, wire: &mut Wire) {
        while self.sent < self.durable
            && let Some((ack, id)) = self.unsent.pop_front()
        {
            if ack == Ack::Acknowledge && self.in_use.get(&id).is_none_or(|number| *number > self.sent) {
                Wire::ack(&mut wire.bytes, ack, id);
            }
            self.sent += 1;
        }
    }

    /// Whether every message has had its PUBACK or PUBREC.
    pub fn has_answered_all(&self) -> bool {
        self.unsent.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.unsent.is_empty()
    }

    pub fn has_finished_all(&self) -> bool {
        self.is_idle() && self.unfinished.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mqtt::{Limits, Protocol};

    const PUBACK: u8 = 0x40;
    const PUBREC: u8 = 0x50;
    const PUBCOMP: u8 = 0x70;

    fn after_commit(answers: &mut Answers) -> Vec<(u8, u16)> {
        let mut wire = Wire::new(Limits::new(Protocol::V5));
        answers.seal(1, false);
        answers.send_durable(1, &mut wire);
        wire.bytes.chunks(4).map(|ack| (ack[0], u16::from_be_bytes([ack[2], ack[3]]))).collect()
    }

    #[test]
    fn answers_stay_within_reach_of_the_oldest_unfinished_exchange() {
        let answers = &mut Answers::default();
        (1..=5000).for_each(|id| answers.take(2, id));
        assert_eq!(after_commit(answers), (1..=2000).map(|id| (PUBREC, id)).collect::<Vec<_>>());
        answers.release(1);
        assert_eq!(after_commit(answers), [(PUBCOMP, 1), (PUBREC, 2001)]);
    }

    #[test]
    fn an_id_in_use_is_answered_after_its_exchange() {
        let answers = &mut Answers::default();
        [(2, 7), (2, 7), (1, 7)].into_iter().for_each(|(qos, id)| answers.take(qos, id));
        assert_eq!(after_commit(answers), [(PUBREC, 7)]);
        for next in [PUBREC, PUBACK] {
            answers.release(7);
            assert_eq!(after_commit(answers), [(PUBCOMP, 7), (next, 7)]);
        }
        assert!(answers.has_finished_all());
    }

    #[test]
    fn a_release_that_never_comes_holds_up_the_rest_until_a_pong() {
        let answers = &mut Answers::default();
        (1..=3000).for_each(|id| answers.take(if id == 1 { 2 } else { 1 }, id));
        assert_eq!(after_commit(answers).len(), 2000);
        answers.pinged();
        assert_eq!(after_commit(answers).len(), 0);
        answers.ponged();
        assert_eq!(after_commit(answers).len(), 1000);
    }
}
