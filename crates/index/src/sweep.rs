//! Going through each lane's chunks in the order of their times.

use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use model::error::Result;
use values::readings::{BulkTrack, Columns, Lane, LaneKey, Lanes, Readings};
use values::series::MOST_CELLS;

use crate::MOST_WAITING;
use crate::feeding::Feeder;
use crate::reading_plan::{ReadingPlan, Step};
use crate::view::Unpacker;

#[derive(Default)]
struct LaneWork<'p, 'i> {
    steps: Vec<&'p Step<'i>>,
    scanned: Vec<Readings>,
}

impl<'i> ReadingPlan<'i> {
    /// With the readings that were `scanned`. `resolution` is the least time between two rows of a series, and `None`
    /// for a plot. The result is `None` if this would take too much memory.
    pub fn collect<T: BulkTrack>(
        &self,
        scanned: Vec<Readings>,
        blank: &T,
        resolution: Option<i64>,
    ) -> Result<Option<Columns<T>>> {
        // Where a column joins many topics, their readings would all have to wait for each other.
        if let Some(blank) = blank.unordered().filter(|_| self.topics.len() > 1 && !self.rules.is_by_topic())
        {
            let columns =
                self.collect_by(Lanes::by_sender(self.rules), scanned.clone(), &blank, resolution)?;
            if let Some(columns) = columns.filter(Columns::are_all_numeric) {
                return Ok(Some(columns));
            }
        }
        let lanes = Lanes::new(self.rules, self.topics.iter().map(|own| (own.topic, own.has_metrics)));
        self.collect_by(lanes, scanned, blank, resolution)
    }

    fn collect_by<T: BulkTrack>(
        &self,
        lanes: Lanes,
        scanned: Vec<Readings>,
        blank: &T,
        resolution: Option<i64>,
    ) -> Result<Option<Columns<T>>> {
        if resolution.is_some_and(|resolution| self.most_cells(resolution) > MOST_CELLS) {
            return Ok(None);
        }
        let (mut all, is_unordered) = (Columns::new(self.rules, blank.clone()), lanes.are_by_sender());
        let mut work = IndexMap::<LaneKey, LaneWork, RandomState>::with_capacity_and_hasher(
            self.topics.len(),
            Default::default(),
        );
        for own in &self.topics {
            work.entry(lanes.of_topic(own.topic, own.has_metrics)).or_default().steps.extend(&own.steps);
        }
        for (key, part) in scanned.into_iter().flat_map(|page| lanes.divide(page, &mut all)) {
            work.entry(key).or_default().scanned.push(part);
        }
        let rows = |(_, lane): &(LaneKey, LaneWork)| {
            lane.steps
                .iter()
                .map(|step| step.chunk.rows())
                .chain(lane.scanned.iter().map(Readings::count))
                .sum()
        };
        let has_given_up = AtomicBool::new(false);
        let parts = self.index.map_tasks(work.into_iter().collect(), rows, |lanes, unpacker| {
            let mut part = Columns::without_fixed(self.rules, blank.clone());
            let mut lane = Lane::new(self.rules, blank.clone());
            for ((group, _), mut work) in
                lanes.into_iter().take_while(|_| !has_given_up.load(Ordering::Relaxed))
            {
                work.steps.sort_by_key(|step| (step.times.least, step.chunk.header.seqs.least));
                let mut fill = |in_bulk| {
                    let feeder = Feeder { rules: self.rules, group: &group, in_bulk, resolution };
                    let has_room = sweep(&work, &feeder, &mut lane, unpacker)?;
                    Result::<_>::Ok(has_room.then(|| lane.finish(&mut part, is_unordered)))
                };
                // A column that turns out to be text needs its numbers as they were written.
                let is_filled = match fill(true)? {
                    Some(false) => fill(false)?,
                    first => first,
                };
                has_given_up.fetch_or(is_filled != Some(true), Ordering::Relaxed);
            }
            Ok(part)
        })?;
        parts.into_iter().for_each(|mut part| all.absorb(&mut part, is_unordered));
        Ok((!has_given_up.into_inner()).then_some(all))
    }

    fn most_cells(&self, resolution: i64) -> i64 {
        let of_step = |Step { chunk, times, uses, .. }: &Step| {
            let (span, range) = (times.greatest.saturating_sub(times.least).max(1), &self.rules.range);
            let within = times.greatest.min(range.end).saturating_sub(times.least.max(range.start)).max(0);
            let rows = (chunk.rows() as f64 * (within as f64 / span as f64)) as i64;
            (rows.min(within / resolution) + 1) * uses.len() as i64
        };
        self.topics.iter().flat_map(|own| &own.steps).map(of_step).sum()
    }
}

/// A direct step that no other reading falls into is fed to its columns. The readings of all others wait for their
/// turn. False if those are too many.
fn sweep<'r, 'i, T: BulkTrack>(
    work: &LaneWork<'_, 'i>,
    feeder: &Feeder<'r, '_>,
    lane: &mut Lane<'r, T>,
    unpacker: &mut Unpacker<'i>,
) -> Result<bool> {
    work.scanned.iter().for_each(|page| lane.add(page.clone()));
    let [mut direct, mut others] = [true, false]
        .map(|is_direct| work.steps.iter().filter(move |step| step.is_direct == is_direct).peekable());
    loop {
        let next = direct.next();
        let (least, greatest) =
            next.map_or((i64::MAX, i64::MAX), |step| (step.times.least, step.times.greatest));
        while let Some(other) = others.next_if(|other| other.times.least <= greatest) {
            lane.release_before(other.times.least.min(least));
            lane.add(other.readings(feeder.rules, unpacker)?);
            if lane.waiting_count() > 2 * MOST_WAITING {
                return Ok(false);
            }
        }
        let Some(step) = next else { return Ok(true) };
        lane.release_before(least);
        let is_alone =
            !lane.has_waiting_through(greatest) && direct.peek().is_none_or(|next| next.follows(step));
        if is_alone && lane.takes_from(step.chunk.header.seqs.least) {
            feeder.feed(step, lane, unpacker)?;
        } else if lane.waiting_count() <= 2 * MOST_WAITING {
            lane.add(step.readings(feeder.rules, unpacker)?);
        } else {
            return Ok(false);
        }
    }
}
