//! The acknowledgements of one connection: when each may leave, and which packet ids are still in use.
//!
//! Each waits until its message is durable, and stays within `MOSQUITTO_ACK_REACH` of the oldest unfinished
//! QoS 2 exchange.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::Commit;
use crate::codec::{Ack, Encoder};
use crate::workarounds::{MOSQUITTO_ACK_REACH, MOSQUITTO_ID_LAP};

/// What may leave after one commit. Messages are numbered from 0 as they arrive.
#[derive(Default)]
struct Batch {
    received: u64,
    released: Vec<u16>,
    /// Exchanges before this message will never be released.
    abandoned: Option<u64>,
    /// The subscriptions take their next step once these have left.
    then_step: bool,
}

#[derive(Default)]
pub struct PendingAcks {
    unsealed: Batch,
    waiting: VecDeque<(Commit, Batch)>,
    /// The PUBACKs and PUBRECs of the messages from `sent` on.
    unsent: VecDeque<(Ack, u16)>,
    sent: u64,
    sealed: u64,
    durable: u64,
    step_after: Option<u64>,
    /// QoS 2 messages whose PUBCOMP has not left, in order and by id.
    unfinished: VecDeque<(u64, u16)>,
    in_use: HashMap<u16, u64>,
    /// How many acknowledgements had left before each unanswered ping, and before the last answered one.
    before_pings: VecDeque<u64>,
    confirmed: u64,
}

impl PendingAcks {
    fn received(&self) -> u64 {
        self.sent + self.unsent.len() as u64
    }

    pub fn add(&mut self, qos: u8, id: u16) {
        if qos == 2 {
            let number = self.received();
            self.unfinished.push_back((number, id));
            self.in_use.entry(id).or_insert(number);
        }
        self.unsent.push_back((if qos == 2 { Ack::PubRec } else { Ack::PubAck }, id));
    }

    pub fn is_in_use(&self, id: u16) -> bool {
        self.in_use.contains_key(&id)
    }

    /// Whether the broker's ids may have come round to those of exchanges that it has not finished.
    pub fn is_lapped(&self) -> bool {
        self.unfinished.front().is_some_and(|(oldest, _)| self.received() - oldest > MOSQUITTO_ID_LAP)
    }

    /// Answers a retransmission, unless the first PUBREC is still to come.
    pub fn repeat_pubrec(&self, id: u16, encoder: &mut Encoder) {
        if self.in_use.get(&id).is_some_and(|number| *number < self.sent) {
            encoder.ack(Ack::PubRec, id);
        }
    }

    pub fn release(&mut self, id: u16) {
        self.unsealed.released.push(id);
    }

    pub fn note_pingreq(&mut self) {
        self.before_pings.push_back(self.sent);
    }

    pub fn note_pingresp(&mut self) {
        self.confirmed = self.before_pings.pop_front().unwrap_or(self.confirmed);
        // A broker that forgets an exchange must not hold up all later ones.
        if self.unfinished.front().is_some_and(|(oldest, _)| *oldest < self.confirmed) {
            self.unsealed.abandoned = Some(self.confirmed);
        }
    }

    /// How many acknowledgements the broker may not have read yet.
    pub fn unconfirmed(&self) -> u64 {
        self.sent - self.confirmed
    }

    /// Makes all since the last seal wait for `commit`. Says whether there was anything.
    pub fn seal(&mut self, commit: Commit, then_step: bool) -> bool {
        if then_step {
            // An earlier step was for a phase that is over, and would come before this commit.
            self.step_after = None;
            self.waiting.iter_mut().for_each(|(_, earlier)| earlier.then_step = false);
        }
        let batch = Batch { received: self.received(), then_step, ..std::mem::take(&mut self.unsealed) };
        let any = then_step
            || batch.received > self.sealed
            || !batch.released.is_empty()
            || batch.abandoned.is_some();
        if any {
            self.sealed = batch.received;
            self.waiting.push_back((commit, batch));
        }
        any
    }

    pub fn is_step_durable(&self, durable: Commit) -> bool {
        self.step_after.is_some()
            || self.waiting.iter().any(|(commit, batch)| batch.then_step && *commit <= durable)
    }

