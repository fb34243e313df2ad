//! Reading again, one window of time after another, when readings came too far out of order to be sorted in memory.

use std::ops::Range;

use crate::Extent;

/// Where in time one page's readings lie.
#[derive(Clone, Copy, Debug, Default)]
pub struct PageExtent {
    pub times: Extent,
    arrivals: Extent,
    /// From a reading's time to that of its message.
    delays: Extent,
}

impl PageExtent {
    #[inline]
    pub fn include(&mut self, time: i64, arrival: i64) {
        self.times.include(time);
        self.arrivals.include(arrival);
        self.delays.include(arrival - time);
    }

    /// When those of its messages arrived that may have readings at these times.
    fn arrivals_for(&self, times: &Range<i64>) -> Option<Range<i64>> {
        let (first, last) = (self.times.least.max(times.start), self.times.greatest.min(times.end - 1));
        (first <= last).then(|| {
            let start = (first + self.delays.least).max(self.arrivals.least);
            start..(last + self.delays.greatest).min(self.arrivals.greatest) + 1
        })
    }
}

pub struct Window {
    /// Of the readings.
    pub times: Range<i64>,
    /// The scans to repeat, by their number, each for the messages that arrived in some ranges that do not overlap.
    pub scans: Vec<(usize, Vec<Range<i64>>)>,
}

/// Windows that cover all time. Each has about `per_window` of the `sampled` times.
pub fn windows(mut sampled: Vec<i64>, per_window: usize, pages_by_scan: &[Vec<PageExtent>]) -> Vec<Window> {
    sampled.sort_unstable();
    let inner = sampled.into_iter().step_by(per_window).skip(1);
    let mut bounds: Vec<_> = std::iter::once(i64::MIN).chain(inner).chain([i64::MAX]).collect();
    bounds.dedup();
    let window = |times: Range<i64>| {
        let scans = pages_by_scan
            .iter()
            .map(|pages| union(pages.iter().filter_map(|page| page.arrivals_for(&times))));
        Window { scans: scans.enumerate().filter(|(_, arrivals)| !arrivals.is_empty()).collect(), times }
    };
    bounds.windows(2).map(|pair| window(pair[0]..pair[1])).collect()
}

/// Also joins ranges that are close, as each costs a query.
fn union(ranges: impl Iterator<Item = Range<i64>>) -> Vec<Range<i64>> {
    let (mut ranges, mut joined) = (Vec::from_iter(ranges), Vec::<Range<i64>>::new());
    ranges.sort_by_key(|range| range.start);
    for range in ranges.into_iter().filter(|range| !range.is_empty()) {
        match joined.last_mut().filter(|last| range.start - last.end <= range.end - range.start) {
            Some(last) => last.end = last.end.max(range.end),
            None => joined.push(range),
        }
    }
    joined
}
