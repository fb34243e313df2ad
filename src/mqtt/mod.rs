//! The MQTT client: the session of `mqttstash_session`, joined to sockets, the clock and the store.

mod address;
mod client;
mod connect;
mod driver;
mod fetch;
mod identity;
mod link;
mod options;
mod receipt;
mod request;
mod sink;
mod state;
mod tls;

pub use address::Address;
pub use client::Client;
pub use options::Options;
pub use receipt::{Progress, Tally};
