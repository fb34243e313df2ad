//! A store's gaps, and where its connections have recorded from.

use std::collections::BTreeSet;

use model::cancel::Cancel;
use model::clock::{self, SECOND};
use model::error::Result;
use values::RecordingGap;

use crate::gaps::{self, Gap, KILLED};
use crate::store::Store;
use crate::tables::{Read, events};
use journal::{Event, EventKind};

/// A gap after a kill starts at most this early.
const KILL_UNCERTAINTY: i64 = 5 * SECOND;

impl Store {
    pub(super) fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>> {
        let begun = |Gap { connection, start, end, cause, kept }| {
            let latest_start =
                (start? + i64::from(cause == KILLED) * KILL_UNCERTAINTY).min(end.unwrap_or(i64::MAX));
            Some(RecordingGap { connection, start: start?, latest_start, end, kept })
        };
        Ok(query::gaps_in_order(self.all_gaps(cancel)?.into_iter().filter_map(begun).collect()))
    }

    /// The oldest events go beyond a limit. Adding up others may have made room again since.
    pub(super) fn may_have_forgotten_gaps(&self, cancel: &Cancel) -> Result<bool> {
        Ok(self.events(cancel)?.len() as i64 > events::MOST_ROWS / 2)
    }

    fn events(&self, cancel: &Cancel) -> Result<Vec<Event>> {
        Ok(events::all_in(&self.read(Read::Events { connection: None }, cancel)?))
    }

    fn all_gaps(&self, cancel: &Cancel) -> Result<Vec<Gap>> {
        let catalog = self.catalog_without_sync(cancel)?;
        Ok(gaps::find(&self.events(cancel)?, &catalog.alive, clock::now()))
    }

    /// The gaps that touch this range, by their start. The time before the first connection needs a `since`.
    pub fn gaps(
        &self,
        since: Option<i64>,
        until: Option<i64>,
        connection: Option<String>,
        cancel: &Cancel,
    ) -> Result<Vec<Gap>> {
        self.catalog(cancel)?;
        let mut gaps = self.all_gaps(cancel)?;
        gaps.retain(|gap| connection.is_none() || gap.connection == connection);
        gaps.extend(gaps.is_empty().then(Gap::before_any_connection));
        gaps.retain(|gap| {
            let has_never_connected = gap.connection.is_some() && gap.end.is_none();
            (gap.start.is_some() || since.is_some() || has_never_connected)
                && gap.end.zip(since).is_none_or(|(end, since)| end > since)
                && gap.start.zip(until).is_none_or(|(start, until)| start <= until)
        });
        gaps.sort_by_key(|gap| gap.start);
        Ok(gaps)
    }

    /// The URLs that a connection has recorded from, in order, each with the time from which it holds.
    pub fn urls_over_time(&self, connection: &str, cancel: &Cancel) -> Result<Vec<(i64, String)>> {
        let (mut urls, mut last_end) = (Vec::<(i64, String)>::new(), None);
        for event in events::all_in(&self.read(Read::Events { connection: Some(connection.into()) }, cancel)?)
        {
            match event.kind {
                EventKind::Disconnected | EventKind::Killed => last_end = Some(event.time),
                EventKind::Connected | EventKind::Resumed => {
                    // A recording's first messages can come before its event.
                    let from = last_end.take().unwrap_or(event.time);
                    match urls.last() {
                        None => urls.push((i64::MIN, event.detail)),
                        Some((_, url)) if *url != event.detail => urls.push((from, event.detail)),
                        Some(_) => {}
                    }
                }
                _ => {}
            }
        }
        Ok(urls)
    }

    /// Each connection's name with each URL that it has recorded from.
    pub fn origins(&self, cancel: &Cancel) -> Result<BTreeSet<(String, String)>> {
        self.catalog(cancel)?;
        let is_start = |event: &Event| matches!(event.kind, EventKind::Connected | EventKind::Resumed);
        Ok(self
            .events(cancel)?
            .into_iter()
            .filter(is_start)
            .filter_map(|event| Some((event.connection?, event.detail)))
            .collect())
    }
}
