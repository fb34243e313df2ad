//! Who waits for one of our messages: the caller of `publish`, a replay or a forward.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use model::error::{Error, Result};
use model::message::Message;
use parking_lot::{Condvar, Mutex};
use session::{Outcome, Retry};
use tokio::sync::oneshot;

/// A broker's reasons may each be different.
const MOST_REASONS: usize = 20;

/// What has become of a replay's messages.
#[derive(Default)]
pub struct ReplayProgress {
    pub tally: Mutex<Tally>,
    pub changed: Condvar,
    /// What has not left yet never will.
    pub withdrawn: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Tally {
    pub sent: u64,
    pub acknowledged: u64,
    pub refused: BTreeMap<String, u64>,
    pub resent: u64,
    pub unconfirmed: u64,
    /// The last message that was sent.
    pub last_seq: Option<i64>,
    /// Messages without an outcome.
    pub open: u64,
    /// The bytes of those that are still in memory.
    pub bytes: usize,
}

impl Tally {
    /// A `seq` of zero is no place to resume from.
    pub fn count_sent(&mut self, seq: i64) {
        self.sent += 1;
        self.last_seq = Some(seq).filter(|seq| *seq > 0).or(self.last_seq);
    }

    fn count_refusal(&mut self, reason: String) {
        let has_place = self.refused.len() < MOST_REASONS || self.refused.contains_key(&reason);
        *self.refused.entry(if has_place { reason } else { "other reasons".into() }).or_default() += 1;
    }
}

impl ReplayProgress {
    fn update(&self, change: impl FnOnce(&mut Tally)) {
        let mut tally = self.tally.lock();
        let before = (tally.bytes, tally.sent + tally.acknowledged);
        change(&mut tally);
        let after = (tally.bytes, tally.sent + tally.acknowledged);
        // Waking the replay for each message would cost more than sending it.
        if tally.open == 0 || (after != before && (after.0 == 0 || after.1.is_multiple_of(256))) {
            self.changed.notify_all();
        }
    }
}

/// A forward's messages up to its next failure. That withdraws the rest, which would otherwise overtake.
pub struct Attempt {
    pub is_withdrawn: AtomicBool,
    on_outcome: Box<dyn Fn(i64, Outcome) + Send + Sync>,
}

impl Attempt {
    pub fn new(on_outcome: impl Fn(i64, Outcome) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { is_withdrawn: AtomicBool::new(false), on_outcome: Box::new(on_outcome) })
    }
}

pub enum Waiter {
    Forward { attempt: Arc<Attempt>, seq: i64 },
    Caller { answer: oneshot::Sender<Result<()>>, has_left: Arc<AtomicBool>, retry: Retry },
    Replay { progress: Arc<ReplayProgress>, seq: i64, qos: u8, bytes: usize },
}

impl Waiter {
    pub fn for_replay(progress: &Arc<ReplayProgress>, seq: i64, message: &Message) -> Self {
        let mut tally = progress.tally.lock();
        (tally.open, tally.bytes) = (tally.open + 1, tally.bytes + message.size());
        Self::Replay { progress: progress.clone(), seq, qos: message.qos, bytes: message.size() }
    }
}

impl session::Receipt for Waiter {
    fn is_withdrawn(&self) -> bool {
        match self {
            Self::Caller { answer, .. } => answer.is_closed(),
            Self::Replay { progress, .. } => progress.withdrawn.load(Ordering::Relaxed),
            Self::Forward { attempt, .. } => attempt.is_withdrawn.load(Ordering::SeqCst),
        }
    }

    fn retry(&self) -> Retry {
        match self {
            Self::Caller { retry, .. } => *retry,
            Self::Replay { .. } => Retry::Always,
            Self::Forward { .. } => Retry::Never,
        }
    }

    fn needs_confirmation(&self) -> bool {
        !matches!(self, Self::Caller { .. })
    }

    fn sent(&mut self, may_double: bool) {
        match self {
            Self::Forward { .. } => {}
            Self::Caller { has_left, .. } => has_left.store(true, Ordering::Relaxed),
            Self::Replay { progress, .. } if may_double => progress.update(|tally| tally.resent += 1),
            Self::Replay { progress, seq, qos, bytes } => progress.update(|tally| {
                tally.count_sent(*seq);
                tally.bytes -= if *qos == 0 { std::mem::take(bytes) } else { 0 };
            }),
        }
    }

    fn settle(self, outcome: Outcome) {
        match self {
            Self::Forward { attempt, seq } => {
                let has_failed = !matches!(outcome, Outcome::Delivered | Outcome::Refused(_));
                attempt.is_withdrawn.fetch_or(has_failed, Ordering::SeqCst);
                (attempt.on_outcome)(seq, outcome);
            }
            Self::Caller { answer, .. } => {
                _ = answer.send(match outcome {
                    Outcome::Delivered => Ok(()),
                    Outcome::Refused(error) | Outcome::Declined(error) | Outcome::Unsent(error) => Err(error),
                    Outcome::Unconfirmed(error) => Err(Error { maybe_delivered: true, ..error }),
                })
            }
            Self::Replay { progress, qos, bytes, .. } => progress.update(|tally| {
                (tally.open, tally.bytes) = (tally.open - 1, tally.bytes - bytes);
                match outcome {
                    Outcome::Delivered => tally.acknowledged += u64::from(qos > 0),
                    Outcome::Refused(error) | Outcome::Declined(error) => tally.count_refusal(error.message),
                    Outcome::Unconfirmed(_) => tally.unconfirmed += 1,
                    Outcome::Unsent(_) => {}
                }
            }),
        }
    }
}
