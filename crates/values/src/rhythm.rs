//! When a topic is silent: for much longer than it usually is. `silent` and the breaks in a plot's lines both ask this.

use std::collections::VecDeque;

use model::clock::SECOND;

/// A topic is overdue after this many times the interval that 19 of 20 stay within.
const PATIENCE: i64 = 3;
/// So many intervals make a rhythm if they are regular, and so many whatever they are.
const FEWEST_REGULAR: usize = 5;
const FEWEST_IRREGULAR: usize = 20;
/// Quick messages for a shorter time and in a smaller number are a burst, as from a dimmer.
const BURST: (i64, usize) = (5 * SECOND, 50);

/// The last intervals between a topic's messages.
#[derive(Clone, Default)]
pub struct Rhythm(VecDeque<i64>);

fn percentile(intervals: &mut [i64], percent: usize) -> i64 {
    *intervals.select_nth_unstable((intervals.len() - 1) * percent / 100).1
}

/// As if it had observed each in turn.
impl FromIterator<i64> for Rhythm {
    fn from_iter<I: IntoIterator<Item = i64>>(intervals: I) -> Self {
        let mut rhythm = Self(VecDeque::with_capacity(Self::REMEMBERED));
        intervals.into_iter().for_each(|interval| rhythm.observe(interval));
        rhythm
    }
}

impl Rhythm {
    pub const REMEMBERED: usize = 100;

    #[inline]
    pub fn observe(&mut self, interval: i64) {
        if interval > 0 {
            if self.0.len() == Self::REMEMBERED {
                self.0.pop_back();
            }
            self.0.push_front(interval);
        }
    }

    pub fn usual_interval(&self) -> Option<i64> {
        (self.0.len() >= 2).then(|| percentile(self.0.clone().make_contiguous(), 50))
    }

    /// Whether most intervals are from half to twice the usual one.
    pub fn is_regular(&self) -> bool {
        self.usual_interval().filter(|_| self.0.len() >= FEWEST_REGULAR).is_some_and(|usual| {
            let near_usual =
                self.0.iter().filter(|interval| **interval * 2 >= usual && **interval <= usual * 2);
            near_usual.count() * 10 >= self.0.len() * 7
        })
    }

    #[inline]
    pub fn is_overdue(&self, silence: i64) -> bool {
        // A plot asks at every reading, and mostly the last few intervals show that it is not.
        let mut as_long = self.0.iter().filter(|interval| **interval * PATIENCE >= silence);
        as_long.nth(Self::REMEMBERED / 20).is_none()
            && silence > SECOND
            && self.allowed().is_some_and(|allowed| silence > allowed)
    }

    /// The longest silence that is not overdue. `None` if there is no rhythm.
    pub fn allowed(&self) -> Option<i64> {
        if self.0.len() < FEWEST_REGULAR {
            return None;
        }
        let allowed = percentile(self.0.clone().make_contiguous(), 95) * PATIENCE;
        let in_rhythm: i64 = self.0.iter().filter(|interval| **interval <= allowed).sum();
        let is_burst = in_rhythm < BURST.0 && self.0.len() < BURST.1;
        (!is_burst && (self.0.len() >= FEWEST_IRREGULAR || self.is_regular())).then_some(allowed.max(SECOND))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In milliseconds.
    fn is_overdue(intervals: &[i64], silence: i64) -> bool {
        let mut rhythm = Rhythm::default();
        intervals.iter().for_each(|interval| rhythm.observe(interval * 1000));
        rhythm.is_overdue(silence * 1000)
    }

    #[test]
    fn a_regular_sender_is_overdue_after_three_intervals() {
        assert!(!is_overdue(&[10_000; 5], 30_000));
        assert!(is_overdue(&[10_000; 5], 30_001));
        assert!(!is_overdue(&[10_000; 4], 3_600_000));
        assert!(!is_overdue(&[10; 100], 1000));
        assert!(is_overdue(&[10; 100], 1001));
    }

    #[test]
    fn bursts_are_no_rhythm() {
        assert!(!is_overdue(&[100; 3], 3_600_000));
        assert!(!is_overdue(&[100; 30], 3_600_000));
        assert!(!is_overdue(&[100, 100, 100, 7_200_000].repeat(25), 3_600_000));
    }

    #[test]
    fn one_outage_does_not_change_the_rhythm_and_old_intervals_are_forgotten() {
        assert!(is_overdue(&[&[10_000; 50][..], &[3_600_000], &[10_000; 5]].concat(), 60_000));
        assert!(is_overdue(&[[600_000; 100], [10_000; 100]].concat(), 60_000));
    }
}
