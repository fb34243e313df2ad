//! Which messages a forward sends next, and how far its position may move. It has no socket, thread or clock.
//!
//! After a failure it goes back to the first message that is not acknowledged, so the order holds. It passes over
//! a message only when it is told that the message itself is at fault, however often it fails otherwise.

use std::collections::VecDeque;

use model::error::quoted;
use model::message::Message;
use session::Outcome;
use store::ForwardMark;

use super::expiry::aged;

const MOST_BYTES: usize = 4 << 20;
const FIRST_ALLOWANCE: usize = 16;
/// After a failure, so many messages go one at a time. A target at its quota then gets none twice or out of order.
const SINGLY: u32 = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    Waiting,
    InFlight,
    Delivered,
    Failed(String),
    Refused(String),
    /// It had come from the target.
    Skipped,
    Expired,
}

pub struct Item {
    pub seq: i64,
    pub time: i64,
    pub message: Message,
    pub state: State,
}

impl Item {
    fn describe(&self, reason: &str) -> String {
        format!("seq {} on {}: {reason}", self.seq, quoted(&self.message.topic))
    }
}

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
    /// How many more must be acknowledged before the allowance grows.
    singly: u32,
    searched: i64,
    /// How often the first message has failed on its own.
    pub head_failures: u32,
    /// Which message failed last and why, until the first one is settled.
    pub obstacle: Option<String>,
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

    /// Up to `count` messages to send now, each with its `seq`. At most `most` are then unsettled.
    pub fn take(&mut self, count: usize, most: usize, now: i64) -> Vec<(i64, Message)> {
        let mut taken = Vec::new();
        while !self.has_failed
            && taken.len() < count
            && self.passed < self.allowance.min(most)
            && self.passed_bytes < MOST_BYTES
        {
            let Some(item) = self.queue.get_mut(self.passed) else { break };
            (self.passed, self.passed_bytes) = (self.passed + 1, self.passed_bytes + item.message.size());
            if item.state == State::Waiting {
                let message = aged(&item.message, item.time, now);
                item.state = if message.is_some() { State::InFlight } else { State::Expired };
                taken.extend(message.map(|message| (item.seq, message)));
            }
            self.advance();
        }
        self.in_flight += taken.len();
        taken
    }

    pub fn settle(&mut self, seq: i64, outcome: Outcome) {
        self.in_flight -= 1;
        self.resent += u64::from(matches!(outcome, Outcome::Unconfirmed(_)));
        let state = match outcome {
            Outcome::Delivered => State::Delivered,
            Outcome::Refused(error) => State::Refused(error.message),
            Outcome::Declined(error) | Outcome::Unconfirmed(error) => State::Failed(error.message),
            Outcome::Unsent(_) => State::Waiting,
        };
        self.has_failed |= matches!(state, State::Failed(_) | State::Waiting);
        if let Ok(index) = self.queue.binary_search_by_key(&seq, |item| item.seq) {
            self.queue[index].state = state;
        }
        self.advance();
        if self.has_failed && self.in_flight == 0 {
            self.go_back();
        }
    }

    fn advance(&mut self) {
        let is_settled =
            |item: &mut Item| !matches!(item.state, State::Waiting | State::InFlight | State::Failed(_));
        while let Some(item) = self.queue.pop_front_if(is_settled) {
            self.passed_bytes = self.passed_bytes.saturating_sub(item.message.size());
            self.passed = self.passed.saturating_sub(1);
            (self.head_failures, self.obstacle) = (0, None);
            match &item.state {
                State::Delivered => {
                    self.mark.forwarded += 1;
                    self.allowance += usize::from(self.singly == 0);
                    self.singly = self.singly.saturating_sub(1);
                }
                State::Refused(reason) => {
                    self.mark.refused += 1;
                    self.last_refusal = Some(item.describe(reason));
                }
                State::Expired => self.mark.expired += 1,
                _ => self.mark.skipped += 1,
            }
        }
        self.mark.through = self.queue.front().map_or(self.searched, |first| first.seq - 1);
    }

    fn go_back(&mut self) {
        if let Some(head @ Item { state: State::Failed(reason), .. }) = self.queue.front() {
            self.obstacle = Some(head.describe(reason));
            self.head_failures += u32::from(self.passed == 1);
        }
        for item in self.queue.iter_mut().take(self.passed) {
            self.resent += u64::from(item.state == State::Delivered);
            if matches!(item.state, State::Delivered | State::Failed(_)) {
                item.state = State::Waiting;
            }
        }
        (self.passed, self.passed_bytes, self.has_failed) = (0, 0, false);
        (self.allowance, self.singly) = (1, SINGLY);
    }
}

#[cfg(test)]
mod tests {
    use model::error::error;

    use super::*;

    fn window_of(count: i64) -> Window {
        let mut window = Window::new(ForwardMark::default());
        let item = |seq| Item { seq, time: 0, message: Message::default(), state: State::Waiting };
        window.add((1..=count).map(item).collect(), count);
        window
    }

    /// Forwards 300 messages over a link that breaks with this chance for each, to a target that refuses `bad`.
    fn run(seed: u64, cut_chance: f64, bad: &[i64]) -> (Vec<i64>, ForwardMark) {
        let (mut random, mut window, mut arrived) =
            (fastrand::Rng::with_seed(seed), window_of(300), Vec::new());
        for _ in 0..100_000 {
            let mut is_cut = false;
            for (seq, _) in window.take(40, 40, 0) {
                is_cut |= random.f64() < cut_chance / 2.0;
                arrived.extend((!is_cut && !bad.contains(&seq)).then_some(seq));
                is_cut |= random.f64() < cut_chance / 2.0;
                let outcome = match (is_cut, bad.contains(&seq)) {
                    (true, _) => Outcome::Unconfirmed(error!(PublishError, "cut")),
                    (_, true) => Outcome::Refused(error!(PublishError, "too large")),
                    _ => Outcome::Delivered,
                };
                window.settle(seq, outcome);
            }
            if window.mark.through == 300 {
                return (arrived, window.mark);
            }
        }
        panic!("seed {seed} is stuck at {:?}", window.mark)
    }

    #[test]
    fn all_arrives_in_order_but_what_the_target_refuses_for_good() {
        for seed in 0..300 {
            let bad: &[i64] = [&[][..], &[1], &[7, 8, 9, 300]][seed as usize % 3];
            let (mut arrived, mark) = run(seed, [0.0, 0.02, 0.2, 0.9][seed as usize % 4], bad);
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
    fn no_number_of_failures_passes_over_a_message() {
        for failure in [Outcome::Unconfirmed, Outcome::Declined] {
            let mut window = window_of(2);
            for seq in 1..=2 {
                for _ in 0..1000 {
                    assert_eq!(window.take(1, 1, 0)[0].0, seq);
                    window.settle(seq, failure(error!(PublishError, "no")));
                }
                assert_eq!(window.obstacle, Some(format!("seq {seq} on '': no")));
                window.take(1, 1, 0);
                window.settle(seq, Outcome::Delivered);
            }
            assert_eq!((window.mark.forwarded, window.mark.refused, window.obstacle), (2, 0, None));
        }
    }
}
