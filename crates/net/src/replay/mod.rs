//! Replay: recorded messages, handed out when they are due.

mod adapt;
mod controls;
mod feed;
mod report;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use parking_lot::{Condvar, Mutex};

pub use controls::{Control, ControlCounts, count_controls};
pub use feed::Item;
use query::MessageSet;
pub use report::ReplayReport;

pub use crate::target::Target;

use crate::client::{Client, ReplayProgress, Tally};
use feed::Chunk;
use model::cancel::{Cancel, POLL};
use model::error::{Result, bail};
use report::Adjustments;
use schedule::{Next, Schedule};

/// The bytes of messages that may wait for the broker.
const OUTSTANDING: usize = 4 << 20;
/// How long a stopped replay waits for the answers to what has left.
const STOP_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct ReplayOptions {
    pub speed: Option<f64>,
    /// `None` is for ever.
    pub loops: Option<u64>,
    pub max_gap: Option<Duration>,
    pub remap: Vec<(String, String)>,
    pub qos: Option<u8>,
    pub retain: Option<bool>,
    pub prime: bool,
    /// Sends Sparkplug's commands, deaths and host states also to the broker that they were recorded from.
    pub allow_commands: bool,
    pub denied_too: bool,
    /// The URLs that each connection has recorded from.
    pub origins: Vec<(String, String)>,
    /// Without progress for so long, we give up on the broker.
    pub timeout: Duration,
}

pub struct Replay {
    client: Option<Arc<Client>>,
    timeout: Duration,
    feed: Mutex<(Receiver<Result<Chunk>>, Option<Chunk>)>,
    control: Mutex<(Schedule, Adjustments)>,
    controlled: Condvar,
    progress: Arc<ReplayProgress>,
    stop: Cancel,
    epoch: Instant,
}

impl Replay {
    /// Without a client, the caller takes each message with `next_due`.
    pub fn new(
        messages: Arc<MessageSet>,
        client: Option<Arc<Client>>,
        options: ReplayOptions,
    ) -> Result<Self> {
        let schedule = Schedule::new(options.speed, options.max_gap);
        let (stop, adapter) = (Cancel::default(), adapt::Adapter::new(options.clone(), client.clone()));
        Ok(Self {
            client,
            timeout: options.timeout,
            feed: Mutex::new((feed::start(messages, adapter, &options, stop.clone())?, None)),
            control: Mutex::new((schedule, Adjustments::default())),
            controlled: Condvar::new(),
            progress: Arc::default(),
            stop,
            epoch: Instant::now(),
        })
    }

    /// Up to `most` messages that are due, which may be none. `None` at the end.
    fn poll(&self, most: usize) -> Result<Option<(Option<RecordBatch>, Vec<Item>)>> {
        let (chunks, current) = &mut *self.feed.lock();
        if self.stop.is_cancelled() {
            return Ok(None);
        }
        let Some(chunk) = current.as_mut().filter(|chunk| !chunk.items.is_empty()) else {
            return match chunks.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => Ok(None),
                Ok(Err(_)) if self.stop.is_cancelled() => Ok(None),
                chunk => {
                    *current = chunk.ok().transpose()?;
                    Ok(Some((None, Vec::new())))
                }
            };
        };
        let (mut control, now, mut due, mut bytes) =
            (self.control.lock(), self.epoch.elapsed(), Vec::new(), 0);
        while let Some(item) = chunk.items.front().filter(|_| due.len() < most && bytes < OUTSTANDING / 4) {
            let (schedule, adjustments) = &mut *control;
            let wake = match item.changes.as_ref().map_or(Next::Send(None), |_| schedule.next(item.time, now))
            {
                Next::Send(lateness) => {
                    adjustments.add(&item.changes, lateness);
                    bytes += item.message.size();
                    due.extend(chunk.items.pop_front().filter(|item| item.changes.is_ok()));
                    continue;
                }
                Next::WaitUntil(deadline) => deadline.min(now + POLL),
                Next::Hold => now + POLL,
            };
            if due.is_empty() {
                self.controlled.wait_until(&mut control, self.epoch + wake);
            }
            break;
        }
        Ok(Some((Some(chunk.batch.clone()), due)))
    }

    /// The next message and its stored row, once it is due.
    pub fn next_due(&self, cancel: &Cancel) -> Result<Option<(RecordBatch, Item)>> {
        while let Some((batch, mut due)) = self.poll(1)? {
            if let Some((batch, item)) = batch.zip(due.pop()) {
                return Ok(Some((batch.slice(item.row, 1), item)));
            }
            cancel.check()?;
        }
        Ok(None)
    }

    /// Counts a message of `next_due` as handled.
    pub fn handled(&self, seq: i64) {
        self.progress.tally.lock().count_sent(seq);
    }

    /// Sends everything, and returns when all is acknowledged.
    pub fn run(&self, cancel: &Cancel) -> Result<()> {
        let Some(client) = &self.client else { return Ok(()) };
        let stop = self.stop.clone();
        let _hook = cancel.on_cancel(move || _ = stop.cancel());
        let mut last_change = (Instant::now(), 0);
        let mut send = || {
            while let Some((_, due)) = self.poll(256)? {
                if !due.is_empty() {
                    client
                        .publish_all(&self.progress, due.into_iter().map(|item| (item.seq, item.message)))?;
                }
                self.wait_for(client, &mut last_change, |tally| tally.bytes < OUTSTANDING)?;
            }
            self.wait_for(client, &mut last_change, |tally| tally.bytes == 0)?;
            client.confirm_sent();
            self.wait_for(client, &mut last_change, |tally| tally.open == 0)
        };
        let outcome = send();
        self.progress.withdrawn.store(true, Ordering::Relaxed);
        client.confirm_sent();
        self.progress.changed.wait_while_for(
            &mut self.progress.tally.lock(),
            |tally| tally.open > 0,
            STOP_WAIT,
        );
        // A client that is closed settles everything too, but as not delivered.
        outcome.and_then(|()| client.check())
    }

    fn wait_for(
        &self,
        client: &Client,
        last_change: &mut (Instant, u64),
        done: impl Fn(&Tally) -> bool,
    ) -> Result<()> {
        let mut tally = self.progress.tally.lock();
        loop {
            let settled = tally.sent + tally.acknowledged;
            if tally.open == 0 || settled != last_change.1 {
                *last_change = (Instant::now(), settled);
            } else if last_change.0.elapsed() > self.timeout {
                bail!(Timeout, "{} has taken nothing for {:?}", client.address().url(), self.timeout);
            }
            if done(&tally) || self.stop.is_cancelled() {
                return Ok(());
            }
            self.progress.changed.wait_for(&mut tally, POLL);
        }
    }

    fn control(&self, change: impl FnOnce(&mut Schedule, Duration)) {
        change(&mut self.control.lock().0, self.epoch.elapsed());
        self.controlled.notify_all();
    }

    pub fn pause(&self) {
        self.control(Schedule::pause);
    }

    pub fn resume(&self) {
        self.control(Schedule::resume);
    }

    pub fn step(&self, count: u64) {
        self.control(|schedule, now| schedule.step(count, now));
    }

    pub fn stop(&self) {
        self.progress.withdrawn.store(true, Ordering::Relaxed);
        self.stop.cancel();
        // After this, no further message leaves, so the report says where to resume.
        self.client.as_deref().map(Client::confirm_sent);
        self.controlled.notify_all();
        self.progress.changed.notify_all();
    }

    pub fn report(&self) -> ReplayReport {
        let tally = self.progress.tally.lock().clone();
        self.control.lock().1.report(tally, self.stop.is_cancelled())
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
