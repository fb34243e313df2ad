//! A local or mounted folder. `object_store` has one too, but that does not keep a private store's files private.

use std::fs::{self, File};
use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use model::cancel::Cancel;
use model::error::{Error, Result, bail};
use process::files::{self, Replacement};
use process::privacy::Privacy;

use super::{Contents, NewFile, Object, Storage, key_in};
use crate::names::day_of;

pub struct Folder(pub PathBuf);

impl Folder {
    fn path_of(&self, key: &str) -> PathBuf {
        key.split('/').filter(|name| !name.is_empty()).fold(self.0.clone(), |path, name| path.join(name))
    }

    /// Windows and macOS take two names that differ only in letter case for one, which would mix two stashes.
    fn refuse_other_case(&self, key: &str) -> Result<()> {
        let ours = key.split('/').next().unwrap_or_default();
        let found = files::real_path(&self.0.join(ours)).ok();
        match found.as_ref().and_then(|path| path.file_name()?.to_str()) {
            Some(theirs) if theirs != ours && theirs.to_lowercase() == ours.to_lowercase() => bail!(
                InvalidInput,
                "{} has {theirs}, which this disk cannot tell from {ours}; archive into another folder",
                self.0.display()
            ),
            _ => Ok(()),
        }
    }

    fn list_once(&self, folder: &str) -> io::Result<Contents> {
        let mut found = Contents::default();
        for entry in fs::read_dir(self.path_of(folder))? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            match fs::metadata(entry.path()) {
                Ok(facts) if facts.is_dir() => found.folders.push(name),
                Ok(facts) => {
                    found.files.push(Object { key: key_in(folder, &name), size: facts.len(), version: None })
                }
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => return Err(cause),
            }
        }
        found.files.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(found)
    }

    /// A folder's entries come in no order, so a listing beside a merge may miss both a file and its successor.
    /// Then the next one lacks a file that this one has, or has the successor.
    fn list_steadily(&self, folder: &str, cancel: &Cancel) -> Result<Vec<Object>> {
        let list = || {
            let files = self.list(folder, cancel)?.files.into_iter();
            Result::<_>::Ok(Vec::from_iter(files.filter(|file| !file.name().starts_with(['.', '_']))))
        };
        let mut files = list()?;
        loop {
            let earlier = std::mem::replace(&mut files, list()?);
            if earlier == files {
                return Ok(files);
            }
        }
    }
}

fn unless_missing<T: Default>(outcome: io::Result<T>, path: &Path) -> Result<T> {
    outcome.or_else(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Ok(T::default()),
        _ => Err(Error::file(path, cause)),
    })
}

impl Storage for Folder {
    fn list(&self, folder: &str, cancel: &Cancel) -> Result<Contents> {
        cancel.check()?;
        match self.list_once(folder) {
            Err(cause) if folder.is_empty() => Err(Error::file(&self.0, cause)),
            found => unless_missing(found, &self.path_of(folder)),
        }
    }

    fn list_days(
        &self,
        stash_folder: &str,
        days: &RangeInclusive<i64>,
        cancel: &Cancel,
    ) -> Result<Vec<Object>> {
        let mut found = Vec::new();
        for date in self.list(stash_folder, cancel)?.folders {
            if day_of(&date).is_none_or(|day| days.contains(&day)) {
                found.extend(self.list_steadily(&key_in(stash_folder, &date), cancel)?);
            }
        }
        Ok(found)
    }

    fn read(&self, key: &str, range: Range<u64>, cancel: &Cancel) -> Result<Bytes> {
        cancel.check()?;
        let (path, mut bytes) = (self.path_of(key), vec![0; (range.end - range.start) as usize]);
        let read = File::open(&path).and_then(|file| files::read_exact_at(&file, &mut bytes, range.start));
        read.map(|()| bytes.into()).map_err(|cause| Error::file(&path, cause))
    }

    fn read_whole(&self, key: &str, _: &Cancel) -> Result<Bytes> {
        let path = self.path_of(key);
        fs::read(&path).map(Bytes::from).map_err(|cause| Error::file(&path, cause))
    }

    fn create(&self, key: &str, privacy: Privacy) -> Result<Box<dyn NewFile>> {
        let (path, privacy) = (self.path_of(key), privacy.shared_as(&self.0));
        let (folder, name) = (files::folder_of(&path), key.rsplit('/').next().unwrap_or_default());
        self.refuse_other_case(key)?;
        let prepare = || {
            if !folder.is_dir() {
                privacy.create_folders(folder)?;
                folder.ancestors().take(key.split('/').count()).try_for_each(files::sync_folder_of)?;
            }
            // What an earlier attempt has left.
            for entry in fs::read_dir(folder)?.flatten() {
                if entry.file_name().to_string_lossy().starts_with(&format!(".{name}")) {
                    fs::remove_file(entry.path())?;
                }
            }
            Ok(())
        };
        prepare().map_err(|cause| Error::file(folder, cause))?;
        Ok(Box::new(Replacement::new(&path, name, privacy)?))
    }

    fn delete(&self, keys: &[String], _: &Cancel) -> Result<()> {
        keys.iter().map(|key| self.path_of(key)).try_for_each(|path| {
            unless_missing(fs::remove_file(&path), &path)?;
            // It fails unless the folder is empty.
            fs::remove_dir(files::folder_of(&path)).ok();
            Ok(())
        })
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn privacy(&self, folders: &[String]) -> Privacy {
        folders.iter().map(|name| Privacy::of(&self.0.join(name))).fold(Privacy::of(&self.0), Privacy::and)
    }
}

impl NewFile for Replacement {
    fn file(&self) -> Result<File> {
        Replacement::file(self)
    }

    fn commit(self: Box<Self>, _: &Cancel) -> Result<()> {
        Replacement::commit(*self)
    }
}
