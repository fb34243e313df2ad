//! A client's options.

use std::time::Duration;

use model::error::{Result, bail, quoted};
use model::message::Message;
use model::topic;
use session::Protocol;

use super::tls::Tls;

#[derive(Clone)]
pub struct ClientOptions {
    pub url: String,
    pub name: Option<String>,
    pub client_id: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
    pub protocol: Option<Protocol>,
    pub qos: u8,
    pub persistent: Option<bool>,
    pub session_expiry: Duration,
    pub share: Option<String>,
    pub keep_alive: u16,
    pub timeout: Duration,
    pub will: Option<Message>,
    /// Whether a rise of the broker's own count of dropped messages becomes an event.
    pub watches_drops: bool,
}

impl ClientOptions {
    pub fn check(&self) -> Result<()> {
        for (name, text) in
            [("client_id", &self.client_id), ("username", &self.username), ("share", &self.share)]
        {
            if let Some(fault) = text.as_deref().and_then(topic::string_fault) {
                bail!(InvalidInput, "invalid {name}: {fault}");
            }
        }
        if let Some(group) =
            self.share.as_ref().filter(|group| group.is_empty() || group.contains(['/', '+', '#']))
        {
            bail!(
                InvalidInput,
                "invalid share group {}: it needs a name without '/', '+' or '#'",
                quoted(group)
            );
        }
        if self.will.as_ref().is_some_and(|will| will.payload.len() > u16::MAX.into()) {
            bail!(InvalidInput, "the will's payload is longer than 65,535 bytes");
        }
        self.will
            .as_ref()
            .map_or(Ok(()), Message::check_publishable)
            .map_err(|error| error.context("the will"))
    }
}
