//! Stored messages and then live ones, with a cursor that keeps the position in the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use columns::Table;
use decode::Decoding;
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};
use values::{ExtraColumns, Skipped, ValueFilter};

use crate::sharing::{Reply, Request};
use crate::source::StashSource;
use crate::source::pages::{self, Pager};
use crate::store::Store;
use crate::tables::{Extent, Read};
use query::Found;
use query::SourceDecoders;
use query::{Criteria, Selection};

/// How often an idle follower moves its cursor past messages that do not match, before retention deletes them.
const IDLE_SAVE: Duration = Duration::from_secs(5);
/// A wait may miss that its stash is dropped and made anew. The next request finds out.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Follower {
    store: Arc<Store>,
    stash: String,
    criteria: Criteria,
    filter: ValueFilter,
    /// It keeps the fields of earlier pages.
    extra_columns: ExtraColumns,
    decoding: Decoding,
    /// Since the last page.
    skipped: Skipped,
    cursor: Option<String>,
    takes_unsynced: bool,
    /// Known from the first call on.
    position: Option<Position>,
}

#[derive(Clone, Copy)]
struct Position {
    /// Every matching message up to here has been handled.
    handled: i64,
    /// What the store has for the cursor.
    saved: Option<i64>,
    /// The last page's last `seq`, and how far beyond it nothing matches.
    page_end: (i64, i64),
    /// Messages up to here were deleted before this follower began, so it has not missed them.
    deleted_before_start: i64,
}

impl Follower {
    /// An age in the selection counts from now, however long the following takes.
    pub fn new(
        store: Arc<Store>,
        stash: String,
        selection: &Selection,
        cursor: Option<String>,
    ) -> Result<Self> {
        let (criteria, filter) = (selection.accepted_by_default().criteria()?, selection.value_filter()?);
        let (extra_columns, decoding) =
            (ExtraColumns::new(&selection.unpack, filter.clone()), selection.decoding());
        Ok(Self {
            store: store.bound_to(&stash, &Cancel::default())?,
            stash,
            criteria,
            filter,
            extra_columns,
            decoding,
            skipped: Skipped::default(),
            cursor,
            takes_unsynced: false,
            position: None,
        })
    }

    /// Spares the disk a sync for each QoS 0 message. After a power cut, the last `seq`s that it has seen may be given anew.
    pub fn taking_unsynced(self) -> Self {
        Self { takes_unsynced: true, ..self }
    }

    fn position(&self, cancel: &Cancel) -> Result<Position> {
        if let Some(position) = self.position {
            return Ok(position);
        }
        // Only retention is worth waiting for DuckDB's writer.
        let mut catalog = self.store.catalog_without_sync(cancel)?;
        if catalog.stash(&self.stash)?.has_retention() {
            catalog = self.store.catalog(cancel)?;
        }
        let stash = catalog.stash(&self.stash)?;
        let saved = self.cursor.as_ref().and_then(|name| stash.cursors.get(name)).copied();
        let resumes = self.criteria.after.is_none() && saved.is_some();
        let handled = self.criteria.after.or(saved).unwrap_or(0);
        Ok(Position {
            handled,
            saved,
            page_end: (handled, handled),
            deleted_before_start: if resumes { 0 } else { stash.trimmed },
        })
    }

    /// Notes that the messages up to `seq` are handled, and moves the cursor there.
    pub fn advance(&mut self, seq: Option<i64>, cancel: &Cancel) -> Result<()> {
        let position = self.position.insert(self.position(cancel)?);
        position.handled = position.handled.max(seq.unwrap_or(0));
        // Saved among deleted messages, a new cursor would count them as missed when it is resumed.
        let is_worth_saving = position.handled > 0 || position.deleted_before_start == 0;
        if let Some(name) =
            self.cursor.as_ref().filter(|_| is_worth_saving && position.saved != Some(position.handled))
        {
            self.store.move_cursor(&self.stash, name, Some(position.handled), cancel)?;
            position.saved = Some(position.handled);
        }
        Ok(())
    }

