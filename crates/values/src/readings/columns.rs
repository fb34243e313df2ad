//! Readings sorted into columns, and within each into the order of their times, in bounded memory.
//!
//! They wait until there are many, and then the earlier half go to their columns' timelines. If a reading
//! comes later than that allows, as after a large import of old messages, its column is made anew in a second pass.

use std::ops::Range;

use foldhash::HashMap;
use model::clock;
use model::error::{Result, bail, quoted};

use super::census::Census;
use super::collector::TimeFaults;
use super::growing::{Bulk, Growing};
use super::second_pass::{self, PageExtent};
use super::timeline::Timeline;
use super::waiting::Waiting;
use super::{BulkTrack, ColumnKey, ReadingRules, Readings, Subject, Window};
use crate::Skipped;

/// Some 10 MB of readings.
const MOST_WAITING: usize = 1 << 17;
/// A window of the second pass is so many times that.
const WINDOW_FACTOR: usize = 3;
/// The times of so many of each `MOST_WAITING` readings are kept, to choose the windows by.
const SAMPLED: usize = 512;

pub struct Column<T> {
    pub key: ColumnKey,
    pub census: Census,
    pub track: T,
}

pub struct Columns<T> {
    /// What each column's track starts as.
    pub(super) blank: T,
    range: Range<i64>,
    reports_holds: bool,
    /// Boxed, as they are large, and are moved and sorted.
    pub(super) all: Vec<Box<Growing<T>>>,
    places: HashMap<ColumnKey, usize>,
    waiting: Waiting,
    bulk: Bulk,
    most_waiting: usize,
    /// A column and a time, for every so many readings.
    sampled: Vec<(usize, i64)>,
    since_sampled: usize,
    pages_by_scan: Vec<Vec<PageExtent>>,
    snapshot_topics: HashMap<u64, String>,
    pub(super) time_faults: TimeFaults,
    pub(super) skipped: Skipped,
}

impl<T: BulkTrack> Columns<T> {
    pub fn new(rules: &ReadingRules, blank: T) -> Self {
        let mut columns = Self::without_fixed(rules, blank);
        columns.waiting.spare = rules.spare.clone();
        rules.fixed_columns().for_each(|key| _ = columns.place(key, String::new()));
        columns
    }

    /// For some of the columns, which `absorb` later joins to the others.
    pub fn without_fixed(rules: &ReadingRules, blank: T) -> Self {
        let empty = Self::empty(rules.range.clone(), rules.holds.is_some(), blank, MOST_WAITING);
        Self { bulk: Bulk::allowed_if(!rules.joins_fields()), ..empty }
    }

    fn empty(range: Range<i64>, reports_holds: bool, blank: T, most_waiting: usize) -> Self {
        Self {
            blank,
            range,
            reports_holds,
            all: Vec::new(),
            places: HashMap::default(),
            waiting: Waiting::default(),
            bulk: Bulk::default(),
            most_waiting,
            sampled: Vec::new(),
            since_sampled: 0,
            pages_by_scan: Vec::new(),
            snapshot_topics: HashMap::default(),
            time_faults: TimeFaults::default(),
            skipped: Skipped::default(),
        }
    }

