//! Which messages a forward sends next, and how far its position may move. It has no socket, thread or clock.
//!
//! After a failure it goes back to the first message that is not acknowledged, so the order holds.

use std::collections::VecDeque;

use model::message::Message;
use session::Outcome;
use store::ForwardMark;

use super::refusals::HeadFailures;

const MOST_BYTES: usize = 4 << 20;
const FIRST_ALLOWANCE: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting,
    InFlight,
    Delivered,
    Failed(String),
    Refused(String),
    /// It had come from the target.
    Skipped,
}

pub struct Item {
    pub seq: i64,
    pub message: Message,
    pub state: State,
}

/// Stands for the `seq` of a message that is sent again only to test the link.
pub const PROBE: i64 = 0;

#[derive(Default)]
pub struct Window {
    /// From the first message that is not settled for good.
    queue: VecDeque<Item>,
    /// How many of those have had their turn since the last failure, and their bytes.
    passed: usize,
    passed_bytes: usize,
    in_flight: usize,
    /// Nothing more is sent until all that is in flight has an outcome.
    has_failed: bool,
    /// Grows with each acknowledgement, so that a link that keeps breaking doubles little.
    allowance: usize,
    searched: i64,
    failures: HeadFailures,
    pub mark: ForwardMark,
    pub last_refusal: Option<String>,
    pub resent: u64,
}

impl Window {
    pub fn new(mark: ForwardMark) -> Self {
        Self { mark, searched: mark.through, allowance: FIRST_ALLOWANCE, ..Self::default() }
    }

    pub fn add(&mut self, items: Vec<Item>, searched: i64) {
        self.queue.extend(items);
        self.searched = self.searched.max(searched);
        self.advance();
    }

    pub fn unsent(&self) -> usize {
        self.queue.len() - self.passed
    }

    pub fn queued_bytes_reach(&self, bytes: usize) -> bool {
        let mut sum = 0;
        self.queue.iter().any(|item| {
            sum += item.message.size();
            sum >= bytes
        })
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// How often the first message has failed on its own.
    pub fn head_failures(&self) -> u32 {
        self.failures.count()
    }

    /// The messages to send now, each with its `seq`. At most `most` are then unsettled.
    pub fn take(&mut self, most: usize) -> Vec<(i64, Message)> {
        let mut taken = Vec::new();
        if self.has_failed || (self.in_flight > 0 && self.passed == 0) {
            return taken;
        }
        if let Some(probe) =
            self.queue.front().filter(|_| self.passed == 0).and_then(|_| self.failures.probe())
        {
            self.in_flight += 1;
            return vec![(PROBE, probe)];
        }
        while self.passed < self.allowance.min(most) && self.passed_bytes < MOST_BYTES {
            let is_suspect = |index: usize| {
                self.queue.get(index).is_some_and(|item| self.failures.suspects(&item.message))
            };
            let must_go_alone = self.passed > 0 && (is_suspect(0) || is_suspect(self.passed));
            let Some(item) = self.queue.get_mut(self.passed).filter(|_| !must_go_alone) else { break };
            (self.passed, self.passed_bytes) = (self.passed + 1, self.passed_bytes + item.message.size());
            if item.state == State::Waiting {
                item.state = State::InFlight;
                taken.push((item.seq, item.message.clone()));
            }
        }
        self.in_flight += taken.len();
        taken
    }

    pub fn settle(&mut self, seq: i64, outcome: Outcome) {
        self.in_flight -= 1;
        self.resent += u64::from(seq == PROBE || matches!(outcome, Outcome::Unconfirmed(_)));
        let state = match outcome {
            Outcome::Delivered => State::Delivered,
            Outcome::Refused(error) => State::Refused(error.message),
            Outcome::Declined(error) | Outcome::Unconfirmed(error) => State::Failed(error.message),
            Outcome::Unsent(_) => State::Waiting,
        };
        self.has_failed |= matches!(state, State::Failed(_) | State::Waiting);
        match self.queue.binary_search_by_key(&seq, |item| item.seq) {
            Ok(index) => self.queue[index].state = state,
            Err(_) => self.failures.probed(state == State::Delivered),
        }
        self.advance();
        if self.has_failed && self.in_flight == 0 {
            self.go_back();
            self.advance();
        }
    }

    fn advance(&mut self) {
        let is_settled =
            |item: &mut Item| matches!(item.state, State::Delivered | State::Refused(_) | State::Skipped);
        while let Some(Item { message, state, .. }) = self.queue.pop_front_if(is_settled) {
            self.passed_bytes = self.passed_bytes.saturating_sub(message.size());
            self.passed = self.passed.saturating_sub(1);
            match state {
                State::Delivered => {
                    (self.mark.forwarded, self.allowance) = (self.mark.forwarded + 1, self.allowance + 1);
                    self.failures.delivered(message);
                }
                State::Refused(reason) => {
                    self.mark.refused += 1;
                    self.last_refusal = Some(format!("{}: {reason}", model::error::quoted(&message.topic)));
                    self.failures.given_up();
                }
                _ => self.mark.skipped += 1,
            }
        }
        self.mark.through = self.queue.front().map_or(self.searched, |first| first.seq - 1);
    }

    fn go_back(&mut self) {
        for item in self.queue.iter_mut().take(self.passed) {
            item.state = match std::mem::replace(&mut item.state, State::Waiting) {
                State::Failed(reason) if self.passed == 1 && self.failures.is_refused(&item.message) => {
                    State::Refused(reason)
                }
                last @ (State::Refused(_) | State::Skipped) => last,
                _ => State::Waiting,
            };
        }
        self.failures.link_failed();
        (self.passed, self.passed_bytes, self.has_failed, self.allowance) = (0, 0, false, 1);
    }
}

#[cfg(test)]
mod tests {
    use model::error::error;

