//! All that has a socket: the client, the embedded broker, and replay.

#![forbid(unsafe_code)]

mod intake;

pub mod broker;
pub mod client;

pub mod replay;

pub use intake::Stats;
