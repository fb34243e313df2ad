//! Store and forward: a stash goes to another broker, in order and at least once.

mod expiry;
mod feed;
mod origins;
mod pace;
mod window;

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use model::cancel::{Cancel, POLL};
use model::clock;
use model::error::{Error, Kind, Result};
use parking_lot::Mutex;
use process::log::{Level, log};
use process::runtime::spawn_thread;
use query::Selection;
use session::Outcome;
use store::{ForwardMark, Store};

use crate::client::{Attempt, Client};
use crate::target;
use feed::Feed;
use pace::Pace;
use window::{Item, Window};

/// The most messages that are sent and not yet saved as acknowledged, which is what a kill can double.
const LARGEST_WINDOW: usize = 1024;
const READ_AHEAD_BYTES: usize = 8 << 20;
/// How often the position is saved while it passes only messages that are not selected.
const IDLE_SAVE: Duration = Duration::from_secs(5);
const STORE_RETRY: Duration = Duration::from_secs(1);
/// The pause for each time that a message has failed on its own, and the longest.
const FAILURE_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// After so many failures of one message, it is tried on a new connection. The first time is after ten seconds.
const FAILURES_PER_CONNECTION: u32 = 20;
/// The least time between two log lines of a kind.
const REPORTS: Duration = Duration::from_secs(10);
/// How long a stopping forward waits for the answers to what has left.
const STOP_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ForwardOptions {
    pub stash: String,
    pub name: String,
    /// Its `after` counts only for a new forward.
    pub selection: Selection,
    pub remap: Vec<(String, String)>,
    /// For a target that does not announce its limit.
    pub max_payload: Option<usize>,
}

#[derive(Clone, Default)]
pub struct ForwardStats {
    pub mark: ForwardMark,
    pub in_flight: usize,
    pub resent: u64,
    pub last_refusal: Option<String>,
    /// Why the store cannot be read or written at present.
    pub trouble: Option<String>,
    /// The message that the target does not take at present, and why.
    pub obstacle: Option<String>,
    /// Why it has stopped.
    pub ended: Option<Error>,
}

pub struct Forward {
    stats: Arc<Mutex<ForwardStats>>,
    stop: Cancel,
    thread: Mutex<Option<JoinHandle<()>>>,
}

enum Input {
    Page(Result<(Vec<Item>, i64)>),
    Settled(i64, Outcome),
}

struct Sender {
    store: Arc<Store>,
    client: Arc<Client>,
    options: ForwardOptions,
    stats: Arc<Mutex<ForwardStats>>,
    window: Window,
    inputs: mpsc::Receiver<Input>,
    input_sender: mpsc::Sender<Input>,
    page_wishes: mpsc::Sender<()>,
    awaits_page: bool,
    attempt: Arc<Attempt>,
    send_at: Instant,
    pace: Pace,
    /// The client's count, as far as the pace has been told.
    unanswered: u64,
    saved: (ForwardMark, Instant),
    /// The count of refusals at their last log line, and its time.
    reported: (u64, Option<Instant>),
    /// The last obstacle in the log, and its time.
    reported_obstacle: Option<(String, Instant)>,
}

fn is_final(error: &Error) -> bool {
    matches!(error.kind, Kind::Closed | Kind::NotFound | Kind::InvalidInput | Kind::CursorOvertaken)
}

fn attempt(inputs: &mpsc::Sender<Input>) -> Arc<Attempt> {
    let inputs = inputs.clone();
    Attempt::new(move |seq, outcome| drop(inputs.send(Input::Settled(seq, outcome))))
}

