//! Tables that are filled without the writer, on a connection of their own, and then put behind the views in one step.
//!
//! Filling is one transaction, so a failure leaves nothing. A kill between its commit and the next leaves a table
//! that no view shows, and the next owner drops it.

use std::ops::Range;

use arrow_array::{RecordBatch, StringArray};
use model::cancel::Cancel;
use model::error::{Result, bail, quoted};

use super::Transaction;
use super::append::{RunWidths, earliest_live};
use super::engine::StagingConnection;
use super::memory::MemoryNeeds;
use super::parts::{self, LISTED, STAGED};
use super::retention::Size;
use crate::catalog::{Catalog, RowSizes, StashInfo};
use crate::part::Part;

/// Each table adds to the time that DuckDB takes to plan a query.
const FEW_PARTS: usize = 12;
/// A table is not copied for the sake of a later one that is this many times smaller.
const MOST_UNEQUAL: i64 = 4;

/// The rows of an import, numbered as if nothing else came into the stash meanwhile.
pub struct StagedRows {
    stash: String,
    stash_id: String,
    after: i64,
    parts: Vec<Part>,
    size: Size,
    widths: RunWidths,
    sizes: RowSizes,
    earliest_live: Option<i64>,
}

impl StagedRows {
    pub fn new(name: &str, stash: &StashInfo) -> Self {
        Self {
            stash: name.into(),
            stash_id: stash.id.clone(),
            after: stash.last_seq,
            parts: Vec::new(),
            size: Size::default(),
            widths: RunWidths::default(),
            sizes: RowSizes::default(),
            earliest_live: None,
        }
    }

    /// `rows` is as for `Transaction::append`.
    pub fn append(&mut self, staging: &StagingConnection, rows: &RecordBatch) -> Result<()> {
        let ((rows, live), after) = (columns::split_live(rows), self.after + self.size.messages);
        self.size.messages += rows.num_rows() as i64;
        self.size.bytes += columns::content_sizes(&rows).sum::<usize>() as i64;
        self.earliest_live = self.earliest_live.into_iter().chain(earliest_live(&rows, &live)).min();
        self.sizes.include(self.widths.measure(&rows));
        staging.reserve_memory(|_| MemoryNeeds::for_appending(self.sizes))?;
        let (names, seqs) = (
            StringArray::new_repeated(&self.stash, rows.num_rows()),
            after + 1..=self.after + self.size.messages,
        );
        let rows = columns::numbered(names, seqs.collect(), &rows)?;
        staging.run(|connection| parts::append(connection, STAGED, &mut self.parts, &rows, live))
    }

    pub fn check_stash(&self, catalog: &Catalog) -> Result<()> {
        if catalog.stashes.get(&self.stash).is_none_or(|stash| stash.id != self.stash_id) {
            bail!(NotFound, "the stash {} was dropped during the import", quoted(&self.stash));
        }
        Ok(())
    }
}

/// One table that has the rows of one or two others.
pub struct Rewritten {
    replaces: Range<usize>,
    part: Part,
}

impl Rewritten {
    /// Copies the next tables that slow queries down, if there are any. No row may be deleted until it is put in place.
    pub fn next(staging: &StagingConnection, parts: &[Part], cancel: &Cancel) -> Result<Option<Self>> {
        // DuckDB cannot skip row groups by a `seq` that has an offset.
        let replaces = match parts.iter().position(|part| part.seq_offset != 0) {
            Some(index) => Some(index..index + 1),
            None => smallest_pair(staging, parts)?,
        };
        let Some(replaces) = replaces else { return Ok(None) };
        staging.reserve_memory(MemoryNeeds::wanted_for_compacting)?;
        let part = staging.run(|connection| parts::join(connection, &parts[replaces.clone()], cancel))?;
        Ok(Some(Self { replaces, part }))
    }
}

pub fn may_need_rewriting(parts: &[Part]) -> bool {
    parts.len() > FEW_PARTS || parts.iter().any(|part| part.seq_offset != 0)
}

/// Of the neighbours that are worth joining. Without any, the tables shrink from each to the next, and so are few.
fn smallest_pair(staging: &StagingConnection, parts: &[Part]) -> Result<Option<Range<usize>>> {
    if parts.len() <= FEW_PARTS {
        return Ok(None);
    }
    let count = |part: &Part| {
        let sql = format!("SELECT count(*) FROM {}", part.table);
        Ok(staging.run(|connection| connection.execute(&sql, []))?.integer().unwrap_or(0))
    };
    // The last table is still growing.
    let rows = parts[..parts.len() - 1].iter().map(count).collect::<Result<Vec<_>>>()?;
    let is_worth_it =
        |&later: &usize| parts[later - 1].tells_live && rows[later - 1] <= MOST_UNEQUAL * rows[later];
    let later = (1..rows.len()).filter(is_worth_it).min_by_key(|&later| rows[later - 1] + rows[later]);
    Ok(later.map(|later| later - 1..later + 1))
}

impl Transaction<'_> {
    /// Makes committed rows the last of their stash.
    pub fn add_staged(&mut self, staged: &StagedRows) -> Result<()> {
        let misdating = self.misdating(staged.earliest_live);
        let seq_offset = self.take_seqs(&staged.stash, staged.size, misdating)? - staged.after;
        self.make_room(staged.size.messages as usize, staged.sizes)?;
        // The table that was the last may have been emptied, and can go now.
        self.cache.has_deleted = true;
        for part in &staged.parts {
            let part = Part { seq_offset, takes_rows: seq_offset == 0, ..self.renamed(part)? };
            self.edit().parts.push(part);
        }
        parts::define_views(self.connection, &self.catalog().parts)
    }

    pub fn put_in_place(&mut self, Rewritten { replaces, part }: Rewritten) -> Result<()> {
        let part = self.renamed(&part)?;
        let replaced: Vec<_> = self.edit().parts.splice(replaces, [part]).collect();
        parts::define_views(self.connection, &self.catalog().parts)?;
        replaced.iter().try_for_each(|part| self.drop_table(&part.table))
    }

    /// Nothing may be staging meanwhile.
    pub fn drop_abandoned_tables(&mut self) -> Result<()> {
        let sql =
            "SELECT table_name FROM duckdb_tables() WHERE regexp_full_match(table_name, $1 || '[0-9a-f]{8}')";
        let found = self.connection.execute(sql, [STAGED.into()])?;
        found.rows().filter_map(|row| row.text(0)).try_for_each(|table| self.drop_table(table))
    }

    fn renamed(&self, staged: &Part) -> Result<Part> {
        let table = staged.table.replace(STAGED, LISTED);
        self.connection.execute(&format!("ALTER TABLE {} RENAME TO {table}", staged.table), [])?;
        Ok(Part { table, ..staged.clone() })
    }

    fn drop_table(&self, table: &str) -> Result<()> {
        self.connection.execute(&format!("DROP TABLE {table}"), []).map(drop)
    }
}
