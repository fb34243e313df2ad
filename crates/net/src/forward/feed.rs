//! Follows the stash, and makes each message ready to send.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use columns::{StoredMessage, stored_messages};
use model::cancel::Cancel;
use model::clock;
use model::error::Result;
use process::log::{Level, log};
use store::{Follower, Selection, Store};

use super::ForwardOptions;
use super::window::{Item, State};
use crate::client::Client;
use crate::target::{self, Likeness, Target};

const TIME_PROPERTY: &str = "mqttstash-time";
/// Each forward that a message has passed adds one.
const FORWARD_PROPERTY: &str = "mqttstash-forward";
/// The position passes messages that are not selected at the latest after this long.
const IDLE: Duration = Duration::from_millis(250);

pub struct Feed {
    store: Arc<Store>,
    client: Arc<Client>,
    follower: Follower,
    handled: Option<i64>,
    name: String,
    remap: Vec<(String, String)>,
    tag: String,
    /// Whether each connection records from the target.
    is_target: BTreeMap<String, bool>,
}

impl Feed {
    pub fn new(
        store: Arc<Store>,
        client: Arc<Client>,
        options: &ForwardOptions,
        after: i64,
        cancel: &Cancel,
    ) -> Result<Self> {
        let ForwardOptions { stash, name, remap, selection } = options.clone();
        let identity = format!("{}/{name}", store.catalog(cancel)?.stash(&stash)?.id);
        let tag = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, identity.as_bytes()).simple().to_string();
        let follower =
            Follower::new(store.clone(), stash, &Selection { after: Some(after), ..selection }, None)?;
        let (tag, is_target) = (format!("{tag:.12}"), BTreeMap::new());
        Ok(Self { store, client, follower, handled: None, name, remap, tag, is_target })
    }

    /// The next messages, which may be none, and the `seq` up to which there are no others.
    pub fn next(&mut self, cancel: &Cancel) -> Result<(Vec<Item>, i64)> {
        let mut items = Vec::new();
        for batch in
            self.follower.next(self.handled, IDLE, cancel)?.iter().flat_map(|page| &page.table.batches)
        {
            for stored in stored_messages(batch)? {
                items.push(self.prepare(stored, cancel)?);
            }
        }
        self.handled = items.last().map(|item| item.seq).or(self.handled);
        Ok((items, self.follower.searched()))
    }

    fn prepare(&mut self, stored: StoredMessage, cancel: &Cancel) -> Result<Item> {
        let StoredMessage { seq, time, connection, mut message, .. } = stored;
        let pairs = &mut message.properties.get_or_insert_default().user_properties;
        let has_our_tag = pairs.iter().any(|(key, value)| key == FORWARD_PROPERTY && *value == self.tag);
        if !pairs.iter().any(|(key, _)| key == TIME_PROPERTY) {
            pairs.push((TIME_PROPERTY.into(), clock::iso(time)));
        }
        pairs.push((FORWARD_PROPERTY.into(), self.tag.clone()));
        let has_come_round =
            has_our_tag || (self.may_be_ours(&message.topic) && self.is_target(connection, cancel)?);
        target::remap(&mut message, &self.remap);
        message.qos = 1;
        let state = match target::check_sendable(&message) {
            _ if has_come_round => State::Skipped,
            Err(reason) => State::Refused(reason.into()),
            Ok(()) => State::Waiting,
        };
        Ok(Item { seq, message, state })
    }

    /// MQTT 3.1.1 carries no tag. But what we sent has a topic that `remap` makes, or one that it leaves alone.
    fn may_be_ours(&self, topic: &str) -> bool {
        target::remap_of(topic, &self.remap).is_none_or(|(from, _)| {
            self.remap.iter().any(|(_, to)| to.len() >= from.len() && topic.starts_with(to.as_str()))
        })
    }

    fn is_target(&mut self, connection: &str, cancel: &Cancel) -> Result<bool> {
        if let Some(known) = self.is_target.get(connection) {
            return Ok(*known);
        }
        let origins = Vec::from_iter(self.store.origins(cancel)?);
        let found = Target::of(&self.client).is_origin_of(connection, &origins) == Likeness::Same;
        if found {
            log(
                Level::Info,
                format!("forward {}: what {connection} records from the target is not sent back", self.name),
            );
        }
        Ok(*self.is_target.entry(connection.to_owned()).or_insert(found))
    }
}
