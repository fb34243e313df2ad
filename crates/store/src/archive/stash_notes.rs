//! What an archive keeps of a stash beside its messages: `_stash-<id>.json`, one file for each recorder's stash.

use std::io::Write;
use std::path::Path;

use decode::DecodeRule;
use model::error::{Error, Result, error};
use process::files::Replacement;
use serde::{Deserialize, Serialize};
use values::RecordingGap;

use super::reader::list;

#[derive(PartialEq, Serialize, Deserialize)]
pub struct StashNotes {
    pub stash: String,
    pub decode: Vec<DecodeRule>,
    pub gaps: Vec<RecordingGap>,
}

impl StashNotes {
    fn read(path: &Path) -> Result<Self> {
        let content = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
        serde_json::from_slice(&content)
            .map_err(|cause| error!(FileError, "{} is damaged: {cause}", path.display()))
    }

    /// Of one stash, or of all.
    pub fn read_all(folder: &Path, stash: Option<&str>) -> Result<Vec<Self>> {
        let names = list(folder, |name| name.starts_with("_stash-") && name.ends_with(".json"))?;
        let mut all = names.iter().map(|name| Self::read(&folder.join(name))).collect::<Result<Vec<_>>>()?;
        all.retain(|notes| stash.is_none_or(|stash| stash == notes.stash));
        Ok(all)
    }

    pub fn save(mut self, folder: &Path, stash_id: &str) -> Result<()> {
        let path = folder.join(format!("_stash-{stash_id}.json"));
        let saved = Self::read(&path).ok();
        // The store forgets its oldest gaps, and the archive must not.
        let first = self.gaps.first().map_or(i64::MAX, |gap| gap.start);
        let forgotten = saved.iter().flat_map(|saved| &saved.gaps).filter(|gap| gap.start < first);
        self.gaps.splice(..0, forgotten.cloned());
        if saved.map_or(self.decode.is_empty() && self.gaps.is_empty(), |saved| saved == self) {
            return Ok(());
        }
        let file = Replacement::new(&path, "notes")?;
        file.file()?.write_all(&serde_json::to_vec(&self)?).map_err(|cause| Error::file(&path, cause))?;
        file.commit()
    }
}
