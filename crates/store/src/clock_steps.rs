//! Noticing that the wall clock was set, and what that tells about the times of earlier events.

use jiff::SignedDuration;
use model::clock::{self, SECOND};
use process::uptime;

use journal::{Event, EventKind};
use model::clock::EARLIEST_SET_CLOCK;

const SMALLEST_STEP: i64 = 2 * SECOND;
/// So long after it was set forward, a clock is right. A further step forward is a virtual machine's pause.
const SETTLED_AFTER: i64 = 3600 * SECOND;

/// One for each owner.
pub struct StepWatch {
    /// The wall clock less the uptime, which only a step changes.
    booted_at: i64,
    /// The events so far that begin or end a gap.
    edges: i64,
    /// The uptime at the last step, if that was forward.
    set_at: Option<i64>,
}

impl Default for StepWatch {
    fn default() -> Self {
        Self { booted_at: clock::now() - uptime::now(), edges: 0, set_at: None }
    }
}

fn is_edge(event: &Event) -> bool {
    matches!(event.kind, EventKind::Connected | EventKind::Resumed | EventKind::Disconnected)
}

impl StepWatch {
    pub fn count(&mut self, event: &Event) {
        self.edges += i64::from(is_edge(event));
    }

    /// The event for a step since the last call, if this owner has dated anything by the old clock.
    pub fn look(&mut self) -> Option<Event> {
        let (time, uptime) = (clock::now(), uptime::now());
        let step = time - uptime - std::mem::replace(&mut self.booted_at, time - uptime);
        let is_pause = step > 0 && self.set_at.is_some_and(|set_at| uptime - set_at > SETTLED_AFTER);
        if step.abs() < SMALLEST_STEP || is_pause {
            return None;
        }
        self.set_at = (step > 0 && time >= EARLIEST_SET_CLOCK).then_some(uptime);
        (self.edges > 0).then(|| Event {
            time,
            connection: None,
            kind: EventKind::ClockStepped,
            detail: format!("{:#}", SignedDuration::from_micros(step)),
            count: Some(self.edges),
        })
    }
}

/// For each event, its time by the last clock that its owner had.
pub fn corrected_times(events: &[Event]) -> Vec<i64> {
    let (mut edges_left, mut offset, mut last_step_at) = (0, 0, 0);
    let correct = |event: &Event| {
        if event.kind == EventKind::ClockStepped {
            if edges_left == 0 {
                (offset, last_step_at) = (0, event.time);
            }
            edges_left = event.count.unwrap_or(0);
            offset += event.detail.parse::<SignedDuration>().map_or(0, |step| step.as_micros() as i64);
        } else if is_edge(event) && edges_left > 0 {
            edges_left -= 1;
            // A clock that was set back is known to have been wrong only for what now lies in the future.
            if offset > 0 || event.time > last_step_at {
                return event.time + offset;
            }
        }
        event.time
    };
    let mut times: Vec<_> = events.iter().rev().map(correct).collect();
    times.reverse();
    times
}
