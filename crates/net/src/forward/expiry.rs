//! A message's expiry runs on while it waits in the stash.

use model::clock::{EARLIEST_PLAUSIBLE, SECOND};
use model::message::Message;

/// The message with the rest of its expiry, or `None` if that has passed.
pub fn aged(message: &Message, recorded_at: i64, now: i64) -> Option<Message> {
    let mut message = message.clone();
    if let Some(expiry) = message.properties.as_mut().and_then(|all| all.message_expiry.as_mut()) {
        let age = if recorded_at < EARLIEST_PLAUSIBLE { 0 } else { (now - recorded_at).max(0) / SECOND };
        *expiry = u32::try_from(i64::from(*expiry) - age).ok().filter(|rest| *rest > 0)?;
    }
    Some(message)
}
