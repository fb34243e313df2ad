//! What every layer speaks of.

#![forbid(unsafe_code)]

pub mod cancel;
pub mod clock;
pub mod confirmation;
pub mod error;
pub mod forwarded;
pub mod message;
pub mod newest;
pub mod pattern;
pub mod rules;
pub mod topic;
mod words;
