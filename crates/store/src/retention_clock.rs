//! The time by which messages age. A wrong wall clock must not make a whole stash look expired.

use model::clock::{DAY, SECOND};
use serde::{Deserialize, Serialize};

use model::clock::EARLIEST_SET_CLOCK;

/// Smaller steps are followed at once.
pub const TOLERANCE: i64 = 60 * SECOND;
/// How long a larger step must last to be believed. Time without an owner looks like a step too.
pub const PROBATION: i64 = 3600 * SECOND;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RetentionClock {
    trusted: Option<i64>,
    doubted: Option<Step>,
    /// The latest time that was ever trusted.
    #[serde(default)]
    highest: i64,
    /// What the wall clock said last.
    #[serde(skip)]
    shown: Option<i64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    /// What the wall clock first said.
    to: i64,
    /// For how long it has run steadily since.
    lasted: i64,
}

impl RetentionClock {
    /// `elapsed` is the uptime since the last call, or `None` if another process made that.
    /// If the wall clock is seen to step forward, returns what it would show without that.
    pub fn observe(&mut self, wall: i64, elapsed: Option<i64>) -> Option<i64> {
        let expected = self.shown.replace(wall).zip(elapsed).map(|(shown, elapsed)| shown + elapsed);
        let mut trusted = self.trusted.map_or(wall, |trusted| trusted + elapsed.unwrap_or(0));
        let step =
            self.doubted.take().map(|step| Step { lasted: step.lasted + elapsed.unwrap_or(0), ..step });
        let is_steady = |step: &Step| match elapsed {
            Some(_) => (wall - step.to - step.lasted).abs() <= TOLERANCE,
            None => wall >= step.to,
        };
        if (wall - trusted).abs() > TOLERANCE {
            self.doubted = Some(Step { to: wall, lasted: 0 });
            match step.filter(is_steady) {
                Some(step) if wall - step.to >= PROBATION => trusted = step.to + step.lasted,
                Some(step) => self.doubted = Some(Step { lasted: wall - step.to, ..step }),
                None => {}
            }
        }
        if (wall - trusted).abs() <= TOLERANCE {
            (trusted, self.doubted) = (wall, None);
        }
        self.highest = self.latest(trusted);
        self.trusted = Some(trusted);
        expected.filter(|expected| wall - expected > TOLERANCE)
    }

    /// `wall`, unless it is known to be later than that.
    pub fn latest(&self, wall: i64) -> i64 {
        wall.max(self.highest).max(self.trusted.unwrap_or(wall))
    }

    /// A wall clock that shows an earlier time is behind.
    pub fn right_from(&self) -> i64 {
        self.latest(EARLIEST_SET_CLOCK) - TOLERANCE
    }

    /// Whether a step forward is too large to count at once. A stash without a `max_age` may yet get one.
    pub fn matters(step: i64, max_age: Option<i64>) -> bool {
        step > max_age.unwrap_or(DAY) / 10
    }

    /// Messages from before this time are older than `max_age`.
    pub fn cutoff(&self, wall: i64, max_age: i64) -> i64 {
        let now = self.trusted.filter(|trusted| Self::matters(wall - trusted, Some(max_age)));
        now.unwrap_or(wall).saturating_sub(max_age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: i64 = 20_000 * DAY;
    const YEAR: i64 = 365 * DAY;

    /// The time that a `max_age` of one day goes by, after each observation.
    fn times(observations: &[(i64, Option<i64>)]) -> Vec<i64> {
        let mut clock = RetentionClock::default();
        clock.observe(NOW, None);
        let observe = |&(wall, elapsed)| {
            clock.observe(NOW + wall, elapsed);
            clock.cutoff(NOW + wall, DAY) + DAY - NOW
        };
        observations.iter().map(observe).collect()
    }

    #[test]
    fn short_steps_ahead_are_ignored() {
        let steps = [(YEAR, Some(1)), (2 * YEAR, Some(1)), (3, Some(1)), (YEAR + 2 * PROBATION, Some(1))];
        assert_eq!(times(&steps), [1, 2, 3, 4]);
        assert_eq!(times(&[(YEAR, None), (YEAR + 5, None), (10, None)]), [0, 0, 10]);
    }

    #[test]
    fn a_step_that_lasts_is_believed() {
        let half = PROBATION / 2;
        let steps = [(YEAR, None), (YEAR + half, Some(half)), (YEAR + PROBATION, Some(half))];
        assert_eq!(times(&steps), [0, half, YEAR + PROBATION]);
    }

    #[test]
    fn an_owner_that_runs_a_moment_each_day_is_one_run_behind() {
        assert_eq!(
            times(&[(DAY, None), (2 * DAY, None), (YEAR, None), (3 * DAY, None)]),
            [0, DAY, 2 * DAY, 2 * DAY]
        );
    }
}
