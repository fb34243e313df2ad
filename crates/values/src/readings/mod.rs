//! What a reading is, and for how long its value holds. Every answer about values builds on this.
//!
//! `collector` takes readings out of messages by the `rules`, and `holds` says when each ceases to be known.
//! `columns` brings each column's readings into the order of their times. Its `timeline` then turns them into
//! samples and held values, which a `Track` sums up. The index has readings by topic, and so fills a `lane` at a time.

mod census;
mod collector;
mod columns;
mod content;
mod growing;
mod holds;
mod lane;
mod rules;
mod run;
mod second_pass;
mod summary;
mod timeline;
mod waiting;

use std::sync::Arc;

pub use collector::{Origin, Readings};
pub use columns::{Column, Columns};
pub use content::Content;
use decode::Field;
pub use holds::{Hold, RecordingGap, ValidityIntervals};
pub use lane::{Alike, Feed, Lane, LaneKey, Lanes};
use model::message::Delivery;
use model::newest::Stamp;
pub use rules::{ColumnKey, Entry, ReadingOptions, ReadingRules, Subject, metric_times};
pub use second_pass::Window;
pub use summary::{Held, Point, Points, Stretch, Sum, Summary};
pub use timeline::{BulkTrack, Track};

/// One field's value in one message.
#[derive(Clone, Debug)]
pub struct Reading {
    /// That of its message, but with the reading's own time if it has one.
    pub stamp: Stamp,
    pub clock: Clock,
    pub content: Content,
    pub role: Role,
    pub hold: Hold,
    /// What the user has said of its field.
    pub field: Option<Arc<Field>>,
    /// The place of its field among those that are asked for.
    pub entry: u32,
    /// The hash of its topic. A column may join several.
    pub sender: u64,
    pub delivery: Delivery,
    /// As `ValidityIntervals` numbers them.
    pub connection: u16,
    /// Its place among the columns of its page, and later among all.
    column: u32,
}

/// Where a reading's time comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock {
    Message,
    /// The field that `time=` names, or a timestamp of line protocol or SenML.
    Field,
    Sparkplug,
}

/// Most readings are both: a measurement at their time, and the value from then on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Both,
    SampleOnly,
    HoldOnly,
}

impl Reading {
    #[inline]
    pub fn time(&self) -> i64 {
        self.stamp.time
    }
}
