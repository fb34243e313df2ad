//! What the core needs of its process and the operating system.

pub mod files;
pub mod fork;
pub mod lock;
pub mod log;
pub mod parallel;
pub mod runtime;
pub mod uptime;
