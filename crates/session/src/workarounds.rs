//! Everything that exists only because of one broker's bug or limit. `docs/brokers.md` has their habits.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use foldhash::HashMap;

use crate::codec::RECEIVE_MAXIMUM;

/// Mosquitto searches its messages in flight from the oldest for each acknowledgement, so a large backlog that is
/// answered at once takes it minutes. We stay within this many messages of the oldest unfinished QoS 2 exchange.
/// Twice this and the Receive Maximum are less than one lap of the packet ids.
pub const MOSQUITTO_ACK_REACH: u64 = 2_000;

/// Mosquitto up to 2.0.12 ignores its window, and reuses packet ids that are still in flight. A broker that is
/// further ahead of the oldest unfinished exchange than this may have come round to that exchange's id.
pub const MOSQUITTO_ID_LAP: u64 = RECEIVE_MAXIMUM as u64 + MOSQUITTO_ACK_REACH;

/// On 3.1.1 Mosquitto silently drops our QoS 2 messages beyond 20 in flight.
pub const MOSQUITTO_QOS_2_WINDOW: usize = 16;

/// Mosquitto puts a retained snapshot above QoS 0 into the session's queue, where it is cut off at the queue's
/// limit and pushes out live messages. That limit is 1,000, and was 100 before 2.0. A snapshot of this many
/// messages is therefore fetched at QoS 0, on a connection of its own.
pub const MOSQUITTO_LARGE_SNAPSHOT: usize = 100;

/// RabbitMQ, NATS and Aedes answer a ping before they send the backlog that is due. This is how long we wait for
/// its start, for its next window, and for the rest of a window.
pub const LATE_BACKLOG_START: Duration = Duration::from_millis(100);
pub const LATE_BACKLOG_NEXT: Duration = Duration::from_millis(50);
pub const LATE_BACKLOG_REST: Duration = Duration::from_millis(10);

/// NATS and RabbitMQ hang up on any PUBREL. After this many connections that ended so, we send no unasked ones.
pub const PUBREL_HANG_UPS: u8 = 3;

/// amqtt never answers an MQTT 5 CONNECT. After this long we try 3.1.1; a slow broker gets a second try at 5.
pub const AMQTT_CONNACK_WAIT: Duration = Duration::from_secs(1);

/// AWS IoT takes no more filters in one packet.
pub const AWS_FILTERS_PER_PACKET: usize = 8;

/// Mosquitto, restarted with persistence, publishes QoS 2 messages again whose PUBREL it had already sent.
///
/// MQTT says that a released id means a new message, so we overrule it only where it cannot be one: the message
/// has the same content and the DUP flag, it opens the very next connection, and the last connection's ids only
/// counted up, so the broker cannot have given the id out again.
#[derive(Default)]
pub struct MosquittoRepublishes {
    /// Checksums by packet id, from this connection and from the one before.
    released: HashMap<u16, u32>,
    released_before: HashMap<u16, u32>,
    last_id: Option<u16>,
    /// How far the ids have risen on this connection, or `None` once one was lower than the last.
    rise: Option<usize>,
}

impl MosquittoRepublishes {
    /// This much of a rise shows a broker that counts up, instead of taking the lowest free id.
    const COUNTING: usize = 16;
    const HALF_A_LAP: u16 = 1 << 15;

    /// Called for each CONNECT, answered or not: the broker may have sent messages after it.
    pub fn connecting(&mut self) {
        let mut released = std::mem::take(&mut self.released);
        let last_id = self.last_id.filter(|_| self.rise.is_some_and(|rise| rise >= Self::COUNTING));
        released.retain(|id, _| last_id.is_some_and(|last| last.wrapping_sub(*id) < Self::HALF_A_LAP));
        *self = Self { released_before: released, rise: Some(0), ..Self::default() };
    }

    pub fn note_new_message(&mut self, id: u16) {
        // Whatever is sent again comes before the first new message.
        if !self.released_before.is_empty() {
            self.released_before = HashMap::default();
        }
        if let Some(last) = self.last_id.replace(id) {
            let step = Some(id.wrapping_sub(last)).filter(|step| (1..Self::HALF_A_LAP).contains(step));
            self.rise = self.rise.zip(step).map(|(rise, step)| rise + usize::from(step));
        }
    }

    pub fn note_release(&mut self, id: u16, checksum: u32) {
        self.released.insert(id, checksum);
    }

