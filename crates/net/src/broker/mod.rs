//! The embedded broker: rmqtt on a thread of its own, with our rule chain in its hooks.

mod dropping;
mod hooks;
mod in_flight;
mod plugins;
mod rate;
mod resume;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;
use store::EventKind;

use parking_lot::Mutex;
use rmqtt::context::ServerContext;
use rmqtt::net::{Builder, Listener};
use rmqtt::router::DefaultRouter;
use rmqtt::server::MqttServer;
use rmqtt::shared::DefaultShared;
use rmqtt::types::QoS;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::intake::{Intake, Routes, Stats, durable, with_queue};
use hooks::Hooks;
use model::cancel::Cancel;
use model::error::{Kind, Result, bail, error, quoted};
use model::rules::Rule;
use process::log::{Level, log};
use process::runtime::{blocking, spawn_thread};
use store::{Owner, Store};

/// Messages kept for one slow or absent subscriber. Beyond this, messages are dropped and counted.
const MAX_QUEUED: usize = 1_000_000;
const MAX_IN_FLIGHT: NonZeroU16 = NonZeroU16::new(10_000).unwrap();

pub struct BrokerOptions {
    pub host: String,
    pub port: u16,
    pub name: Option<String>,
    pub users: Option<BTreeMap<String, String>>,
    pub allow_anonymous: Option<bool>,
    pub max_qos: u8,
    pub retain: bool,
    pub max_packet_size: u32,
    pub max_publish_rate: Option<f64>,
}

pub struct Broker {
    /// Where a client on this machine connects.
    pub address: SocketAddr,
    hooks: Arc<Hooks>,
    drops: dropping::Requests,
    store: Option<Arc<Store>>,
    running: Mutex<Option<(oneshot::Sender<()>, JoinHandle<()>)>>,
}

fn listen(options: &BrokerOptions) -> Result<Listener> {
    let cannot_listen = |cause: &dyn std::fmt::Display| {
        error!(ConnectError, "cannot listen on {} port {}: {cause}", quoted(&options.host), options.port)
    };
    let addresses =
        (options.host.as_str(), options.port).to_socket_addrs().map_err(|cause| cannot_listen(&cause))?;
    let address = addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| cannot_listen(&"no such host"))?;
    if !address.ip().is_loopback() && options.users.is_none() && options.allow_anonymous != Some(true) {
        bail!(
            InvalidInput,
            "listening on {} lets other machines in; pass users or allow_anonymous=True",
            address.ip()
        );
    }
    let builder = Builder::new()
        .laddr(address)
        .nodelay(true)
        // On Windows this would let two brokers share a port.
        .reuseaddr(cfg!(unix).then_some(true))
        .allow_anonymous(options.allow_anonymous.unwrap_or(options.users.is_none()))
        .max_packet_size(options.max_packet_size)
        .max_qos_allowed(
            [QoS::AtMostOnce, QoS::AtLeastOnce, QoS::ExactlyOnce][usize::from(options.max_qos.min(2))],
        )
        .max_inflight(MAX_IN_FLIGHT)
        .max_mqueue_len(MAX_QUEUED)
        // rmqtt walks its topic trees by recursion, so a deep topic would overflow the stack.
        .max_topic_levels(hooks::MAX_TOPIC_LEVELS)
        .max_topic_aliases(64)
        .send_timeout(Duration::from_secs(120))
        .session_expiry_interval(Duration::from_secs(7 * 86_400))
        .message_retry_interval(Duration::ZERO)
        .message_expiry_interval(Duration::ZERO);
    builder.bind().and_then(Listener::tcp).map_err(|cause| cannot_listen(&cause))
}

/// Runs `serve` on a runtime of its own, because dropping the runtime is the only way to stop rmqtt.
fn run_rmqtt(serve: impl AsyncFnOnce(ServerContext) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let context = runtime.block_on(ServerContext::new().busy_check_enable(false).build());
    let outcome = runtime.block_on(serve(context.clone()));
    stop_and_free(runtime, context);
    outcome
}

/// The context owns the sessions and the router, and both refer back to it. Left in place, they would keep
/// every queued and retained message, and through their wakers the runtime's descriptors.
fn stop_and_free(runtime: Runtime, context: ServerContext) {
    let handle = runtime.handle().clone();
    drop(runtime);
    // Dropping a session spawns a task, which panics outside a runtime. A stopped runtime discards the task.
    let _entered = handle.enter();
    // No task is left to hold these locks.
    *context.extends.shared.blocking_write() = Box::new(DefaultShared::new(None));
    *context.extends.router.blocking_write() = Box::new(DefaultRouter::new(None));
}

