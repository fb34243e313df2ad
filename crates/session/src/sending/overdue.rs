//! Finds a message of ours that the broker will never answer. AWS IoT discards those beyond its rate, silently.
//!
//! Waiting alone proves nothing on a slow link. So a message is overdue only if the broker has answered a later ping,
//! and the message still has no answer a while after that.

use std::time::{Duration, Instant};

#[derive(Debug, PartialEq)]
pub enum Finding {
    Nothing,
    /// The next ping must be sent now.
    NeedsPing,
    Overdue,
}

#[derive(Clone, Copy)]
enum Stage {
    Seen,
    Pinged(u64),
    Overtaken,
}

pub struct AckWatch {
    checked_at: Instant,
    /// The number of the oldest message in flight at the last check.
    suspect: Option<(u64, Stage)>,
}

impl AckWatch {
    pub fn new(now: Instant) -> Self {
        Self { checked_at: now, suspect: None }
    }

    /// With a broker that answers pings at once, a message is overdue after 1.5 to 2 times `timeout`.
    pub fn check(
        &mut self,
        oldest: impl FnOnce() -> Option<u64>,
        (answered_ping, next_ping): (u64, u64),
        timeout: Duration,
        now: Instant,
    ) -> Finding {
        if now < self.checked_at + timeout / 2 {
            return Finding::Nothing;
        }
        let oldest = oldest();
        let (stage, finding) = match self.suspect.filter(|(number, _)| Some(*number) == oldest) {
            None => (Stage::Seen, Finding::Nothing),
            Some((_, Stage::Seen)) => (Stage::Pinged(next_ping), Finding::NeedsPing),
            Some((_, Stage::Pinged(ping))) if answered_ping < ping => (Stage::Pinged(ping), Finding::Nothing),
            Some((_, Stage::Pinged(_))) => (Stage::Overtaken, Finding::Nothing),
            Some((_, Stage::Overtaken)) => (Stage::Overtaken, Finding::Overdue),
        };
        *self = Self { checked_at: now, suspect: oldest.map(|number| (number, stage)) };
        finding
    }

    pub fn deadline(&self, timeout: Duration) -> Option<Instant> {
        self.suspect.map(|_| self.checked_at + timeout / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which a message is found overdue, given the oldest message and the last answered ping at each.
    fn overdue_at(state: impl Fn(u64) -> (u64, u64)) -> Option<u64> {
        let start = Instant::now();
        let mut watch = AckWatch::new(start);
        (0..1000).find(|second| {
            let ((oldest, answered), now) = (state(*second), start + Duration::from_secs(*second));
            watch.check(|| Some(oldest), (answered, 1), Duration::from_secs(10), now) == Finding::Overdue
        })
    }

    #[test]
    fn only_a_message_that_a_ping_has_overtaken_is_overdue() {
        assert_eq!(overdue_at(|_| (7, 1)), Some(20));
        assert_eq!(overdue_at(|second| (7, u64::from(second >= 300))), Some(305));
        assert_eq!(overdue_at(|_| (7, 0)), None);
        assert_eq!(overdue_at(|second| (second / 14, 1)), None);
    }
}
