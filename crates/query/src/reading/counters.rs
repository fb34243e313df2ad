//! The readings outside a series' range that its `increase` depends on, so that two ranges add up to the whole.

use std::sync::Arc;

use foldhash::HashMap;
use model::cancel::Cancel;
use model::error::Result;
use values::readings::{BulkTrack, ColumnKey, Columns, ReadingOptions};
use values::series::{Cells, Counters, EarlierCounters, Frame, NextValues};

use super::Pinned;
use super::readings::{NO_ROWS, ever_further};

impl Pinned {
    fn tracks<T: BulkTrack + Default>(
        &self,
        options: &ReadingOptions,
        frame: &Frame,
        cancel: &Cancel,
    ) -> Result<HashMap<ColumnKey, T>> {
        let plan = self.plan_readings(options.clone(), false, false, cancel)?;
        let mut columns = self.readings(&plan, T::default(), NO_ROWS, cancel)?;
        let counters = columns.tracks().filter(|(key, _)| frame.is_counter(key));
        Ok(counters.map(|(key, track)| (key.clone(), std::mem::take(track))).collect())
    }

    /// `read` reads the range itself, going on from the counters as they stood before it.
    pub(super) fn with_counters(
        &self,
        options: &ReadingOptions,
        frame: &Frame,
        read: impl Fn(EarlierCounters) -> Result<Columns<Cells>>,
        cancel: &Cancel,
    ) -> Result<Columns<Cells>> {
        let mut starts = self
            .criteria
            .since
            .into_iter()
            .flat_map(|since| ever_further(since, -1).map(move |start| start..since));
        let mut look_back =
            || starts.next().map(|times| self.during(times).tracks::<Counters>(options, frame, cancel));
        let first = Arc::new(look_back().transpose()?.unwrap_or_default());
        let (mut columns, mut earlier) = (read(first.clone())?, first.clone());
        while !columns.tracks().all(|(key, cells)| cells.counters.are_settled_by(earlier.get(key)))
            && let Some(further) = look_back()
        {
            earlier = Arc::new(further?);
        }
        if earlier != first {
            columns = read(earlier)?;
        }
        let mut is_undecided = columns.tracks().any(|(_, cells)| cells.counters.ends_in_a_fall());
        let mut ends = self
            .criteria
            .until
            .into_iter()
            .flat_map(|until| ever_further(until, 1).map(move |end| until..end));
        while is_undecided && let Some(times) = ends.next() {
            let later = self.during(times).tracks::<NextValues>(options, frame, cancel)?;
            is_undecided = false;
            for (key, cells) in columns.tracks() {
                is_undecided |= cells.decide_falls(later.get(key).unwrap_or(&NextValues::default()));
            }
        }
        Ok(columns)
    }
}
