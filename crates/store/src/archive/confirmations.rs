//! What an archive keeps of confirmations: `_confirmed-<id>.json`, one file for each recorder's stash.

use std::io::Write;
use std::path::Path;

use model::confirmation::{Confirmation, ConfirmationLog};
use model::error::{Error, Result, error};
use model::topic::FilterSet;
use process::files::Replacement;
use process::privacy::Privacy;
use serde::{Deserialize, Serialize};

use super::Archive;
use super::reader::list;

const PREFIX: &str = "_confirmed-";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Confirmed {
    stash: String,
    logs: Vec<ConfirmationLog>,
}

fn read(path: &Path) -> Result<Confirmed> {
    let content = std::fs::read(path).map_err(|cause| Error::file(path, cause))?;
    serde_json::from_slice(&content)
        .map_err(|cause| error!(FileError, "{} is damaged: {cause}", path.display()))
}

/// Adds to what is saved, as the store forgets the confirmations of the messages that it deletes.
pub fn save_confirmations(
    folder: &Path,
    privacy: Privacy,
    stash: &str,
    stash_id: &str,
    logs: Vec<ConfirmationLog>,
) -> Result<()> {
    if logs.is_empty() {
        return Ok(());
    }
    let path = folder.join(format!("{PREFIX}{stash_id}.json"));
    let saved = read(&path).unwrap_or(Confirmed { stash: stash.into(), logs: Vec::new() });
    let mut all = saved.clone();
    for log in logs {
        match all.logs.iter_mut().find(|saved| saved.agrees_with(&log)) {
            Some(saved) => saved.merge(log),
            None => all.logs.push(log),
        }
    }
    if all == saved {
        return Ok(());
    }
    let file = Replacement::new(&path, "confirmed", privacy)?;
    file.file()?.write_all(&serde_json::to_vec(&all)?).map_err(|cause| Error::file(&path, cause))?;
    file.commit()
}

impl Archive {
    pub(crate) fn confirmations(
        &self,
        stash: Option<&str>,
        topics: Option<&[String]>,
    ) -> Result<Vec<Confirmation>> {
        let filters = topics.map(|filters| FilterSet::new(filters.iter().map(String::as_bytes)));
        let mut found = Vec::new();
        for name in list(&self.folder, |name| {
            name.strip_prefix(PREFIX).is_some_and(|id| self.includes(id)) && name.ends_with(".json")
        })? {
            let saved = read(&self.folder.join(&name))?;
            if stash.is_none_or(|stash| stash == saved.stash) {
                let recorder =
                    self.recorders.lock().number(&saved.stash, &format!("{:.12}", &name[PREFIX.len()..]));
                found.extend(saved.logs.into_iter().flat_map(|log| log.confirmations(recorder)));
            }
        }
        found.retain(|one| filters.as_ref().is_none_or(|filters| filters.matches(one.topic.as_bytes())));
        Ok(found)
    }
}
