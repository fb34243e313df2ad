//! The starts and ends that the alarms on one stash must announce.

use ::store::{AlarmRequests, Alarms, StashSource};
use model::cancel::Cancel;
use parking_lot::Mutex;
use pyo3::prelude::*;
use query::{Alarm, AlarmPosition, AlarmReport, EpisodeKind};
use values::episodes::{Announced, Change, Moment, Start};

use crate::call::Call;
use crate::error::Result;
use crate::handle::Handle;
use crate::selection::PySelection;
use crate::series::PySeriesOptions;
use crate::store::PyStore;

#[pyclass(frozen, name = "AlarmRule", module = "mqttstash._native")]
pub struct PyAlarmRule {
    selection: query::Selection,
    options: values::readings::ReadingOptions,
    kind: EpisodeKind,
    told: Vec<String>,
    refresh: Option<i64>,
}

impl PyAlarmRule {
    fn alarm(&self, began: i64, (time, seq): (i64, i64), open: Vec<(String, Start)>) -> Result<Alarm> {
        let Self { selection, options, kind, told, refresh } = self;
        let (position, announced) = (AlarmPosition { time, seq }, Announced::new(open, *refresh));
        Ok(Alarm::new(selection.clone(), options.clone(), kind, told, began, position, announced)?)
    }
}

#[pymethods]
impl PyAlarmRule {
    /// With `clear`, `length` is the hold of a condition. Without, it is the longest silence, if there is one.
    #[new]
    fn new(
        selection: &PySelection,
        options: &PySeriesOptions,
        clear: Option<&PySelection>,
        length: Option<i64>,
        told: Vec<String>,
        refresh: Option<i64>,
    ) -> Self {
        let kind = clear.map_or(EpisodeKind::Silence(length), |clear| EpisodeKind::Condition {
            clear: clear.0.clone().into(),
            hold: length.unwrap_or(0),
        });
        Self { selection: selection.0.clone(), options: options.0.clone(), kind, told, refresh }
    }

    /// Those whose values each change has. Fails if the conditions make no sense.
    fn fields(&self) -> Result<Vec<String>> {
        Ok(self.alarm(0, (0, 0), Vec::new())?.fields().to_vec())
    }

    /// As `Alarm::check_fields`.
    fn check_fields(&self, store: &PyStore, stash: &str) -> Result<Call> {
        let (alarm, source) = (self.alarm(0, (0, 0), Vec::new())?, StashSource::new(&store.get()?, stash));
        Ok(Call::blocking(move |cancel| alarm.check_fields(source, cancel)))
    }
}

/// Each value as JSON, and whether it is late.
type MomentParts = (Vec<String>, bool);
type ChangeParts = (String, Start, Option<(i64, &'static str)>, [MomentParts; 2]);

fn change_parts(Change { group, start, end, moments }: Change) -> ChangeParts {
    let parts = |moment: Moment| {
        (moment.values.iter().map(|content| content.value().json()).collect(), moment.is_late)
    };
    (group, start, end, moments.map(parts))
}

#[pyclass(frozen, name = "Alarms", module = "mqttstash._native")]
pub struct PyAlarms {
    alarms: Handle<Mutex<Alarms>>,
    requests: AlarmRequests,
    stop: Cancel,
}

#[pymethods]
impl PyAlarms {
    #[new]
    fn new(store: &PyStore, stash: String) -> Result<Self> {
        let requests = AlarmRequests::default();
        let alarms = Alarms::new(store.get()?, stash, requests.clone());
        Ok(Self { alarms: Handle::new(alarms.into()), requests, stop: Cancel::default() })
    }

    /// `position` is a time and a `seq`, and `open` has the group and the start of each open episode.
    fn add(
        &self,
        number: u64,
        rule: &PyAlarmRule,
        began: i64,
        position: (i64, i64),
        open: Vec<(String, Start)>,
    ) -> Result<()> {
        self.requests.lock().push((number, Some(rule.alarm(began, position, open)?)));
        Ok(())
    }

    fn remove(&self, number: u64) {
        self.requests.lock().push((number, None));
    }

    /// For each alarm with news: its number, changes, position and trouble. `None` once it is stopped.
    fn next(&self) -> Result<Call> {
        let (alarms, stop) = (self.alarms.get()?, self.stop.clone());
        Ok(Call::blocking(move |cancel| {
            let (either, _hooks) = Cancel::either(cancel, &stop);
            let parts = |(number, AlarmReport { changes, position, trouble })| {
                (
                    number,
                    Vec::from_iter(changes.into_iter().map(change_parts)),
                    (position.time, position.seq),
                    trouble,
                )
            };
            let reports =
                alarms.lock().next(&either).map(|reports| Vec::from_iter(reports.into_iter().map(parts)));
            if stop.is_cancelled() { Ok(None) } else { reports.map(Some) }
        }))
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}
