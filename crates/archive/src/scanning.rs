//! Running the SQL of a selection on an archive's files.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use columns::{OnBatch, Table, gather};
use duck::Query;
use model::cancel::Cancel;
use model::error::Result;
use query::Criteria;
use query::sql::select::{self, Rows};

use crate::listing::{ArchiveSource, File};
use crate::rows::{FileRows, Wanted};
use crate::windows::{self, Window};

impl ArchiveSource {
    pub(crate) fn rows(&self, portions: Vec<Vec<File>>, wanted: Wanted, cancel: &Cancel) -> Arc<FileRows> {
        let (archive, deleted) = (self.archive.clone(), self.deleted.clone());
        Arc::new(FileRows { archive, portions, wanted: Arc::new(wanted), deleted, cancel: cancel.clone() })
    }

    /// Runs the query that `sql` makes of the messages in `files`.
    pub(crate) fn query(
        &self,
        files: &[File],
        wanted: Wanted,
        sql: impl FnOnce(Rows, &mut Query) -> String,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        let (connection, mut query) = (self.archive.connect()?, Query::default());
        let rows =
            format!("(SELECT *, octet_length(payload) AS payload_bytes FROM {})", connection.lent_rows(0));
        let has_one_recorder = files.iter().all(|file| file.recorder == files[0].recorder);
        query.sql = sql(Rows::Archive { sql: &rows, has_one_recorder }, &mut query);
        connection
            .lend(self.rows(vec![files.into()], wanted, cancel), || connection.read(&query, cancel, on_batch))
    }

    /// For `latest`, whose filters apply only to each topic's newest message, all of the scope is wanted.
    pub(crate) fn wanted(criteria: &Criteria) -> Wanted {
        Wanted::new(&if criteria.latest { criteria.before_latest() } else { criteria.clone() }, None)
    }

    /// In one query.
    pub(crate) fn read_files(&self, files: &[File], criteria: &Criteria, cancel: &Cancel) -> Result<Table> {
        let sql = |rows: Rows, query: &mut Query| select::messages(criteria, rows, query);
        gather(|on_batch| self.query(files, Self::wanted(criteria), sql, cancel, on_batch))
    }

    /// Finds each topic's newest message by the narrow columns, so that only its row group is fetched whole.
    pub(crate) fn latest(&self, files: &[File], criteria: &Criteria, cancel: &Cancel) -> Result<Wanted> {
        let (scope, mut arrivals) = (criteria.before_latest(), Vec::new());
        let sql = |rows: Rows, query: &mut Query| {
            format!("SELECT newest_seq FROM ({})", rows.newest_by_topic(&scope, &[], query))
        };
        self.query(files, Self::wanted(&scope), sql, cancel, &mut |batch| {
            arrivals.extend(batch.column(0).as_primitive::<Int64Type>().values());
            Ok(true)
        })?;
        Ok(Wanted::new(&scope, Some(arrivals)))
    }

    /// In the order of time, or of arrival.
    pub(crate) fn scan_files(
        &self,
        files: Vec<File>,
        criteria: &Criteria,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        let (after, through) = (criteria.after.unwrap_or(0), criteria.through.unwrap_or(i64::MAX));
        let whole = |files| Window { after, through, files };
        let mut windows = match criteria {
            Criteria { latest: true, .. } => vec![whole(files)],
            Criteria { by_arrival: true, .. } => windows::by_arrival(&files, after, through),
            _ => windows::by_day(files).into_iter().map(whole).collect(),
        };
        if criteria.newest_first {
            windows.reverse();
        }
        let (mut left, mut is_wanted) = (criteria.limit, true);
        for Window { after, through, files } in windows {
            if !is_wanted || left == Some(0) {
                break;
            }
            let part = Criteria { limit: left, ..criteria.within(after..through) };
            let wanted = if part.latest { self.latest(&files, &part, cancel)? } else { Self::wanted(&part) };
            self.query(
                &files,
                wanted,
                |rows, query| select::messages(&part, rows, query),
                cancel,
                &mut |batch| {
                    left = left.map(|left| left - batch.num_rows());
                    is_wanted = batch.num_rows() == 0 || on_batch(batch)?;
                    Ok(is_wanted)
                },
            )?;
        }
        Ok(())
    }
}
