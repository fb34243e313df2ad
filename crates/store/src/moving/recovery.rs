//! What is left to do after an owner that did not close.

use std::path::Path;

use model::clock;
use model::error::Result;
use process::log::{Level, log};

use super::{concerned, move_batch};
use crate::tables::Writer;
use crate::tables::engine::Engine;
use journal::{Event, EventKind};
use journal::{JournalFolder, JournalReader};

/// Takes in the journal of an owner that was killed, and notes the kill. Does nothing if the store was closed.
pub fn recover(
    writer: &mut Writer,
    engine: &Engine,
    path: &Path,
    check: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut is_copy = false;
    if let Some(mark) = writer.catalog.journal {
        let folder = JournalFolder::new(path, mark.id);
        // An owner makes its journal before it marks the store, and removes it after the mark.
        is_copy = folder.segments()?.is_empty();
        let mut reader = JournalReader::new(folder);
        while writer
            .transact(engine, |transaction| move_batch(transaction, |offset| reader.next_from(offset)))?
            .is_some()
        {
            check()?;
        }
        if reader.has_remains_after(writer.catalog.moved().offset)? {
            let since = clock::iso(writer.catalog.journal.map_or(0, |mark| mark.complete_until));
            log(
                Level::Warning,
                format!("{}: the journal's last write, after {since}, is incomplete", path.display()),
            );
        }
    } else if writer.catalog.owner.is_none() {
        return Ok(());
    }
    writer.transact(engine, |transaction| {
        let (connections, catalog) = (concerned(transaction), transaction.edit());
        catalog.owner = None;
        catalog.incomplete_since = catalog.journal.take().filter(|_| is_copy).map(|mark| mark.complete_until);
        let events = connections.into_iter().filter_map(|connection| {
            let (time, kind, detail) = match catalog.incomplete_since {
                Some(since) => (since, EventKind::Incomplete, "the store was copied without its journal"),
                None => (
                    catalog.alive[connection.as_ref()?],
                    EventKind::Killed,
                    "the process ended without closing",
                ),
            };
            Some(Event { time, connection, kind, detail: detail.into(), count: None })
        });
        let events: Vec<_> = events.collect();
        transaction.add_events(&events)
    })
}
