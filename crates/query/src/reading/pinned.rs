//! Reading a selection. DuckDB tests its criteria, and `where` is tested here, in the reader's own process.

use std::sync::Arc;

use arrow_array::RecordBatch;
use columns::{SCHEMA, Table};
use decode::DecodersByStash;
use jiff::tz::TimeZone;
use model::cancel::Cancel;
use model::clock;
use model::error::Result;
use process::parallel::map_in_order;
use process::privacy::Privacy;
use values::series::MOST_CELLS;
use values::{ExtraColumns, FieldNames, Page, Skipped, ValueFilter};

use super::decoders::SourceDecoders;
use super::indexed::arrivals_of;
use crate::Summary;
use crate::selection::{Criteria, Needed, Selection};
use crate::source::{Source, Task};

/// How many messages are looked at for the names of their fields.
const SAMPLE: usize = 500;

/// A result, and what decodes its payloads if it has any.
#[derive(Clone)]
pub struct Found {
    pub table: Table,
    pub skipped: Skipped,
    /// What its reader should know, such as that a sum covers time that was partly unknown.
    pub notes: Vec<String>,
    pub decoders: Arc<DecodersByStash>,
    /// That of its source, or the strictest if nobody has told it.
    pub privacy: Privacy,
}

/// Says whether more are wanted.
pub type OnRows<'a> = &'a mut dyn FnMut(Found) -> Result<bool>;

impl From<Table> for Found {
    fn from(table: Table) -> Self {
        Self {
            table,
            skipped: Skipped::default(),
            notes: Vec::new(),
            decoders: Arc::default(),
            privacy: Privacy::USER_ONLY,
        }
    }
}

impl Found {
    pub fn append(&mut self, later: Self) {
        self.table.schema = later.table.schema;
        self.table.batches.extend(later.table.batches);
        self.skipped.merge(later.skipped);
        // Births are fetched only for the rows that need them.
        if self.decoders.0.values().all(|decoders| decoders.births.is_empty()) {
            self.decoders = later.decoders;
        }
    }
}

/// A selection whose times and end are fixed, so that later messages never join it.
#[derive(Clone)]
pub struct Pinned {
    pub(crate) source: Arc<dyn Source>,
    pub(super) criteria: Criteria,
    pub(super) filter: ValueFilter,
    /// What the source may test of `filter`.
    pub(super) matches: Option<Needed>,
    pub(super) extra_columns: ExtraColumns,
    pub(super) decoders: Arc<SourceDecoders>,
    pub(super) zone: TimeZone,
    /// Its reader may take its time between two batches.
    pub(super) is_streamed: bool,
    /// A field counts as missing if the index and a sample lack it, which spares a scan of all messages.
    pub(super) trusts_samples: bool,
    pub(super) most_cells: i64,
}

impl Pinned {
    pub fn privacy(&self) -> Privacy {
        self.source.privacy()
    }

    /// Fails if the selection names a field by mistake. `moment` is a time that the call names besides.
    pub fn new(
        source: Arc<dyn Source>,
        selection: &Selection,
        moment: Option<i64>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut criteria = selection.criteria()?;
        let earliest = [criteria.since, criteria.until, moment].into_iter().flatten().min();
        Self::of(source.snapshot(&mut criteria, earliest, cancel)?, criteria, selection, cancel)
    }

    /// As `new`, but it never reaches back into an archive.
    pub fn in_store(source: Arc<dyn Source>, selection: &Selection, cancel: &Cancel) -> Result<Self> {
        let mut criteria = selection.criteria()?;
        Self::of(source.snapshot(&mut criteria, None, cancel)?, criteria, selection, cancel)
    }

    /// As `in_store`, for a source that has the messages up to `through` already. It waits for nothing.
    pub fn as_stored(
        source: Arc<dyn Source>,
        through: i64,
        selection: &Selection,
        cancel: &Cancel,
    ) -> Result<Self> {
        Self::of(source, Criteria { through: Some(through), ..selection.criteria()? }, selection, cancel)
    }

    fn of(
        source: Arc<dyn Source>,
        criteria: Criteria,
        selection: &Selection,
        cancel: &Cancel,
    ) -> Result<Self> {
        let filter = selection.value_filter()?;
        let pinned = Self {
            decoders: Arc::new(SourceDecoders::new(source.clone(), &selection.decoding(), cancel)?),
            extra_columns: ExtraColumns::new(&selection.unpack, filter.clone()),
            matches: Needed::matches(selection, &filter),
            zone: clock::zone(selection.tz.as_deref())?,
            source,
            criteria,
            filter,
            is_streamed: false,
            trusts_samples: false,
            most_cells: selection.million_cells.map_or(MOST_CELLS, |millions| millions * 1_000_000),
        };
        if !selection.expects_new_fields {
            let unpacked = pinned.extra_columns.field_names().iter().map(String::as_str);
            let names = pinned.filter.field_names().chain(unpacked);
            pinned.look_for(names, cancel)?.error().map_or(Ok(()), Err)?;
        }
        Ok(pinned)
    }

