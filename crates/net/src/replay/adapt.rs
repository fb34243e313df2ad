//! Fits each recorded message to the replay's options and its target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashSet;
use session::ConnAck;

use super::ReplayOptions;
use super::controls::Control;
use crate::client::Client;
use crate::target::{self, Likeness, Target};
use model::error::Result;
use model::forwarded;
use model::message::Message;
use process::log::{Level, log};
use process::runtime::runtime;

/// What was changed in a message beyond what the options ask for, or why it is left out.
pub type Adaptation = Result<Vec<&'static str>, &'static str>;

/// Tells which of the recorded connections led to the replay's target. In doubt they did, which sends less.
pub struct Origins {
    target: Option<Target>,
    urls: Vec<(String, String)>,
    allow_commands: bool,
    known: BTreeMap<String, Likeness>,
}

impl Origins {
    pub fn new(target: Option<Target>, options: &ReplayOptions) -> Self {
        let (urls, allow_commands) = (options.origins.clone(), options.allow_commands);
        Self { target, urls, allow_commands, known: BTreeMap::new() }
    }

    fn likeness(&mut self, connection: &str) -> Likeness {
        let Some(target) = &self.target else { return Likeness::Other };
        if let Some(known) = self.known.get(connection) {
            return *known;
        }
        let found = target.is_origin_of(connection, &self.urls);
        *self.known.entry(connection.to_owned()).or_insert(found)
    }

    pub fn withholds_controls(&mut self, connection: &str) -> bool {
        !self.allow_commands && self.likeness(connection) != Likeness::Other
    }
}

pub struct Adapter {
    options: ReplayOptions,
    target: Option<(ConnAck, Arc<Client>)>,
    /// The topics on which the target held a retained value at the start. `None` if that could not be read.
    occupied: Option<HashSet<String>>,
    origins: Origins,
}

impl Adapter {
    pub fn new(options: ReplayOptions, client: Option<Arc<Client>>) -> Self {
        let origins = Origins::new(client.as_deref().map(Target::of), &options);
        let target = client.map(|client| (client.connack(), client));
        Self { options, target, occupied: Some(HashSet::default()), origins }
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
        match (self.origins.likeness(connection) >= Likeness::Possibly, &self.occupied) {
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

    pub fn adapt(&mut self, message: &mut Message, connection: &str) -> Adaptation {
        target::remap(message, &self.options.remap);
        // With these, a recorder would date it back, or take it for a resend.
        forwarded::remove(message, &[forwarded::TIME, forwarded::ID, forwarded::FORWARD, forwarded::ARRIVAL]);
        message.qos = self.options.qos.unwrap_or(message.qos);
        message.retain &= self.options.retain != Some(false);
        let Some((limits, ..)) = self.target else { return Ok(Vec::new()) };
        if let Some(control) = Control::of(&message.topic)
            && self.origins.withholds_controls(connection)
        {
            return Err(control.why_left_out());
        }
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
