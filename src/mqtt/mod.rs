//! The MQTT client. rumqttc speaks the wire; the session state is ours, because it commits with the rows.

mod address;
mod answers;
mod client;
mod connect;
mod driver;
mod echo;
mod inbox;
mod link;
mod outbox;
mod resends;
mod session;
mod state;
mod subscriptions;
mod tls;
mod wire;

pub use address::Address;
pub use client::Client;
pub use outbox::{Shipment, Tally};
pub use wire::{Limits, Protocol};
