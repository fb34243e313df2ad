//! What a client's task and its callers share: the session, joined to the store.

use std::cell::Cell;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::connect::Dialer;
use super::session::{Output, Session, Sink};
use crate::clock;
use crate::error::{Error, Result};
use crate::intake::{Intake, with_queue};
use crate::message::{Delivery, Direction, Record};
use crate::rules::Origin;

pub struct Shared {
    pub dialer: Dialer,
    pub client_id: String,
    pub state: Mutex<State>,
    /// Tells the task that there is something to do.
    pub wake: Notify,
    /// Tells callers that the state has changed.
    pub changed: watch::Sender<()>,
}

pub struct State {
    pub session: Session,
    pub intake: Intake,
    /// What the store's notes on a persistent session are filed under.
    pub session_key: Option<String>,
    /// Why the last connection ended, or the last attempt failed.
    pub trouble: Option<Error>,
    /// Why the client has stopped for good.
    pub ended: Option<Error>,
    /// Set by `close`: whether to end the session too.
    pub closing: Option<bool>,
    /// Whether the last event in the store says that we are recording.
    pub recording: bool,
}

impl State {
    /// Runs `work` on the session. All that it hands over joins one commit, for which its acknowledgements wait.
    /// It is also told whether the queue has room.
    pub fn step<T>(&mut self, work: impl FnOnce(&mut Session, Sink, &Cell<bool>) -> T) -> T {
        let Self { session, intake, session_key, .. } = self;
        with_queue(intake.owner.clone().as_ref(), |mut queue| {
            let (time, has_room) =
                (clock::now(), Cell::new(queue.as_ref().is_none_or(|queue| !queue.is_full())));
            let sink: Sink = &mut |output| {
                let (message, delivery, direction) = match output {
                    Output::Arrived(message, delivery) => (message, delivery, Direction::Received),
                    Output::Published(message) => (message, Delivery::Live, Direction::Published),
                    Output::Repeated => {
                        intake.counts.received += 1;
                        return intake.counts.duplicates += 1;
                    }
                    Output::Held(changes) => {
                        let kept = queue.as_deref_mut().zip(session_key.as_ref());
                        return kept.map_or((), |(queue, key)| queue.hold(format!("held/{key}"), changes));
                    }
                    Output::Subscriptions(known) => {
                        let kept = queue.as_deref_mut().zip(session_key.as_ref());
                        let known = serde_json::to_string(&known).unwrap_or_default();
                        return kept
                            .map_or((), |(queue, key)| queue.note(format!("subscriptions/{key}"), known));
                    }
                };
                let record = Record { message, time, delivery, direction, ..Record::default() };
                intake.take(record, Origin::default(), queue.as_deref_mut());
                has_room.set(queue.as_ref().is_none_or(|queue| !queue.is_full()));
            };
            let value = work(session, sink, &has_room);
            if has_room.get() {
                session.pump(Instant::now(), sink);
            }
            session.save(sink);
            intake.report_drops(false, queue.as_deref_mut());
            let awaited = session.seal(queue.as_ref().map_or(0, |queue| queue.ticket()));
            if let Some(queue) = queue {
                queue.urgent |= awaited;
            }
            value
        })
    }

    pub fn event(&self, event: &'static str, detail: String) {
        with_queue(self.intake.owner.as_ref(), |queue| self.intake.event(event, detail, None, queue));
    }

    pub fn check_running(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    /// Waits until `done` gives a value.
    pub async fn until<T>(&self, mut done: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(value) = done(&mut self.state.lock()) {
                return value;
            }
            changed.changed().await.ok();
        }
    }

    pub fn announce(&self) {
        self.changed.send_replace(());
    }
}
