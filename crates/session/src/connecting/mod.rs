//! Getting a connection: which protocol version, how soon after the last one, and on what terms.

mod backoff;
mod version;

pub use backoff::{Backoff, Ending};
pub use version::{Attempt, NoConnAck, VersionChoice};

use crate::Protocol;

/// What the broker has agreed to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Granted {
    pub protocol: Protocol,
    /// The lowest QoS of our subscriptions, if there are any.
    pub qos: Option<u8>,
    /// In seconds, and 0 for a clean session. MQTT 3.1.1 does not say how long a persistent one lasts.
    pub session_expiry: Option<u32>,
}
