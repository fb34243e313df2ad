//! The sending half: our own messages, in order and within the broker's window.

mod echoes;
mod outbox;
mod overdue;
mod sweep;

use model::error::Error;

pub use outbox::Outbox;
pub use overdue::{AckWatch, Finding};

/// The caller's side of one message. It is told exactly one outcome.
pub trait Receipt {
    /// The caller has given up, so the message is not sent, or not sent again.
    fn is_withdrawn(&self) -> bool;
    fn retry(&self) -> Retry;
    /// Whether a QoS 0 message counts as delivered only once the broker has answered a later ping.
    fn needs_confirmation(&self) -> bool;
    /// The PUBLISH has left. With `may_double`, it had left before, and the broker may deliver both.
    fn sent(&mut self, may_double: bool);
    fn settle(self, outcome: Outcome);
}

/// What to do with a message that is in flight when the connection ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    Never,
    /// Only at QoS 2 on a resumed session, where it cannot arrive twice.
    ExactlyOnce,
    Always,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The broker has acknowledged it, or at QoS 0 it has left.
    Delivered,
    /// The broker or its limits refused it, for a fault of the message itself.
    Refused(Error),
    /// It was refused for a reason that may pass, such as an ACL or a quota.
    Declined(Error),
    /// It has left, and may or may not have arrived.
    Unconfirmed(Error),
    /// It never left.
    Unsent(Error),
}
