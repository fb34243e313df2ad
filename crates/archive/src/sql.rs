//! A user's own query on an archive, in a database of its own that can open no files.

use std::sync::Arc;

use columns::Table;
use decode::DecodersByStash;
use duck::Param;
use model::cancel::Cancel;
use model::clock::DAY;
use model::error::Result;
use process::space::sparing_memory;
use query::sql::user_sql::{self, UserSql};
use query::sql::{no_messages, with_durations};
use query::{Criteria, Found, OnRows, Source};
use values::Page;

use crate::archive::open_database;
use crate::listing::{ArchiveSource, File};
use crate::rows::Wanted;

/// Each takes DuckDB a while to plan.
const MOST_PORTIONS: usize = 64;

/// Runs of whole days. The latest, which most queries are about, are the shortest.
fn portions(mut files: Vec<File>) -> Vec<Vec<File>> {
    files.sort_by_key(|file| file.day);
    let (mut days, mut portions) =
        (Vec::from_iter(files.chunk_by(|one, next| one.day == next.day)), Vec::new());
    while !days.is_empty() {
        let length = days.len().div_ceil(MOST_PORTIONS - portions.len()).min(1 << (portions.len() / 4));
        portions.push(days.split_off(days.len() - length).concat());
    }
    portions.reverse();
    portions
}

impl ArchiveSource {
    pub fn sql(&self, text: &str, params: &[Param], cancel: &Cancel) -> Result<Found> {
        let mut all = Found { privacy: self.privacy(), ..Table::empty().into() };
        self.scan_sql(text, params, cancel, &mut |rows| {
            all.append(rows);
            Ok(true)
        })?;
        all.table.batches.retain(|batch| batch.num_rows() > 0);
        Ok(Found { table: with_durations(all.table)?, ..all })
    }

    /// As `sql`, in bounded memory. The first part has no rows.
    pub fn stream_sql(&self, text: &str, params: &[Param], cancel: &Cancel, on_rows: OnRows) -> Result<()> {
        self.scan_sql(text, params, cancel, &mut |rows| {
            on_rows(Found { table: with_durations(rows.table)?, ..rows })
        })
    }

    fn scan_sql(&self, text: &str, params: &[Param], cancel: &Cancel, on_rows: OnRows) -> Result<()> {
        let (source, all) = (self.afresh(), Criteria::default());
        let (database, _spill) = open_database()?;
        let (connection, portions) = (database.connect()?, portions(source.files(&all, cancel)?));
        // DuckDB drops each portion whose times the query's own condition rules out.
        let of_portion = |(files, number): (&Vec<File>, i64)| {
            let [start, end] = [files[0].day, files[files.len() - 1].day + 1]
                .map(|day| format!("make_timestamptz({})", day * DAY));
            format!(
                " UNION ALL SELECT * EXCLUDE (live, recorder, arrival) FROM {} WHERE time >= {start} AND time < {end}",
                connection.lent_rows(number)
            )
        };
        let view = format!(
            "CREATE VIEW messages AS {}{}",
            no_messages(),
            String::from_iter(portions.iter().zip(0..).map(of_portion))
        );
        let mut decoders = source.decoders(&Default::default(), cancel)?;
        let add_births = |decoders: &mut DecodersByStash| {
            decoders.0.iter_mut().try_for_each(|(name, of_stash)| {
                source.add_births(name, of_stash, &Default::default(), cancel)
            })
        };
        let mut sql = UserSql::parse(text, params, &user_sql::permissions(&connection)?)?;
        let are_set = source.notes(cancel)?.iter().any(|(_, notes)| !notes.decoding.is_empty());
        sql.lend(are_set, || add_births(&mut decoders).map(|()| decoders.clone()))?;
        let (mut decoders, mut has_births, privacy) = (Arc::new(decoders), false, source.privacy());
        let mut on_batch = |batch| {
            let table = Table::of(batch);
            if !has_births && Page::has_sparkplug(&table.batches, &decoders) {
                add_births(Arc::make_mut(&mut decoders))?;
                has_births = true;
            }
            on_rows(Found { decoders: decoders.clone(), privacy, ..table.into() })
        };
        sparing_memory(cancel, |cancel| {
            connection.lend(source.rows(portions, Wanted::new(&all, None), cancel), || {
                connection.execute(&view, [])?;
                connection.read(&sql.query(&connection, cancel)?, cancel, &mut on_batch)
            })
        })
    }
}
