//! Our hooks in rmqtt. They decide who may connect, and pass each message through the rules.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytestring::ByteString;
use parking_lot::Mutex;
use rmqtt::codec::v5::PublishAckReason;
use rmqtt::context::ServerContext;
use rmqtt::hook::{Handler, HookResult, Parameter, ReturnType, Type};
use rmqtt::types::{AuthResult, ConnectInfo, FromType, Id, Publish, PublishAclResult, PublishResult, Reason};
use tokio::sync::{mpsc, oneshot, watch};

use super::rate::Buckets;
use super::{BrokerOptions, in_flight};
use crate::intake::{Intake, with_queue};
use model::clock;
use model::message::{MAX_PAYLOAD, Message, Properties, Publisher, Record, Verdict};
use model::rules::Origin;
use model::topic;

pub const MAX_TOPIC_LEVELS: usize = 256;

pub struct Hooks {
    pub intake: Mutex<Intake>,
    /// Client ids and their filters.
    pub subscriptions: watch::Sender<BTreeSet<(ByteString, String)>>,
    options: BrokerOptions,
    buckets: Mutex<Buckets>,
    last_publisher: Mutex<Option<(Id, Arc<Publisher>)>>,
    publishes_seen: AtomicU64,
    drain_requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

/// rmqtt refuses a `$` at the start of any level but the first, as in Homie's `device/$state`.
/// While a topic is inside rmqtt, we mark such levels with a NUL, which no real topic has.
fn escaped(topic: &str) -> Option<ByteString> {
    topic.contains("/$").then(|| topic.replace("/$", "/\0$").into())
}

fn unescaped(topic: &ByteString) -> ByteString {
    if topic.contains('\0') { topic.replace("/\0$", "/$").into() } else { topic.clone() }
}

fn with_topic(publish: &Publish, topic: ByteString) -> Publish {
    let mut publish = publish.clone();
    publish.topic = topic;
    publish
}

fn message(publish: &Publish) -> Message {
    let properties = publish.properties.as_ref().and_then(|all| {
        let properties = Properties {
            content_type: all.content_type.as_deref().map(Into::into),
            response_topic: all.response_topic.as_deref().map(Into::into),
            correlation_data: all.correlation_data.clone(),
            message_expiry: all.message_expiry_interval.map(Into::into),
            payload_is_utf8: all.is_utf8_payload.then_some(true),
            user_properties: all
                .user_properties
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
        };
        properties.boxed()
    });
    let (topic, payload) = (unescaped(&publish.topic), publish.payload.clone());
    Message { topic, payload, qos: publish.qos.value(), retain: publish.retain, dup: publish.dup, properties }
}

/// Compares in constant time, so that timing does not reveal which byte differs.
fn same_secret(known: &[u8], given: &[u8]) -> bool {
    known.len() == given.len()
        && known.iter().zip(given).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

impl Hooks {
    pub async fn install(context: &ServerContext, options: BrokerOptions, intake: Intake) -> Arc<Self> {
        let (drain_requests, requests) = mpsc::unbounded_channel();
        let hooks = Arc::new(Self {
            intake: Mutex::new(intake),
            subscriptions: watch::Sender::default(),
            options,
            buckets: Mutex::default(),
            last_publisher: Mutex::default(),
            publishes_seen: AtomicU64::new(0),
            drain_requests,
        });
        let register = context.extends.hook_mgr().register();
        for kind in [
            Type::ClientAuthenticate,
            Type::ClientDisconnected,
            Type::ClientSubscribe,
            Type::ClientUnsubscribe,
            Type::SessionSubscribed,
            Type::SessionUnsubscribed,
            Type::SessionTerminated,
            Type::MessagePublish,
            Type::MessagePublishCheckAcl,
            Type::MessageDelivered,
            Type::MessageDropped,
        ] {
            register.add(kind, Box::new(WeakHooks(Arc::downgrade(&hooks)))).await;
        }
        register.start().await;
        tokio::spawn(hooks.clone().answer_drains(requests));
        hooks
    }

    /// Waits until the broker has read all messages that wait in its sockets, but for at most a second.
    pub async fn drain(&self) {
        let (done, drained) = oneshot::channel();
        self.drain_requests.send(done).ok();
        tokio::time::timeout(Duration::from_secs(1), drained).await.ok();
    }

    async fn answer_drains(self: Arc<Self>, mut requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
        while let Some(done) = requests.recv().await {
            let mut before = None;
            // The runtime polls its sockets before it fires a timer, so a quiet sleep means they are empty.
            while !done.is_closed() && before.replace(self.publishes_seen.load(Ordering::Relaxed)) != before {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            done.send(()).ok();
        }
    }

    pub async fn report_drops(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut intake = self.intake.lock();
            with_queue(intake.owner.clone().as_ref(), |queue| intake.report_drops(false, queue));
            self.options
                .max_publish_rate
                .inspect(|rate| self.buckets.lock().forget_full(*rate, Instant::now()));
        }
    }

    fn authenticate(&self, connect: &ConnectInfo) -> AuthResult {
        let Some(users) = &self.options.users else { return AuthResult::Allow(false, None) };
        match connect.username().and_then(|name| users.get(&**name)).zip(connect.password()) {
            Some((known, given)) if same_secret(known.as_bytes(), given) => AuthResult::Allow(false, None),
            _ => AuthResult::BadUsernameOrPassword,
        }
    }

    /// rmqtt announces its limits, but leaves enforcing most of them to us.
    fn broken_limit(&self, id: &Id, message: &Message) -> Option<(PublishAckReason, &'static str)> {
        let too_fast = |rate| !self.buckets.lock().admit(&id.client_id, rate, Instant::now());
        if message.qos > self.options.max_qos {
            Some((PublishAckReason::ImplementationSpecificError, "the QoS is above max_qos"))
        } else if message.retain && !self.options.retain {
            Some((PublishAckReason::ImplementationSpecificError, "retained messages are turned off"))
        } else if message.payload.len() > MAX_PAYLOAD {
            Some((PublishAckReason::ImplementationSpecificError, "the payload is over 64 MiB"))
        } else if topic::check_name(&message.topic).is_err()
            || message.topic.split('/').nth(MAX_TOPIC_LEVELS).is_some()
        {
            Some((PublishAckReason::TopicNameInvalid, "the topic is invalid or has over 256 levels"))
        } else {
            self.options
                .max_publish_rate
                .is_some_and(too_fast)
                .then_some((PublishAckReason::QuotaExceeded, "over max_publish_rate"))
        }
    }

    fn count_refusal(&self, cause: &str) {
        let mut intake = self.intake.lock();
        intake.counts.received += 1;
        intake.count_drop(cause);
    }

    fn publisher(&self, id: &Id) -> Arc<Publisher> {
        let mut last = self.last_publisher.lock();
        last.take_if(|(known, _)| !std::ptr::eq(&**known, &**id));
        let describe = || Publisher {
            client_id: Some(id.client_id.clone()),
            username: id.username.clone(),
            ip: id.remote_addr.map(|address| address.ip().to_canonical().to_string().into()),
            port: id.remote_addr.map(|address| address.port()),
        };
        last.get_or_insert_with(|| (id.clone(), Arc::new(describe()))).1.clone()
    }

    /// Applies the limits and the rules. Returns when the message may be acknowledged.
    async fn admit(&self, id: &Id, publish: &Publish) -> PublishResult {
        self.publishes_seen.fetch_add(1, Ordering::Relaxed);
        let message = message(publish);
        if let Some((code, cause)) = self.broken_limit(id, &message) {
            self.count_refusal(cause);
            return PublishResult::reason_code(code, Some(cause.into()), false);
        }
        let needs_ack = message.qos > 0;
        let record =
            Record { message, time: clock::now(), publisher: Some(self.publisher(id)), ..Record::default() };
        let ip = id.remote_addr.map(|address| address.ip().to_canonical());
        let origin = Origin { client_id: Some(&id.client_id), username: id.username.as_deref(), ip };
        let (verdict, wait) = {
            let mut intake = self.intake.lock();
            let owner = intake.owner.clone();
            with_queue(owner.clone().as_ref(), |mut queue| {
                let (verdict, stashed) = intake.take(record, origin, queue.as_deref_mut());
                let queue = queue.filter(|queue| stashed && (needs_ack || queue.is_full()));
                (verdict, owner.zip(queue.map(|queue| queue.hurry())))
            })
        };
        if let Some((owner, commit)) = wait
            && owner.durable(commit).await.is_err()
        {
            // Disconnects the client, because a message that was not stored must not be acknowledged.
            return PublishResult::reason_code(PublishAckReason::UnspecifiedError, None, true);
        }
        match verdict {
            Verdict::Accept => PublishResult::success(),
            Verdict::Deny => PublishResult::reason_code(PublishAckReason::NotAuthorized, None, false),
        }
    }

    async fn handle(&self, parameter: &Parameter<'_>) -> Option<HookResult> {
        match parameter {
            Parameter::MessagePublishCheckAcl(session, publish) => {
                return Some(HookResult::PublishAclResult(PublishAclResult(
                    self.admit(&session.id, publish).await,
                )));
            }
            // Wills bypass the check above. This hook cannot refuse one, so it sends a denied will to nobody.
            Parameter::MessagePublish(_, from, will) if matches!(from.typ(), FromType::LastWill) => {
                let mut forwarded =
                    with_topic(will, escaped(&will.topic).unwrap_or_else(|| will.topic.clone()));
                if !self.admit(&from.id, will).await.is_success() {
                    (forwarded.retain, forwarded.target_clientid) = (false, Some("\0".into()));
                    forwarded.topic = "$\0".into();
                }
                return Some(HookResult::Publish(forwarded));
            }
            Parameter::MessagePublish(_, _, publish) => {
                return Some(HookResult::Publish(with_topic(publish, escaped(&publish.topic)?)));
            }
            Parameter::MessageDelivered(session, from, publish) => {
                in_flight::note_before_write(session, from, publish).await;
                if publish.topic.contains('\0') {
                    return Some(HookResult::Publish(with_topic(publish, unescaped(&publish.topic))));
                }
            }
            Parameter::ClientAuthenticate(connect) => {
                return Some(HookResult::AuthResult(self.authenticate(connect)));
            }
            Parameter::ClientSubscribe(_, asked) => {
                return Some(HookResult::TopicFilter(Some(escaped(&asked.topic_filter)?)));
            }
            Parameter::ClientUnsubscribe(_, asked) => {
                return Some(HookResult::TopicFilter(Some(escaped(&asked.topic_filter)?)));
            }
            Parameter::SessionSubscribed(session, done) => self.subscriptions.send_modify(|all| {
                all.insert((session.id.client_id.clone(), unescaped(&done.topic_filter).to_string()));
            }),
            Parameter::SessionUnsubscribed(session, done) => self.subscriptions.send_modify(|all| {
                all.remove(&(session.id.client_id.clone(), unescaped(&done.topic_filter).to_string()));
            }),
            Parameter::SessionTerminated(session, _) => {
                self.subscriptions
                    .send_modify(|all| all.retain(|(client_id, _)| *client_id != session.id.client_id));
            }
            Parameter::ClientDisconnected(_, reason) => match reason.to_string().to_lowercase() {
                text if text.contains("max size exceeded") => {
                    self.count_refusal("the packet is over max_packet_size")
                }
                text if text.contains("malformed") => {
                    self.count_refusal("the packet is malformed, or its message expiry is 0")
                }
                _ => {}
            },
            // Our own refusals are counted already.
            Parameter::MessageDropped(.., Reason::PublishResult(_)) => {}
            Parameter::MessageDropped(.., publish, reason) if publish.target_clientid.is_none() => {
                let mut intake = self.intake.lock();
                intake.counts.undelivered += 1;
                intake.count_drop(&format!("not delivered to a subscriber ({reason})"));
            }
            _ => {}
        }
        None
    }
}

/// Weak, so that nothing in rmqtt can keep the store open.
struct WeakHooks(std::sync::Weak<Hooks>);

#[async_trait]
impl Handler for WeakHooks {
    async fn hook(&self, parameter: &Parameter, _: Option<HookResult>) -> ReturnType {
        match self.0.upgrade() {
            Some(hooks) => (true, hooks.handle(parameter).await),
            None => (true, None),
        }
    }
}