    /// Sends what is durable, up to a step of the subscriptions. Says whether one is due.
    pub fn send_durable(&mut self, durable: Commit, encoder: &mut Encoder) -> bool {
        while let Some((_, batch)) = self.waiting.pop_front_if(|(commit, _)| *commit <= durable) {
            for id in batch.released {
                encoder.ack(Ack::PubComp, id);
                // Releases come in order.
                let number = self.in_use.get(&id).filter(|number| **number < self.sent);
                self.finish_before(number.map_or(0, |number| number + 1));
            }
            self.finish_before(batch.abandoned.unwrap_or(0));
            self.durable = batch.received;
            self.step_after = self.step_after.or(batch.then_step.then_some(batch.received));
            self.send_within_reach(encoder);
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

    fn send_within_reach(&mut self, encoder: &mut Encoder) {
        let end = self
            .unfinished
            .front()
            .map_or(self.durable, |(oldest, _)| self.durable.min(oldest + MOSQUITTO_ACK_REACH));
        while self.sent < end
            && let Some(&(ack, id)) = self.unsent.front()
            // The broker would take it for the earlier message of this id.
            && self.in_use.get(&id).is_none_or(|number| *number >= self.sent)
        {
            if ack == Ack::PubRec {
                self.in_use.insert(id, self.sent);
            }
            encoder.ack(ack, id);
            self.unsent.pop_front();
            self.sent += 1;
        }
    }

    /// Before a DISCONNECT, so that no QoS 1 message is sent again. Those at QoS 2 will be recognised.
    pub fn send_before_disconnect(&mut self, encoder: &mut Encoder) {
        while self.sent < self.durable
            && let Some((ack, id)) = self.unsent.pop_front()
        {
            if ack == Ack::PubAck && self.in_use.get(&id).is_none_or(|number| *number > self.sent) {
                encoder.ack(ack, id);
            }
            self.sent += 1;
        }
    }

    /// Whether every message has had its PUBACK or PUBREC.
    pub fn has_acknowledged_all(&self) -> bool {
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
    use crate::{ConnAck, Protocol};

    const PUBACK: u8 = 0x40;
    const PUBREC: u8 = 0x50;
    const PUBCOMP: u8 = 0x70;

    fn after_commit(acks: &mut PendingAcks) -> Vec<(u8, u16)> {
        let mut encoder = Encoder::new(ConnAck::new(Protocol::V5, false));
        acks.seal(1, false);
        acks.send_durable(1, &mut encoder);
        encoder.bytes.chunks(4).map(|ack| (ack[0], u16::from_be_bytes([ack[2], ack[3]]))).collect()
    }

    #[test]
    fn acknowledgements_stay_within_reach_of_the_oldest_unfinished_exchange() {
        let acks = &mut PendingAcks::default();
        (1..=5000).for_each(|id| acks.add(2, id));
        assert_eq!(after_commit(acks), (1..=2000).map(|id| (PUBREC, id)).collect::<Vec<_>>());
        acks.release(1);
        assert_eq!(after_commit(acks), [(PUBCOMP, 1), (PUBREC, 2001)]);
    }

    #[test]
    fn an_id_in_use_is_answered_after_its_exchange() {
        let acks = &mut PendingAcks::default();
        [(2, 7), (2, 7), (1, 7)].into_iter().for_each(|(qos, id)| acks.add(qos, id));
        assert_eq!(after_commit(acks), [(PUBREC, 7)]);
        for next in [PUBREC, PUBACK] {
            acks.release(7);
            assert_eq!(after_commit(acks), [(PUBCOMP, 7), (next, 7)]);
        }
        assert!(acks.has_finished_all());
    }

    #[test]
    fn a_release_that_never_comes_holds_up_the_rest_until_a_pingresp() {
        let acks = &mut PendingAcks::default();
        (1..=3000).for_each(|id| acks.add(if id == 1 { 2 } else { 1 }, id));
        assert_eq!(after_commit(acks).len(), 2000);
        acks.note_pingreq();
        assert_eq!(after_commit(acks).len(), 0);
        acks.note_pingresp();
        assert_eq!(after_commit(acks).len(), 1000);
    }
}
