//! What a client's task and its callers share: the session, joined to the store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use store::EventKind;

use model::error::{Error, Result, error};
use model::topic;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::connect::Dialer;
use super::identity::Identity;
use super::request::PendingRequests;
use super::sink::StoreSink;
use super::waiter::Waiter;
use crate::intake::{Intake, with_queue};
use model::clock;

pub type ClientSession = session::Session<Waiter>;

pub fn closed() -> Error {
    error!(Closed, "this Client is closed")
}

pub struct Shared {
    pub dialer: Arc<Dialer>,
    pub state: Mutex<ClientState>,
    /// Tells the task that there is something to do.
    pub wake: Notify,
    /// Tells callers that the state has changed.
    pub changed: watch::Sender<()>,
}

pub struct ClientState {
    dialer: Arc<Dialer>,
    pub session: ClientSession,
    pub intake: Intake,
    pub requests: PendingRequests,
    /// What the rules need subscribed.
    pub rule_filters: BTreeSet<String>,
    /// What the store files a persistent session's state under.
    pub session_key: Option<String>,
    /// The session to change to, as soon as the present connection has been closed.
    pub next_identity: Option<Identity>,
    pub has_connected: bool,
    pub has_failed: bool,
    /// Why there is no connection.
    pub trouble: Option<Error>,
    /// Why the client has stopped for good.
    pub ended: Option<Error>,
    pub is_closing: bool,
    /// Whether the last event in the store says that we are recording.
    pub is_recording: bool,
}

impl ClientState {
    /// Runs `work` on the session. All that it hands over joins one commit, for which its acknowledgements wait.
    pub fn step<T>(&mut self, work: impl FnOnce(&mut ClientSession, &mut StoreSink) -> T) -> T {
        let Self { dialer, session, intake, requests, session_key, .. } = self;
        with_queue(intake.owner.clone().as_ref(), |queue| {
            let session_key = session_key.as_deref();
            let mut sink = StoreSink { dialer, intake, queue, requests, session_key, time: clock::now() };
            let value = work(session, &mut sink);
            session.poll(Instant::now(), &mut sink);
            sink.intake.report_drops(false, sink.queue.as_deref_mut());
            let is_awaited = session.seal(sink.queue.as_ref().map_or(0, |queue| queue.next_commit()));
            if let Some(queue) = sink.queue {
                queue.urgent |= is_awaited;
            }
            value
        })
    }

    /// Tells the session what the rules and the open requests need.
    pub fn update_filters(&mut self) {
        // The new filters are for the next session.
        if self.next_identity.is_some() {
            return;
        }
        let is_covered = |reply: &&String| {
            self.rule_filters.iter().any(|filter| topic::matches(filter.as_bytes(), reply.as_bytes()))
        };
        let replies = self.requests.reply_topics().filter(|reply| !is_covered(reply));
        let wanted = self.rule_filters.iter().chain(replies).cloned().collect();
        self.step(|session, _| session.want(wanted, Instant::now()));
    }

    /// Only while offline.
    pub fn adopt_next_identity(&mut self) {
        if let Some(Identity { config, saved, key }) = self.next_identity.take() {
            self.session.replace(config, saved, Instant::now());
            self.session_key = key;
            self.update_filters();
        }
    }

    pub fn event(&self, kind: EventKind, detail: String) {
        with_queue(self.intake.owner.as_ref(), |queue| self.intake.event(kind, detail, None, queue));
    }

    pub fn check_running(&self) -> Result<()> {
        self.ended.clone().map_or(Ok(()), Err)
    }
}

impl Shared {
    pub fn new(
        dialer: Arc<Dialer>,
        identity: Identity,
        intake: Intake,
        rule_filters: BTreeSet<String>,
    ) -> Self {
        let mut state = ClientState {
            dialer: dialer.clone(),
            session: ClientSession::new(identity.config, identity.saved, Instant::now()),
            intake,
            requests: PendingRequests::default(),
            rule_filters,
            session_key: identity.key,
            next_identity: None,
            has_connected: false,
            has_failed: false,
            trouble: Some(error!(ConnectError, "the first connection is still being made")),
            ended: Some(error!(Closed, "this Client is not connected")),
            is_closing: false,
            is_recording: false,
        };
        state.update_filters();
        Self { dialer, state: Mutex::new(state), wake: Notify::new(), changed: watch::Sender::new(()) }
    }

    /// Changes the state, and has the task look at it.
    pub fn change<T>(&self, work: impl FnOnce(&mut ClientState) -> T) -> T {
        let value = work(&mut self.state.lock());
        self.wake.notify_one();
        value
    }

    /// Waits until `done` gives a value.
    pub async fn until<T>(&self, mut done: impl FnMut(&mut ClientState) -> Option<T>) -> T {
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
