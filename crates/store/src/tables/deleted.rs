//! The `seq`s that `delete` has removed from a stash with an archive, so that its history does not bring them back.

use duck::{Connection, Query};
use model::error::Result;

use crate::catalog::Catalog;

/// Bit `seq % 32` of `bits` is set in a row whose `word` is `seq // 32`. A word may have several rows.
pub const CREATE: &str = "CREATE TABLE _deleted (stash VARCHAR, word BIGINT, bits BIGINT)";
const WORDS: &str = "seq >> 5 AS word, bit_or(1::BIGINT << (seq & 31)) AS bits";

/// `seqs` is a table with the column `seq`.
pub(super) fn add(connection: &Connection, stash: &str, seqs: &str) -> Result<()> {
    let sql = format!("INSERT INTO _deleted SELECT $1, {WORDS} FROM {seqs} GROUP BY word");
    connection.execute(&sql, [stash.into()]).map(drop)
}

pub(super) fn forget(connection: &Connection, stash: &str) -> Result<()> {
    connection.execute("DELETE FROM _deleted WHERE stash = $1", [stash.into()]).map(drop)
}

/// Earlier formats did not note them. Where retention has not been yet, they are those that are missing.
pub(super) fn work_out(connection: &Connection, catalog: &Catalog) -> Result<()> {
    let sql = format!(
        "INSERT INTO _deleted SELECT $1, word, wanted & ~coalesce(bits, 0) AS missing
        FROM (SELECT range AS word, (1::BIGINT << least(32, $3 + 1 - range * 32)) - (1::BIGINT << greatest(0, $2 + 1 - range * 32)) AS wanted
            FROM range(($2 + 1) // 32, $3 // 32 + 1))
        LEFT JOIN (SELECT {WORDS} FROM messages WHERE stash = $1 AND seq > $2 GROUP BY word) USING (word) WHERE missing <> 0"
    );
    let mut archived = catalog.stashes.iter().filter(|(_, stash)| !stash.archives.is_empty());
    archived.try_for_each(|(name, stash)| {
        let through = stash.archives.values().map(|mark| mark.through).max().unwrap_or(0).max(stash.trimmed);
        connection.execute(&sql, [name.as_str().into(), stash.trimmed.into(), through.into()]).map(drop)
    })
}

/// `word` and `bits`, each word once.
pub(super) fn query(stash: &str) -> Query {
    Query::new(
        "SELECT word, bit_or(bits) AS bits FROM _deleted WHERE stash = $1 GROUP BY word",
        [stash.into()],
    )
}
