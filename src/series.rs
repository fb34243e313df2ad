//! What a series or a plot is asked for, and what a plot gets.

use ::store::SeriesOptions;
use pyo3::prelude::*;
use values::RecordingGap;
use values::series::{Entry, Trace};

#[pyclass(frozen, name = "SeriesOptions", module = "mqttstash._native")]
pub struct PySeriesOptions(pub SeriesOptions);

#[pymethods]
impl PySeriesOptions {
    /// Each entry is a label, topic filters and a field.
    #[new]
    #[pyo3(signature = (entries, *, by, time))]
    fn new(
        entries: Vec<(Option<String>, Option<Vec<String>>, String)>,
        by: Option<String>,
        time: Option<String>,
    ) -> Self {
        let entries =
            entries.into_iter().map(|(label, topics, field)| Entry { label, topics, field }).collect();
        Self(SeriesOptions { entries, by, time })
    }
}

/// The first, lowest, highest and last point, until when the last holds, and the number of readings.
type PixelParts = ((i64, f64), (i64, f64), (i64, f64), (i64, f64), i64, u64);

pub fn trace_parts(trace: Trace) -> (String, usize, Vec<String>, bool, Vec<PixelParts>) {
    let pixels = trace
        .pixels
        .iter()
        .map(|pixel| (pixel.first, pixel.low, pixel.high, pixel.last, pixel.holds_until, pixel.count));
    (trace.group, trace.entry, trace.states, trace.is_sparkplug, pixels.collect())
}

/// Each gap's start and end, and whether the broker kept messages.
pub fn gap_parts(gaps: Vec<RecordingGap>) -> Vec<(i64, Option<i64>, bool)> {
    gaps.into_iter().map(|gap| (gap.start, gap.end, gap.kept)).collect()
}
