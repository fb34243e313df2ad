//! Columns reduced to what a picture can show: the lowest, the highest and the last reading of each pixel.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::columns::Columns;
use super::readings::Reading;
use super::{ReadingRules, Readings};
use crate::{RecordingGap, Skipped};

const MOST_PIXELS: usize = 1000;
/// Text with more different values than this is no state, and is not drawn.
const MOST_STATES: usize = 40;

/// A time and a value.
type Point = (i64, f64);

#[derive(Clone, Copy)]
pub struct Pixel {
    pub first: Point,
    pub low: Point,
    pub high: Point,
    pub last: Point,
    pub holds_until: i64,
    pub count: u64,
}

impl Pixel {
    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.first = if other.first.0 < self.first.0 { other.first } else { self.first };
        self.low = if other.low.1 < self.low.1 { other.low } else { self.low };
        self.high = if other.high.1 > self.high.1 { other.high } else { self.high };
        if other.last.0 >= self.last.0 {
            (self.last, self.holds_until) = (other.last, other.holds_until);
        }
    }
}

/// A pixel starts a microsecond wide, and doubles whenever there are too many. So few readings stay exact.
#[derive(Default)]
struct Pixels {
    doublings: u32,
    by_place: BTreeMap<i64, Pixel>,
    states: Vec<String>,
}

impl Pixels {
    fn add(&mut self, reading: &Reading, text: Option<&str>) {
        let value = match text {
            None => reading.number,
            Some(_) if self.states.len() > MOST_STATES => return,
            Some(text) => self.states.iter().position(|state| state == text).unwrap_or_else(|| {
                self.states.push(text.to_owned());
                self.states.len() - 1
            }) as f64,
        };
        let point = (reading.time, value);
        self.put(Pixel {
            first: point,
            low: point,
            high: point,
            last: point,
            holds_until: reading.holds_until,
            count: 1,
        });
        while self.by_place.len() > MOST_PIXELS {
            self.doublings += 1;
            std::mem::take(&mut self.by_place).into_values().for_each(|pixel| self.put(pixel));
        }
    }

    fn put(&mut self, pixel: Pixel) {
        let place = pixel.first.0 >> self.doublings;
        match self.by_place.last_entry().filter(|last| *last.key() == place) {
            Some(last) => last.into_mut().merge(&pixel),
            None => _ = self.by_place.entry(place).and_modify(|known| known.merge(&pixel)).or_insert(pixel),
        }
    }
}

pub struct Trace {
    /// The topic, or what `by` names.
    pub group: String,
    pub entry: usize,
    /// If there are any, each value is a place in them.
    pub states: Vec<String>,
    pub is_sparkplug: bool,
    pub pixels: Vec<Pixel>,
}

pub struct Traces {
    columns: Columns<Pixels>,
    connections: HashSet<String>,
}

impl Traces {
    pub fn new(rules: &ReadingRules) -> Self {
        Self { columns: Columns::new(rules), connections: HashSet::default() }
    }

    pub fn add(&mut self, rules: &ReadingRules, mut page: Readings) {
        self.connections.extend(page.connections.drain());
        self.columns.add(rules, page, Pixels::add);
    }

    /// With the gaps of the connections that the messages came from.
    pub fn finish(self, rules: &ReadingRules) -> (Vec<Trace>, Vec<RecordingGap>, Skipped) {
        let (columns, skipped) = self.columns.finish(rules);
        let traces = columns.into_iter().filter_map(|column| {
            let has_states = !column.is_numeric() || column.is_only_switched();
            let Pixels { by_place, states, .. } =
                column.texts.filter(|_| has_states).unwrap_or(column.numbers);
            (states.len() <= MOST_STATES && !by_place.is_empty()).then(|| Trace {
                group: column.key.group,
                entry: column.key.entry,
                states,
                is_sparkplug: column.is_sparkplug,
                pixels: by_place.into_values().collect(),
            })
        });
        (
            traces.collect(),
            self.connections.iter().flat_map(|name| rules.holds.gaps_of(name)).cloned().collect(),
            skipped,
        )
    }
}
