//! Cutting a read into queries, each of which sorts a bounded number of messages.

use crate::listing::File;
use crate::names::PART_SEQS;

/// Small files are read together, up to so many bytes or files.
const BYTES: u64 = 4 << 20;
const FILES: usize = 256;

/// A range of one recorder's `seq`, with the files that may have some of it.
#[derive(Clone)]
pub(crate) struct Window {
    pub after: i64,
    pub through: i64,
    pub files: Vec<File>,
}

/// How many of these files make a query. It does not end between two that `belong_together`.
fn enough(files: &[File], bytes: u64, belong_together: impl Fn(&File, &File) -> bool) -> usize {
    let mut taken = 0;
    let ends_before = |place: &usize| {
        taken += files[place - 1].object.size;
        (taken >= bytes || *place >= FILES) && !belong_together(&files[place - 1], &files[*place])
    };
    (1..files.len()).find(ends_before).unwrap_or(files.len())
}

/// Recorder by recorder, for the `seq`s in `after..through`. `files` are numbered.
pub(crate) fn by_arrival(files: &[File], after: i64, through: i64) -> Vec<Window> {
    let mut windows = Vec::new();
    for mut rest in files.chunk_by(|one, next| one.recorder == next.recorder) {
        let (mut start, mut open) = (after, Vec::<File>::new());
        while let Some(first) = open.first().or(rest.first()) {
            start = start.max(first.seqs.start() - 1);
            let next = rest.get(enough(rest, BYTES, |one, next| {
                one.seqs.start() == next.seqs.start() || *next.seqs.start() <= start + 1
            }));
            let end = next.map_or(through, |next| next.seqs.start() - 1).min(through).min(start + PART_SEQS);
            if end <= start {
                break;
            }
            let begun;
            (begun, rest) = rest.split_at(rest.partition_point(|file| *file.seqs.start() <= end));
            open.extend_from_slice(begun);
            windows.push(Window { after: start, through: end, files: open.clone() });
            open.retain(|file| *file.seqs.end() > end);
            start = end;
        }
    }
    windows
}

/// Whole days, in order. The first queries are small, as their messages may be all that is wanted.
pub(crate) fn by_day(mut files: Vec<File>) -> Vec<Vec<File>> {
    files.sort_by_key(|file| file.day);
    let (mut rest, mut groups) = (&files[..], Vec::new());
    while !rest.is_empty() {
        let group;
        (group, rest) =
            rest.split_at(enough(rest, BYTES >> 4 << groups.len().min(6), |one, next| one.day == next.day));
        groups.push(group.to_vec());
    }
    groups
}