impl Broker {
    pub fn start(
        options: BrokerOptions,
        rules: Vec<Rule>,
        store: Option<Arc<Store>>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let routes = Routes::new(rules, store.as_deref(), cancel)?;
        let ((stop, stopped), (ready, started)) = (oneshot::channel(), std::sync::mpsc::channel());
        let (drops, requested_drops) = tokio::sync::mpsc::unbounded_channel();
        let thread = spawn_thread("broker", move || {
            let serve = async |context: ServerContext| {
                let listener = listen(&options)?;
                let mut address = listener.local_addr().map_err(|cause| error!(ConnectError, "{cause}"))?;
                if address.ip().is_unspecified() {
                    address.set_ip(if address.is_ipv4() {
                        IpAddr::V4(Ipv4Addr::LOCALHOST)
                    } else {
                        Ipv6Addr::LOCALHOST.into()
                    });
                }
                resume::install(&context).await;
                plugins::install(&context, options.retain).await;
                let mut intake =
                    Intake::new(&options.name.clone().unwrap_or_else(|| address.to_string()), routes);
                intake.flags_kept = true;
                let hooks = Hooks::install(&context, options, intake).await;
                ready.send(Ok((address, hooks.clone()))).ok();
                tokio::select! {
                    () = dropping::serve(context.clone(), requested_drops) => {}
                    _ = MqttServer::new(context).listener_by_id(listener, 1).build().run() => {}
                    () = hooks.report_drops() => {}
                    _ = stopped => {}
                }
                Ok(())
            };
            if let Err(error) = run_rmqtt(serve) {
                ready.send(Err(error)).ok();
            }
        })?;
        let (address, hooks) =
            started.recv().map_err(|_| error!(InternalError, "the broker did not start"))??;
        let broker = Self { address, hooks, drops, store, running: Mutex::new(Some((stop, thread))) };
        log(Level::Info, format!("{}: listening on {}", broker.name(), broker.url()));
        broker.event(&broker.hooks.intake.lock(), EventKind::Connected, broker.url());
        Ok(broker)
    }

    fn event(&self, intake: &Intake, kind: EventKind, detail: String) {
        with_queue(intake.owner.as_ref(), |queue| intake.event(kind, detail, None, queue));
    }

    pub fn url(&self) -> String {
        format!("mqtt://{}", self.address)
    }

    pub fn name(&self) -> String {
        self.hooks.intake.lock().name.to_string()
    }

    pub fn check(&self) -> Result<()> {
        if self.running.lock().is_none() {
            bail!(Closed, "this Broker is closed");
        }
        self.hooks
            .intake
            .lock()
            .owner
            .as_ref()
            .and_then(|owner| owner.watch().borrow().failure.clone())
            .map_or(Ok(()), Err)
    }

    pub fn stats(&self) -> Stats {
        self.hooks.intake.lock().stats()
    }

    pub fn set_rules(&self, rules: Vec<Rule>, cancel: &Cancel) -> Result<()> {
        self.check()?;
        let routes = Routes::new(rules, self.store.as_deref(), cancel)?;
        let mut intake = self.hooks.intake.lock();
        let had_store = intake.owner.is_some();
        intake.reroute(routes);
        if !had_store {
            self.event(&intake, EventKind::Connected, self.url());
        }
        Ok(())
    }

    /// Waits until a client has subscribed to a filter that matches one of `topics`, or with `None` to any.
    pub async fn subscribed(&self, topics: Option<Vec<String>>) {
        let matches =
            |filter: &str, topic: &String| model::topic::matches(filter.as_bytes(), topic.as_bytes());
        let covers = |filter: &str| {
            topics.as_ref().is_none_or(|topics| topics.iter().any(|topic| matches(filter, topic)))
        };
        let mut filters = self.hooks.subscriptions.subscribe();
        filters.wait_for(|filters| filters.iter().any(|(_, filter)| covers(filter))).await.ok();
    }

    /// Cuts the connection of this client, if it has one. Returns the ids of all that were connected.
    pub async fn drop_client(&self, client_id: Option<String>) -> Result<Vec<String>> {
        let (done, connected) = oneshot::channel();
        self.drops.send((client_id, done)).ok();
        let connected = connected.await.map_err(|_| error!(Closed, "this Broker is closed"))?;
        self.flush().await?;
        Ok(connected)
    }

    fn owner(&self) -> Option<Arc<Owner>> {
        self.hooks.intake.lock().owner.clone()
    }

    pub async fn flush(&self) -> Result<()> {
        self.check()?;
        self.hooks.drain().await;
        durable(self.owner()).await
    }

    pub async fn close(&self) -> Result<()> {
        self.hooks.drain().await;
        let Some((stop, thread)) = self.running.lock().take() else { return Ok(()) };
        drop(stop);
        blocking(|_| thread.join().map_err(|_| error!(InternalError, "the broker panicked"))).await?;
        {
            let mut intake = self.hooks.intake.lock();
            with_queue(intake.owner.clone().as_ref(), |queue| intake.report_drops(true, queue));
            self.event(&intake, EventKind::Disconnected, "closed".into());
            intake.retire();
        }
        durable(self.owner())
            .await
            .or_else(|error| if error.kind == Kind::Closed { Ok(()) } else { Err(error) })
    }
}
