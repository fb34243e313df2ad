//! Fits each recorded message to the replay's options and its target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use session::ConnAck;

use super::ReplayOptions;
use crate::client::Client;
use crate::target;
use model::error::Result;
use model::message::Message;
use process::log::{Level, log};
use process::runtime::runtime;

/// What was changed in a message beyond what the options ask for, or why it is left out.
pub type Adaptation = Result<Vec<&'static str>, &'static str>;

pub struct Adapter {
    options: ReplayOptions,
    target: Option<(ConnAck, Arc<Client>)>,
    /// The topics on which the target held a retained value at the start. `None` if that could not be read.
    occupied: Option<HashSet<String>>,
    /// Whether each connection that was recorded from is the target.
    is_target: BTreeMap<String, bool>,
}

impl Adapter {
    pub fn new(options: ReplayOptions, client: Option<Arc<Client>>) -> Self {
        let target = client.map(|client| (client.connack(), client));
        Self { options, target, occupied: Some(HashSet::default()), is_target: BTreeMap::new() }
    }

    /// Whether the target's own retained values must be spared.
    pub fn spares_retained(&self) -> bool {
        self.target.is_some() && self.options.retain.is_none()
    }

    /// Asks the target on which of these topics it holds a retained value.
    pub fn find_occupied(&mut self, topics: BTreeSet<String>) -> Result<()> {
        let Some((_, client)) = self.target.as_ref().filter(|_| !topics.is_empty()) else { return Ok(()) };
        let found = runtime()?.block_on(client.retained_among(&Vec::from_iter(topics)));
        let warn = |cause: &_| {
            log(Level::Warning, format!("the replay cannot read the target's retained values: {cause}"))
        };
        self.occupied = found.inspect_err(warn).ok();
        Ok(())
    }

    fn reason_to_clear_retain(&mut self, topic: &str, connection: &str) -> Option<&'static str> {
        match (self.is_origin(connection), &self.occupied) {
            (true, _) => Some("retain cleared: recorded from this broker"),
            (_, None) => Some("retain cleared: the broker's retained values could not be read"),
            (_, Some(occupied)) => {
                occupied.contains(topic).then_some("retain cleared: the broker holds a retained value")
            }
        }
    }

    pub fn is_for_a_broker(&self) -> bool {
        self.target.is_some()
    }

    fn is_origin(&mut self, connection: &str) -> bool {
        let Some((_, client)) = &self.target else { return false };
        if let Some(known) = self.is_target.get(connection) {
            return *known;
        }
        let found = target::is_origin(connection, &self.options.origins, client);
        *self.is_target.entry(connection.to_owned()).or_insert(found)
    }

    pub fn adapt(&mut self, message: &mut Message, connection: &str) -> Adaptation {
        target::remap(message, &self.options.remap);
        message.qos = self.options.qos.unwrap_or(message.qos);
        message.retain &= self.options.retain != Some(false);
        let Some((limits, ..)) = self.target else { return Ok(Vec::new()) };
        let mut changes = target::fit(message, &limits);
        if message.retain
            && self.options.retain.is_none()
            && let Some(reason) = self.reason_to_clear_retain(&message.topic, connection)
        {
            message.retain = false;
            changes.push(reason);
        }
        target::check_sendable(message).map(|()| changes)
    }
}
