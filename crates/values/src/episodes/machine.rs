//! When an episode begins and ends. It is fed time and truths, and so runs on stored readings and on live ones alike.

/// What the two conditions come to. `None` is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Truths {
    pub condition: Option<bool>,
    pub clear: Option<bool>,
}

impl Truths {
    /// Whether no episode can go on.
    pub fn end_any(self) -> bool {
        self.clear.unwrap_or(self.condition != Some(true))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Idle,
    /// The condition has been true since this time, which is less than `hold` ago.
    Pending(i64),
    Active(i64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Machine {
    hold: i64,
    pub phase: Phase,
}

impl Machine {
    pub fn new(hold: i64) -> Self {
        Self { hold, phase: Phase::Idle }
    }

    /// When a pending episode will count.
    pub fn due(&self) -> Option<i64> {
        if let Phase::Pending(start) = self.phase { Some(start.saturating_add(self.hold)) } else { None }
    }

    /// Lets time pass while the truths stay as they were.
    pub fn advance(&mut self, time: i64) {
        if let Phase::Pending(start) = self.phase
            && time.saturating_sub(start) >= self.hold
        {
            self.phase = Phase::Active(start);
        }
    }

    /// The truths hold from `time` on. Returns the start of an episode that they end.
    pub fn step(&mut self, time: i64, truths: Truths) -> Option<i64> {
        self.advance(time);
        let may_begin = truths.condition == Some(true) && !truths.end_any();
        match self.phase {
            Phase::Active(start) if truths.end_any() => {
                self.phase = Phase::Idle;
                return Some(start);
            }
            Phase::Pending(_) if !may_begin => self.phase = Phase::Idle,
            Phase::Idle if may_begin => self.phase = Phase::Pending(time),
            _ => {}
        }
        self.advance(time);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Above 250, and clear below `low`. There is a value every ten units of time.
    fn episodes(values: &[Option<i32>], low: i32, hold: i64) -> (Vec<(i64, i64)>, Phase) {
        let mut machine = Machine::new(hold);
        let ended = values.iter().zip((0..).step_by(10)).filter_map(|(value, time)| {
            let truths =
                Truths { condition: value.map(|value| value > 250), clear: value.map(|value| value < low) };
            Some((machine.step(time, truths)?, time))
        });
        (ended.collect(), machine.phase)
    }

    #[test]
    fn a_lower_limit_for_clear_joins_a_flapping_values_episodes() {
        let values = [240, 251, 249, 252, 230, 255].map(Some);
        assert_eq!(episodes(&values, 251, 0), (vec![(10, 20), (30, 40)], Phase::Active(50)));
        assert_eq!(episodes(&values, 240, 0), (vec![(10, 40)], Phase::Active(50)));
    }

    #[test]
    fn the_condition_itself_must_last_for_hold() {
        let values = [251, 245, 245, 251, 252, 245, 230, 260].map(Some);
        assert_eq!(episodes(&values, 240, 20), (vec![(30, 60)], Phase::Pending(70)));
        assert_eq!(episodes(&values, 240, 21), (vec![], Phase::Pending(70)));
    }

    #[test]
    fn an_unknown_value_ends_an_episode() {
        assert_eq!(episodes(&[Some(251), None, Some(245)], 240, 0), (vec![(0, 10)], Phase::Idle));
    }
}