    pub fn is_republished(&mut self, id: u16, checksum: u32, dup: bool) -> bool {
        dup && self.released_before.remove(&id) == Some(checksum)
    }
}

/// Mosquitto, cut off while it resends its PUBRELs, sends the rest as PUBLISH again on the next connection.
///
/// A repeated PUBREL proves that our PUBCOMP was lost, and so were the later ones on that connection. The broker
/// cannot have given their ids to new messages.
#[derive(Default)]
pub struct MosquittoForgetsPubrels {
    /// The last PUBREL of each id.
    releases: HashMap<u16, Release>,
    /// For an earlier connection, the number of the first release whose PUBCOMP is known to be lost.
    lost_from: HashMap<u64, u64>,
    connection: u64,
    count: u64,
}

struct Release {
    connection: u64,
    number: u64,
    checksum: u32,
}

impl MosquittoForgetsPubrels {
    pub fn connecting(&mut self) {
        self.connection += 1;
    }

    pub fn note_new_message(&mut self, id: u16) {
        self.releases.remove(&id);
        // Whatever is sent again comes before the first new message.
        self.lost_from.clear();
    }

    pub fn note_release(&mut self, id: u16, checksum: u32) {
        self.count += 1;
        self.releases.insert(id, Release { connection: self.connection, number: self.count, checksum });
    }

    pub fn note_repeated_release(&mut self, id: u16) {
        let Some(&Release { connection, number, checksum }) = self.releases.get(&id) else { return };
        if connection < self.connection {
            let first = self.lost_from.entry(connection).or_insert(number);
            *first = number.min(*first);
        }
        self.note_release(id, checksum);
    }

    pub fn is_republished(&self, id: u16, checksum: u32, dup: bool) -> bool {
        self.releases.get(&id).is_some_and(|release| {
            let is_lost =
                self.lost_from.get(&release.connection).is_some_and(|first| release.number > *first);
            dup && is_lost && release.checksum == checksum
        })
    }
}

/// Aedes sends some PUBRELs under the wrong id, so the right one is never released. If we kept it, an equal
/// message that later got that id would pass for a resend. PUBRELs come in order, which shows what was skipped.
#[derive(Default)]
pub struct AedesSkippedReleases {
    from_earlier_connections: BTreeSet<u16>,
    /// This connection's, in order, and whether each was a resend.
    arrived: VecDeque<(u16, bool)>,
}

impl AedesSkippedReleases {
    pub fn new(unreleased: impl Iterator<Item = u16>) -> Self {
        Self { from_earlier_connections: unreleased.collect(), arrived: VecDeque::new() }
    }

    pub fn note_publish(&mut self, id: u16, is_resent: bool) {
        self.from_earlier_connections.remove(&id);
        self.arrived.push_back((id, is_resent));
    }

    /// For an id that was unreleased. Returns the ids that the broker has passed over.
    pub fn note_release(&mut self, id: u16) -> Vec<u16> {
        let mut skipped = Vec::new();
        if self.from_earlier_connections.remove(&id) {
            return skipped;
        }
        while let Some((other, is_resent)) = self.arrived.pop_front() {
            if other == id {
                // Whatever is sent again comes before the first new message.
                skipped.extend(
                    (!is_resent)
                        .then(|| std::mem::take(&mut self.from_earlier_connections))
                        .into_iter()
                        .flatten(),
                );
                break;
            }
            skipped.push(other);
        }
        skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether id 3 passes for republished, after these ids were released and so many CONNECTs were sent.
    fn is_republished(ids: impl IntoIterator<Item = u16>, connects: usize) -> bool {
        let mut state = MosquittoRepublishes::default();
        state.connecting();
        for id in ids {
            state.note_new_message(id);
            state.note_release(id, 0);
        }
        (0..connects).for_each(|_| state.connecting());
        state.is_republished(3, 0, true)
    }

    #[test]
    fn a_released_id_is_a_resend_only_from_a_broker_that_counts_up() {
        assert!(is_republished(1..100, 1));
        assert!(is_republished((1..=u16::MAX).chain(1..5), 1));
        assert!(!is_republished((1..=u16::MAX).chain(1..3), 1));
        assert!(!is_republished(1..5, 1));
        assert!(!is_republished([1, 1].into_iter().chain(2..100), 1));
    }

    #[test]
    fn and_only_on_the_very_next_connection() {
        assert!(!is_republished(1..100, 0));
        assert!(!is_republished(1..100, 2));
    }
}