    /// How many there are so far, of which some may turn out empty.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    fn fresh(&self, key: ColumnKey, first_topic: String) -> Box<Growing<T>> {
        let mut track = self.blank.clone();
        track.begin(&key);
        Box::new(Growing::new(key, first_topic, Timeline::new(self.range.clone(), self.reports_holds), track))
    }

    pub(super) fn place(&mut self, key: ColumnKey, first_topic: String) -> usize {
        let Some(&place) = self.places.get(&key) else {
            self.places.insert(key.clone(), self.all.len());
            self.all.push(self.fresh(key, first_topic));
            return self.all.len() - 1;
        };
        if self.all[place].first_topic.is_empty() {
            self.all[place].first_topic = first_topic;
        }
        place
    }

    fn sampling_step(&self) -> usize {
        self.most_waiting.div_ceil(SAMPLED)
    }

    /// Notes what was of no use in `page`.
    pub(super) fn add_faults(&mut self, page: &mut Readings) {
        self.skipped.merge(std::mem::take(&mut page.skipped));
        self.time_faults.merge(std::mem::take(&mut page.time_faults));
    }

    /// Gives each reading the place of its column here.
    pub(super) fn place_all(&mut self, page: &mut Readings) {
        let found = std::mem::take(&mut page.columns).into_iter();
        let places: Vec<_> = found.map(|found| self.place(found.key, found.first_topic) as u32).collect();
        page.run.readings.iter_mut().for_each(|reading| reading.column = places[reading.column as usize]);
    }

    /// `scan` is a small number by which a `Window` names the scan that the page came from.
    pub fn add(&mut self, scan: usize, mut page: Readings) {
        self.add_faults(&mut page);
        self.place_all(&mut page);
        self.snapshot_topics.extend(page.snapshot_topics);
        self.pages_by_scan.resize(self.pages_by_scan.len().max(scan + 1), Vec::new());
        self.pages_by_scan[scan].push(page.extent);
        let step = self.sampling_step();
        page.run.every(step, step - 1 - self.since_sampled, |column, time| {
            self.sampled.push((column as usize, time))
        });
        self.since_sampled = (self.since_sampled + page.run.len()) % step;
        self.waiting.push(page.run);
        if self.waiting.count() > self.most_waiting {
            self.release(self.most_waiting / 2);
        }
    }

    fn release(&mut self, keep: usize) {
        self.waiting.release(keep, |reading, followers| match followers {
            None => self.all[reading.column as usize].push(reading),
            Some(followers) => {
                self.all[reading.column as usize].push_with(reading, &followers, &mut self.bulk)
            }
        });
    }

    pub fn release_all(&mut self) {
        self.release(0);
    }

    /// The topics whose value from before the range decides whether their first message in it is a new reading.
    pub fn topics_that_may_begin_with_a_repeat(&mut self) -> Vec<String> {
        self.release_all();
        if self.all.iter().any(|column| column.needs_second_pass()) {
            return self.snapshot_topics.values().cloned().collect();
        }
        let senders = self.all.iter().flat_map(|column| &column.timeline.began_with_snapshot);
        senders.filter_map(|sender| self.snapshot_topics.remove(sender)).collect()
    }

    /// For each window in turn, its pages must go to `add_again`, and then `release_all` be called.
    pub fn begin_second_pass(&mut self) -> Vec<Window> {
        self.release_all();
        let sampled = self.sampled.iter().filter(|(place, _)| self.all[*place].needs_second_pass());
        let sampled = sampled.map(|(_, time)| *time).collect();
        let again: Vec<_> =
            (0..self.all.len()).filter(|place| self.all[*place].needs_second_pass()).collect();
        self.places.clear();
        for &place in &again {
            self.all[place] = self.fresh(self.all[place].key.clone(), self.all[place].first_topic.clone());
            self.places.insert(self.all[place].key.clone(), place);
        }
        let per_window = WINDOW_FACTOR * self.most_waiting / self.sampling_step();
        if again.is_empty() {
            Vec::new()
        } else {
            second_pass::windows(sampled, per_window, &self.pages_by_scan)
        }
    }

    pub fn add_again(&mut self, window: &Window, page: Readings) {
        let places: Vec<_> = page.columns.iter().map(|found| self.places.get(&found.key)).collect();
        let mut readings = page.run.into_readings();
        readings.retain_mut(|reading| {
            let place = places[reading.column as usize].filter(|_| window.times.contains(&reading.time()));
            place.map(|place| reading.column = *place as u32).is_some()
        });
        readings.shrink_to_fit();
        self.waiting.push(readings.into());
    }

    /// The times of the first and the last sample of all columns, once all readings are released.
    pub fn span(&self) -> Option<(i64, i64)> {
        let spans = self.all.iter().filter_map(|column| column.tracks.0.span);
        spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
    }

    /// That of the last reading, known or not.
    pub fn last_time(&self) -> Option<i64> {
        self.all.iter().map(|column| column.timeline.time()).max()
    }

    pub fn tracks(&mut self) -> impl Iterator<Item = (&ColumnKey, &mut T)> {
        self.all.iter_mut().map(|column| (&column.key, &mut column.tracks.1))
    }

    /// How far values are known to hold. Some sender's clock may be ahead of ours.
    pub fn present(&self) -> i64 {
        self.last_time().map_or(i64::MIN, |last| last + 1).max(clock::now())
    }

    /// The last values hold until `end`. The columns are in the order of their groups, and then of their fields.
    pub fn finish(mut self, rules: &ReadingRules, end: i64) -> Result<(Vec<Column<T>>, Skipped)> {
        if self.span().is_none() {
            self.time_faults.refuse_if_all(rules)?;
        }
        self.all.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        let mut columns = Vec::new();
        for mut column in self.all {
            column.timeline.advance(end, &mut column.tracks);
            let (Growing { key, first_topic, tracks: (census, track), .. }, has_groups) =
                (*column, rules.has_groups());
            if rules.subject == Subject::EachField && census.is_numeric() {
                if let [one, other] = &census.units[..] {
                    bail!(
                        InvalidInput,
                        "the column {} has readings in both {} and {}; convert them with a Field's unit, \
                         or select a time or topics with one unit",
                        quoted(&rules.name(&key)),
                        quoted(one),
                        quoted(other)
                    );
                }
                self.skipped.add(
                    Some(&rules.entries[key.entry].field),
                    "not a number",
                    if rules.counts_faults(key.entry) { census.texts() } else { 0 },
                    &first_topic,
                );
            }
            let is_kept = !census.is_empty()
                || !has_groups
                || matches!(rules.subject, Subject::AllFields | Subject::Messages);
            columns.extend(is_kept.then_some(Column { key, census, track }));
        }
        Ok((columns, self.skipped))
    }

    /// Takes over columns that were filled apart. Unless their tracks are `unordered`, none may have readings here.
    /// It leaves `other` empty.
    pub fn absorb(&mut self, other: &mut Self, is_unordered: bool) {
        self.skipped.merge(std::mem::take(&mut other.skipped));
        self.time_faults.merge(std::mem::take(&mut other.time_faults));
        other.places.clear();
        for column in other.all.drain(..) {
            match self.places.get(&column.key).map(|place| &mut *self.all[*place]) {
                Some(Growing { tracks: (census, track), first_topic, .. }) if is_unordered => {
                    if first_topic.is_empty() {
                        *first_topic = column.first_topic;
                    }
                    census.merge(column.tracks.0);
                    track.merge(column.tracks.1);
                }
                Some(blank) => *blank = *column,
                None => {
                    self.places.extend(is_unordered.then(|| (column.key.clone(), self.all.len())));
                    self.all.push(column);
                }
            }
        }
    }

    pub fn are_all_numeric(&self) -> bool {
        self.all.iter().all(|column| column.tracks.0.is_numeric())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::readings::collector::FoundColumn;
    use crate::readings::timeline::tests::{Log, live, run};
    use crate::readings::{Clock, Content, Reading};

    /// Each message is its time of arrival, its column and its reading.
    fn page(messages: &[(i64, usize, Reading)]) -> Readings {
        let mut page = Readings::default();
        for (arrival, entry, reading) in messages {
            page.extent.include(reading.time(), *arrival);
            let key = ColumnKey { group: String::new(), entry: *entry };
            page.run.readings.push(Reading { column: page.columns.len() as u32, ..reading.clone() });
            page.columns.push(FoundColumn { key, first_topic: "t".into(), first_sender: 0 });
        }
        page.run.sort(page.columns.len());
        page
    }

    #[test]
    fn little_memory_gives_what_sorting_everything_gives() {
        let (mut random, mut second_passes) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..300 {
            let (mut clock, delay, jumps) = (0, random.choice([1, 10, 3000]).unwrap(), random.bool());
            let message = |seq| {
                clock += if jumps && random.u8(..50) == 0 { random.i64(-900..900) } else { random.i64(0..6) };
                let mut reading = live(seq, clock - random.i64(0..delay), random.i64(0..3));
                (reading.stamp.live, reading.clock) =
                    if delay == 1 { (random.bool(), Clock::Message) } else { (false, Clock::Field) };
                reading.content = if random.u8(..9) == 0 { Content::Unknown } else { reading.content };
                (clock, random.usize(..3), reading)
            };
            let messages: Vec<_> = (1..500).map(message).collect();
            let mut columns = Columns::empty(-100..5000, true, Log::default(), 40);
            messages.chunks(17).for_each(|chunk| columns.add(0, page(chunk)));
            let windows = columns.begin_second_pass();
            second_passes += usize::from(!windows.is_empty());
            for window in windows {
                for arrivals in window.scans.iter().flat_map(|(_, arrivals)| arrivals) {
                    let again: Vec<_> =
                        messages.iter().filter(|(at, ..)| arrivals.contains(at)).cloned().collect();
                    columns.add_again(&window, page(&again));
                }
                columns.release_all();
            }
            for mut column in columns.all {
                column.timeline.advance(5000, &mut column.tracks);
                let own = messages.iter().filter(|(_, entry, _)| *entry == column.key.entry);
                assert_eq!(
                    column.tracks.1,
                    run(-100..5000, own.map(|(.., reading)| reading.clone()).collect())
                );
            }
        }
        assert!((100..260).contains(&second_passes), "{second_passes}");
    }
}
