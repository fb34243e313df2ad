//! What the core needs of its process and the operating system.

pub mod files;
pub mod fork;
pub mod lock;
pub mod log;
pub mod memory;
pub mod parallel;
pub mod privacy;
pub mod runtime;
pub mod scratch;
pub mod space;
pub mod uptime;
