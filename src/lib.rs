//! The core of mqttstash. `docs/architecture.md` follows a message through these modules.

// Only the bindings call into the core, so without them nearly everything looks unused.
#![cfg_attr(not(feature = "python"), allow(dead_code, unused_imports))]

mod archive;
mod broker;
mod cancel;
mod cell;
mod clock;
mod columns;
mod duck;
mod files;
mod fork;
mod formats;
mod intake;
mod json;
mod log;
mod mqtt;
#[cfg(feature = "python")]
mod py;
mod replay;
mod rules;
mod runtime;
mod select;
mod store;

use model::{error, message, topic};
