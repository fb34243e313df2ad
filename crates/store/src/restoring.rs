//! Noticing that a store was put back to an earlier state, and going on without mistaking it for the lost one.

use std::path::Path;

use model::clock;
use model::error::Result;
use process::log::{Level, log};

use crate::catalog::{Catalog, Home};
use crate::locks::identity::FileIdentity;
use crate::locks::run_tag;
use crate::tables::{Transaction, unreleased};
use journal::{BACKUP_ENDS, Event, EventKind};

/// For an owner that starts. Once this is committed, `tag_file` must follow.
pub fn begin_run(transaction: &mut Transaction, path: &Path, file: FileIdentity) -> Result<()> {
    let (last_event, catalog) = (transaction.last_event()?, transaction.edit());
    let (file, tagged) = (catalog.original_of(file), run_tag::read(path, &catalog.store_id));
    let (name, runs) =
        (path.to_string_lossy().into_owned(), catalog.home.as_ref().map_or(0, |home| home.runs));
    let earlier = catalog.home.replace(Home { path: name.clone(), file, runs: runs.max(tagged) + 1 });
    let is_replaced = earlier.is_some_and(|home| home.path == name && home.file.is_other_than(file));
    let cause = match last_event {
        // A backup of format 2 has no event of its own.
        Some(event) if event.kind == EventKind::Backup || event.detail == BACKUP_ENDS => "a backup",
        Some(event) if event.kind == EventKind::Incomplete => "a copy without its journal",
        _ if is_replaced || tagged > runs => "a copy",
        _ => return Ok(()),
    };
    let (stashes, now) =
        (Vec::from_iter(catalog.stashes.keys().cloned()), catalog.clock.latest(clock::now()));
    catalog.restored_at = Some(now);
    stashes.iter().try_for_each(|stash| skip_seqs(transaction, stash, 0))?;
    // The broker has released these packet ids to the lost store, and gives them to new messages.
    unreleased::forget_all(transaction);
    note(transaction, now, format!("the file is {cause}"))
}

pub fn tag_file(path: &Path, catalog: &Catalog) {
    catalog.home.iter().for_each(|home| run_tag::write(path, &catalog.store_id, home.runs));
}

/// For a restore that only an archive shows: it has messages up to `used` that `stash` never had, from `since` on.
pub fn found_by_archive(transaction: &mut Transaction, stash: &str, used: i64, since: i64) -> Result<()> {
    if used > transaction.catalog().stash(stash)?.last_seq {
        skip_seqs(transaction, stash, used)?;
    }
    note(transaction, since, format!("an archive of {stash} has messages that this file never had"))
}

fn skip_seqs(transaction: &mut Transaction, stash: &str, used: i64) -> Result<()> {
    let catalog = transaction.edit();
    let (now, stash) = (catalog.clock.latest(clock::now()), catalog.stash_mut(stash)?);
    stash.last_seq = stash.skipped.skip(stash.last_seq, used, now);
    Ok(())
}

fn note(transaction: &mut Transaction, time: i64, detail: String) -> Result<()> {
    log(Level::Warning, format!("this store was restored: {detail}. Its gaps show what it lacks"));
    transaction.add_events(&[Event {
        time,
        connection: None,
        kind: EventKind::Restored,
        detail,
        count: None,
    }])
}
