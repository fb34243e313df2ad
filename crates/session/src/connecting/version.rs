//! Chooses the protocol version: MQTT 5 at every connection, and 3.1.1 only where the broker does not speak 5.
//!
//! A broker without 5 may say so, hang up or stay silent, and the last two are also what a bad network does. So
//! once 3.1.1 has got through after such a failure, 5 is tried a second time before we settle for less.

use std::time::Duration;

use crate::Protocol;
use crate::workarounds::AMQTT_CONNACK_WAIT;

/// A broker that has spoken MQTT 5 must fail at it so often in a row, while it answers 3.1.1, before we believe it.
const ROUNDS_TO_DOWNGRADE: u8 = 3;
const SHORTEST_WAIT: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub protocol: Protocol,
    /// How long to wait for the CONNACK.
    pub wait: Duration,
}

/// Why an attempt got no accepting CONNACK, where the protocol version may be the cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoConnAck {
    VersionRefused,
    Unanswered,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    First,
    /// 3.1.1, to see whether the broker is there at all.
    Probe,
    SecondTry,
    Fallback,
}

pub struct VersionChoice {
    fixed: Option<Protocol>,
    timeout: Duration,
    step: Step,
    /// The version of the last connection, and how long its CONNACK took.
    last: Option<(Protocol, Duration)>,
    failed_rounds: u8,
}

impl VersionChoice {
    pub fn new(fixed: Option<Protocol>, timeout: Duration) -> Self {
        Self { fixed, timeout, step: Step::First, last: None, failed_rounds: 0 }
    }

    pub fn first_attempt(&mut self) -> Attempt {
        self.step = Step::First;
        match (self.fixed, self.last) {
            (Some(protocol), _) => Attempt { protocol, wait: self.timeout },
            (None, Some((Protocol::V5, _))) => Attempt { protocol: Protocol::V5, wait: self.timeout },
            (None, Some((Protocol::V3, took))) => self.quick_attempt(took),
            (None, None) => {
                Attempt { protocol: Protocol::V5, wait: AMQTT_CONNACK_WAIT.min(self.timeout / 2) }
            }
        }
    }

    fn quick_attempt(&self, connack_took: Duration) -> Attempt {
        Attempt { protocol: Protocol::V5, wait: (connack_took * 4).max(SHORTEST_WAIT).min(self.timeout) }
    }

    /// What to try next, if anything.
    pub fn failed(&mut self, failure: NoConnAck) -> Option<Attempt> {
        let was_on_v3 = self.last.is_some_and(|(protocol, _)| protocol == Protocol::V3);
        self.step = match self.step {
            _ if self.fixed.is_some() => return None,
            Step::First if failure == NoConnAck::Unanswered && !was_on_v3 => Step::Probe,
            Step::SecondTry if self.last.is_some() && self.failed_rounds + 1 < ROUNDS_TO_DOWNGRADE => {
                self.failed_rounds += 1;
                return None;
            }
            Step::First | Step::SecondTry => Step::Fallback,
            Step::Probe | Step::Fallback => return None,
        };
        Some(Attempt { protocol: Protocol::V3, wait: self.timeout })
    }

    /// `None` keeps the connection. Otherwise it is closed in favour of the attempt that is returned.
    pub fn accepted(&mut self, protocol: Protocol, took: Duration) -> Option<Attempt> {
        if self.step == Step::Probe {
            self.step = Step::SecondTry;
            return Some(self.quick_attempt(took));
        }
        (self.last, self.failed_rounds) = (Some((protocol, took)), 0);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::NoConnAck::{Unanswered, VersionRefused};
    use super::Protocol::{V3, V5};
    use super::*;

    /// The versions that are tried, given how each attempt goes.
    fn tried(choice: &mut VersionChoice, failures: &[Option<NoConnAck>]) -> Vec<Protocol> {
        let mut next = Some(choice.first_attempt());
        let tried = failures.iter().map(|failure| {
            let protocol = next.unwrap().protocol;
            next = match failure {
                Some(failure) => choice.failed(*failure),
                None => choice.accepted(protocol, Duration::ZERO),
            };
            protocol
        });
        let tried = tried.collect();
        assert_eq!(next, None);
        tried
    }

    #[test]
    fn only_a_broker_without_mqtt_5_gets_3_1_1() {
        let choice = |fixed| VersionChoice::new(fixed, Duration::from_secs(10));
        assert_eq!(tried(&mut choice(None), &[Some(VersionRefused), None]), [V5, V3]);
        assert_eq!(tried(&mut choice(None), &[Some(Unanswered), None, None]), [V5, V3, V5]);
        assert_eq!(tried(&mut choice(Some(V5)), &[Some(Unanswered)]), [V5]);
        let silent = &mut choice(None);
        assert_eq!(tried(silent, &[Some(Unanswered), None, Some(Unanswered), None]), [V5, V3, V5, V3]);
        assert_eq!(tried(silent, &[Some(Unanswered), None]), [V5, V3]);
        assert_eq!(tried(silent, &[None]), [V5]);
        for _ in 1..ROUNDS_TO_DOWNGRADE {
            assert_eq!(tried(silent, &[Some(Unanswered), None, Some(Unanswered)]), [V5, V3, V5]);
        }
        assert_eq!(tried(silent, &[Some(Unanswered), None, Some(Unanswered), None]), [V5, V3, V5, V3]);
    }
}
