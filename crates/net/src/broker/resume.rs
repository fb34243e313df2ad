//! Hands a persistent session from one connection to the next, with its messages in order.
//!
//! By itself rmqtt resends unacknowledged messages newest first, lets new messages overtake queued ones,
//! and loses those that are published during the handover. So we wrap its table of sessions. Only `forwards`,
//! `kick` and `set` differ from the original.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use rmqtt::context::ServerContext;
use rmqtt::inflight::{MomentStatus, OutInflightMessage};
use rmqtt::session::{OfflineInfo, Session};
use rmqtt::shared::{DefaultShared, Entry, LockEntry, RetainLoadCallback, Shared};
use rmqtt::types::{
    ClientId, ForwardedCount, ForwardedRecipients, From as Sender, Id, Message, MsgID, NodeId,
    OfflineSession, Publish, Reason, SessionStatus, SubRelations, SubRelationsMap, SubsSearchParams,
    SubsSearchResult, Subscribe, SubscribeReturn, Subscriptions, To, TopicFilter, Tx, Unsubscribe,
};
use tokio::sync::oneshot;

/// How long a new connection waits for the old one to stop, as in rmqtt.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// How many subscribers got a message, and on failure the copies that were not delivered.
type Forwarded<Done, Count = Done> = Result<Done, (Count, Vec<(To, Sender, Publish, Reason)>)>;

pub async fn install(context: &ServerContext) {
    let sessions = Sessions { table: DefaultShared::new(Some(context.clone())), held: Arc::default() };
    *context.extends.shared_mut().await = Box::new(sessions);
}

#[derive(Clone)]
struct Sessions {
    table: DefaultShared,
    /// Messages for the clients whose session is being handed over.
    held: Arc<Mutex<HashMap<ClientId, HeldMessages>>>,
}

type HeldMessages = Vec<(Sender, Publish)>;

/// One client's place in the table, locked by a connection that is being set up.
struct SessionEntry {
    entry: Box<dyn Entry>,
    sessions: Sessions,
    /// The session that `kick` stopped and `set` continues.
    previous: Option<Session>,
}

impl SessionEntry {
    /// Takes the session out of the table, and waits until its old connection has queued what it was sent.
    async fn stop_previous(&mut self, is_admin: bool) -> Option<&Session> {
        let id = self.id();
        let (previous, old_tx) =
            LockEntry::new(id.clone(), self.sessions.table.clone(), None)._remove(false).await?;
        self.sessions.held.lock().insert(id.client_id.clone(), Vec::new());
        let previous = self.previous.insert(previous);
        let (done, stopped) = oneshot::channel();
        if old_tx.unbounded_send(Message::Kick(done, id, false, is_admin)).is_ok() {
            tokio::time::timeout(STOP_TIMEOUT, stopped).await.ok();
        }
        Some(previous)
    }
}

impl Drop for SessionEntry {
    fn drop(&mut self) {
        // The handshake failed between `kick` and `set`.
        if let Some(previous) = &self.previous {
            self.sessions.held.lock().remove(&previous.id.client_id);
        }
    }
}

async fn without_messages(session: &Session, subscriptions: Subscriptions) -> rmqtt::Result<OfflineInfo> {
    Ok(OfflineInfo {
        id: session.id.clone(),
        subscriptions,
        offline_messages: Default::default(),
        inflight_messages: Vec::new(),
        created_at: session.created_at().await?,
    })
}

/// Passes the subscriptions, the PUBRELs, the unacknowledged messages and the queued ones, each oldest first.
async fn hand_over(previous: &Session, next: &Session, tx: &Tx) -> rmqtt::Result<()> {
    let subscriptions = without_messages(previous, previous.subscriptions_drain().await?).await?;
    tx.unbounded_send(Message::SessionStateTransfer(subscriptions, false))?;
    let in_flight = previous.out_inflight().write().await.to_inflight_messages();
    let (released, unacknowledged): (Vec<_>, Vec<_>) =
        in_flight.into_iter().partition(|message| message.status == MomentStatus::UnComplete);
    for message in released {
        // Noted at once, because a session that goes offline again ignores the request to resend.
        next.out_inflight().write().await.push_back(message.clone());
        tx.unbounded_send(Message::SendRerelease(message))?;
    }
    for OutInflightMessage { from, mut publish, .. } in unacknowledged {
        publish.dup = true;
        tx.unbounded_send(Message::Forward(from, publish))?;
    }
    while let Some((from, publish)) = previous.deliver_queue().pop() {
        tx.unbounded_send(Message::Forward(from, publish))?;
    }
    Ok(())
}

#[async_trait]
impl Entry for SessionEntry {
    async fn kick(
        &mut self,
        clean_start: bool,
        clear: bool,
        is_admin: bool,
    ) -> rmqtt::Result<OfflineSession> {
        if clean_start || clear {
            return self.entry.kick(clean_start, clear, is_admin).await;
        }
        let Some(previous) = self.stop_previous(is_admin).await else { return Ok(OfflineSession::NotExist) };
        // rmqtt is left with nothing to hand over.
        Ok(OfflineSession::Exist(Some(without_messages(previous, Subscriptions::default()).await?)))
    }

