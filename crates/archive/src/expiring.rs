//! Deleting an archive's old days.

use model::clock::DAY;
use model::error::Result;

use crate::listing::{File, Listed};
use crate::names::short_id;
use crate::writing::ArchiveWriter;

impl ArchiveWriter<'_> {
    /// Deletes the files under `id` of each day that ended by `cutoff`, unless it has messages in one of the ranges of
    /// `seq` that are `spared`. First it passes the last `seq` that may go to `announce`.
    pub fn expire(
        &self,
        id: &str,
        cutoff: i64,
        spared: &[(i64, i64)],
        announce: impl FnOnce(i64) -> Result<()>,
    ) -> Result<()> {
        let days = i64::MIN..=cutoff.div_euclid(DAY) - 1;
        let Listed { mut files, superseded } =
            self.archive.list(self.stash, Some(&short_id(id)), &days, self.cancel)?;
        let is_spared = |file: &&File| spared.iter().any(|(after, through)| file.overlaps(*after, *through));
        let spared_days = Vec::from_iter(files.iter().filter(is_spared).map(|file| file.day));
        files.extend(superseded);
        files.retain(|file| !spared_days.contains(&file.day));
        files.iter().map(|file| *file.seqs.end()).max().map_or(Ok(()), announce)?;
        // What is superseded goes before its successor, which hides it.
        files.sort_by_key(|file| (file.day, file.generation));
        self.archive
            .storage
            .delete(&Vec::from_iter(files.into_iter().map(|file| file.object.key)), self.cancel)
    }
}
