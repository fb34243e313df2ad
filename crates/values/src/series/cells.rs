//! One column's readings, summed up by bucket. They may come in any order.

use std::collections::BTreeMap;

use foldhash::HashMap;
use model::words;

use super::readings::Reading;

words!(Aggregate, "agg": Mean = "mean", Min = "min", Max = "max", First = "first", Last = "last", Sum = "sum", Count = "count", TimeMean = "time_mean");

/// The bucket of all readings from before the range.
pub const EARLIER: i64 = i64::MIN;

#[derive(Clone, Copy)]
pub struct Cell {
    pub bucket: i64,
    pub first_time: i64,
    pub last_time: i64,
    pub last: f64,
    /// Of the last reading.
    pub holds_until: i64,
    /// The aggregate so far. For a mean it is the sum, and for `time_mean` the integral up to the last reading.
    pub total: f64,
    /// The count, or for `time_mean` the time that the integral covers.
    pub weight: f64,
}

impl Cell {
    fn new(bucket: i64, &Reading { time, holds_until, number, .. }: &Reading, aggregate: Aggregate) -> Self {
        let (total, weight) = if aggregate == Aggregate::TimeMean { (0.0, 0.0) } else { (number, 1.0) };
        Self { bucket, first_time: time, last_time: time, last: number, holds_until, total, weight }
    }

    /// Says whether it could. A mean over time cannot take a reading between two that it has.
    fn add(&mut self, reading: &Reading, aggregate: Aggregate) -> bool {
        let (is_first, is_last) = (reading.time < self.first_time, reading.time >= self.last_time);
        let (total, weight) = match aggregate {
            Aggregate::Min => (self.total.min(reading.number), 1.0),
            Aggregate::Max => (self.total.max(reading.number), 1.0),
            Aggregate::First => (if is_first { reading.number } else { self.total }, 1.0),
            Aggregate::TimeMean => {
                let (value, held) = match (is_first, is_last) {
                    (true, _) => (reading.number, reading.holds_until.min(self.first_time) - reading.time),
                    (_, true) => (self.last, self.holds_until.min(reading.time) - self.last_time),
                    _ => return false,
                };
                (self.total + value * held as f64, held as f64)
            }
            _ => (self.total + reading.number, 1.0),
        };
        (self.total, self.weight, self.first_time) =
            (total, self.weight + weight, self.first_time.min(reading.time));
        if is_last {
            (self.last_time, self.last, self.holds_until) =
                (reading.time, reading.number, reading.holds_until);
        }
        true
    }
}

#[derive(Default)]
pub struct Cells {
    in_order: Vec<Cell>,
    /// Those whose first reading came after that of a later bucket.
    late: BTreeMap<i64, Cell>,
    /// In a column of text, each bucket's last.
    pub texts: HashMap<i64, String>,
    /// The buckets that must be made again from all of their readings, which a second scan puts here.
    pub unordered: HashMap<i64, Vec<Reading>>,
}

impl Cells {
    fn find(&mut self, bucket: i64) -> Option<&mut Cell> {
        let place = match self.in_order.last()?.bucket {
            last if last < bucket => return None,
            last if last == bucket => Ok(self.in_order.len() - 1),
            _ => self.in_order.binary_search_by_key(&bucket, |cell| cell.bucket),
        };
        place.map_or_else(|_| self.late.get_mut(&bucket), |place| self.in_order.get_mut(place))
    }

    pub fn add(&mut self, bucket: i64, reading: &Reading, text: Option<&str>, aggregate: Aggregate) {
        let aggregate = if text.is_some() || bucket == EARLIER { Aggregate::Last } else { aggregate };
        let (is_last, is_added) = match self.find(bucket) {
            Some(cell) => (reading.time >= cell.last_time, cell.add(reading, aggregate)),
            None => {
                let cell = Cell::new(bucket, reading, aggregate);
                match self.in_order.last() {
                    Some(last) if last.bucket > bucket => _ = self.late.insert(bucket, cell),
                    _ => self.in_order.push(cell),
                }
                (true, true)
            }
        };
        if !is_added {
            self.unordered.entry(bucket).or_default();
        }
        if let Some(text) = text.filter(|_| is_last) {
            text.clone_into(self.texts.entry(bucket).or_default());
        }
    }

    /// In the order of their buckets.
    pub fn sorted(&mut self) -> &[Cell] {
        for (bucket, mut readings) in std::mem::take(&mut self.unordered) {
            readings.sort_by_key(|reading| reading.time);
            if let (Some(cell), Some((first, rest))) = (self.find(bucket), readings.split_first()) {
                *cell = Cell::new(bucket, first, Aggregate::TimeMean);
                rest.iter().for_each(|reading| _ = cell.add(reading, Aggregate::TimeMean));
            }
        }
        if !self.late.is_empty() {
            self.in_order.extend(std::mem::take(&mut self.late).into_values());
            self.in_order.sort_by_key(|cell| cell.bucket);
        }
        &self.in_order
    }
}
