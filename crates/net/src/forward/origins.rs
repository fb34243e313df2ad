//! Which messages were recorded from a forward's own target. A connection may have led to another broker before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::cancel::Cancel;
use model::error::Result;
use process::log::{Level, log};
use store::Store;

use crate::target::{Likeness, Target};

/// The least time between two reads of a connection's events.
const READ_PAUSE: Duration = Duration::from_secs(1);

struct History {
    /// From each of these times on, whether the connection led to the target.
    spans: Vec<(i64, bool)>,
    /// The stash's last `seq` before the events were read.
    through: i64,
    read_at: Instant,
}

impl History {
    fn was_target(&self, time: i64) -> bool {
        self.spans.iter().rfind(|(from, _)| *from <= time).is_some_and(|(_, is_target)| *is_target)
    }
}

pub struct Origins {
    store: Arc<Store>,
    stash: String,
    forward: String,
    target: Target,
    known: BTreeMap<String, History>,
}

impl Origins {
    pub fn new(store: Arc<Store>, stash: String, forward: String, target: Target) -> Self {
        Self { store, stash, forward, target, known: BTreeMap::new() }
    }

    /// A yes passes over the message, so it never rests on events that were read before the message came.
    pub fn is_target(&mut self, connection: &str, seq: i64, time: i64, cancel: &Cancel) -> Result<bool> {
        let mut has_logged = false;
        if let Some(history) = self.known.get(connection) {
            let is_target = history.was_target(time);
            if !is_target || seq <= history.through {
                return Ok(is_target);
            }
            while let Some(rest) = READ_PAUSE.checked_sub(history.read_at.elapsed()) {
                cancel.sleep(rest)?;
            }
            has_logged = true;
        }
        let history = self.read(connection, cancel)?;
        if !has_logged && history.spans.iter().any(|(_, is_target)| *is_target) {
            let name = &self.forward;
            log(
                Level::Info,
                format!("forward {name}: what {connection} records from the target is not sent back"),
            );
        }
        let is_target = history.was_target(time);
        self.known.insert(connection.to_owned(), history);
        Ok(is_target)
    }

    fn read(&self, connection: &str, cancel: &Cancel) -> Result<History> {
        let through = self.store.catalog(cancel)?.stash(&self.stash)?.last_seq;
        let urls = self.store.urls_over_time(connection, cancel)?;
        let mut spans = Vec::from_iter(
            urls.iter().map(|(from, url)| (*from, self.target.likeness_to(url) == Likeness::Same)),
        );
        if spans.is_empty() {
            spans.push((i64::MIN, self.target.is_origin_of(connection, &[]) == Likeness::Same));
        }
        Ok(History { spans, through, read_at: Instant::now() })
    }
}
