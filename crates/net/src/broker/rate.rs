//! `max_publish_rate`: a token bucket per client, which holds the tokens for one second.

use std::time::Instant;

use bytestring::ByteString;
use foldhash::HashMap;

#[derive(Default)]
pub struct Buckets {
    tokens: HashMap<ByteString, (f64, Instant)>,
}

fn refilled((tokens, at): (f64, Instant), rate: f64, now: Instant) -> f64 {
    (tokens + (now - at).as_secs_f64() * rate).min(rate.max(1.0))
}

impl Buckets {
    pub fn admit(&mut self, client_id: &ByteString, rate: f64, now: Instant) -> bool {
        let bucket = self.tokens.entry(client_id.clone()).or_insert((f64::MAX, now));
        let tokens = refilled(*bucket, rate, now);
        *bucket = (if tokens >= 1.0 { tokens - 1.0 } else { tokens }, now);
        tokens >= 1.0
    }

    /// Frees the full buckets. A client without a bucket starts with a full one.
    pub fn forget_full(&mut self, rate: f64, now: Instant) {
        self.tokens.retain(|_, bucket| refilled(*bucket, rate, now) < rate.max(1.0));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_client_gets_a_burst_and_then_the_rate() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        let mut admitted = |id: &str, millis| {
            (0..100)
                .filter(|_| buckets.admit(&id.into(), 10.0, start + Duration::from_millis(millis)))
                .count()
        };
        assert_eq!(
            [admitted("a", 0), admitted("b", 0), admitted("a", 500), admitted("a", 9000)],
            [10, 10, 5, 10]
        );
    }
}
