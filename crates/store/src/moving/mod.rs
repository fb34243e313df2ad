//! Moving the journal into the tables. The position reached commits with the rows, so each is moved exactly once.

mod chunk;
mod recovery;
mod tail;

use std::sync::mpsc;

use model::error::Result;

use crate::tables::Transaction;
use crate::tables::snapshots::Repeats;
use chunk::{Chunk, Chunks};
use journal::{Frame, JournalPosition};
pub use recovery::recover;
pub use tail::Tail;

/// What one transaction moves: one of DuckDB's row groups, which it compresses once and keeps out of its own log.
pub const BATCH_ROWS: usize = 122_880;
pub const BATCH_BYTES: usize = 32 << 20;

/// Moves one batch. `next_from` gives the first intact frame from an offset on. `None` if there is nothing to move.
pub fn move_batch(
    transaction: &mut Transaction,
    next_from: impl FnMut(u64) -> Result<Option<Frame>> + Send,
) -> Result<Option<Repeats>> {
    let (mut chunks, mut repeats) =
        (Chunks::new(transaction.catalog().moved(), next_from), Repeats::default());
    let Some(first) = chunks.next().transpose()? else { return Ok(None) };
    if !first.is_full() {
        [Ok(first)]
            .into_iter()
            .chain(chunks)
            .try_for_each(|chunk| chunk?.write(transaction, &mut repeats))?;
        return Ok(Some(repeats));
    }
    // Decoding takes as long as appending, so another thread does it meanwhile.
    std::thread::scope(|scope| {
        let (sender, decoded) = mpsc::sync_channel(1);
        std::thread::Builder::new()
            .spawn_scoped(scope, move || chunks.try_for_each(|chunk| sender.send(chunk).ok()))?;
        [Ok(first)].into_iter().chain(decoded).try_for_each(|chunk| chunk?.write(transaction, &mut repeats))
    })?;
    Ok(Some(repeats))
}

/// Gives up the frames from where the tables are to `end`, none of which can be read.
pub fn skip_to(transaction: &mut Transaction, end: JournalPosition, time: i64) -> Result<()> {
    Chunk::lost(transaction.catalog().moved(), end, time).write(transaction, &mut Repeats::default())
}

/// The connections that were recording, or else the store as a whole.
fn concerned(transaction: &Transaction) -> Vec<Option<String>> {
    let alive: Vec<_> = transaction.catalog().alive.keys().cloned().map(Some).collect();
    if alive.is_empty() { vec![None] } else { alive }
}
