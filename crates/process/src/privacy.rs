//! Files that are at no moment more open than the one that they are made from. Only Unix has such modes.

use std::fs::{self, File};
use std::io;
use std::path::Path;

const USER: u32 = 0o700;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ_WRITE: u32 = 0o666;

/// The mode of a folder for files of this mode.
fn searchable(mode: u32) -> u32 {
    mode | (mode & 0o444) >> 2
}

/// Who may read and write a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Privacy {
    mode: u32,
    user: Option<u32>,
    /// Whom the group's part of the mode is for.
    group: Option<u32>,
}

impl Privacy {
    pub const USER_ONLY: Self = Self { mode: 0o600, user: None, group: None };
    /// As the umask has it, for what comes from no file.
    pub const ORDINARY: Self = Self { mode: READ_WRITE, user: None, group: None };

    /// That of a file or folder. If it cannot be told, what is made from it is for this user only.
    pub fn of(path: &Path) -> Self {
        fs::metadata(path).map_or(Self::USER_ONLY, |found| system::privacy(&found))
    }

    /// For what is made from both.
    pub fn and(self, other: Self) -> Self {
        match (self.has_privileged_group(), other.has_privileged_group()) {
            (true, true) if self.group != other.group => {
                Self { mode: self.mode_in_any_group() & other.mode_in_any_group(), ..self }
            }
            (true, _) => Self { mode: self.mode & other.mode, ..self },
            (false, _) => Self { mode: self.mode & other.mode, ..other },
        }
    }

    /// Also lets the group of `folder` read, if that is set up for sharing: with `chmod g+rxs`.
    pub fn shared_as(self, folder: &Path) -> Self {
        // One that is still to be made will be set up as its parent is.
        match folder
            .ancestors()
            .find_map(|folder| fs::metadata(folder).ok())
            .filter(system::is_shared)
            .map(|found| system::privacy(&found))
        {
            Some(shared) => Self { mode: self.mode_in_any_group() | shared.mode & GROUP, ..shared },
            None => self,
        }
    }

    /// A group that is not the original's gets no more than everybody.
    fn mode_in_any_group(self) -> u32 {
        self.mode & (USER | (self.mode & OTHERS) << 3 | OTHERS)
    }

    fn has_privileged_group(self) -> bool {
        self.mode != self.mode_in_any_group()
    }

    /// Makes a new file, which the umask may close further.
    pub fn create_file(self, path: &Path) -> io::Result<File> {
        let file = system::create_file(path, self.mode_in_any_group() | 0o600)?;
        self.admit_group(&file, self.mode);
        Ok(file)
    }

    pub fn create_folder(self, path: &Path) -> io::Result<()> {
        system::create_folder(path, searchable(self.mode_in_any_group()) | USER)?;
        File::open(path).iter().for_each(|folder| self.admit_group(folder, searchable(self.mode)));
        Ok(())
    }

    /// With its missing parents. Those that exist stay as they are.
    pub fn create_folders(self, path: &Path) -> io::Result<()> {
        let is_missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.is_dir();
        let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
        // Another process may be first.
        let create = |folder: &Path| {
            self.create_folder(folder).or_else(|cause| if folder.is_dir() { Ok(()) } else { Err(cause) })
        };
        missing.into_iter().rev().try_for_each(create)
    }

    fn admit_group(self, file: &File, mode: u32) {
        if self.has_privileged_group() && system::give(file, None, self.group) {
            system::change_mode(file, |present| present | mode & GROUP);
        }
    }

    /// Makes a new file that belongs with the original or takes its place, so the same people must be able to use it.
    pub fn create_alike(self, path: &Path) -> io::Result<File> {
        system::create_file(path, 0o600).inspect(|file| self.impose(file))
    }

    /// As `create_alike`. A folder that exists is given this privacy.
    pub fn create_folder_alike(self, path: &Path) -> io::Result<()> {
        if !path.is_dir() {
            system::create_folder(path, USER)?;
        }
        File::open(path)
            .iter()
            .for_each(|folder| Self { mode: searchable(self.mode) | USER, ..self }.impose(folder));
        Ok(())
    }

    /// Gives `file` this owner, group and mode, as far as this user may. Some file systems have none of them.
    pub fn impose(self, file: &File) {
        let has_group = system::give(file, self.user, self.group) || system::give(file, None, self.group);
        system::change_mode(file, |_| if has_group { self.mode } else { self.mode_in_any_group() });
    }

    /// Lets the original's owner use what root has made. Nobody else can give a file away.
    pub fn give_to_owner(self, path: &Path) {
        system::give_path(path, self.user);
    }
}

#[cfg(unix)]
mod system {
    use std::fs::{DirBuilder, Metadata, Permissions};
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown};

    use super::*;

    pub fn privacy(found: &Metadata) -> Privacy {
        Privacy { mode: found.mode() & READ_WRITE, user: Some(found.uid()), group: Some(found.gid()) }
    }

    pub fn is_shared(folder: &Metadata) -> bool {
        folder.mode() & 0o2050 == 0o2050
    }

    pub fn create_file(path: &Path, mode: u32) -> io::Result<File> {
        File::options().read(true).write(true).create_new(true).mode(mode).open(path)
    }

    pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
        DirBuilder::new().mode(mode).create(path)
    }

    pub fn give(file: &File, user: Option<u32>, group: Option<u32>) -> bool {
        fchown(file, user, group).is_ok()
    }

    pub fn give_path(path: &Path, user: Option<u32>) {
        lchown(path, user, None).ok();
    }

    pub fn change_mode(file: &File, change: impl FnOnce(u32) -> u32) {
        let changed = file.metadata().map(|found| Permissions::from_mode(change(found.mode() & 0o7777)));
        changed.and_then(|mode| file.set_permissions(mode)).ok();
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::Metadata;

    use super::*;

    pub fn privacy(_: &Metadata) -> Privacy {
        Privacy::ORDINARY
    }

    pub fn is_shared(_: &Metadata) -> bool {
        false
    }

    pub fn create_file(path: &Path, _: u32) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn create_folder(path: &Path, _: u32) -> io::Result<()> {
        fs::create_dir(path)
    }

    pub fn give(_: &File, _: Option<u32>, _: Option<u32>) -> bool {
        false
    }

    pub fn give_path(_: &Path, _: Option<u32>) {}

    pub fn change_mode(_: &File, _: impl FnOnce(u32) -> u32) {}
}