    /// The next matching messages after those that are handled, or `None` if there are none within `timeout`.
    /// A page that is never handled comes again.
    pub fn next(
        &mut self,
        handled: Option<i64>,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<Option<Found>> {
        let start = Instant::now();
        self.advance(handled, cancel)?;
        loop {
            let mut position = self.position(cancel)?;
            let after =
                if position.handled == position.page_end.0 { position.page_end.1 } else { position.handled };
            let (page, searched) =
                self.search(after, timeout.saturating_sub(start.elapsed()).min(IDLE_SAVE), cancel)?;
            self.check_not_overtaken(after.max(position.deleted_before_start), searched, cancel)?;
            let mut seqs = page.table.batches.iter().flat_map(columns::seqs).copied();
            let first = seqs.next();
            position.page_end = (seqs.next_back().or(first).unwrap_or(searched), searched);
            self.position = Some(position);
            let Some(first) = first else {
                self.advance(Some(searched), cancel)?;
                if start.elapsed() >= timeout {
                    return Ok(None);
                }
                continue;
            };
            self.advance((position.handled < position.deleted_before_start).then_some(first - 1), cancel)?;
            return self.with_extra_columns(page, cancel).map(Some);
        }
    }

    /// The `seq` up to which it has looked.
    pub fn searched(&self) -> i64 {
        self.position.map_or(0, |position| position.page_end.1)
    }

    /// The first match after `after`, or after the stash's end when the Store was opened. Deleted messages are no error.
    pub fn first(
        store: Arc<Store>,
        stash: String,
        selection: &Selection,
        timeout: Duration,
        cancel: &Cancel,
    ) -> Result<(Found, i64)> {
        let mut follower = Self::new(store, stash, selection, None)?;
        let after = match selection.after {
            Some(after) => after,
            None => follower
                .store
                .end_when_opened(follower.store.catalog_without_sync(cancel)?.stash(&follower.stash)?),
        };
        let (page, _) = follower.search(after, timeout, cancel)?;
        Ok((follower.with_extra_columns(page, cancel)?, after))
    }

    /// Up to `limit` of the last messages after `after`, for an error's text. It does not wait for an import.
    pub fn last_arrivals(
        store: &Store,
        stash: String,
        after: i64,
        limit: usize,
        cancel: &Cancel,
    ) -> Result<Table> {
        let stored = store.catalog_without_sync(cancel)?.stash(&stash)?.last_seq;
        let request = Request::AwaitSeq {
            stash: stash.clone(),
            after: stored,
            timeout: Duration::ZERO,
            from_journal: false,
            takes_unsynced: false,
        };
        store.ask(&request, cancel)?;
        let criteria =
            Criteria { after: Some(after), newest_first: true, limit: Some(limit), ..Criteria::default() };
        store.read(Read::Messages { stash, criteria, extent: Extent::Whole }, cancel)
    }

    fn with_extra_columns(&mut self, page: Found, cancel: &Cancel) -> Result<Found> {
        let (Found { table, decoders, .. }, mut skipped) = (page, std::mem::take(&mut self.skipped));
        let table =
            self.extra_columns.add_to(table.clone(), &decoders, &mut skipped, cancel).or_else(|_| {
                // Over months, fields that come and go may add up to more than a result can have.
                self.extra_columns = self.extra_columns.blank();
                self.extra_columns.add_to(table, &decoders, &mut skipped, cancel)
            })?;
        Ok(Found { skipped, decoders, ..table.into() })
    }

    /// The decoders are looked up for each page, as they may be corrected meanwhile.
    fn matching(&mut self, table: Table, cancel: &Cancel) -> Result<Found> {
        if table.is_empty() {
            return Ok(table.into());
        }
        let decoders =
            SourceDecoders::new(StashSource::new(&self.store, &self.stash), &self.decoding, cancel)?;
        let (page, _) = self.filter.apply(decoders.page(table.batches, cancel)?, &mut self.skipped)?;
        Ok(Found { decoders: page.decoders, ..Table { batches: page.batches, schema: table.schema }.into() })
    }

    /// The first matching rows after `after`, or none within `timeout`, and the `seq` up to which it has looked.
    fn search(&mut self, after: i64, timeout: Duration, cancel: &Cancel) -> Result<(Found, i64)> {
        let (start, mut rest) = (Instant::now(), Criteria { after: Some(after), ..self.criteria.clone() });
        let (store, stash, from_journal) =
            (&*self.store.clone(), &self.stash.clone(), rest.is_only_a_scope());
        loop {
            let (after, timeout_left) = (rest.after.unwrap_or(0), timeout.saturating_sub(start.elapsed()));
            let wait = timeout_left.min(LONGEST_WAIT);
            let request = Request::AwaitSeq {
                stash: stash.clone(),
                after,
                timeout: wait,
                from_journal,
                takes_unsynced: self.takes_unsynced,
            };
            let page = match store.ask(&request, cancel)? {
                Reply::Table(journaled) => {
                    rest.after = journaled.batches.last().and_then(columns::last_seq);
                    rest.through = rest.after;
                    rest.keep_matching(&journaled)?
                }
                Reply::Catalog(catalog) => {
                    rest.through = Some(catalog.stash(stash)?.last_seq);
                    let pager = Pager { store, stash, catalog: &catalog, cancel };
                    if rest.span() > 0 { pager.next(&mut rest)? } else { Table::empty() }
                }
                _ => model::error::bail!(InternalError, "the owner sent no messages"),
            };
            let page = self.matching(page, cancel)?;
            if !page.table.is_empty() || (start.elapsed() >= timeout && rest.span() <= 0) {
                return Ok((page, rest.after.unwrap_or(0)));
            }
        }
    }

    /// Called after reading, so that no deletion slips in between.
    fn check_not_overtaken(&self, after: i64, searched: i64, cancel: &Cancel) -> Result<()> {
        if searched <= after {
            return Ok(());
        }
        let trimmed = pages::trimmed(&self.store, &self.stash, cancel)?;
        if trimmed > after {
            bail!(
                CursorOvertaken,
                "retention in {} overtook this reader at seq {after}: it missed {} messages; go on with follow(after={after})",
                quoted(&self.stash),
                pages::missing(&self.store, &self.stash, after, trimmed, cancel)?
            );
        }
        Ok(())
    }
}
