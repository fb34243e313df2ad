//! When a connection was not recording, worked out from the store's events.

use std::collections::{BTreeMap, BTreeSet};

use model::cancel::Cancel;
use model::clock::SECOND;
use model::error::Result;
use values::RecordingGap;

use super::Source;
use crate::archive::StashNotes;
use crate::event::{Event, EventKind};
use crate::store::Store;
use crate::tables::{Read, events};

const NOT_YET: &str = "not yet recording";
const KILLED: &str = "killed";
/// A gap after a kill starts at most this early.
const KILL_UNCERTAINTY: i64 = 5 * SECOND;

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

fn find(events: &[Event]) -> Vec<Gap> {
    let (mut gaps, mut open) = (Vec::new(), BTreeMap::<Option<&str>, Option<Gap>>::new());
    for event in events {
        let name = event.connection.as_deref();
        let gap = open.entry(name).or_insert_with(|| Some(Gap::open(name, None, NOT_YET)));
        let cause = match event.kind {
            EventKind::Connected | EventKind::Resumed | EventKind::JournalIntact => {
                // The clock may have stepped back meanwhile.
                let close = |gap: Gap| Gap {
                    end: gap.start.max(Some(event.time)),
                    kept: event.kind == EventKind::Resumed,
                    ..gap
                };
                gaps.extend(gap.take().map(close));
                continue;
            }
            EventKind::Disconnected | EventKind::Incomplete => &event.detail,
            EventKind::Killed => KILLED,
            EventKind::JournalDamaged => "the journal is damaged",
            _ => continue,
        };
        gap.get_or_insert_with(|| Gap::open(name, Some(event.time), cause));
    }
    gaps.extend(open.is_empty().then(|| Gap::open(None, None, NOT_YET)));
    gaps.extend(open.into_values().flatten());
    gaps
}

impl Source {
    /// By their start.
    pub(crate) fn recording_gaps(&self, cancel: &Cancel) -> Result<Vec<RecordingGap>> {
        let begun = |Gap { connection, start, end, cause, kept }| {
            let latest_start =
                (start? + i64::from(cause == KILLED) * KILL_UNCERTAINTY).min(end.unwrap_or(i64::MAX));
            Some(RecordingGap { connection, start: start?, latest_start, end, kept })
        };
        let mut gaps: Vec<_> = match self {
            Self::Stash(store, _) => {
                find(&store.events(None, cancel)?).into_iter().filter_map(begun).collect()
            }
            Self::Archive(archive, stash) => StashNotes::read_all(&archive.folder, stash.as_deref())?
                .into_iter()
                .flat_map(|notes| notes.gaps)
                .collect(),
        };
        gaps.sort_by_key(|gap| (gap.start, gap.connection.clone(), gap.end.is_none()));
        // Each stash of one store has them all.
        gaps.dedup_by_key(|gap| (gap.start, gap.connection.clone()));
        Ok(gaps)
    }
}

impl Store {
    fn events(&self, connection: Option<String>, cancel: &Cancel) -> Result<Vec<Event>> {
        Ok(events::all_in(&self.read(Read::Events { connection }, cancel)?))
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
        let mut gaps = find(&self.events(connection, cancel)?);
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
        self.catalog(cancel)?;
        let is_start = |event: &Event| matches!(event.kind, EventKind::Connected | EventKind::Resumed);
        Ok(self
            .events(None, cancel)?
            .into_iter()
            .filter(is_start)
            .filter_map(|event| Some((event.connection?, event.detail)))
            .collect())
    }
}
