//! `episodes`: the times in which a condition held, or a topic was silent.
//!
//! `machine` says when one begins and ends. `watch` feeds it the values that hold, and `silence` watches arrivals.
//! For alarms, `live` goes on from where a read has left either.

mod live;
mod machine;
mod silence;
mod watch;

use std::sync::Arc;

use arrow_array::{
    ArrayRef, DurationMicrosecondArray, Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use columns::Table;
use jiff::tz::TimeZone;
pub use live::{Announced, Change, Live, LiveEpisodes, Start};
pub use machine::{Machine, Phase, Truths};
use model::clock;
use model::error::{Result, bail};
pub use silence::Silences;
pub use watch::{Conditions, Watch};

use crate::Skipped;
use crate::readings::{BulkTrack, Column, Content};
use crate::series::MOST_CELLS;
use crate::unpack::check_size;

/// The least and the greatest number of one field.
type Extremes = Option<(f64, f64)>;

#[derive(Clone)]
pub struct Episode {
    start: i64,
    /// How many of its group began at the same time before it. The messages of a backlog may share one.
    rank: u32,
    /// With what ended it.
    end: Option<(i64, &'static str)>,
    /// For each field.
    extremes: Vec<Extremes>,
    /// How things stood at its start, and at its end or now. Only alarms keep them.
    moments: Option<Box<[Moment; 2]>>,
}

#[derive(Clone, Default)]
pub struct Moment {
    /// For each field.
    pub values: Vec<Content>,
    /// It came of a backlog, a retained snapshot or an import.
    pub is_late: bool,
}

/// The episodes of one topic, or of what `by` names.
#[derive(Clone, Default)]
pub struct Outcome {
    episodes: Vec<Episode>,
    /// Readings from before those that it has had could change how things stand at `since`.
    pub needs_earlier: bool,
    /// For each field, by how many its numbers outnumber its other values.
    votes: Vec<i64>,
    pub skipped: Skipped,
    /// When this may next change without a reading.
    due: Option<i64>,
    /// The start of a gap that still lasts, and keeps its readings away.
    cut_off_at: Option<i64>,
}

pub trait EpisodeTrack: BulkTrack + 'static {
    /// Its readings have come up to `end`.
    fn finish(self, end: i64) -> Outcome;

    /// That of its last reading.
    fn time(&self) -> i64;

    /// If it has no episode to tell of, a time before which it will have none without a reading.
    fn quiet_until(&mut self) -> Option<i64>;

    fn forget_ended(&mut self);
}

/// `group` names the column that `by` makes, and `fields` those of the extremes. Open episodes have lasted until `end`.
pub fn table(
    columns: &[Column<Outcome>],
    group: Option<&str>,
    fields: &[String],
    end: i64,
    zone: &TimeZone,
) -> Result<Table> {
    let all =
        columns.iter().flat_map(|column| column.track.episodes.iter().map(|one| (&*column.key.group, one)));
    if all.clone().count() as i64 > MOST_CELLS {
        bail!(InvalidInput, "there are more than 25,000,000 episodes; use hold or clear, or select less");
    }
    let mut rows = Vec::from_iter(all);
    rows.sort_by_key(|(_, episode)| episode.start);
    check_size(rows.iter().map(|(name, _)| name.len()).sum())?;
    let episodes = || rows.iter().map(|(_, episode)| *episode);
    let times = |read: fn(&Episode) -> Option<i64>| -> ArrayRef {
        Arc::new(
            TimestampMicrosecondArray::from_iter(episodes().map(read)).with_timezone(clock::arrow_zone(zone)),
        )
    };
    let duration = |episode: &Episode| episode.end.map_or(end, |(end, _)| end) - episode.start;
    let groups = Arc::new(StringArray::from_iter_values(rows.iter().map(|(name, _)| name)));
    let mut named: Vec<(String, ArrayRef)> =
        Vec::from_iter(group.map(|name| (name.into(), groups as ArrayRef)));
    named.extend([
        ("start".into(), times(|episode| Some(episode.start))),
        ("end".into(), times(|episode| Some(episode.end?.0))),
        (
            "duration".into(),
            Arc::new(DurationMicrosecondArray::from_iter_values(episodes().map(duration))) as ArrayRef,
        ),
        ("ended_by".into(), Arc::new(StringArray::from_iter(episodes().map(|episode| Some(episode.end?.1))))),
    ]);
    for (place, field) in fields.iter().enumerate() {
        if columns.iter().map(|column| column.track.votes[place]).sum::<i64>() >= 0 {
            let of = |read: fn((f64, f64)) -> f64| {
                Float64Array::from_iter(episodes().map(|one| one.extremes[place].map(read)))
            };
            named.push((format!("{field}:min"), Arc::new(of(|ends| ends.0))));
            named.push((format!("{field}:max"), Arc::new(of(|ends| ends.1))));
        }
    }
    let nullable = named.into_iter().map(|(name, array)| (name.replace('\0', "\u{fffd}"), array, true));
    Ok(Table::of(RecordBatch::try_from_iter_with_nullable(nullable)?))
}
