//! The MQTT client: the session of `mqttstash_session`, joined to sockets, the clock and the store.

mod address;
mod connect;
mod driver;
mod drop_counter;
mod fetch;
mod id_trial;
mod identity;
mod link;
mod options;
mod publish;
mod request;
mod sink;
mod socket;
mod state;
mod tls;
mod waiter;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::error::{Kind, Result, bail, quoted};
use session::{ConnAck, Granted, Protocol};
use tokio::time::timeout;

use crate::intake::{Intake, Routes, Stats, durable};
pub use address::Address;
use connect::Dialer;
use driver::Driver;
use identity::Identity;
use model::rules::Rule;
pub use options::ClientOptions;
use process::runtime::{blocking, runtime};
use state::{ClientState, Shared};
use store::{Owner, Store};
pub use tls::Tls;
pub use waiter::{Attempt, ReplayProgress, Tally};

/// How long we wait for what the broker has already sent, and for a backlog or snapshot to end.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct Client {
    shared: Arc<Shared>,
    store: Option<Arc<Store>>,
    changing_rules: tokio::sync::Mutex<()>,
}

async fn routes(rules: Vec<Rule>, store: Option<Arc<Store>>) -> Result<Routes> {
    if let Some(rule) = rules.iter().find(|rule| rule.tests_publisher()) {
        bail!(
            InvalidInput,
            "the rule on {} tests the publisher, which only a Broker can know",
            quoted(&rule.topic)
        );
    }
    blocking(move |cancel| Routes::new(rules, store.as_deref(), cancel)).await
}

async fn identity(
    dialer: &Arc<Dialer>,
    name: String,
    store: &Option<Arc<Store>>,
    routes: &Routes,
) -> Result<Identity> {
    let (dialer, store, owner) = (dialer.clone(), store.clone(), routes.owner.clone());
    blocking(move |cancel| {
        Identity::find(
            &dialer,
            &name,
            store.as_ref().and_then(|store| store.path()),
            owner.as_deref(),
            cancel,
        )
    })
    .await
}

fn filters(routes: &Routes, options: &ClientOptions) -> BTreeSet<String> {
    let prefix = options.share.as_ref().map_or(String::new(), |group| format!("$share/{group}/"));
    routes.chain.filters().into_iter().map(|filter| format!("{prefix}{filter}")).collect()
}

impl Client {
    /// Checks everything and claims the store, without connecting yet.
    pub async fn prepare(
        options: ClientOptions,
        rules: Vec<Rule>,
        store: Option<Arc<Store>>,
    ) -> Result<Self> {
        let dialer = Arc::new(blocking(|_| Dialer::new(options)).await?);
        let routes = routes(rules, store.clone()).await?;
        let name = dialer.options.name.clone().unwrap_or_else(|| dialer.address.host_and_port());
        let (identity, filters) =
            (identity(&dialer, name.clone(), &store, &routes).await?, filters(&routes, &dialer.options));
        let shared = Shared::new(dialer, identity, Intake::new(&name, routes), filters);
        Ok(Self { shared: Arc::new(shared), store, changing_rules: tokio::sync::Mutex::new(()) })
    }

    /// With `wait`, returns once subscribed or fails. Without, it keeps trying in the background.
    pub async fn connect(&self, wait: bool) -> Result<()> {
        // An earlier Client of this session may have been closed since `prepare`.
        self.reload_session().await?;
        let mut driver = Driver::new(self.shared.clone());
        let first = if wait { Some(driver.dial().await?) } else { None };
        self.shared.state.lock().ended = None;
        runtime()?.spawn(driver.run(first));
        if wait { self.subscribed().await } else { Ok(()) }
    }

    async fn reload_session(&self) -> Result<()> {
        let Some((owner, key)) = self.owner().zip(self.session_key()) else { return Ok(()) };
        let saved = blocking(move |cancel| Ok(identity::load_state(&owner.notes(cancel)?, &key))).await?;
        let session = &mut self.shared.state.lock().session;
        session.replace(session.config().clone(), saved, Instant::now());
        Ok(())
    }

    /// Rides out a cut, but not a refusal.
    async fn subscribed(&self) -> Result<()> {
        let outcome = self.shared.until(|state| {
            let failure =
                state.ended.clone().or(state.session.refusal(|filter| state.rule_filters.contains(filter)));
            failure
                .map(Err)
                .or((state.next_identity.is_none() && state.session.is_subscribed()).then_some(Ok(())))
        });
        let Ok(outcome) = timeout(self.shared.dialer.timeout, outcome).await else {
            match &self.shared.state.lock().trouble {
                Some(trouble) => bail!(ConnectError, "cannot subscribe: {trouble}"),
                None => bail!(
                    ConnectError,
                    "the broker did not confirm the subscription; some, like AWS IoT, need qos=1"
                ),
            }
        };
        outcome?;
        timeout(CATCH_UP, self.caught_up()).await.ok();
        Ok(())
    }

    async fn caught_up(&self) {
        let is_done = |state: &mut ClientState| {
            !state.session.is_connected() || state.session.is_caught_up(Instant::now())
        };
        self.shared.until(|state| is_done(state).then_some(())).await;
    }

