//! Sending through a client: single messages, requests, and the stream of a replay or a forward.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use model::error::{Error, Result, bail, error, quoted};
use model::message::{Message, Record, Verdict};
use model::topic;
use session::{Outcome, Protocol, Receipt as _, Retry, Sink};
use tokio::sync::oneshot;
use tokio::time::timeout;
use uuid::Uuid;

use super::Client;
use super::fetch::RetainedFetch;
use super::request::PendingRequest;
use super::state::{ClientState, Shared, closed};
use super::waiter::{Attempt, ReplayProgress, Waiter};

/// A retained value that came later than this would be overwritten, so the wait is generous.
const RETAINED_SILENCE: Duration = Duration::from_millis(250);

fn submit(state: &mut ClientState, messages: impl Iterator<Item = (Message, Waiter)>) -> Result<()> {
    state.check_running()?;
    if state.is_closing {
        return Err(closed());
    }
    state.step(|session, sink| {
        for (message, waiter) in messages {
            if sink.intake.verdict(&message.topic) == Verdict::Accept {
                session.publish(message, waiter);
            } else {
                sink.published(message);
                waiter.settle(Outcome::Declined(error!(PublishError, "a rule of this Client denies it")));
            }
        }
    });
    Ok(())
}

fn offline(state: &ClientState) -> Option<Error> {
    state.trouble.as_ref().map(|trouble| error!(PublishError, "not connected: {trouble}"))
}

/// Ends a request's subscription, however the request ends.
struct OpenRequest<'a>(&'a Shared, u64);

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        self.0.change(|state| {
            state.requests.remove(self.1);
            state.update_filters();
        });
    }
}

impl Client {
    /// With `waits_for_reconnect`, a lost connection is no failure yet.
    pub async fn publish(&self, message: Message, waits_for_reconnect: bool, limit: Duration) -> Result<()> {
        message.check_publishable()?;
        let (topic, qos) = (message.topic.clone(), message.qos);
        let (has_left, (answer, mut answered)) = (Arc::new(AtomicBool::new(false)), oneshot::channel());
        let retry = if waits_for_reconnect { Retry::ExactlyOnce } else { Retry::Never };
        let submitted = self.shared.change(|state| {
            state.check_running()?;
            offline(state).filter(|_| !waits_for_reconnect).map_or(Ok(()), Err)?;
            submit(
                state,
                [(message, Waiter::Caller { answer, has_left: has_left.clone(), retry })].into_iter(),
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
                    Err(Error { maybe_delivered: has_left.load(Ordering::Relaxed), ..error })
                })
            }),
        };
        outcome.map_err(|error| error.context(format_args!("cannot publish to {}", quoted(&topic))))?;
        if qos > 0 {
            timeout(limit, self.own_rows_queued()).await.ok();
        }
        Ok(())
    }

    /// Publishes, and returns the reply. MQTT 3.1.1 has no response topic, so there `reply_to` is needed.
    pub async fn request(
        &self,
        message: Message,
        reply_to: Option<String>,
        limit: Duration,
    ) -> Result<Record> {
        message.check_publishable()?;
        reply_to
            .as_deref()
            .map(topic::check_publishable)
            .transpose()
            .map_err(|error| error.context("reply_to"))?;
        let topic = quoted(&message.topic);
        timeout(limit, self.exchange(message, reply_to)).await.unwrap_or_else(|_| {
            let trouble =
                offline(&self.shared.state.lock()).map_or(String::new(), |error| format!(" ({error})"));
            bail!(Timeout, "no reply to the request on {topic} within {limit:?}{trouble}")
        })
    }

    async fn exchange(&self, mut message: Message, reply_to: Option<String>) -> Result<Record> {
        self.unless_ended(|state| state.session.is_connected().then_some(Ok(()))).await?;
        let (is_v5, token) = (self.protocol() == Protocol::V5, Uuid::new_v4().simple().to_string());
        let reply_topic = match reply_to {
            Some(given) => given,
            None if is_v5 => format!("mqttstash/replies/{token}"),
            None => bail!(InvalidInput, "MQTT 3.1.1 has no response topic; pass reply_to"),
        };
        let correlation_data = is_v5.then(|| {
            let properties = message.properties.get_or_insert_default();
            properties.response_topic = Some(reply_topic.clone());
            properties.correlation_data.get_or_insert(token.into()).clone()
        });
        let open = self.shared.change(|state| {
            let number = state.requests.add(PendingRequest {
                reply_topic: reply_topic.clone(),
                correlation_data,
                answer: None,
            });
            state.update_filters();
            OpenRequest(&self.shared, number)
        });
        // Once caught up, a retained message on the reply topic has come and gone.
        self.unless_ended(|state| {
            let refusal =
                state.session.refusal(|filter| topic::matches(filter.as_bytes(), reply_topic.as_bytes()));
            refusal.map(Err).or(state.session.is_caught_up(Instant::now()).then_some(Ok(())))
        })
        .await?;
        let reply = self.shared.state.lock().requests.expect_reply(open.1);
        self.publish(message, true, self.shared.dialer.timeout).await?;
        tokio::select! {
            reply = reply => reply.map_err(|_| closed()),
            ended = self.unless_ended(|_| None) => ended,
        }
    }

    async fn unless_ended<T>(&self, done: impl Fn(&ClientState) -> Option<Result<T>>) -> Result<T> {
        self.shared.until(|state| state.ended.clone().map(Err).or_else(|| done(state))).await
    }

    /// Queues a replay's messages, each with its `seq`.
    pub fn publish_all(
        &self,
        progress: &Arc<ReplayProgress>,
        messages: impl Iterator<Item = (i64, Message)>,
    ) -> Result<()> {
        let with_waiter = |(seq, message)| {
            let waiter = Waiter::for_replay(progress, seq, &message);
            (message, waiter)
        };
        self.shared.change(|state| submit(state, messages.map(with_waiter)))
    }

    /// Queues a forward's messages, each with its `seq`.
    pub fn forward(&self, attempt: &Arc<Attempt>, messages: Vec<(i64, Message)>) -> Result<()> {
        let with_waiter = |(seq, message)| (message, Waiter::Forward { attempt: attempt.clone(), seq });
        self.shared.change(|state| submit(state, messages.into_iter().map(with_waiter)))
    }

    /// Settles what a replay has withdrawn, and has the broker confirm the rest.
    pub fn confirm_sent(&self) {
        self.shared.change(|state| {
            state.session.drop_withdrawn();
            state.session.ping(Instant::now());
        });
    }

    pub fn unanswered_publishes(&self) -> u64 {
        self.shared.state.lock().session.unanswered_publishes
    }

    /// Some brokers read a login's rights only when it connects. A client that records is left alone.
    pub fn renew_connection(&self) {
        self.shared.change(|state| {
            if state.rule_filters.is_empty() {
                state.session.close(Instant::now());
            }
        });
    }

    /// Those of `topics` for which the broker holds a retained message.
    pub async fn retained_among(&self, topics: &[String]) -> Result<HashSet<String>> {
        let (protocol, session_key) = (self.protocol(), self.session_key());
        let fetch =
            RetainedFetch { dialer: &self.shared.dialer, protocol, session_key, silence: RETAINED_SILENCE };
        let mut retained = HashSet::default();
        let note = |message: Message| {
            retained.insert(message.topic.to_string());
            Ok(())
        };
        fetch.run(topics, note).await.map(|()| retained)
    }
}
