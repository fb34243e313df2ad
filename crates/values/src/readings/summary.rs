//! Numbers summed up so that two neighbouring stretches of time merge into one.

/// A time and a value.
pub type Point = (i64, f64);

/// Of one or more samples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub count: u64,
    pub sum: f64,
    pub first: Point,
    pub low: Point,
    pub high: Point,
    pub last: Point,
}

impl Summary {
    #[inline]
    pub fn of(point: Point) -> Self {
        Self { count: 1, sum: point.1, first: point, low: point, high: point, last: point }
    }

    #[inline]
    pub fn followed_by(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            sum: self.sum + later.sum,
            first: self.first,
            low: if later.low.1 < self.low.1 { later.low } else { self.low },
            high: if later.high.1 > self.high.1 { later.high } else { self.high },
            last: later.last,
        }
    }
}

/// Of one or more values that each held for some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    pub duration: i64,
    /// Over that time.
    pub mean: f64,
    pub first: f64,
    pub low: f64,
    pub high: f64,
}

impl Held {
    #[inline]
    pub fn of(value: f64, duration: i64) -> Self {
        Self { duration, mean: value, first: value, low: value, high: value }
    }

    #[inline]
    pub fn followed_by(self, later: Self) -> Self {
        let duration = self.duration + later.duration;
        Self {
            duration,
            // In this form, the mean of a value that never changes is exactly that value.
            mean: self.mean + (later.mean - self.mean) * (later.duration as f64 / duration as f64),
            first: self.first,
            low: self.low.min(later.low),
            high: self.high.max(later.high),
        }
    }
}
