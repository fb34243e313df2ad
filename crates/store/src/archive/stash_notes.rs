//! What an archive keeps of a stash beside its messages: `_stash-<id>.json`, one file for each recorder's stash.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use decode::Decoding;
use model::error::{Error, Result, error};
use process::files::Replacement;
use process::privacy::Privacy;
use serde::{Deserialize, Serialize};
use values::RecordingGap;

use super::Archive;
use super::reader::list;
use crate::clock_steps::EARLIEST_SET_CLOCK;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StashNotes {
    pub stash: String,
    #[serde(flatten)]
    pub decoding: Decoding,
    pub gaps: Vec<RecordingGap>,
    /// When each connection's last archived message came, of each recording that a restore took from the store.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub recorded_until: BTreeSet<(String, i64)>,
}

impl Archive {
    /// Of one stash, or of all.
    pub(crate) fn notes(&self, stash: Option<&str>) -> Result<Vec<StashNotes>> {
        let is_wanted = |name: &str| name.strip_prefix("_stash-").is_some_and(|id| self.includes(id));
        let names = list(&self.folder, |name| is_wanted(name) && name.ends_with(".json"))?;
        let mut all =
            names.iter().map(|name| StashNotes::read(&self.folder.join(name))).collect::<Result<Vec<_>>>()?;
        all.retain(|notes| stash.is_none_or(|stash| stash == notes.stash));
        Ok(all)
    }
}

impl StashNotes {
    fn read(path: &Path) -> Result<Self> {
        let content = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        serde_json::from_slice(&content)
            .map_err(|cause| error!(FileError, "{} is damaged: {cause}", path.display()))
    }

    /// Takes from `saved` the gaps that the store has forgotten, or has lost in a restore.
    fn merge_gaps(&mut self, saved: &[RecordingGap]) {
        // What a clock that was never set has dated may have a better date by now.
        let is_dated = |gap: &&RecordingGap| gap.start >= EARLIEST_SET_CLOCK;
        let ended = || saved.iter().filter(is_dated).filter(|gap| gap.end.is_some());
        let first = self.gaps.iter().find(is_dated).map_or(i64::MAX, |gap| gap.start);
        let mut known: Vec<_> = ended().filter(|gap| gap.start < first).cloned().collect();
        for (connection, until) in &self.recorded_until {
            let is_before =
                |gap: &RecordingGap| gap.connection.as_ref() == Some(connection) && gap.start < *until;
            let lost = self.gaps.iter_mut().rfind(|gap| is_before(gap));
            // To the store it is all one gap since the backup. The archive lacks only the end of that.
            if let Some(lost) = lost.filter(|gap| gap.end.is_none_or(|end| end > *until)) {
                known.extend(ended().filter(|gap| is_before(gap) && gap.start >= lost.start).cloned());
                (lost.start, lost.latest_start) = (*until, *until);
            }
        }
        self.gaps.extend(known);
        self.gaps.sort_by_key(|gap| gap.start);
    }

    pub fn save(mut self, folder: &Path, privacy: Privacy, stash_id: &str) -> Result<()> {
        let path = folder.join(format!("_stash-{stash_id}.json"));
        let saved = Self::read(&path).ok();
        self.recorded_until.extend(saved.iter().flat_map(|saved| saved.recorded_until.clone()));
        self.merge_gaps(saved.as_ref().map_or(&[], |saved| &saved.gaps));
        if saved.map_or(self.decoding.is_empty() && self.gaps.is_empty(), |saved| saved == self) {
            return Ok(());
        }
        let file = Replacement::new(&path, "notes", privacy)?;
        file.file()?.write_all(&serde_json::to_vec(&self)?).map_err(|cause| Error::file(&path, cause))?;
        file.commit()
    }
}
