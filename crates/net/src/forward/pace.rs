//! Keeps a forward below the rate at which its target discards publishes without a word, as AWS IoT does.
//!
//! Each such discard costs a timeout and a new connection, so at full speed little would get through.

use std::time::{Duration, Instant};

/// The share of the target's best second that is tried after a discard.
const SHARE: f64 = 0.6;
/// Messages a second.
const LOWEST_RATE: f64 = 20.0;
/// The rate doubles in this time, so a limit that is gone, or never was one, is forgotten.
const DOUBLING: Duration = Duration::from_secs(300);
const BURST: Duration = Duration::from_millis(200);

pub struct Pace {
    /// The rate, and when it was set. `None` until the target has discarded a message.
    limit: Option<(f64, Instant)>,
    /// How many may be sent, as of when.
    credit: (f64, Instant),
    /// The acknowledgements in the second that began then.
    second: (u32, Instant),
    best_second: u32,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { limit: None, credit: (0.0, now), second: (0, now), best_second: 0 }
    }

    fn rate(&self, now: Instant) -> f64 {
        self.limit
            .map_or(f64::INFINITY, |(rate, set_at)| rate * (now - set_at).div_duration_f64(DOUBLING).exp2())
    }

    pub fn note_acknowledgement(&mut self, now: Instant) {
        if now - self.second.1 >= Duration::from_secs(1) {
            self.second = (0, now);
        }
        self.second.0 += 1;
        self.best_second = self.best_second.max(self.second.0);
    }

    pub fn note_discard(&mut self, now: Instant) {
        let taken = f64::from(std::mem::take(&mut self.best_second)).min(self.rate(now));
        (self.limit, self.credit) = (Some(((taken * SHARE).max(LOWEST_RATE), now)), (0.0, now));
    }

    /// Calls `take` with the number of messages that may be sent now.
    pub fn admit<T>(&mut self, now: Instant, take: impl FnOnce(usize) -> Vec<T>) -> Vec<T> {
        let rate = self.rate(now);
        if rate.is_infinite() {
            return take(usize::MAX);
        }
        let credit =
            (self.credit.0 + rate * (now - self.credit.1).as_secs_f64()).min(rate * BURST.as_secs_f64());
        let taken = take(credit as usize);
        self.credit = (credit - taken.len() as f64, now);
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The messages a second that reach a target with this limit in an hour, if each discard costs 20 s.
    fn throughput(limit: f64) -> f64 {
        let (start, step) = (Instant::now(), Duration::from_millis(50));
        let (mut pace, mut now, mut room, mut taken) = (Pace::new(start), start, limit, 0.0);
        while now - start < Duration::from_secs(3600) {
            (now, room) = (now + step, limit.min(room + limit * step.as_secs_f64()));
            let sent = pace.admit(now, |most| vec![(); most.min(1024)]).len() as f64;
            let accepted = sent.min(room.floor());
            (0..accepted as u32).for_each(|_| pace.note_acknowledgement(now));
            (room, taken) = (room - accepted, taken + accepted);
            if accepted < sent {
                (now, room) = (now + Duration::from_secs(20), limit);
                pace.note_discard(now);
            }
        }
        taken / 3600.0
    }

    #[test]
    fn most_of_a_silent_limit_is_used() {
        for limit in [30.0, 100.0, 2000.0] {
            assert!(throughput(limit) > 0.7 * limit, "{} of {limit}", throughput(limit));
        }
    }

    #[test]
    fn a_single_discard_is_forgotten() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        pace.note_discard(now);
        for hours in [1, 10_000] {
            let later = now + Duration::from_secs(3600 * hours);
            assert_eq!(pace.admit(later, |most| vec![(); most.min(1024)]).len(), 1024);
        }
    }
}
