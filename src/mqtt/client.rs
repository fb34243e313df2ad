//! What callers do with a client.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::timeout;
use uuid::Uuid;

use super::address::Address;
use super::connect::{Dialer, Options};
use super::driver;
use super::outbox::{Outgoing, Receipt, Shipment};
use super::session::{Output, Session};
use super::state::{Shared, State};
use super::subscriptions::Phase;
use super::wire::{Limits, Wire};
use crate::error::{Error, Kind, Result, bail, error, quoted};
use crate::intake::{Intake, Routes, Stats, durable};
use crate::message::{Message, Verdict};
use crate::rules::Rule;
use crate::runtime::{blocking, runtime};
use crate::store::{Owner, Store, held};

/// How long we wait for what the broker has already sent, and for a backlog or snapshot to end.
const FENCE: Duration = Duration::from_secs(1);

pub struct Client {
    shared: Arc<Shared>,
    store: Option<Arc<Store>>,
    rerouting: tokio::sync::Mutex<()>,
}

/// 23 letters and digits are all that every broker must take.
fn client_id(uuid: Uuid) -> String {
    format!("ms{:.21}", uuid.simple().to_string())
}

pub(super) fn random_id() -> String {
    client_id(Uuid::new_v4())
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

fn filters(routes: &Routes, options: &Options) -> BTreeSet<String> {
    let prefix = options.share.as_ref().map_or(String::new(), |group| format!("$share/{group}/"));
    routes.chain.cover().into_iter().map(|filter| format!("{prefix}{filter}")).collect()
}

impl Client {
    /// Checks everything and claims the store, without connecting yet.
    pub async fn prepare(options: Options, rules: Vec<Rule>, store: Option<Arc<Store>>) -> Result<Self> {
        let dialer = blocking(|_| Dialer::new(options)).await?;
        let (routes, options) = (routes(rules, store.clone()).await?, &dialer.options);
        let name = options.name.clone().unwrap_or_else(|| dialer.address.host_and_port());
        let file = store.as_ref().and_then(|store| store.path());
        let persistent = options.persistent.unwrap_or(file.is_some() && routes.owner.is_some());
        // A copy of the file has another path or machine, and so cannot take the session.
        let stable = routes.owner.as_ref().filter(|_| persistent).map(|owner| {
            let parts = (
                &owner.catalog().store_id,
                gethostname::gethostname().to_string_lossy().into_owned(),
                file,
                &name,
            );
            client_id(Uuid::new_v5(&Uuid::NAMESPACE_OID, &serde_json::to_vec(&parts).unwrap_or_default()))
        });
        let client_id = options.client_id.clone().or(stable).unwrap_or_else(random_id);
        let session_key = persistent.then(|| format!("{client_id}/{name}"));
        let session = Session::new(options.qos, Default::default(), Default::default(), 0, Instant::now());
        let (wanted, intake) = (filters(&routes, options), Intake::new(&name, routes));
        let mut state = State {
            session,
            intake,
            session_key,
            trouble: None,
            ended: None,
            closing: None,
            recording: false,
        };
        state.session.subscriptions.want(wanted);
        state.ended = Some(error!(Closed, "this Client is not connected"));
        let shared = Shared {
            dialer,
            client_id,
            state: Mutex::new(state),
            wake: Notify::new(),
            changed: watch::Sender::new(()),
        };
        Ok(Self { shared: Arc::new(shared), store, rerouting: tokio::sync::Mutex::new(()) })
    }

    /// Returns once subscribed.
    pub async fn connect(&self) -> Result<()> {
        let Shared { dialer, client_id, state, .. } = &*self.shared;
        let key = self.session_key();
        let owner = self.owner();
        let persistent = key.is_some();
        let (known, held) = blocking(move |_| {
            let note = |kind| owner.as_ref()?.note(&format!("{kind}/{}", key.as_ref()?));
            Ok((note("subscriptions").and_then(|json| serde_json::from_str(&json).ok()), note("held")))
        })
        .await?;
        let connection = dialer.connect(client_id, persistent, dialer.options.protocol).await?;
        {
            let mut state = state.lock();
            let wanted = state.session.subscriptions.want(BTreeSet::new());
            let (first_id, held) =
                (Uuid::new_v4().as_u128() as u16, persistent.then(|| held::parse(held.as_deref())));
            state.session =
                Session::new(dialer.options.qos, known.unwrap_or_default(), held, first_id, Instant::now());
            state.session.subscriptions.want(wanted);
            state.ended = None;
        }
        runtime()?.spawn(driver::run(self.shared.clone(), connection));
        self.subscribed().await
    }

    /// Rides out a cut, but not a refusal.
    async fn subscribed(&self) -> Result<()> {
        let flowing = self.shared.until(|state| {
            let refusal =
                state.trouble.clone().filter(|trouble| trouble.message.starts_with("the broker refused"));
            state.ended.clone().or(refusal).map(Err).or(state
                .session
                .subscriptions
                .is_flowing()
                .then_some(Ok(())))
        });
        let Ok(flowing) = timeout(self.shared.dialer.timeout, flowing).await else {
            let trouble = self
                .shared
                .state
                .lock()
                .trouble
                .as_ref()
                .map_or(String::new(), |trouble| format!(" ({trouble})"));
            bail!(
                ConnectError,
                "the broker did not confirm the subscription{trouble}; some, like AWS IoT, need qos=1"
            );
        };
        flowing?;
        timeout(FENCE, self.caught_up()).await.ok();
        Ok(())
    }

    async fn caught_up(&self) {
        self.shared
            .until(|state| {
                matches!(state.session.subscriptions.phase, Phase::Live | Phase::Offline).then_some(())
            })
            .await;
    }

    /// Waits briefly for what the broker had sent before this call.
    async fn fence(&self) {
        let fence = async {
            self.caught_up().await;
            let ping = self.with_state(|state| {
                state.session.is_connected().then(|| state.session.ping(Instant::now()))
            })?;
            self.shared.until(|state| state.session.has_answered(ping).then_some(())).await;
            Some(())
        };
        timeout(FENCE, fence).await.ok();
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let value = work(&mut self.shared.state.lock());
        self.shared.wake.notify_one();
        value
    }

    fn owner(&self) -> Option<Arc<Owner>> {
        self.shared.state.lock().intake.owner.clone()
    }

    pub async fn flush(&self) -> Result<()> {
        self.fence().await;
        durable(self.owner()).await?;
        self.check()
    }

    pub async fn set_rules(&self, rules: Vec<Rule>) -> Result<()> {
        let _one_at_a_time = self.rerouting.lock().await;
        self.check()?;
        let routes = routes(rules, self.store.clone()).await?;
        let wanted = filters(&routes, &self.shared.dialer.options);
        // What was sent under the old rules is judged by them.
        self.fence().await;
        let swap = |routes, wanted| {
            self.with_state(|state| {
                (state.intake.reroute(routes), state.step(|session, _, _| session.subscriptions.want(wanted)))
            })
        };
        let (old_routes, old_wanted) = swap(routes, wanted);
        // While the broker is away, the new rules take effect with the reconnect.
        if !self.is_connected() {
            return Ok(());
        }
        self.subscribed().await.inspect_err(|_| drop(swap(old_routes, old_wanted)))
    }

    fn submit(state: &mut State, outgoing: impl Iterator<Item = Outgoing>) -> Result<()> {
        state.check_running()?;
        if state.closing.is_some() {
            bail!(Closed, "this Client is closed");
        }
        let judged: Vec<_> =
            outgoing.map(|outgoing| (state.intake.verdict(&outgoing.message.topic), outgoing)).collect();
        state.step(|session, sink, _| {
            for (verdict, outgoing) in judged {
                if verdict == Verdict::Accept {
                    session.outbox.push(outgoing);
                } else {
                    sink(Output::Published(outgoing.message.clone()));
                    outgoing.settle(Some(Err(error!(PublishError, "a rule of this Client denies it"))));
                }
            }
        });
        Ok(())
    }

    /// With `patient`, waits for a reconnect too.
    pub async fn publish(&self, message: Message, patient: bool, limit: Duration) -> Result<()> {
        message.check_publishable()?;
        let (topic, left) = (message.topic.clone(), Arc::new(AtomicBool::new(false)));
        let offline = |state: &State| {
            state.trouble.as_ref().map(|trouble| error!(PublishError, "not connected: {trouble}"))
        };
        let (answer, mut answered) = oneshot::channel();
        let submitted = self.with_state(|state| {
            state.check_running()?;
            offline(state).filter(|_| !patient).map_or(Ok(()), Err)?;
            Self::submit(
                state,
                [Outgoing::new(message, Receipt::Caller { answer, left: left.clone() })].into_iter(),
            )
        });
        let outcome = match submitted {
            Err(error) => Err(error),
            Ok(()) => timeout(limit, &mut answered).await.ok().and_then(Result::ok).unwrap_or_else(|| {
                // Under the lock, it has either left or never will.
                let state = self.shared.state.lock();
                answered.close();
                answered.try_recv().unwrap_or_else(|_| {
                    let error =
                        offline(&state).unwrap_or_else(|| error!(PublishError, "no answer within {limit:?}"));
                    Err(Error { maybe_delivered: left.load(Ordering::Relaxed), ..error })
                })
            }),
        };
        outcome.map_err(|error| error.context(format_args!("cannot publish to {}", quoted(&topic))))
    }

    /// Queues a replay's messages, which `shipment` accounts for.
    pub fn ship(
        &self,
        shipment: &Arc<Shipment>,
        messages: impl Iterator<Item = (i64, Message)>,
    ) -> Result<()> {
        let outgoing =
            |(seq, message)| Outgoing::new(message, Receipt::Shipment { shipment: shipment.clone(), seq });
        self.with_state(|state| Self::submit(state, messages.map(outgoing)))
    }

    /// Settles what a replay has withdrawn, and has the broker confirm the rest.
    pub fn wind_up(&self) {
        self.with_state(|state| {
            state.session.outbox.drop_withdrawn();
            state.session.is_connected().then(|| state.session.ping(Instant::now()));
        });
    }

    pub async fn close(&self, end_session: bool) -> Result<()> {
        let Shared { dialer, client_id, state, .. } = &*self.shared;
        self.fence().await;
        let first = self.with_state(|state| state.closing.replace(end_session).is_none());
        self.shared.announce();
        self.shared.until(|state| state.ended.as_ref().map(drop)).await;
        state.lock().intake.retire();
        if end_session && self.session_key().is_some() {
            let mut connection = dialer.connect(client_id, false, Some(self.limits().protocol)).await?;
            let mut wire = Wire::new(connection.limits);
            wire.goodbye();
            timeout(FENCE, connection.exchange(&wire)).await.ok();
            state.lock().step(|session, sink, _| session.forget(sink));
        }
        durable(self.owner())
            .await
            .or_else(|error| if first && error.kind != Kind::Closed { Err(error) } else { Ok(()) })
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

    pub fn client_id(&self) -> &str {
        &self.shared.client_id
    }

    pub fn address(&self) -> &Address {
        &self.shared.dialer.address
    }

    pub fn limits(&self) -> Limits {
        self.shared.state.lock().session.wire.limits
    }

    pub fn is_connected(&self) -> bool {
        self.shared.state.lock().session.is_connected()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.with_state(|state| state.closing = state.closing.or(Some(false)));
        self.shared.announce();
    }
}
