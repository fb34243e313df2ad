//! What the broker asks us: who may connect, and what becomes of each message.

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

use super::Options;
use super::rate::Buckets;
use crate::clock;
use crate::intake::{Intake, with_queue};
use crate::message::{Message, Properties, Publisher, Record, Verdict};
use crate::rules::Origin;
use crate::topic;

pub const DEEPEST: usize = 256;

pub struct Gate {
    pub intake: Mutex<Intake>,
    /// Client ids and their filters.
    pub subscriptions: watch::Sender<BTreeSet<(ByteString, String)>>,
    options: Options,
    buckets: Mutex<Buckets>,
    last_publisher: Mutex<Option<(Id, Arc<Publisher>)>>,
    seen: AtomicU64,
    drains: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

/// rmqtt refuses a `$` at the start of any level but the first, as in Homie's `device/$state`.
/// Inside it we mark such levels with a NUL, which no real topic has.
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

/// Takes as long whichever byte differs.
fn same_secret(known: &[u8], given: &[u8]) -> bool {
    known.len() == given.len()
        && known.iter().zip(given).fold(0, |difference, (a, b)| difference | (a ^ b)) == 0
}

impl Gate {
    pub async fn install(context: &ServerContext, options: Options, intake: Intake) -> Arc<Self> {
        let (drains, requests) = mpsc::unbounded_channel();
        let gate = Arc::new(Self {
            intake: Mutex::new(intake),
            subscriptions: watch::Sender::default(),
            options,
            buckets: Mutex::default(),
            last_publisher: Mutex::default(),
            seen: AtomicU64::new(0),
            drains,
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
            register.add(kind, Box::new(Hook(Arc::downgrade(&gate)))).await;
        }
        register.start().await;
        tokio::spawn(gate.clone().answer_drains(requests));
        gate
    }

    /// Waits until the broker has taken in what its sockets held, or under a flood for a second.
    pub async fn drain(&self) {
        let (done, drained) = oneshot::channel();
        self.drains.send(done).ok();
        tokio::time::timeout(Duration::from_secs(1), drained).await.ok();
    }

    async fn answer_drains(self: Arc<Self>, mut requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
        while let Some(done) = requests.recv().await {
            let mut before = None;
            // A timer fires only after the runtime has looked at its sockets.
            while !done.is_closed() && before.replace(self.seen.load(Ordering::Relaxed)) != before {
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
    fn breach(&self, id: &Id, message: &Message) -> Option<(PublishAckReason, &'static str)> {
        let too_fast = |rate| !self.buckets.lock().admit(&id.client_id, rate, Instant::now());
        if message.qos > self.options.max_qos {
            Some((PublishAckReason::ImplementationSpecificError, "the QoS is above max_qos"))
        } else if message.retain && !self.options.retain {
            Some((PublishAckReason::ImplementationSpecificError, "retained messages are turned off"))
        } else if topic::check_name(&message.topic).is_err()
            || message.topic.split('/').nth(DEEPEST).is_some()
        {
            Some((PublishAckReason::TopicNameInvalid, "the topic is invalid or has over 256 levels"))
        } else {
            self.options
                .max_publish_rate
                .is_some_and(too_fast)
                .then_some((PublishAckReason::QuotaExceeded, "over max_publish_rate"))
        }
    }

    fn refuse(&self, cause: &str) {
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

    /// Returns once the message may be acknowledged.
    async fn admit(&self, id: &Id, publish: &Publish) -> PublishResult {
        self.seen.fetch_add(1, Ordering::Relaxed);
        let message = message(publish);
        if let Some((code, cause)) = self.breach(id, &message) {
            self.refuse(cause);
            return PublishResult::reason_code(code, Some(cause.into()), false);
        }
        let awaited = message.qos > 0;
        let record =
            Record { message, time: clock::now(), publisher: Some(self.publisher(id)), ..Record::default() };
        let ip = id.remote_addr.map(|address| address.ip().to_canonical());
        let origin = Origin { client_id: Some(&id.client_id), username: id.username.as_deref(), ip };
        let (verdict, wait) = {
            let mut intake = self.intake.lock();
            let owner = intake.owner.clone();
            with_queue(owner.clone().as_ref(), |mut queue| {
                let (verdict, stashed) = intake.take(record, origin, queue.as_deref_mut());
                let queue = queue.filter(|queue| stashed && (awaited || queue.is_full()));
                (verdict, owner.zip(queue.map(|queue| queue.hurry())))
            })
        };
        if let Some((owner, ticket)) = wait
            && owner.durable(ticket).await.is_err()
        {
            // Hanging up, because no acknowledgement may follow a failed write.
            return PublishResult::reason_code(PublishAckReason::UnspecifiedError, None, true);
        }
        match verdict {
            Verdict::Accept => PublishResult::success(),
            Verdict::Deny => PublishResult::reason_code(PublishAckReason::NotAuthorized, None, false),
        }
    }

    async fn answer(&self, parameter: &Parameter<'_>) -> Option<HookResult> {
        match parameter {
            Parameter::MessagePublishCheckAcl(session, publish) => {
                return Some(HookResult::PublishAclResult(PublishAclResult(
                    self.admit(&session.id, publish).await,
                )));
            }
            // Wills bypass the check above, and cannot be refused here, only addressed to nobody.
            Parameter::MessagePublish(_, from, will) if matches!(from.typ(), FromType::LastWill) => {
                let mut passed = with_topic(will, escaped(&will.topic).unwrap_or_else(|| will.topic.clone()));
                if !self.admit(&from.id, will).await.is_success() {
                    (passed.retain, passed.target_clientid) = (false, Some("\0".into()));
                    passed.topic = "$\0".into();
                }
                return Some(HookResult::Publish(passed));
            }
            Parameter::MessagePublish(_, _, publish) => {
                return Some(HookResult::Publish(with_topic(publish, escaped(&publish.topic)?)));
            }
            Parameter::MessageDelivered(_, _, publish) if publish.topic.contains('\0') => {
                return Some(HookResult::Publish(with_topic(publish, unescaped(&publish.topic))));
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
                    self.refuse("the packet is over max_packet_size")
                }
                text if text.contains("malformed") => {
                    self.refuse("the packet is malformed, or its message expiry is 0")
                }
                _ => {}
            },
            // Our own refusals are counted already.
            Parameter::MessageDropped(.., Reason::PublishResult(_)) => {}
            Parameter::MessageDropped(.., publish, reason) if publish.target_clientid.is_none() => {
                self.intake.lock().count_drop(&format!("not delivered to a subscriber ({reason})"));
            }
            _ => {}
        }
        None
    }
}

/// Weak, because rmqtt's context refers to itself and is never freed.
struct Hook(std::sync::Weak<Gate>);

#[async_trait]
impl Handler for Hook {
    async fn hook(&self, parameter: &Parameter, _: Option<HookResult>) -> ReturnType {
        match self.0.upgrade() {
            Some(gate) => (true, gate.answer(parameter).await),
            None => (true, None),
        }
    }
}
