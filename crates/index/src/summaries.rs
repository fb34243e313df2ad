//! A chunk's numbers summed up: as a whole, and by periods of the clock, which most buckets of any zone are made of.

use model::clock::{DAY, SECOND};
use model::error::Result;
use serde::{Deserialize, Serialize};
use values::readings::{Points, Stretch, Sum, Summary};

use crate::packing;

/// A summary takes about as much room as so many numbers, so none is kept for fewer on average.
pub const FEWEST_SUMMED: usize = 128;
const PERIODS: [i64; 5] = [60 * SECOND, 300 * SECOND, 900 * SECOND, 3600 * SECOND, DAY];
/// So many periods are read as quickly as a summary of them all.
const FEW_PERIODS: usize = 8;

/// A `Stretch` whose times count from an earlier one. Its sums' errors have few digits, and so pack well reversed.
#[derive(Serialize, Deserialize)]
struct Packed {
    count: u64,
    start: u64,
    duration: u64,
    /// First, low, high and last.
    values: [f64; 4],
    sums: [(f64, u64); 2],
    second_if_rising: Option<f64>,
}

fn put_level(out: &mut Vec<u8>, stretches: &[Stretch], mut time: i64) -> Result<()> {
    let mut level = Vec::new();
    for Stretch { samples: Summary { count, sum, first, low, high, last }, weighted, second_if_rising } in
        stretches
    {
        let packed = Packed {
            count: *count,
            start: std::mem::replace(&mut time, last.0).abs_diff(first.0),
            duration: last.0.abs_diff(first.0),
            values: [first.1, *low, *high, last.1],
            sums: [sum, weighted].map(|sum| (sum.rounded, (sum.error + 0.0).to_bits().reverse_bits())),
            second_if_rising: *second_if_rising,
        };
        packing::put(&mut level, &packed)?;
    }
    packing::put_bytes(out, &level)
}

/// Appends the summaries of the chunk numbered `chunk`, whose times begin at `origin`, if they are worth their room.
pub fn put(out: &mut Vec<u8>, chunk: usize, origin: i64, points: Points, last_seq: i64) -> Result<()> {
    let most = points.times.len() / FEWEST_SUMMED;
    let by_period = |period: i64| {
        let (mut parts, mut rest) = (Vec::new(), Some(points));
        while let Some(points) = rest.filter(|_| parts.len() <= most) {
            let part;
            (part, rest) = points.split_before((points.times[0].div_euclid(period) + 1) * period);
            parts.push(part);
        }
        rest.is_none().then_some(parts)
    };
    if most == 0 {
        return Ok(());
    }
    let periods = PERIODS.into_iter().find_map(by_period).unwrap_or_default();
    let whole = (!(1..=FEW_PERIODS).contains(&periods.len())).then_some(points);
    packing::put(out, &(chunk, last_seq))?;
    [whole.as_slice(), &periods].into_iter().try_for_each(|level| {
        let stretch =
            |points: &Points| Stretch { second_if_rising: points.second_if_rising(), ..points.stretch(true) };
        put_level(out, &Vec::from_iter(level.iter().map(stretch)), origin)
    })
}

/// Those of one chunk and column.
pub struct Summaries<'a> {
    /// That of the last number's message.
    pub last_seq: i64,
    levels: [&'a [u8]; 2],
}

impl<'a> Summaries<'a> {
    pub fn find(mut packed: &'a [u8], chunk: usize) -> Result<Option<Self>> {
        while !packed.is_empty() {
            let (number, last_seq, levels): (usize, _, _) = packing::take(&mut packed)?;
            if number == chunk {
                return Ok(Some(Self { last_seq, levels }));
            }
        }
        Ok(None)
    }

    /// The fewest stretches that cover the chunk, and of which each `fits`.
    pub fn coarsest(
        &self,
        origin: i64,
        mut fits: impl FnMut(&Stretch) -> bool,
    ) -> Result<Option<Vec<Stretch>>> {
        'levels: for mut level in self.levels.into_iter().filter(|level| !level.is_empty()) {
            let (mut stretches, mut time) = (Vec::with_capacity(level.len() / 64), origin);
            while !level.is_empty() {
                let Packed {
                    count,
                    start,
                    duration,
                    values: [first, low, high, last],
                    sums,
                    second_if_rising,
                } = packing::take(&mut level)?;
                let (first, last) = ((time + start as i64, first), (time + (start + duration) as i64, last));
                let [sum, weighted] =
                    sums.map(|(rounded, error)| Sum { rounded, error: f64::from_bits(error.reverse_bits()) });
                let stretch = Stretch {
                    samples: Summary { count, sum, first, low, high, last },
                    weighted,
                    second_if_rising,
                };
                if !fits(&stretch) {
                    continue 'levels;
                }
                time = last.0;
                stretches.push(stretch);
            }
            return Ok(Some(stretches));
        }
        Ok(None)
    }
}
