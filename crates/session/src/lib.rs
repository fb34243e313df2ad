//! The state of an MQTT client, for 3.1.1 and 5. It has no socket, thread, clock or database: its owner feeds it
//! bytes, commits and the time, which is how `tests/simulation` can run it against model brokers.
//!
//! One rule decides the doubtful cases: a guess may set a label, but never drops a row or ends the session.

#![forbid(unsafe_code)]

pub mod codec;
mod connecting;
mod liveness;
mod receiving;
mod saved;
mod sending;
mod session;
mod sink;
mod subscribing;
pub mod workarounds;

pub use codec::{ConnAck, Protocol};
pub use connecting::{Attempt, Granted, NoConnAck, VersionChoice};
pub use saved::{Change, SavedFilters, SavedState};
pub use sending::{Outcome, Receipt, Retry};
pub use session::{Config, Session};
pub use sink::{Notice, Sink};

/// The number of a commit. An acknowledgement leaves once its commit is durable.
pub type Commit = u64;

/// Stands for a message's topic and payload in the saved state, so its value is part of the store's format.
fn checksum(message: &model::message::Message) -> u32 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(message.topic.as_bytes());
    checksum.update(&message.payload);
    checksum.finalize()
}
