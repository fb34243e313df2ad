//! Reading an archive in the order of `newest_first`, which is worked out from stamps and then fetched page by page.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use columns::OnBatch;
use model::cancel::Cancel;
use model::clock::DAY;
use model::error::Result;
use model::newest::{Block, NewestFirst, Stamp, merge_recorders};

use super::files::{self, File, PART_ARRIVALS};
use super::{Archive, date_folder};
use crate::selection::Criteria;
use crate::tables::select;

const PAGE_ROWS: usize = 1 << 18;

/// With the message's `arrival`.
type Stamps = Vec<(Stamp, i64)>;

impl Archive {
    /// `files` are in the order of their parts.
    pub(super) fn scan_newest_first(
        &self,
        files: &[File],
        criteria: &Criteria,
        cancel: &Cancel,
        on_batch: OnBatch,
    ) -> Result<()> {
        // Which message is a topic's latest depends on all files.
        let latest = &criteria.latest.then(|| self.stamps(files, criteria, cancel)).transpose()?;
        let of_recorder = |files: &[File]| {
            let recorder = files[0].recorder;
            let read = move |files: Vec<File>| match latest {
                Some(all) => {
                    Ok(all.iter().filter(|(stamp, _)| stamp.recorder == recorder).copied().collect())
                }
                None => self.stamps(&files, criteria, cancel),
            };
            let all = || vec![Block { place: Vec::new(), latest_own_time: None }];
            NewestFirst::new(if criteria.latest { all() } else { blocks(files) }.into_iter().map(Ok), read)
        };
        let recorders = files.chunk_by(|one, next| one.recorder == next.recorder).map(of_recorder).collect();
        // An error is the greatest key, and so comes at once.
        let order = merge_recorders(recorders, |next| next.as_ref().map(|(stamp, _)| *stamp).map_err(drop));
        let (mut order, mut is_wanted) = (order.take(criteria.limit.unwrap_or(usize::MAX)), true);
        while is_wanted
            && let page = order.by_ref().take(PAGE_ROWS).collect::<Result<Stamps>>()?
            && !page.is_empty()
        {
            self.read(&self.page_query(files, criteria, &page), cancel, &mut |batch| {
                is_wanted = batch.num_rows() == 0 || on_batch(batch)?;
                Ok(is_wanted)
            })?;
        }
        Ok(())
    }

    /// In the order of arrival.
    fn stamps(&self, files: &[File], criteria: &Criteria, cancel: &Cancel) -> Result<Stamps> {
        let query = self.query(files, |rows, query| {
            format!(
                "SELECT seq, time, live, recorder, arrival FROM {}",
                select::selected(criteria, rows, query)
            )
        });
        let mut stamps = Stamps::new();
        self.read(&query, cancel, &mut |batch| {
            let arrivals = batch["arrival"].as_primitive::<Int64Type>().values();
            stamps.extend(columns::stamps(&batch).zip(arrivals.iter().copied()));
            Ok(true)
        })?;
        stamps.sort_unstable_by_key(|(_, arrival)| *arrival);
        Ok(stamps)
    }
}

/// Of one recorder's files, from the end on. Between live messages only time counts, which the dates' folders bound.
fn blocks(files: &[File]) -> Vec<Block<Vec<File>>> {
    let mut blocks = Vec::new();
    for group in files::in_groups(files).into_iter().rev() {
        if group.iter().any(|file| file.live) {
            blocks.push(Block { place: group.to_vec(), latest_own_time: None });
            continue;
        }
        let mut by_date = BTreeMap::<_, Vec<File>>::new();
        group.iter().for_each(|file| by_date.entry(&file.date).or_default().push(file.clone()));
        blocks.extend(
            by_date.into_iter().map(|(date, place)| Block { place, latest_own_time: Some(end_of(date)) }),
        );
    }
    blocks
}

fn end_of(date_folder: &str) -> i64 {
    let start = format!("{}T00:00Z", date_folder.trim_start_matches("date=")).parse::<jiff::Timestamp>();
    start.map_or(i64::MAX, |start| start.as_microsecond() + DAY - 1)
}

impl Archive {
    fn page_query(&self, files: &[File], criteria: &Criteria, page: &Stamps) -> duck::Query {
        let days: BTreeSet<_> = page
            .iter()
            .map(|(stamp, arrival)| (arrival / PART_ARRIVALS, stamp.time.div_euclid(DAY)))
            .collect();
        let dates: BTreeSet<_> = days.into_iter().map(|(part, day)| (part, date_folder(day * DAY))).collect();
        let files: Vec<_> =
            files.iter().filter(|file| dates.contains(&(file.part, file.date.clone()))).cloned().collect();
        let seqs = || page.iter().map(|(stamp, _)| stamp.seq);
        let range = Criteria {
            after: seqs().min().map(|first| first - 1),
            through: seqs().max(),
            latest: false,
            ..criteria.clone()
        };
        let arrivals: Vec<_> = page.iter().map(|(_, arrival)| *arrival).collect();
        self.query(&files, |rows, query| select::in_this_order(&range, rows, &arrivals, query))
    }
}
