//! When a connection was not recording, worked out from the store's events.

use std::collections::{BTreeMap, BTreeSet};

use model::cancel::Cancel;
use model::error::Result;

use crate::store::Store;
use crate::tables::{Event, EventKind, Read};

const NOT_YET: &str = "not yet recording";

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    pub connection: Option<String>,
    /// `None` for the time before the first connection.
    pub start: Option<i64>,
    /// `None` while it lasts.
    pub end: Option<i64>,
    pub cause: String,
    /// The session was resumed after it.
    pub kept: bool,
}

impl Gap {
    fn open(connection: Option<&str>, start: Option<i64>, cause: &str) -> Self {
        Self { connection: connection.map(Into::into), start, end: None, cause: cause.into(), kept: false }
    }
}

/// `killed_at` holds the connections of an owner that was killed and not yet replaced.
fn find(events: &[Event], killed_at: &BTreeMap<String, i64>) -> Vec<Gap> {
    let (mut gaps, mut open) = (Vec::new(), BTreeMap::<&str, Option<Gap>>::new());
    for event in events {
        let name = event.connection.as_str();
        let gap = open.entry(name).or_insert_with(|| Some(Gap::open(Some(name), None, NOT_YET)));
        match event.kind {
            EventKind::Connected | EventKind::Resumed => {
                let kept = event.kind == EventKind::Resumed;
                gaps.extend(gap.take().map(|gap| Gap { end: Some(event.time), kept, ..gap }));
            }
            EventKind::Disconnected if gap.is_none() => {
                *gap = Some(Gap::open(Some(name), Some(event.time), &event.detail))
            }
            EventKind::Killed if gap.is_none() => {
                *gap = Some(Gap::open(Some(name), Some(event.time), "killed"))
            }
            _ => {}
        }
    }
    let killed = |name: &str| killed_at.get(name).map(|time| Gap::open(Some(name), Some(*time), "killed"));
    gaps.extend(open.is_empty().then(|| Gap::open(None, None, NOT_YET)));
    gaps.extend(open.into_iter().filter_map(|(name, gap)| gap.or_else(|| killed(name))));
    gaps
}

impl Store {
    fn events(&self, connection: Option<String>, cancel: &Cancel) -> Result<Vec<Event>> {
        Ok(Event::all_in(&self.read(Read::Events { connection }, cancel)?))
    }

    /// The gaps that touch this range, by their start. The time before the first connection needs a `since`.
    pub fn gaps(
        &self,
        since: Option<i64>,
        until: Option<i64>,
        connection: Option<String>,
        cancel: &Cancel,
    ) -> Result<Vec<Gap>> {
        let catalog = self.catalog(cancel)?;
        let killed_at = if catalog.owner.is_some() { &BTreeMap::new() } else { &catalog.alive };
        let mut gaps = find(&self.events(connection, cancel)?, killed_at);
        gaps.retain(|gap| {
            let has_never_connected = gap.connection.is_some() && gap.end.is_none();
            (gap.start.is_some() || since.is_some() || has_never_connected)
                && gap.end.zip(since).is_none_or(|(end, since)| end > since)
                && gap.start.zip(until).is_none_or(|(start, until)| start <= until)
        });
        gaps.sort_by_key(|gap| gap.start);
        Ok(gaps)
    }

    /// Each connection's name with each URL that it has recorded from.
    pub fn origins(&self, cancel: &Cancel) -> Result<BTreeSet<(String, String)>> {
        let is_start = |event: &Event| matches!(event.kind, EventKind::Connected | EventKind::Resumed);
        Ok(self
            .events(None, cancel)?
            .into_iter()
            .filter(is_start)
            .map(|event| (event.connection, event.detail))
            .collect())
    }
}