impl Forward {
    pub fn start(
        store: Arc<Store>,
        client: Arc<Client>,
        options: ForwardOptions,
        cancel: &Cancel,
    ) -> Result<Self> {
        let after = options.selection.after.unwrap_or(0);
        let (mut mark, claim) = store.begin_forward(&options.stash, &options.name, after, cancel)?;
        if mark.first_start.is_none() {
            // One that has sent messages without noting its first start is past all that an age was to leave out.
            mark.first_start = Some(if mark.forwarded > 0 { 0 } else { clock::now() });
            store.move_forward(&options.stash, &options.name, mark, cancel)?;
        }
        let mut feed = Feed::new(store.clone(), &client, &options, mark, cancel)?;
        let (stats, stop) =
            (Arc::new(Mutex::new(ForwardStats { mark, ..ForwardStats::default() })), Cancel::default());
        let ((input_sender, inputs), (page_wishes, wishes)) = (mpsc::channel(), mpsc::channel());
        let (pages, feeding) = (input_sender.clone(), stop.clone());
        spawn_thread("forward-feed", move || {
            for () in wishes {
                let page = feed.next(&feeding);
                let pause = if page.is_ok() { Duration::ZERO } else { STORE_RETRY };
                if feeding.is_cancelled()
                    || pages.send(Input::Page(page)).is_err()
                    || feeding.sleep(pause).is_err()
                {
                    break;
                }
            }
        })?;
        let mut sender = Sender {
            store,
            pace: Pace::new(Instant::now()),
            unanswered: client.unanswered_publishes(),
            client,
            options,
            stats: stats.clone(),
            window: Window::new(mark),
            inputs,
            attempt: attempt(&input_sender),
            input_sender,
            page_wishes,
            awaits_page: false,
            send_at: Instant::now(),
            saved: (mark, Instant::now()),
            reported: (mark.refused, None),
            reported_obstacle: None,
        };
        let stopping = stop.clone();
        let thread = spawn_thread("forward", move || {
            let (_claim, _stops_feed) = (claim, stopping.when_dropped());
            let cause = sender.run(&stopping).err();
            if let Some(cause) = cause.as_ref().filter(|cause| cause.kind != Kind::Closed) {
                log(Level::Error, format!("forward {}: stopped: {cause}", sender.options.name));
            }
            sender.finish();
            sender.stats.lock().ended =
                cause.or(Some(model::error::error!(Closed, "this Forward is stopped")));
        })?;
        Ok(Self { stats, stop, thread: Mutex::new(Some(thread)) })
    }

    pub fn stats(&self) -> ForwardStats {
        self.stats.lock().clone()
    }

    /// Returns when the position is saved.
    pub fn stop(&self) {
        self.stop.cancel();
        self.thread.lock().take().map(JoinHandle::join);
    }
}

