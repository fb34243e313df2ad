//! Finds out whether a second connection would replace the first, as it does where the broker replaces the client id
//! by the username.
//!
//! A clean start could end the session that waits for us, so the trial must ask for a persistent one. It ends that
//! again. In case it is cut or killed first, its ids are always the same, so that the next trial ends what was left.

use std::sync::atomic::{AtomicBool, Ordering};

use model::error::Result;
use session::codec::Connect;
use session::{Protocol, VersionChoice};

use super::connect::Dialer;
use super::identity::trial_id;

/// In seconds. Enough for a trial over a slow link.
const SHORT_EXPIRY: u32 = 60;

/// What is known of the client's own session at the broker.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnSession {
    Unknown,
    /// It may hold messages.
    Saved,
    Connected,
}

pub struct IdTrial<'a> {
    pub dialer: &'a Dialer,
    pub protocol: Option<Protocol>,
    /// Names the client, and stays the same across its restarts.
    pub seed: String,
    pub own_session: OwnSession,
}

impl IdTrial<'_> {
    /// The answer is kept for the life of the client.
    pub async fn keeps_ids_apart(&self) -> Result<bool> {
        if let Some(known) = self.dialer.keeps_ids_apart.get() {
            return Ok(*known);
        }
        let (versions, has_connected) =
            (&mut VersionChoice::new(self.protocol, self.dialer.timeout), &AtomicBool::new(false));
        let found = match self.run(versions, has_connected).await {
            Err(_) if has_connected.load(Ordering::Relaxed) => self.run(versions, has_connected).await,
            found => found,
        }?;
        Ok(*self.dialer.keeps_ids_apart.get_or_init(|| found))
    }

    async fn run(&self, versions: &mut VersionChoice, has_connected: &AtomicBool) -> Result<bool> {
        let [first, second] = [1, 2].map(|number| trial_id(self.dialer, &self.seed, number));
        // A trial that finds our own session must not shorten its life.
        let may_find_own = self.own_session != OwnSession::Unknown && self.dialer.has_login();
        let expiry = if may_find_own { self.dialer.session_expiry } else { SHORT_EXPIRY };
        let mut visit = Visit { dialer: self.dialer, versions, expiry, has_connected };
        if visit.finds_session(&first).await? {
            // That is the login's only session, or an earlier trial has left it.
            let is_shared = visit.finds_session(&second).await?;
            if !is_shared {
                visit.end_session(&second).await?;
                visit.end_session(&first).await?;
            }
            return Ok(!is_shared);
        }
        // The session is new, so a clean start can cost nothing.
        let found = match self.own_session {
            OwnSession::Connected => Ok(true),
            _ => visit.are_apart(&first, &second).await,
        };
        visit.end_session(&first).await.and(found)
    }
}

struct Visit<'a> {
    dialer: &'a Dialer,
    versions: &'a mut VersionChoice,
    expiry: u32,
    has_connected: &'a AtomicBool,
}

impl Visit<'_> {
    async fn connect(&mut self, client_id: &str, session_expiry: Option<u32>) -> Result<bool> {
        let packet = Connect { session_expiry, ..self.dialer.packet(client_id, false) };
        let connection = self.dialer.connect(&packet, self.versions, || {}).await?;
        self.has_connected.store(true, Ordering::Relaxed);
        let has_session = connection.encoder.connack.session_present;
        connection.close().await;
        Ok(has_session)
    }

    async fn finds_session(&mut self, client_id: &str) -> Result<bool> {
        self.connect(client_id, Some(self.expiry)).await
    }

    async fn end_session(&mut self, client_id: &str) -> Result<()> {
        self.connect(client_id, None).await.map(drop)
    }

    /// `first` has a session. Where ids are kept apart, `second` never gets one, so a kill cannot leave two.
    async fn are_apart(&mut self, first: &str, second: &str) -> Result<bool> {
        self.end_session(second).await?;
        // A broker that keeps no sessions at all finds none under either id.
        Ok(self.finds_session(first).await? || !self.finds_session(second).await?)
    }
}
