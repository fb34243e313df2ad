//! Cuts a client's connection as a failing network would, so that its will fires and its session stays.

use std::time::Duration;

use rmqtt::context::ServerContext;
use rmqtt::types::{Message, Reason};
use tokio::sync::{mpsc, oneshot};

/// The client to drop, if any, and who waits for the ids of the connected ones.
type Request = (Option<String>, oneshot::Sender<Vec<String>>);
pub type Requests = mpsc::UnboundedSender<Request>;

pub async fn serve(context: ServerContext, mut requests: mpsc::UnboundedReceiver<Request>) {
    while let Some((wanted, done)) = requests.recv().await {
        let entries: Vec<_> = context.extends.shared().await.iter().collect();
        let mut connected = Vec::new();
        for entry in entries {
            let (Some(session), Some(tx), true) = (entry.session(), entry.tx(), entry.is_connected().await)
            else {
                continue;
            };
            connected.push(session.id.client_id.to_string());
            if wanted.as_ref() == connected.last()
                && tx.unbounded_send(Message::Closed(Reason::ConnectRemoteClose)).is_ok()
            {
                // rmqtt has no event for the end of one connection.
                while !done.is_closed() && session.connected().await.unwrap_or(false) {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
        }
        done.send(connected).ok();
    }
}
