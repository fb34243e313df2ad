//! Follows the stash, and makes each message ready to send.

use std::sync::Arc;
use std::time::Duration;

use columns::{StoredMessage, stored_messages};
use model::cancel::Cancel;
use model::clock;
use model::error::Result;
use model::forwarded;
use query::Selection;
use store::{Follower, ForwardMark, Store};

use super::ForwardOptions;
use super::origins::Origins;
use super::window::{Item, State};
use crate::client::Client;
use crate::target::{self, Target};

/// The position passes messages that are not selected at the latest after this long.
const IDLE: Duration = Duration::from_millis(250);

pub struct Feed {
    follower: Follower,
    handled: Option<i64>,
    remap: Vec<(String, String)>,
    max_payload: Option<usize>,
    tag: String,
    stash_id: String,
    origins: Origins,
}

/// An age that counted from each start would pass over what was recorded during a long stop.
fn pinned(since: &str, mark: ForwardMark) -> Result<String> {
    let Some(first_start) = mark.first_start.filter(|_| clock::is_age(since)) else {
        return Ok(since.into());
    };
    let age = clock::duration(since)?.as_micros() as i64;
    Ok(clock::iso(first_start.min(clock::now()).saturating_sub(age).max(0)))
}

impl Feed {
    pub fn new(
        store: Arc<Store>,
        client: &Client,
        options: &ForwardOptions,
        mark: ForwardMark,
        cancel: &Cancel,
    ) -> Result<Self> {
        let ForwardOptions { stash, name, remap, max_payload, selection } = options.clone();
        let stash_id = store.catalog(cancel)?.stash(&stash)?.id.clone();
        let identity = format!("{stash_id}/{name}");
        let tag = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, identity.as_bytes()).simple().to_string();
        let since = selection.since.as_deref().map(|since| pinned(since, mark)).transpose()?;
        let selection = Selection { after: Some(mark.through), since, ..selection };
        let follower = Follower::new(store.clone(), stash.clone(), &selection, None)?;
        let (tag, origins) = (format!("{tag:.12}"), Origins::new(store, stash, name, Target::of(client)));
        Ok(Self { follower, handled: None, remap, max_payload, tag, stash_id, origins })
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
        // A forwarded message has the expiry that was left when it arrived.
        let arrival = forwarded::time_in(&message, forwarded::ARRIVAL).unwrap_or(time);
        forwarded::remove(&mut message, &[forwarded::ARRIVAL]);
        let pairs = &mut message.properties.get_or_insert_default().user_properties;
        let has_our_tag = pairs.iter().any(|(key, value)| key == forwarded::FORWARD && *value == self.tag);
        for (name, value) in
            [(forwarded::TIME, clock::iso(time)), (forwarded::ID, format!("{:.12}-{seq}", self.stash_id))]
        {
            if !pairs.iter().any(|(key, _)| key == name) {
                pairs.push((name.into(), value));
            }
        }
        pairs.push((forwarded::FORWARD.into(), self.tag.clone()));
        let has_come_round = has_our_tag
            || (self.may_be_ours(&message.topic)
                && self.origins.is_target(connection, seq, arrival, cancel)?);
        target::remap(&mut message, &self.remap);
        message.qos = 1;
        let state = match target::check_sendable(&message) {
            _ if has_come_round => State::Skipped,
            Err(reason) => State::Refused(reason.into()),
            Ok(()) if self.max_payload.is_some_and(|most| message.payload.len() > most) => {
                State::Refused(format!("its {} bytes are over max_payload", message.payload.len()))
            }
            Ok(()) => State::Waiting,
        };
        Ok(Item { seq, time: arrival, message, state })
    }

    /// MQTT 3.1.1 carries no tag. But what we sent has a topic that `remap` makes, or one that it leaves alone.
    fn may_be_ours(&self, topic: &str) -> bool {
        target::remap_of(topic, &self.remap).is_none_or(|(from, _)| {
            self.remap.iter().any(|(_, to)| to.len() >= from.len() && topic.starts_with(to.as_str()))
        })
    }
}
