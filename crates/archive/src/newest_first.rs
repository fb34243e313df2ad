//! Reading an archive in the order of `newest_first`, which is worked out from stamps and then fetched page by page.

use std::collections::BTreeMap;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use columns::OnBatch;
use duck::Query;
use model::cancel::Cancel;
use model::clock::DAY;
use model::error::Result;
use model::newest::{Block, NewestFirst, Stamp, merge_recorders};
use query::Criteria;
use query::sql::select::{self, Rows};

use crate::listing::{ArchiveSource, File};
use crate::rows::Wanted;
use crate::windows::{self, Window};

const PAGE_ROWS: usize = 1 << 18;

/// With the message's `arrival`.
type Stamps = Vec<(Stamp, i64)>;

impl ArchiveSource {
    /// `files` are numbered.
    pub(crate) fn scan_newest_first(
        &self,
        files: &[File],
        criteria: &Criteria,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        // Which message is a topic's latest depends on all files.
        let of_latest = || self.stamps(files, self.latest(files, criteria, cancel)?, criteria, cancel);
        let latest = &criteria.latest.then(of_latest).transpose()?;
        let of_recorder = |files: &[File]| {
            let recorder = files[0].recorder;
            let read = move |Window { after, through, files }| match latest {
                Some(all) => {
                    Ok(all.iter().filter(|(stamp, _)| stamp.recorder == recorder).copied().collect())
                }
                None => {
                    let part = criteria.within(after..through);
                    self.stamps(&files, Self::wanted(&part), &part, cancel)
                }
            };
            let all = || {
                vec![Block {
                    place: Window { after: 0, through: 0, files: Vec::new() },
                    latest_own_time: None,
                }]
            };
            NewestFirst::new(
                if criteria.latest { all() } else { blocks(files, criteria) }.into_iter().map(Ok),
                read,
            )
        };
        let recorders = files.chunk_by(|one, next| one.recorder == next.recorder).map(of_recorder).collect();
        // An error is the greatest key, and so comes at once.
        let order = merge_recorders(recorders, |next| next.as_ref().map(|(stamp, _)| *stamp).map_err(drop));
        let (mut order, mut is_wanted) = (order.take(criteria.limit.unwrap_or(usize::MAX)), true);
        while is_wanted
            && let page = order.by_ref().take(PAGE_ROWS).collect::<Result<Stamps>>()?
            && !page.is_empty()
        {
            let (times, arrivals): (Vec<_>, Vec<_>) =
                page.iter().map(|(stamp, arrival)| (stamp.time, *arrival)).unzip();
            let (since, until) = (times.iter().min().copied(), times.iter().max().map(|last| last + 1));
            let within = Criteria { since, until, latest: false, ..criteria.clone() };
            let days = since.unwrap_or(0).div_euclid(DAY)..=until.unwrap_or(0).div_euclid(DAY);
            let files = Vec::from_iter(files.iter().filter(|file| days.contains(&file.day)).cloned());
            let sql = |rows: Rows, query: &mut Query| select::in_this_order(&within, rows, &arrivals, query);
            self.query(&files, Wanted::new(&within, Some(arrivals.clone())), sql, cancel, &mut |batch| {
                is_wanted = batch.num_rows() == 0 || on_batch(batch)?;
                Ok(is_wanted)
            })?;
        }
        Ok(())
    }

    /// In the order of arrival.
    fn stamps(&self, files: &[File], wanted: Wanted, criteria: &Criteria, cancel: &Cancel) -> Result<Stamps> {
        let sql = |rows: Rows, query: &mut Query| {
            format!(
                "SELECT seq, time, live, recorder, arrival FROM {}",
                select::selected(criteria, rows, query)
            )
        };
        let mut stamps = Stamps::new();
        self.query(files, wanted, sql, cancel, &mut |batch| {
            let arrivals = batch["arrival"].as_primitive::<Int64Type>().values();
            stamps.extend(columns::stamps(&batch).zip(arrivals.iter().copied()));
            Ok(true)
        })?;
        stamps.sort_unstable_by_key(|(_, arrival)| *arrival);
        Ok(stamps)
    }
}

/// Of one recorder's files, from the end on. Between live messages only time counts, which the dates' folders bound.
fn blocks(files: &[File], criteria: &Criteria) -> Vec<Block<Window>> {
    let mut blocks = Vec::new();
    let windows =
        windows::by_arrival(files, criteria.after.unwrap_or(0), criteria.through.unwrap_or(i64::MAX));
    for window in windows.into_iter().rev() {
        if window.files.iter().any(|file| file.live) {
            blocks.push(Block { place: window, latest_own_time: None });
            continue;
        }
        let mut by_day = BTreeMap::<_, Vec<File>>::new();
        window.files.into_iter().for_each(|file| by_day.entry(file.day).or_default().push(file));
        blocks.extend(by_day.into_iter().map(|(day, files)| Block {
            place: Window { files, ..window },
            latest_own_time: Some((day + 1) * DAY - 1),
        }));
    }
    blocks
}
