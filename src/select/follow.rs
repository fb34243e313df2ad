//! Waiting for the next selected messages, woken by commits.

use std::time::{Duration, Instant};

use super::Selection;
use super::source::page;
use super::unpack::Layout;
use crate::cancel::Cancel;
use crate::columns::Table;
use crate::duck::Query;
use crate::error::{Result, bail, quoted};
use crate::store::Store;

/// The first selected rows after `selection.after`, or none within `timeout`, and the `seq` looked through.
///
/// Fails if retention has deleted rows that were still to be looked at, unless they are at or below `forgiven`.
pub fn next_page(
    store: &Store,
    stash: &str,
    selection: &Selection,
    forgiven: i64,
    timeout: Duration,
    cancel: &Cancel,
) -> Result<(Table, i64)> {
    let (start, mut rest) = (Instant::now(), selection.clone());
    loop {
        let after = rest.after.unwrap_or(0);
        let catalog = store.await_seq(stash, after, timeout.saturating_sub(start.elapsed()), cancel)?;
        let mut table = Table::empty();
        rest.through = Some(catalog.stash(stash)?.last_seq);
        if rest.through > Some(after) {
            table = page(store, stash, &catalog, &mut rest, cancel)?;
            // Looked at after reading, so that no trim slips in between.
            let trimmed = store.await_seq(stash, -1, Duration::ZERO, cancel)?.stash(stash)?.trimmed;
            check_not_overtaken(store, stash, after.max(forgiven), trimmed, cancel)?;
        }
        let position = rest.after.unwrap_or(0);
        if table.len() > 0 || (start.elapsed() >= timeout && Some(position) >= rest.through) {
            return Ok((Layout::new(selection)?.shape(table, cancel)?, position));
        }
    }
}

fn check_not_overtaken(store: &Store, stash: &str, after: i64, trimmed: i64, cancel: &Cancel) -> Result<()> {
    if trimmed > after {
        let sql = "SELECT count(*) FROM messages WHERE stash = $1 AND seq > $2 AND seq <= $3";
        let left = store.query(&Query::new(sql, [stash.into(), after.into(), trimmed.into()]), cancel)?;
        let missed = trimmed - after - left.integer().unwrap_or(0);
        bail!(
            CursorOvertaken,
            "retention in {} overtook this reader at seq {after}: it missed {missed} messages; \
             go on with follow(after={after})",
            quoted(stash)
        );
    }
    Ok(())
}
