//! When each message is due. It is told the time, so tests run it on a virtual clock.

use std::time::Duration;

#[derive(Debug, PartialEq)]
pub enum Next {
    /// With how late it is, where there is a deadline.
    Send(Option<Duration>),
    WaitUntil(Duration),
    Hold,
}

/// Deadlines are absolute, so that lateness never adds up.
#[derive(Default)]
pub struct Schedule {
    /// `None` is flat out.
    speed: Option<f64>,
    max_gap: Option<Duration>,
    /// The last message's recorded time, and its distance from the first.
    last: Option<(i64, Duration)>,
    /// A distance, and the moment at which it is due.
    anchor: Option<(Duration, Duration)>,
    paused_at: Option<Duration>,
    steps: u64,
}

impl Schedule {
    pub fn new(speed: Option<f64>, max_gap: Option<Duration>) -> Self {
        Self { speed, max_gap, ..Self::default() }
    }

    /// Asks about the next message, and moves past it if it is to be sent. One without a `time` goes at once.
    pub fn next(&mut self, time: Option<i64>, now: Duration) -> Next {
        let stepping = self.paused_at.is_some();
        if stepping && self.steps == 0 {
            return Next::Hold;
        }
        self.steps -= u64::from(stepping);
        let (Some(time), Some(speed)) = (time, self.speed) else { return Next::Send(None) };
        // A clock that stepped back, like the start of the next loop, is no gap.
        let distance = self.last.map_or(Duration::ZERO, |(last, distance)| {
            let gap = Duration::from_micros(time.saturating_sub(last).max(0) as u64);
            distance + gap.min(self.max_gap.unwrap_or(Duration::MAX))
        });
        if stepping {
            (self.anchor, self.paused_at) = (None, Some(now));
        }
        let (from, at) = *self.anchor.get_or_insert((distance, now));
        let due = at + model::clock::seconds((distance - from).as_secs_f64() / speed);
        if now < due {
            return Next::WaitUntil(due);
        }
        self.last = Some((time, distance));
        Next::Send((!stepping).then(|| now - due))
    }

    pub fn pause(&mut self, now: Duration) {
        self.paused_at.get_or_insert(now);
    }

    pub fn resume(&mut self, now: Duration) {
        if let (Some(paused_at), Some((_, at))) = (self.paused_at.take(), &mut self.anchor) {
            *at += now.saturating_sub(paused_at);
        }
        self.steps = 0;
    }

    /// Pauses, and lets `count` messages go at once.
    pub fn step(&mut self, count: u64, now: Duration) {
        self.pause(now);
        self.steps += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    /// When messages recorded at `times` leave, on a clock that jumps to each deadline.
    fn play(schedule: &mut Schedule, start: u64, times: &[i64]) -> Vec<u128> {
        let mut now = ms(start);
        let mut send = |time: &i64| {
            while let Next::WaitUntil(due) = schedule.next(Some(time * 1000), now) {
                now = due;
            }
            now.as_millis()
        };
        times.iter().map(&mut send).collect()
    }

    #[test]
    fn speed_divides_the_gaps() {
        assert_eq!(play(&mut Schedule::new(Some(10.0), None), 5, &[1000, 2000, 4000]), [5, 105, 305]);
        assert_eq!(play(&mut Schedule::new(None, None), 5, &[1000, 2000, 4000]), [5, 5, 5]);
    }

    #[test]
    fn max_gap_shortens_only_long_gaps() {
        assert_eq!(
            play(&mut Schedule::new(Some(2.0), Some(ms(1000))), 0, &[0, 500, 90_000, 90_100]),
            [0, 250, 750, 800]
        );
    }

    #[test]
    fn a_step_back_or_a_loop_neither_stalls_nor_rushes() {
        assert_eq!(
            play(&mut Schedule::new(Some(1.0), None), 0, &[9000, 9100, 9000, 9100]),
            [0, 100, 100, 200]
        );
    }

    #[test]
    fn lateness_does_not_add_up() {
        let schedule = &mut Schedule::new(Some(1.0), None);
        play(schedule, 0, &[0]);
        assert_eq!(schedule.next(Some(100_000), ms(130)), Next::Send(Some(ms(30))));
        assert_eq!(play(schedule, 130, &[200]), [200]);
    }

    #[test]
    fn primed_messages_do_not_start_the_clock() {
        let schedule = &mut Schedule::new(Some(1.0), None);
        assert_eq!(schedule.next(None, ms(0)), Next::Send(None));
        assert_eq!(play(schedule, 40, &[7000, 7100]), [40, 140]);
    }

    #[test]
    fn a_pause_keeps_the_rest_of_the_gap() {
        let schedule = &mut Schedule::new(Some(1.0), None);
        play(schedule, 0, &[0]);
        schedule.pause(ms(30));
        assert_eq!(schedule.next(Some(100_000), ms(500)), Next::Hold);
        schedule.resume(ms(1000));
        assert_eq!(play(schedule, 1000, &[100, 200]), [1070, 1170]);
    }

    #[test]
    fn a_step_sends_at_once_and_resuming_goes_on_from_it() {
        let schedule = &mut Schedule::new(Some(1.0), None);
        play(schedule, 0, &[0]);
        schedule.step(2, ms(10));
        assert_eq!(play(schedule, 10, &[5000, 6000]), [10, 10]);
        assert_eq!(schedule.next(Some(6_100_000), ms(20)), Next::Hold);
        schedule.resume(ms(50));
        assert_eq!(play(schedule, 50, &[6100]), [150]);
    }
}
