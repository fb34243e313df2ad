//! How long to wait before connecting again. There is always a next attempt.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(50);
/// While the broker is down.
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// While it keeps hanging up. That makes 14 connections in the first minute, and EMQX can ban at 15.
const LONGEST: Duration = Duration::from_secs(8);
/// A connection that lasts this long ends the series. It is under `LONGEST`, so that of two clients that fight
/// over one client id, one wins.
const STABLE: Duration = Duration::from_secs(5);
const STEP: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// Messages had moved, and the connection broke in the middle of a packet, which is no broker's doing.
    Cut,
    /// Messages had moved, so a quick return keeps the broker's queue short.
    Interrupted,
    /// Nothing had moved, or the broker objected to something.
    Fruitless,
}

#[derive(Default)]
pub struct Backoff {
    delay: Duration,
    /// Connections in a row that did not last.
    pub short_connections: u32,
}

impl Backoff {
    pub fn after_connection(&mut self, ending: Ending, lasted: Duration) -> Duration {
        if lasted >= STABLE || ending == Ending::Cut {
            *self = Self::default();
        }
        self.short_connections += 1;
        let delay = match ending {
            Ending::Fruitless => self.delay * 2,
            _ => STEP * self.short_connections,
        };
        self.delay = delay.clamp(SHORTEST, LONGEST);
        self.delay
    }

    pub fn after_failed_attempt(&mut self) -> Duration {
        // A broker that is down explains why the last connection ended.
        let earlier = if std::mem::take(&mut self.short_connections) > 0 { SHORTEST } else { self.delay };
        self.delay = (earlier * 2).clamp(SHORTEST, LONGEST_RETRY);
        self.delay
    }

    pub fn connected(&mut self) {
        if self.short_connections == 0 {
            self.delay = Duration::ZERO;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connections_within(seconds: u64, ending: Ending) -> usize {
        let (mut backoff, mut now) = (Backoff::default(), Duration::ZERO);
        let starts = std::iter::repeat_with(|| {
            backoff.connected();
            let next = now + backoff.after_connection(ending, Duration::ZERO);
            std::mem::replace(&mut now, next)
        });
        starts.take_while(|start| start.as_secs() < seconds).count()
    }

    #[test]
    fn a_broker_that_keeps_hanging_up_gets_few_connections() {
        assert_eq!([10, 60].map(|seconds| connections_within(seconds, Ending::Fruitless)), [8, 14]);
        assert_eq!(connections_within(10, Ending::Interrupted), 32);
    }

    #[test]
    fn a_connection_that_lasted_or_a_broker_that_was_down_ends_the_series() {
        let backoff = &mut Backoff::default();
        let hang_up = |backoff: &mut Backoff| backoff.after_connection(Ending::Fruitless, Duration::ZERO);
        assert_eq!((0..10).map(|_| hang_up(backoff)).last(), Some(LONGEST));
        assert_eq!(backoff.after_connection(Ending::Fruitless, STABLE), SHORTEST);
        assert_eq!((0..10).map(|_| backoff.after_failed_attempt()).last(), Some(LONGEST_RETRY));
        backoff.connected();
        assert_eq!(hang_up(backoff), SHORTEST);
    }
}
