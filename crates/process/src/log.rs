//! Log lines and wake-ups for Python. A Python thread fetches them, because Rust threads never enter Python.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::fork::PerProcess;

const MOST_LINES: usize = 10_000;

static WAITING: PerProcess<(Mutex<Notifications>, Notify)> = PerProcess::new(Default::default);

#[derive(Default)]
pub struct Notifications {
    pub lines: VecDeque<(u8, String)>,
    /// The asyncio calls that should be polled again.
    pub woken: Vec<u64>,
}

/// Numbered as in `logging`.
#[derive(Clone, Copy)]
pub enum Level {
    Info = 20,
    Warning = 30,
    Error = 40,
}

pub fn log(level: Level, line: String) {
    post(|waiting| {
        if waiting.lines.len() == MOST_LINES {
            waiting.lines.pop_front();
        }
        waiting.lines.push_back((level as u8, line));
    });
}

pub fn post(add: impl FnOnce(&mut Notifications)) {
    add(&mut WAITING.0.lock());
    WAITING.1.notify_one();
}

pub async fn next() -> Notifications {
    WAITING.1.notified().await;
    std::mem::take(&mut WAITING.0.lock())
}
