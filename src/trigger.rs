//! The messages that fire a trigger.

use ::store::{Trigger, TriggerOptions};
use model::cancel::Cancel;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::call::Call;
use crate::error::Result;
use crate::handle::Handle;
use crate::selection::PySelection;
use crate::store::PyStore;
use crate::table::PyTable;

#[pyclass(frozen, name = "Trigger", module = "mqttstash._native")]
pub struct PyTrigger {
    trigger: Handle<Mutex<Trigger>>,
    stop: Cancel,
}

#[pymethods]
impl PyTrigger {
    /// `hold` and `cooldown` are in microseconds.
    #[staticmethod]
    fn start(
        store: &PyStore,
        stash: String,
        selection: &PySelection,
        clear: &PySelection,
        by: Option<String>,
        hold: i64,
        cooldown: i64,
    ) -> Result<Call> {
        let (store, selection) = (store.get()?, selection.0.clone());
        let options = TriggerOptions { clear: clear.0.clone(), by, hold, cooldown };
        Ok(Call::blocking(move |cancel| {
            let trigger = Trigger::new(store, stash, &selection, options, cancel)?;
            Ok(Self { trigger: Handle::new(trigger.into()), stop: Cancel::default() })
        })
        .after_own_publishes())
    }

    /// `None` once it is stopped.
    fn next(&self) -> Result<Call> {
        let (trigger, stop) = (self.trigger.get()?, self.stop.clone());
        Ok(Call::blocking(move |cancel| {
            let (either, _hooks) = Cancel::either(cancel, &stop);
            let fired = trigger.lock().next(&either).map(PyTable::from);
            if stop.is_cancelled() { Ok(None) } else { fired.map(Some) }
        }))
    }

    fn stop(&self) {
        self.stop.cancel();
    }
}
