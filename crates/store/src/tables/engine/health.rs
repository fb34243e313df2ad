//! What is failing behind a recording that goes on. A failure counts until that very job has worked again.

use std::collections::BTreeMap;

use model::error::{Error, Result};
use parking_lot::Mutex;
use process::log::{Level, log};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Job {
    Move,
    /// Reopening DuckDB after a failed one proves nothing, as later writes go to its log.
    Checkpoint,
    Retention,
    Totals,
    CleanUp,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::Move => "moving messages from the journal into DuckDB",
            Self::Checkpoint => "writing the store's main file",
            Self::Retention => "applying retention",
            Self::Totals => "counting the topics' totals",
            Self::CleanUp => "freeing unused space",
        }
    }

    fn trouble(self, cause: &str) -> String {
        format!("{} fails: {cause}", self.name())
    }
}

/// The cause of each job's last failure.
#[derive(Default)]
pub struct Health(Mutex<BTreeMap<Job, String>>);

impl Health {
    pub fn note_failure(&self, job: Job, cause: &Error) {
        if self.0.lock().insert(job, cause.message.clone()).is_none() {
            log(Level::Warning, format!("recording goes on, but {}", job.trouble(&cause.message)));
        }
    }

    /// Says whether the job worked.
    pub fn note(&self, job: Job, outcome: Result<()>) -> bool {
        match &outcome {
            Err(cause) => self.note_failure(job, cause),
            Ok(()) if self.0.lock().remove(&job).is_some() => {
                log(Level::Info, format!("{} works again", job.name()))
            }
            Ok(()) => {}
        }
        outcome.is_ok()
    }

    pub fn is_failing(&self, job: Job) -> bool {
        self.0.lock().contains_key(&job)
    }

    pub fn trouble(&self) -> Option<String> {
        let troubles: Vec<_> = self.0.lock().iter().map(|(job, cause)| job.trouble(cause)).collect();
        (!troubles.is_empty()).then(|| troubles.join("; "))
    }
}
