//! The user properties by which a forward's messages keep their time, and are known again when they are sent twice.

use crate::clock;
use crate::message::{Delivery, Direction, Message, Record};

/// When the first recorder got the message, in ISO 8601.
pub const TIME: &str = "mqttstash-time";
/// The id of the first stash that had it, a dash, and its `seq` there.
pub const ID: &str = "mqttstash-id";
/// Each forward that a message has passed adds one.
pub const FORWARD: &str = "mqttstash-forward";
/// When this recorder got it. It is stored, and never sent.
pub const ARRIVAL: &str = "mqttstash-arrival";

/// A message that comes later than this after its time is late.
pub const ON_TIME: i64 = 10 * clock::SECOND;

pub fn property<'m>(message: &'m Message, name: &str) -> Option<&'m str> {
    let pairs = &message.properties.as_ref()?.user_properties;
    pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
}

pub fn time_in(message: &Message, name: &str) -> Option<i64> {
    Some(property(message, name)?.parse::<jiff::Timestamp>().ok()?.as_microsecond())
}

/// The stash and the `seq` in `ID`.
pub fn origin(message: &Message) -> Option<(&str, i64)> {
    let (stash, seq) = property(message, ID)?.split_once('-').filter(|(stash, _)| stash.len() <= 32)?;
    Some((stash, seq.parse().ok()?))
}

pub fn remove(message: &mut Message, names: &[&str]) {
    message.properties = message.properties.take().and_then(|mut properties| {
        properties.user_properties.retain(|(key, _)| !names.contains(&key.as_str()));
        properties.boxed()
    });
}

/// Gives a message that a forward has sent its original time, unless that is later than its arrival.
/// Returns by how much it was. `None` for any other message.
#[inline]
pub fn restore(record: &mut Record) -> Option<i64> {
    property(&record.message, FORWARD).filter(|_| record.direction == Direction::Received)?;
    let (original, arrival) = (time_in(&record.message, TIME)?, record.time);
    let pairs = &mut record.message.properties.as_mut()?.user_properties;
    pairs.retain(|(key, _)| key != ARRIVAL);
    pairs.push((ARRIVAL.into(), clock::iso(arrival)));
    (record.time, record.delivery) = (original.min(arrival), Delivery::Forwarded);
    Some(original - record.time)
}
