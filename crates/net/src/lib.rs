//! All that has a socket: the client, the embedded broker, replay and forwarding.

#![forbid(unsafe_code)]

mod intake;

pub mod broker;
pub mod client;

mod target;

pub mod forward;
pub mod replay;

pub use intake::Stats;
