//! What a series or a plot is asked for, and what a plot gets.

use model::clock;
use pyo3::prelude::*;
use query::Bucketing;
use values::RecordingGap;
use values::readings::{Entry, Point, ReadingOptions, Subject};
use values::series::Line;

use crate::error::Result;
use crate::selection::{PySelection, from_json, to_json};

#[pyclass(frozen, name = "SeriesOptions", module = "mqttstash._native")]
pub struct PySeriesOptions(pub ReadingOptions);

#[pymethods]
impl PySeriesOptions {
    /// Each entry is a label, topic filters and a field.
    #[new]
    #[pyo3(signature = (entries, *, by, time, time_format, across_gaps))]
    fn new(
        entries: Vec<(Option<String>, Option<Vec<String>>, String)>,
        by: Option<String>,
        time: Option<String>,
        time_format: Option<String>,
        across_gaps: bool,
    ) -> Self {
        let entries =
            entries.into_iter().map(|(label, topics, field)| Entry { label, topics, field }).collect();
        Self(ReadingOptions { subject: Subject::EachField, entries, by, time, time_format, across_gaps })
    }

    fn to_json(&self) -> Result<String> {
        to_json(&self.0)
    }

    #[staticmethod]
    fn from_json(text: &str) -> Result<Self> {
        from_json(text).map(Self)
    }
}

pub fn bucketing(selection: &PySelection, every: Option<String>, offset: Option<String>) -> Bucketing {
    Bucketing { every, offset, ends_now: selection.0.since.as_deref().is_some_and(clock::is_age) }
}

pub fn line_parts(line: Line) -> (String, usize, Vec<String>, Vec<Point>, bool, u64, Option<String>) {
    (line.group, line.entry, line.states, line.points, line.is_stepped, line.samples, line.unit)
}

/// Each gap's start and end, and whether the broker kept messages.
pub fn gap_parts(gaps: Vec<RecordingGap>) -> Vec<(i64, Option<i64>, bool)> {
    gaps.into_iter().map(|gap| (gap.start, gap.end, gap.kept)).collect()
}