    /// Waits briefly for what the broker had sent before this call.
    async fn drain(&self) {
        let drained = async {
            self.caught_up().await;
            let ping = self.shared.change(|state| state.session.ping(Instant::now()));
            self.shared.until(|state| state.session.has_answered(ping).then_some(())).await;
            self.own_rows_queued().await;
        };
        timeout(CATCH_UP, drained).await.ok();
    }

    /// Without No Local, the row of an own message waits for its echo.
    async fn own_rows_queued(&self) {
        let sent = self.shared.state.lock().session.sent();
        self.shared
            .until(|state| {
                (!state.session.awaits_echo_among(sent) || !state.session.is_connected()).then_some(())
            })
            .await;
    }

    fn owner(&self) -> Option<Arc<Owner>> {
        self.shared.state.lock().intake.owner.clone()
    }

    /// Whether the broker answers a ping. False if the connection ends first.
    pub async fn is_answering(&self) -> bool {
        let ping = self.shared.change(|state| state.session.ping(Instant::now()));
        self.shared
            .until(|state| match state.session.is_connected() {
                true => state.session.has_answered(ping).then_some(true),
                false => Some(false),
            })
            .await
    }

    pub async fn flush(&self) -> Result<()> {
        self.drain().await;
        durable(self.owner()).await?;
        self.check()
    }

    pub async fn set_rules(&self, rules: Vec<Rule>) -> Result<()> {
        let _one_at_a_time = self.changing_rules.lock().await;
        self.check()?;
        let routes = routes(rules, self.store.clone()).await?;
        let filters = filters(&routes, &self.shared.dialer.options);
        // The first rule that stashes decides on the session, as it would have in the constructor.
        let identity = match routes.owner.is_some() && self.owner().is_none() {
            true => Some(identity(&self.shared.dialer, self.name(), &self.store, &routes).await?),
            false => None,
        };
        // What was sent under the old rules is judged by them.
        self.drain().await;
        let swap = |state: &mut ClientState, routes, filters| {
            let old = (state.intake.reroute(routes), std::mem::replace(&mut state.rule_filters, filters));
            state.update_filters();
            old
        };
        let (was_connected, (old_routes, old_filters)) = self.shared.change(|state| {
            state.next_identity =
                identity.filter(|identity| identity.key.is_some()).or(state.next_identity.take());
            (state.session.is_connected(), swap(state, routes, filters))
        });
        // While the broker is away, the new rules take effect with the reconnect.
        if !was_connected {
            return Ok(());
        }
        self.subscribed()
            .await
            .inspect_err(|_| drop(self.shared.change(|state| swap(state, old_routes, old_filters))))
    }

    pub async fn close(&self, end_session: bool) -> Result<()> {
        self.drain().await;
        let is_first = self.shared.change(|state| !std::mem::replace(&mut state.is_closing, true));
        self.shared.announce();
        self.shared.until(|state| state.ended.as_ref().map(drop)).await;
        self.shared.state.lock().intake.retire();
        if end_session && self.session_key().is_some() {
            let (dialer, client_id) = (&self.shared.dialer, self.client_id());
            dialer.connect_with(&dialer.packet(&client_id, false), self.protocol()).await?.close().await;
            self.shared.state.lock().step(|session, _| session.forget());
        }
        durable(self.owner())
            .await
            .or_else(|error| if is_first && error.kind != Kind::Closed { Err(error) } else { Ok(()) })
    }

    /// Fails if the client has stopped.
    pub fn check(&self) -> Result<()> {
        self.shared.state.lock().check_running()
    }

    pub fn stats(&self) -> Stats {
        self.shared.state.lock().intake.stats()
    }

    pub fn name(&self) -> String {
        self.shared.state.lock().intake.name.to_string()
    }

    pub fn session_key(&self) -> Option<String> {
        self.shared.state.lock().session_key.clone()
    }

    pub fn client_id(&self) -> String {
        self.shared.state.lock().session.config().client_id.clone()
    }

    pub fn address(&self) -> &Address {
        &self.shared.dialer.address
    }

    /// The last connection's, or the defaults before the first.
    pub fn connack(&self) -> ConnAck {
        let connack = self.shared.state.lock().session.connack();
        ConnAck { protocol: self.shared.dialer.options.protocol.unwrap_or(connack.protocol), ..connack }
    }

    pub fn protocol(&self) -> Protocol {
        self.connack().protocol
    }

    /// `None` before the first connection.
    pub fn granted(&self) -> Option<Granted> {
        let state = self.shared.state.lock();
        state.has_connected.then(|| state.session.granted())
    }

    /// Whether the first attempt to connect and subscribe has had its outcome.
    pub fn has_tried(&self) -> bool {
        let state = self.shared.state.lock();
        state.has_failed
            || state.session.refusal(|_| true).is_some()
            || (state.session.is_subscribed() && state.session.is_caught_up(Instant::now()))
    }

    /// Why it does not record all that its rules ask for.
    pub fn trouble(&self) -> Option<String> {
        let state = self.shared.state.lock();
        let offline = state.trouble.clone().filter(|_| !state.session.is_connected());
        offline
            .or(state.session.refusal(|filter| state.rule_filters.contains(filter)))
            .map(|error| error.message)
    }

    pub fn is_connected(&self) -> bool {
        self.shared.state.lock().session.is_connected()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_closing = true);
        self.shared.announce();
    }
}
