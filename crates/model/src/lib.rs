//! What every layer speaks of.

#![forbid(unsafe_code)]

pub mod error;
pub mod message;
pub mod topic;
