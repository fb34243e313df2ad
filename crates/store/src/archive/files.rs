//! What the names of an archive's files tell: `<id>-<first seq>-<random>.parquet`, with `-live` before the suffix if the
//! messages are live. A column for that would keep polars from reading a folder that also has earlier files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use columns::SCHEMA;
use duck::Query;

use super::{Archive, PART_SEQS};
use crate::tables::deleted;
use crate::tables::parts::no_messages;
use crate::tables::select::Rows;

const LIVE_SUFFIX: &str = "-live.parquet";
/// Each part, which is the files that were written together, has this many arrival numbers to itself.
pub(super) const PART_ARRIVALS: i64 = 1 << 40;
/// Small parts are read together, up to so many messages or files.
const GROUP_ROWS: i64 = 65_536;
const GROUP_FILES: usize = 256;

/// The name of the file with a part's live messages.
pub fn name_for_live(name: &str) -> String {
    format!("{}{LIVE_SUFFIX}", name.trim_end_matches(".parquet"))
}

#[derive(Clone)]
pub(super) struct File {
    pub stash: String,
    pub path: PathBuf,
    /// The name of its date's folder.
    pub date: String,
    pub live: bool,
    pub recorder: u32,
    /// Its part's place among those that were listed with it, by recorder and then by `seq`.
    pub part: i64,
    pub first_seq: i64,
}

/// The number of each recorder's stash that has been seen, by the stash's name and id.
#[derive(Default)]
pub(super) struct Recorders(BTreeMap<(String, String), u32>);

impl Recorders {
    /// `id` is as in the names of its files.
    pub fn number(&mut self, stash: &str, id: &str) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry((stash.into(), id.into())).or_insert(next)
    }

    /// Takes each file's stash, date and path, and gives the files in the order of their parts.
    pub fn describe(&mut self, found: Vec<(String, String, PathBuf)>) -> Vec<File> {
        let describe = |(stash, date, path): (String, String, PathBuf)| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let part = name.trim_end_matches(LIVE_SUFFIX).trim_end_matches(".parquet").to_owned();
            let mut pieces = part.trim_start_matches('_').split('-');
            let recorder = self.number(&stash, pieces.next().unwrap_or_default());
            let first_seq = pieces.next().and_then(|seq| seq.parse().ok()).unwrap_or(0);
            let file =
                File { stash, path, date, live: name.ends_with(LIVE_SUFFIX), recorder, part: 0, first_seq };
            ((recorder, first_seq, part), file)
        };
        let mut parts = BTreeMap::<_, Vec<File>>::new();
        found.into_iter().map(describe).for_each(|(part, file)| parts.entry(part).or_default().push(file));
        let numbered = parts.into_values().zip(1..);
        numbered.flat_map(|(files, part)| files.into_iter().map(move |file| File { part, ..file })).collect()
    }
}

/// DuckDB reads each path as a glob.
pub(super) fn glob(path: &str) -> String {
    path.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")
}

impl File {
    /// A file that someone has renamed tells nothing.
    pub fn may_hold(&self, after: i64, through: i64) -> bool {
        self.first_seq == 0 || (self.first_seq <= through && self.first_seq.saturating_add(PART_SEQS) > after)
    }

    pub fn glob(&self) -> String {
        glob(&self.path.to_string_lossy())
    }

    /// Added to `seq`, it gives `arrival`. `seq` alone may name two messages, even of one recorder, whose store was copied.
    pub fn arrival_offset(&self) -> i64 {
        self.part * PART_ARRIVALS - self.first_seq + 1
    }
}

/// Runs of whole parts, each of one recorder. `files` are in the order of their parts.
pub(super) fn in_groups(mut files: &[File]) -> Vec<&[File]> {
    let mut groups = Vec::new();
    while let Some(first) = files.first() {
        let begins_another = |index: &usize| {
            let file = &files[*index];
            let is_full = *index >= GROUP_FILES || file.first_seq - first.first_seq >= GROUP_ROWS;
            file.recorder != first.recorder || (is_full && file.part != files[index - 1].part)
        };
        let (group, rest) = files.split_at((1..files.len()).find(begins_another).unwrap_or(files.len()));
        groups.push(group);
        files = rest;
    }
    groups
}

impl Archive {
    /// The query that `sql` makes of the messages in `files`.
    pub(super) fn query(&self, files: &[File], sql: impl FnOnce(Rows, &mut Query) -> String) -> Query {
        let (mut query, mut alike) = (Query::default(), BTreeMap::<_, Vec<&File>>::new());
        files.iter().for_each(|file| alike.entry((file.recorder, file.live)).or_default().push(file));
        let columns: Vec<_> = SCHEMA.fields()[1..].iter().map(|field| field.name().as_str()).collect();
        // Gives the names and types even where there is no file.
        let mut tables = vec![format!(
            "SELECT *, 0::BIGINT AS payload_bytes, false AS live, 0::UINTEGER AS recorder, seq AS arrival FROM ({})",
            no_messages()
        )];
        for ((recorder, live), files) in alike {
            let paths: Vec<_> = files.iter().map(|file| query.bind(file.glob().as_str())).collect();
            let offsets: Vec<_> = files.iter().map(|file| file.arrival_offset()).collect();
            tables.push(format!(
                "SELECT {}::VARCHAR, {}, octet_length(payload), {live}, {recorder}::UINTEGER,
                seq + {offsets:?}[file_index::BIGINT + 1]
            FROM read_parquet([{}], hive_partitioning = false)",
                query.bind(files[0].stash.as_str()),
                columns.join(", "),
                paths.join(", ")
            ));
        }
        let has_one_recorder = files.iter().all(|file| file.recorder == files[0].recorder);
        let rows = format!("({})", tables.join(" UNION ALL "));
        let rows = if self.has_deleted { deleted::without(&rows, "deleted") } else { rows };
        query.sql = sql(Rows::Archive { sql: &rows, has_one_recorder }, &mut query);
        query
    }
}