impl Drop for Forward {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Sender {
    fn run(&mut self, stop: &Cancel) -> Result<()> {
        while !stop.is_cancelled() {
            self.client.check()?;
            let wants_page = self.window.unsent() < 4 * LARGEST_WINDOW
                && !self.window.queued_bytes_reach(READ_AHEAD_BYTES);
            if wants_page && !self.awaits_page {
                self.awaits_page = self.page_wishes.send(()).is_ok();
            }
            // Sending only after saving bounds what a kill can double.
            match self.save(false, stop) {
                Ok(()) => self.send()?,
                Err(_) if stop.is_cancelled() => {}
                Err(error) => self.note_trouble(error).map(|()| drop(stop.sleep(STORE_RETRY)))?,
            }
            self.take_inputs()?;
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        let is_connected = self.client.is_connected();
        if !is_connected && self.window.in_flight() > 0 {
            // What still waits in the client would leave after the outage with the expiry that it has now.
            self.attempt.is_withdrawn.store(true, Ordering::SeqCst);
            self.client.confirm_sent();
        }
        if !is_connected || Instant::now() < self.send_at {
            return Ok(());
        }
        if self.window.in_flight() == 0 && self.attempt.is_withdrawn.load(Ordering::SeqCst) {
            self.attempt = attempt(&self.input_sender);
        }
        // Twice the target's window, so that the client has more to send while the position is saved.
        let limits = self.client.connack();
        let most =
            limits.receive_maximum.map_or(usize::MAX, |most| 2 * usize::from(most)).min(LARGEST_WINDOW);
        let (unanswered, now) = (self.client.unanswered_publishes(), Instant::now());
        if std::mem::replace(&mut self.unanswered, unanswered) < unanswered {
            self.pace.note_discard(now);
        }
        let mut messages = self.pace.admit(now, |count| self.window.take(count, most, clock::now()));
        messages.iter_mut().for_each(|(_, message)| drop(target::fit(message, &limits)));
        if messages.is_empty() { Ok(()) } else { self.client.forward(&self.attempt, messages) }
    }

    fn take_inputs(&mut self) -> Result<()> {
        let first = self.inputs.recv_timeout(POLL).ok();
        let (inputs, failures): (Vec<_>, _) =
            (first.into_iter().chain(self.inputs.try_iter()).collect(), self.window.head_failures);
        let mut outcome = Ok(());
        for input in inputs {
            self.awaits_page &= !matches!(input, Input::Page(_));
            match input {
                Input::Page(Ok((items, searched))) => {
                    self.window.add(items, searched);
                    self.stats.lock().trouble = None;
                }
                Input::Page(Err(error)) => outcome = self.note_trouble(error),
                Input::Settled(seq, outcome) => {
                    if matches!(outcome, Outcome::Delivered) {
                        self.pace.note_acknowledgement(Instant::now());
                    }
                    self.window.settle(seq, outcome);
                }
            }
        }
        if self.window.head_failures > failures {
            self.send_at = Instant::now() + (FAILURE_PAUSE * self.window.head_failures).min(LONGEST_PAUSE);
            if self.window.head_failures.is_multiple_of(FAILURES_PER_CONNECTION) {
                self.client.renew_connection();
            }
        }
        self.report();
        self.report_obstacle();
        outcome
    }

    /// Fails if trying again cannot help.
    fn note_trouble(&self, error: Error) -> Result<()> {
        if is_final(&error) {
            return Err(error);
        }
        if self.stats.lock().trouble.replace(error.message.clone()).is_none() {
            log(Level::Warning, format!("forward {}: {error}; trying again", self.options.name));
        }
        Ok(())
    }

    fn report(&mut self) {
        let (Window { mark, resent, last_refusal, .. }, (reported, reported_at)) =
            (&self.window, self.reported);
        let mut stats = self.stats.lock();
        (stats.mark, stats.resent, stats.in_flight) = (*mark, *resent, self.window.in_flight());
        stats.last_refusal.clone_from(last_refusal);
        stats.obstacle = self.window.obstacle.as_ref().map(|obstacle| format!("it waits at {obstacle}"));
        if mark.refused > reported && reported_at.is_none_or(|at| at.elapsed() >= REPORTS) {
            let (name, count, last) =
                (&self.options.name, mark.refused - reported, last_refusal.as_deref().unwrap_or_default());
            log(Level::Warning, format!("forward {name}: {count} messages were refused, the last at {last}"));
            self.reported = (mark.refused, Some(Instant::now()));
        }
    }

    fn report_obstacle(&mut self) {
        let Some(obstacle) = self.window.obstacle.as_ref().filter(|_| self.window.head_failures > 0) else {
            return;
        };
        if self
            .reported_obstacle
            .as_ref()
            .is_none_or(|(last, at)| last != obstacle && at.elapsed() >= REPORTS)
        {
            log(Level::Warning, format!("forward {}: waits at {obstacle}; trying again", self.options.name));
            self.reported_obstacle = Some((obstacle.clone(), Instant::now()));
        }
    }

    fn save(&mut self, is_last: bool, cancel: &Cancel) -> Result<()> {
        let (mark, (saved, saved_at)) = (self.window.mark, self.saved);
        let has_only_passed = mark == ForwardMark { through: mark.through, ..saved };
        if mark != saved && (!has_only_passed || is_last || saved_at.elapsed() >= IDLE_SAVE) {
            self.store.move_forward(&self.options.stash, &self.options.name, mark, cancel)?;
            self.saved = (mark, Instant::now());
            self.stats.lock().trouble = None;
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.attempt.is_withdrawn.store(true, Ordering::SeqCst);
        self.client.confirm_sent();
        let deadline = Instant::now() + STOP_WAIT;
        while self.window.in_flight() > 0 && Instant::now() < deadline {
            self.take_inputs().ok();
        }
        if let Err(error) = self.save(true, &Cancel::default())
            && !is_final(&error)
        {
            log(Level::Warning, format!("forward {}: cannot save the position: {error}", self.options.name));
        }
    }
}
