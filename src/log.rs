//! News for Python, which a thread of its own fetches: Rust threads never enter Python.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::fork::PerProcess;

const MOST_LINES: usize = 10_000;

static MAILBOX: PerProcess<(Mutex<News>, Notify)> = PerProcess::new(Default::default);

#[derive(Default)]
pub struct News {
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
    post(|news| {
        if news.lines.len() == MOST_LINES {
            news.lines.pop_front();
        }
        news.lines.push_back((level as u8, line));
    });
}

pub fn post(add: impl FnOnce(&mut News)) {
    add(&mut MAILBOX.0.lock());
    MAILBOX.1.notify_one();
}

pub async fn next() -> News {
    MAILBOX.1.notified().await;
    std::mem::take(&mut MAILBOX.0.lock())
}
