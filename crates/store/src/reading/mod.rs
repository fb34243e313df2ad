//! The reads that only a store has: of messages as they come, and users' SQL.

mod alarms;
mod follow;
mod sql;
mod trigger;

pub use alarms::{AlarmRequests, Alarms};
pub use follow::Follower;
pub use trigger::{Trigger, TriggerOptions};