    use super::*;

    /// Forwards 300 messages over a link that breaks with this chance for each, to a target that hangs up on `bad`.
    fn run(seed: u64, cut_chance: f64, bad: &[i64]) -> (Vec<i64>, ForwardMark) {
        let (mut random, mut window, mut arrived) =
            (fastrand::Rng::with_seed(seed), Window::new(ForwardMark::default()), Vec::new());
        let item = |seq: i64| {
            let topic = if bad.contains(&seq) { "bad" } else { "good" };
            let message =
                Message { topic: topic.into(), payload: format!("{seq:03}").into(), ..Message::default() };
            Item { seq, message, state: State::Waiting }
        };
        window.add((1..=300).map(item).collect(), 300);
        for _ in 0..100_000 {
            let mut is_cut = false;
            for (seq, message) in window.take(40) {
                is_cut |= message.topic == "bad" || random.f64() < cut_chance / 2.0;
                arrived.extend(
                    (!is_cut).then(|| str::from_utf8(&message.payload).unwrap().parse::<i64>().unwrap()),
                );
                is_cut |= random.f64() < cut_chance / 2.0;
                window.settle(
                    seq,
                    if is_cut {
                        Outcome::Unconfirmed(error!(PublishError, "cut"))
                    } else {
                        Outcome::Delivered
                    },
                );
            }
            if window.mark.through == 300 {
                return (arrived, window.mark);
            }
        }
        panic!("seed {seed} is stuck at {:?}", window.mark)
    }

    #[test]
    fn all_arrives_in_order_but_what_the_target_hangs_up_on() {
        for seed in 0..300 {
            let bad: &[i64] = [&[][..], &[1], &[7, 8, 9, 300]][seed as usize % 3];
            let (mut arrived, mark) = run(seed, [0.0, 0.02, 0.2, 0.3][seed as usize % 4], bad);
            let mut newest = 0;
            arrived.retain(|seq| {
                let is_new = *seq > newest;
                newest = newest.max(*seq);
                is_new
            });
            assert_eq!(arrived, Vec::from_iter((1..=300).filter(|seq| !bad.contains(seq))), "seed {seed}");
            assert_eq!(
                (mark.forwarded, mark.refused),
                (300 - bad.len() as u64, bad.len() as u64),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_target_that_hangs_up_on_everything_costs_nothing() {
        let mut window = Window::new(ForwardMark::default());
        window.add(
            (1..=2).map(|seq| Item { seq, message: Message::default(), state: State::Waiting }).collect(),
            2,
        );
        let [(first, _)] = window.take(1)[..] else { panic!() };
        window.settle(first, Outcome::Delivered);
        for _ in 0..1000 {
            let [(seq, _)] = window.take(1)[..] else { panic!() };
            window.settle(seq, Outcome::Unconfirmed(error!(PublishError, "cut")));
        }
        assert_eq!((window.mark.through, window.mark.refused), (1, 0));
    }
}