    /// Finds those of these fields that none of the topics has ever had.
    pub(super) fn look_for<'a>(
        &self,
        names: impl Iterator<Item = &'a str>,
        cancel: &Cancel,
    ) -> Result<FieldNames> {
        let mut names = FieldNames::new(names.map(str::to_owned).collect(), self.filter.each.clone());
        let Criteria { topics, through, since, until, .. } = self.criteria.clone();
        let ever = Criteria { topics, through, ..Criteria::default() }.with_columns(&Page::COLUMNS);
        let first = Criteria { since, until, limit: Some(SAMPLE), ..ever.clone() };
        let last = Criteria { latest: true, newest_first: true, limit: Some(10 * SAMPLE), ..ever.clone() };
        if !names.missing.is_empty() {
            let found =
                self.with_index(&ever, cancel, |index| index.find_fields(&names.missing).map(Some))?;
            names.strike_out(&found.into_iter().flatten().collect());
        }
        let mut has_rows = false;
        for (sample, is_whole) in [(first, false), (last, false), (ever.clone(), true)] {
            // The samples may have nothing but empty payloads.
            if names.missing.is_empty() || (is_whole && (names.has_messages() || !has_rows)) {
                break;
            }
            self.source.scan(sample, cancel, &mut |batch| {
                has_rows |= batch.num_rows() > 0;
                let page = self.decoders.page(vec![batch], cancel)?;
                let is_wanting = names.strike_out(&names.found_in(&page));
                if is_wanting {
                    names.learn(&page);
                }
                Ok(is_wanting && !(is_whole && names.has_messages()))
            })?;
        }
        if !names.missing.is_empty() && names.has_messages() && !self.trusts_samples {
            let suspects = names.clone();
            self.map_unfiltered(
                ever,
                cancel,
                |page| Ok(suspects.found_in(&page)),
                |found| Ok(names.strike_out(&found)),
            )?;
        }
        Ok(names)
    }

    /// Runs `work` on all cores, and passes its results to `consume` in their order. `work` must apply the filter itself.
    pub(super) fn map_unfiltered<T: Send>(
        &self,
        criteria: Criteria,
        cancel: &Cancel,
        work: impl Fn(Page) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let read_and_work = |task: Task| work(self.decoders.page(task()?, cancel)?);
        map_in_order(|submit| self.source.split(criteria, cancel, submit), read_and_work, consume)
    }

    /// For work that applies the filter itself, and so decodes each message once. It may also read `columns`.
    pub(super) fn map_selected<T: Send>(
        &self,
        columns: &[&str],
        cancel: &Cancel,
        work: impl Fn(Page) -> Result<T> + Sync,
        mut consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let columns = [columns, &self.filter.columns()].concat();
        if self.criteria.limit.is_some() && !self.filter.keeps_all() {
            return self.scan_matching(&columns, cancel, |page, _, _| consume(work(page)?));
        }
        self.map_candidates(self.criteria.clone().with_columns(&columns), cancel, work, consume)
    }

    /// As `map_unfiltered`, but without the messages that the index knows not to match the filter.
    fn map_candidates<T: Send>(
        &self,
        criteria: Criteria,
        cancel: &Cancel,
        work: impl Fn(Page) -> Result<T> + Sync,
        consume: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        if self.filter.field_names().next().is_none() || self.filter.each.is_some() {
            return self.map_unfiltered(criteria, cancel, work, consume);
        }
        let times = arrivals_of(&criteria);
        self.map_narrowed(
            Criteria {
                pushdown: self.matches.clone().map(|needed| self.decoders.pushdown(needed)),
                ..criteria
            },
            &|index, take| index.narrow_by_filter(&self.filter, &times, take),
            cancel,
            work,
            consume,
        )
    }

    /// Streams the matching messages, with the number of rows that they come to. They have at least `columns`.
    pub(super) fn scan_matching(
        &self,
        columns: &[&str],
        cancel: &Cancel,
        mut consume: impl FnMut(Page, usize, Skipped) -> Result<bool>,
    ) -> Result<()> {
        let criteria = self.criteria.clone().with_columns(&[columns, &self.filter.columns()].concat());
        if self.filter.keeps_all() {
            return self.source.scan(criteria, cancel, &mut |batch| {
                let rows = batch.num_rows();
                consume(self.decoders.page_without_births(vec![batch]), rows, Skipped::default())
            });
        }
        let mut left = criteria.limit.unwrap_or(usize::MAX);
        let test = |page| {
            let mut skipped = Skipped::default();
            self.filter.apply(page, &mut skipped).map(|(page, rows)| (page, rows, skipped))
        };
        self.map_candidates(
            Criteria { limit: None, ..criteria },
            cancel,
            test,
            |(mut page, rows, skipped)| {
                page.batches = first_rows(page.batches, &mut left);
                Ok(consume(page, rows, skipped)? && left > 0)
            },
        )
    }

    pub fn read(&self, cancel: &Cancel) -> Result<Found> {
        let (mut table, mut skipped) = (Table::empty(), Skipped::default());
        if self.filter.keeps_all() {
            table = self.source.read(self.criteria.clone(), cancel)?;
        } else {
            self.scan_matching(&all_columns(), cancel, |page, _, skipped_there| {
                table.batches.extend(page.batches);
                skipped.merge(skipped_there);
                Ok(true)
            })?;
        }
        let decoders = self.decoders.needed_for(&table.batches, cancel)?;
        let mut table = self.extra_columns.clone().add_to(table, &decoders, &mut skipped, cancel)?;
        table.batches = first_rows(table.batches, &mut self.criteria.limit.unwrap_or(usize::MAX));
        Ok(Found { skipped, decoders, ..table.into() })
    }

    /// How many rows `read` gives, but at most `most`.
    pub fn count(&self, most: Option<usize>, cancel: &Cancel) -> Result<usize> {
        let limit = most.into_iter().chain(self.criteria.limit).min();
        let limited = Self { criteria: Criteria { limit, ..self.criteria.clone() }, ..self.clone() };
        if self.filter.keeps_all() {
            let counts = self.source.summarize(limited.criteria, Summary::Count, cancel)?;
            return Ok(counts.rows().filter_map(|row| row.integer(0)).sum::<i64>() as usize);
        }
        let mut count = 0;
        limited.scan_matching(&[], cancel, |_, rows, _| {
            count += rows;
            Ok(true)
        })?;
        Ok(count.min(limit.unwrap_or(usize::MAX)))
    }

    pub fn seqs(&self, cancel: &Cancel) -> Result<Vec<i64>> {
        let mut seqs = Vec::new();
        self.scan_matching(&[], cancel, |page, _, _| {
            seqs.extend(page.batches.iter().flat_map(columns::seqs));
            Ok(true)
        })?;
        Ok(seqs)
    }

    /// Streams what `read` gives. All of it has one schema, for which `unpack` reads twice.
    pub(super) fn scan(&self, cancel: &Cancel, on_rows: OnRows) -> Result<()> {
        let (mut extra, mut left) = (self.extra_columns.clone(), self.criteria.limit.unwrap_or(usize::MAX));
        if extra.has_fields() {
            self.map_selected(
                &Page::COLUMNS,
                cancel,
                |page| Ok(self.extra_columns.learn(&page)),
                |learnt| extra.merge(&learnt).map(|()| true),
            )?;
        }
        let (schema, mut skipped) = (extra.schema(&SCHEMA), Skipped::default());
        Self { is_streamed: true, ..self.clone() }.scan_matching(
            &all_columns(),
            cancel,
            |page, _, skipped_there| {
                skipped.merge(skipped_there);
                let decoders = self.decoders.needed_for(&page.batches, cancel)?;
                for batch in page.batches {
                    let batches =
                        first_rows(vec![extra.apply(&batch, &schema, &decoders, &mut skipped)?], &mut left);
                    let table = Table { schema: schema.clone(), batches };
                    if !on_rows(Found {
                        skipped: std::mem::take(&mut skipped),
                        decoders: decoders.clone(),
                        ..table.into()
                    })? {
                        return Ok(false);
                    }
                }
                Ok(true)
            },
        )?;
        if skipped.count > 0 {
            on_rows(Found { skipped, ..Table { schema, batches: Vec::new() }.into() })?;
        }
        Ok(())
    }
}

pub(super) fn all_columns() -> Vec<&'static str> {
    SCHEMA.fields().iter().map(|field| field.name().as_str()).collect()
}

/// Up to `left` rows, which it counts down.
fn first_rows(batches: Vec<RecordBatch>, left: &mut usize) -> Vec<RecordBatch> {
    let cut = |batch: RecordBatch| {
        let rows = batch.num_rows().min(*left);
        *left -= rows;
        (rows > 0).then(|| if rows < batch.num_rows() { batch.slice(0, rows) } else { batch })
    };
    batches.into_iter().filter_map(cut).collect()
}