    async fn set(&mut self, session: Session, tx: Tx) -> rmqtt::Result<()> {
        if let Some(previous) = &self.previous {
            hand_over(previous, &session, &tx).await?;
            self.previous = None;
            // Nothing yields from here on, so no message comes between the held ones and the new entry.
            let held = self.sessions.held.lock().remove(&session.id.client_id);
            for (from, publish) in held.into_iter().flatten() {
                tx.unbounded_send(Message::Forward(from, publish))?;
            }
        }
        self.entry.set(session, tx).await
    }

    async fn try_lock(&self) -> rmqtt::Result<Box<dyn Entry>> {
        let entry = self.entry.try_lock().await?;
        Ok(Box::new(Self { entry, sessions: self.sessions.clone(), previous: None }))
    }

    fn id(&self) -> Id {
        self.entry.id()
    }

    fn id_same(&self) -> Option<bool> {
        self.entry.id_same()
    }

    async fn remove(&mut self) -> rmqtt::Result<Option<(Session, Tx)>> {
        self.entry.remove().await
    }

    async fn remove_with(&mut self, id: &Id) -> rmqtt::Result<Option<(Session, Tx)>> {
        self.entry.remove_with(id).await
    }

    async fn online(&self) -> bool {
        self.entry.online().await
    }

    async fn is_connected(&self) -> bool {
        self.entry.is_connected().await
    }

    fn session(&self) -> Option<Session> {
        self.entry.session()
    }

    fn exist(&self) -> bool {
        self.entry.exist()
    }

    fn tx(&self) -> Option<Tx> {
        self.entry.tx()
    }

    async fn subscribe(&self, subscribe: &Subscribe) -> rmqtt::Result<SubscribeReturn> {
        self.entry.subscribe(subscribe).await
    }

    async fn unsubscribe(&self, unsubscribe: &Unsubscribe) -> rmqtt::Result<bool> {
        self.entry.unsubscribe(unsubscribe).await
    }

    async fn publish(&self, from: Sender, publish: Publish) -> Result<(), (Sender, Publish, Reason)> {
        self.entry.publish(from, publish).await
    }

    async fn subscriptions(&self) -> Option<Vec<SubsSearchResult>> {
        self.entry.subscriptions().await
    }
}

#[async_trait]
impl Shared for Sessions {
    async fn forwards(&self, id: Option<MsgID>, from: Sender, publish: Publish) -> Forwarded<ForwardedCount> {
        self.table.forwards(id, from, publish).await.map_err(|(count, mut undelivered)| {
            let mut held = self.held.lock();
            undelivered.retain(|(to, from, publish, _)| {
                held.get_mut(&to.client_id).map(|held| held.push((from.clone(), publish.clone()))).is_none()
            });
            (count, undelivered)
        })
    }

    fn entry(&self, id: Id) -> Box<dyn Entry> {
        Box::new(SessionEntry { entry: self.table.entry(id), sessions: self.clone(), previous: None })
    }

    fn exist(&self, client_id: &str) -> bool {
        self.table.exist(client_id)
    }

    async fn forwards_and_get_shareds(
        &self,
        from: Sender,
        publish: Publish,
    ) -> Forwarded<(SubRelationsMap, ForwardedRecipients), ForwardedRecipients> {
        self.table.forwards_and_get_shareds(from, publish).await
    }

    async fn forwards_to(
        &self,
        from: Sender,
        publish: &Publish,
        relations: SubRelations,
        id: Option<MsgID>,
    ) -> Forwarded<ForwardedRecipients> {
        self.table.forwards_to(from, publish, relations, id).await
    }

    fn iter(&self) -> Box<dyn Iterator<Item = Box<dyn Entry>> + Sync + Send + '_> {
        self.table.iter()
    }

    fn random_session(&self) -> Option<Session> {
        self.table.random_session()
    }

    async fn session_status(&self, client_id: &str) -> Option<SessionStatus> {
        self.table.session_status(client_id).await
    }

    async fn client_states_count(&self) -> usize {
        self.table.client_states_count().await
    }

    fn sessions_count(&self) -> usize {
        self.table.sessions_count()
    }

    async fn query_subscriptions(&self, query: &SubsSearchParams) -> Vec<SubsSearchResult> {
        self.table.query_subscriptions(query).await
    }

    async fn subscriptions_count(&self) -> usize {
        self.table.subscriptions_count().await
    }

    async fn retain_load_with(
        &self,
        filter: &TopicFilter,
        callback: Arc<dyn RetainLoadCallback>,
    ) -> rmqtt::Result<Vec<(NodeId, MsgID)>> {
        self.table.retain_load_with(filter, callback).await
    }
}
