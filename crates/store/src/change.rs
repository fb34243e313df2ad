//! What users change in a store. The owner does it, also for other processes of its user.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use arrow_ipc::reader::StreamReader;
use model::cancel::Cancel;
use model::error::{Error, Result, bail, quoted};
use serde::{Deserialize, Serialize};

use crate::catalog::{ArchiveMark, StashInfo, StashSettings, random_id};
use crate::locks::claim::live_folder;
use crate::owner::Owner;
use crate::restoring;
use crate::tables::{Chosen, IndexStep, MOST_DELETED, Notes, Transaction, totals};
use query::Criteria;

#[derive(Serialize, Deserialize)]
pub enum Change {
    Define {
        stash: String,
        settings: StashSettings,
    },
    Delete {
        stash: String,
        criteria: Criteria,
    },
    DeleteSeqs {
        stash: String,
        seqs: Vec<i64>,
    },
    DropStash {
        stash: String,
    },
    /// `spool` names an Arrow stream of checked rows in the owner's `.live` folder.
    Import {
        stash: String,
        spool: String,
    },
    SaveArchive {
        stash: String,
        folder: String,
        mark: ArchiveMark,
    },
    ForgetArchive {
        stash: String,
        folder: String,
    },
    /// An archive has messages up to `used` that the stash never had, the first from `since`.
    NoteRestore {
        stash: String,
        used: i64,
        since: i64,
    },
    Compact,
    SaveNotes(Notes),
    Index {
        stash: String,
        step: IndexStep,
    },
}

impl Change {
    /// Whether doing it again does no harm, when it is unknown whether it was done.
    pub fn may_repeat(&self) -> bool {
        matches!(
            self,
            Self::Define { .. }
                | Self::DeleteSeqs { .. }
                | Self::SaveArchive { .. }
                | Self::Compact
                | Self::SaveNotes(_)
                | Self::Index { .. }
        )
    }

    /// Returns the number of messages deleted, or of bytes freed.
    pub fn apply(&self, owner: &Owner, cancel: &Cancel) -> Result<i64> {
        match self {
            Self::Define { stash, settings } => {
                write(owner, cancel, |transaction| transaction.edit().define(stash, settings).map(|_| 0))?;
                // A new limit shows in the next read, which itself would apply only one step.
                if settings.may_delete() { owner.apply_retention(cancel).map(|()| 0) } else { Ok(0) }
            }
            Self::Delete { stash, criteria } => delete_in_steps(owner, stash, criteria, cancel),
            Self::DeleteSeqs { stash, seqs } => {
                let (_turn, _step) = (owner.changing_rows(cancel)?, owner.taking_a_step());
                write(owner, cancel, |transaction| {
                    transaction.delete_selected(stash, Chosen::Seqs(seqs), cancel)
                })
            }
            Self::DropStash { stash } => drop_stash(owner, stash, cancel),
            Self::Import { stash, spool } => import_spool(owner, stash, spool, cancel),
            Self::SaveArchive { stash, folder, mark } => write(owner, cancel, |transaction| {
                let archives = &mut transaction.edit().stash_mut(stash)?.archives;
                archives.retain(|_, other| other.id != mark.id || mark.id.is_empty());
                archives.insert(folder.clone(), mark.clone());
                Ok(0)
            }),
            Self::ForgetArchive { stash, folder } => write(owner, cancel, |transaction| {
                if transaction.edit().stash_mut(stash)?.archives.remove(folder).is_none() {
                    bail!(NotFound, "{} is not archived in {folder}", quoted(stash));
                }
                Ok(0)
            }),
            // As with an import, followers of the journal must not foresee the next `seq` meanwhile.
            Self::NoteRestore { stash, used, since } => owner
                .renumber(stash, cancel, |transaction| {
                    restoring::found_by_archive(transaction, stash, *used, *since)
                })
                .map(|()| 0),
            Self::Compact => owner.compact(cancel),
            Self::SaveNotes(notes) => {
                // An alarm's position must not be ahead of what outlasts a power cut.
                owner.await_journal(cancel)?;
                owner.transact(cancel, |transaction| {
                    notes.iter().for_each(|(key, value)| transaction.note(key.clone(), value.clone()));
                    Ok(0)
                })
            }
            Self::Index { stash, step } => {
                owner.transact(cancel, |transaction| transaction.step_index(stash, step).map(|()| 0))
            }
        }
    }
}

/// Runs one transaction, after all that was received before it.
fn write(owner: &Owner, cancel: &Cancel, work: impl FnOnce(&mut Transaction) -> Result<i64>) -> Result<i64> {
    owner.sync(cancel)?;
    owner.transact(cancel, work)
}

fn delete_in_steps(owner: &Owner, stash: &str, criteria: &Criteria, cancel: &Cancel) -> Result<i64> {
    let _turn = owner.changing_rows(cancel)?;
    owner.sync(cancel)?;
    owner.apply_retention(cancel)?;
    let StashInfo { last_seq, skipped, .. } = owner.catalog().stash(stash)?.clone();
    let end = last_seq.min(criteria.through.unwrap_or(i64::MAX));
    let step = if criteria.latest || criteria.limit.is_some() { i64::MAX } else { MOST_DELETED };
    let delete_after = |after: i64| {
        let through = Some(end.min(after.saturating_add(step)));
        let part = Criteria { after: Some(after), through, ..criteria.clone() };
        let _step = owner.taking_a_step();
        write(owner, cancel, |transaction| {
            transaction.delete_selected(stash, Chosen::Matching(&part), cancel)
        })
    };
    let first = skipped.past(criteria.after.unwrap_or(0));
    let starts = std::iter::successors(Some(first), |after| Some(skipped.past(after.checked_add(step)?)));
    starts.take_while(|after| *after < end).map(delete_after).sum()
}

fn drop_stash(owner: &Owner, name: &str, cancel: &Cancel) -> Result<i64> {
    let check_unused = || {
        if owner.is_leased(name) {
            bail!(
                StoreError,
                "a Client or Broker stashes into {}; close it or change its rules",
                quoted(name)
            );
        }
        Ok(())
    };
    check_unused()?;
    let _turn = owner.changing_rows(cancel)?;
    // Its readers must fail from the first deletion on.
    write(owner, cancel, |transaction| {
        transaction.edit().stash_mut(name)?.id = random_id();
        Ok(0)
    })?;
    delete_in_steps(owner, name, &Criteria::default(), cancel)?;
    write(owner, cancel, |transaction| {
        check_unused()?;
        transaction.delete_selected(name, Chosen::Matching(&Criteria::default()), cancel)?;
        transaction.forget_births(name)?;
        transaction.forget_deleted(name)?;
        totals::start_over(transaction, name)?;
        transaction.edit().stashes.remove(name);
        Ok(0)
    })
}

fn import_spool(owner: &Owner, stash: &str, spool: &str, cancel: &Cancel) -> Result<i64> {
    let (Some(store), Some(name)) = (&owner.engine.path, Path::new(spool).file_name()) else {
        bail!(InternalError, "there is no such spool file")
    };
    let path = live_folder(store).join(name);
    let file = File::open(&path).map_err(|cause| Error::file(&path, cause))?;
    // Its writer may be killed before it can do so.
    std::fs::remove_file(&path).ok();
    owner.import(stash, cancel, |take| {
        for rows in StreamReader::try_new(BufReader::new(file), None)? {
            take(&cancel.check().and(rows.map_err(Error::from))?)?;
        }
        Ok(0)
    })
}
