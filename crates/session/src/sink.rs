//! Where a session hands over what must be stored.

use model::message::{Delivery, Message};

use crate::{Change, Granted};

/// All that is handed over between two calls of `Session::seal` must commit together.
pub trait Sink {
    /// While this is false the session takes no more messages, which makes the broker wait.
    fn has_room(&self) -> bool;
    /// With `is_snapshot`, the message is known to be the broker's retained value and no new publish.
    /// Only then may the store skip it as unchanged.
    fn received(&mut self, message: Message, delivery: Delivery, is_snapshot: bool);
    /// One of our own messages, which the broker has taken.
    fn published(&mut self, message: Message);
    /// A delivery whose message already has its row.
    fn duplicate(&mut self);
    /// A delivery that is acknowledged, although it holds no message that could be stored.
    fn unstorable(&mut self, reason: &'static str);
    fn save(&mut self, change: Change);
    fn notice(&mut self, notice: Notice);
}

/// What the user should hear of.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// The broker no longer has our session, nor the messages that it kept for us.
    SessionLost,
    /// The broker grants a lower QoS or a shorter session than we asked for.
    Downgraded(Granted),
    SubscriptionRefused {
        filter: String,
        reason: String,
    },
    /// MQTT 3.1.1 cannot say whether the broker has shared subscriptions.
    SharingUnconfirmed,
    /// Two filters match the same topics, and this connection cannot tell two copies from two messages.
    CopiesIndistinguishable(String, String),
    /// A message was stored without its MQTT 5 properties, which could not be read. Once per connection.
    UnreadableProperties,
}
