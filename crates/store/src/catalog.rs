//! What a store knows of its stashes. Kept as JSON, so the field names are part of the file format.

use std::collections::BTreeMap;

use decode::{DecodeRule, Decoders, Decoding, FieldRule};
use index::FileList;
use serde::{Deserialize, Serialize};

use crate::locks::identity::FileIdentity;
use crate::misdated::Misdated;
use crate::part::Part;
use crate::retention_clock::RetentionClock;
use crate::skipped_seqs::SkippedSeqs;
use crate::vacuum::Vacuum;
use journal::{ForwardMark, ForwardStep};
use journal::{JournalId, JournalPosition};
use model::error::{Result, bail, error, quoted};
use model::rules::check_stash_name;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalog {
    pub store_id: String,
    pub stashes: BTreeMap<String, StashInfo>,
    /// The owner's process. In a file that nobody owns, it marks a kill.
    pub owner: Option<u32>,
    pub journal: Option<JournalMark>,
    /// When each open connection was last known to be recording.
    pub alive: BTreeMap<String, i64>,
    /// The tables that hold the messages, oldest first.
    pub parts: Vec<Part>,
    #[serde(flatten)]
    pub sizes: RowSizes,
    pub vacuum: Vacuum,
    pub clock: RetentionClock,
    /// Since `events` was last compacted.
    pub new_events: i64,
    /// It rises with whatever changes the gaps, or what holds after one.
    pub gap_changes: i64,
    pub compacted: Option<Compacted>,
    pub home: Option<Home>,
    /// When it was last restored. The lost store may have had stashes that this one has yet to create.
    pub restored_at: Option<i64>,
    /// Set for the process that finds the file to be a copy without its journal.
    #[serde(skip)]
    pub incomplete_since: Option<i64>,
}

/// A compacted file is a new one, but must not pass for a copy.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Compacted {
    pub file: FileIdentity,
    pub stands_for: FileIdentity,
}

/// Where the last owner found the store. Another file in that place is a copy that was put back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Home {
    pub path: String,
    pub file: FileIdentity,
    /// How many owners it has had.
    pub runs: u64,
}

/// The owner's journal, and how far the tables have it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JournalMark {
    pub id: JournalId,
    pub moved: JournalPosition,
    pub complete_until: i64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RowSizes {
    pub largest: usize,
    /// The most in a run of rows that DuckDB handles at once, not counting large payloads.
    pub widest: usize,
    /// The same for large payloads alone.
    pub widest_large: usize,
}

impl RowSizes {
    /// Rounds up, so that they rarely change.
    pub fn include(&mut self, other: Self) {
        let larger =
            |ours: usize, theirs: usize| if theirs > ours { theirs.next_power_of_two() } else { ours };
        self.largest = larger(self.largest, other.largest);
        self.widest = larger(self.widest, other.widest);
        self.widest_large = larger(self.widest_large, other.widest_large);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StashInfo {
    /// Tells a stash from an earlier one of its name.
    pub id: String,
    pub description: Option<String>,
    pub last_seq: i64,
    pub skipped: SkippedSeqs,
    /// In microseconds.
    pub max_age: Option<i64>,
    pub max_messages: Option<i64>,
    pub max_bytes: Option<i64>,
    /// Retention spares each topic's newest accepted message.
    pub keep_latest: bool,
    /// The highest `seq` that retention has deleted.
    pub trimmed: i64,
    /// The greatest time of the messages that it has deleted.
    pub trimmed_until: Option<i64>,
    pub cursors: BTreeMap<String, i64>,
    /// By folder or URL.
    pub archives: BTreeMap<String, ArchiveMark>,
    /// By name.
    pub forwards: BTreeMap<String, ForwardMark>,
    pub totals: TotalsMark,
    pub misdated: Misdated,
    #[serde(flatten)]
    pub decoding: Decoding,
    pub index: FileList,
}

/// The last block of a stash's totals by topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TotalsMark {
    pub block_after: i64,
    pub through: i64,
    pub topics: i64,
}

impl TotalsMark {
    /// A block that is still empty.
    pub fn at(seq: i64) -> Self {
        Self { block_after: seq, through: seq, topics: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ArchiveMark {
    /// Tells an archive from an earlier one in its place. It is empty until the archive has been reached.
    pub id: String,
    pub through: i64,
    /// The last `seq` and the file name of a part that was begun, so that a repeat overwrites it.
    pub begun: Option<(i64, String)>,
    /// Up to this `seq`, the archive was found to have messages that this mark did not know of.
    pub found_through: i64,
    /// The highest `seq` that the archive's own `max_age` may have deleted.
    pub expired_through: i64,
    /// The last stands for the stash's id in file names, since a copy of the store has archived other messages under our
    /// `seq`s. Each restore may add one.
    pub aliases: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub enum Limit {
    #[default]
    Unchanged,
    Removed,
    Set(i64),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StashSettings {
    /// `None` leaves it as it is, and an empty one removes it.
    pub description: Option<String>,
    /// In microseconds.
    pub max_age: Limit,
    pub max_messages: Limit,
    pub max_bytes: Limit,
    pub keep_latest: Option<bool>,
    pub decode: Option<Vec<DecodeRule>>,
    pub fields: Option<Vec<FieldRule>>,
}

impl StashSettings {
    /// Whether retention may have more to delete once they apply.
    pub fn may_delete(&self) -> bool {
        let limits = [self.max_age, self.max_messages, self.max_bytes];
        self.keep_latest == Some(false) || limits.iter().any(|limit| matches!(limit, Limit::Set(_)))
    }
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl StashInfo {
    pub fn has_retention(&self) -> bool {
        self.max_age.or(self.max_messages).or(self.max_bytes).is_some()
    }

    /// `None` if retention neither has deleted nor may.
    pub fn trimmed_if_limited(&self) -> Option<i64> {
        (self.has_retention() || self.trimmed > 0).then_some(self.trimmed)
    }

    /// About how many messages the index has yet to take, or to take again.
    pub fn index_lag(&self) -> i64 {
        let decoders = Decoders::new(&[&self.decoding]).map_or(0, |decoders| decoders.fingerprint());
        let outdated =
            self.index.0.iter().filter(|entry| entry.decoders != decoders || !entry.is_of_this_version());
        let ranges = self.index.holes(self.last_seq).chain(outdated.map(|entry| entry.after..entry.through));
        ranges.map(|seqs| self.skipped.used_between(seqs.start.max(self.trimmed), seqs.end)).sum()
    }

    /// The `seq` up to which each archive and forward has the messages.
    pub fn passed_on(&self) -> i64 {
        let archived = self.archives.values().map(|mark| mark.through);
        archived.chain(self.forwards.values().map(|mark| mark.through)).min().unwrap_or(self.last_seq)
    }
}

impl Catalog {
    /// `elapsed` is the uptime since the last call, or `None` if another process made that.
    /// Returns whether anything has changed that must be saved.
    pub fn observe_clock(&mut self, now: i64, elapsed: Option<i64>) -> bool {
        let (right_from, mut has_changed) = (self.clock.right_from(), false);
        let stepped_from = self.clock.observe(now, elapsed);
        for stash in self.stashes.values_mut() {
            let before = stash.misdated.clone();
            if let Some(shown) =
                stepped_from.filter(|shown| RetentionClock::matters(now - shown, stash.max_age))
            {
                stash.misdated.see_step(shown, now, right_from, stash.last_seq);
            }
            stash.misdated.see_clock(now, right_from);
            has_changed |= stash.misdated != before;
        }
        has_changed
    }

    pub fn has_index_file(&self, id: u64) -> bool {
        self.stashes.values().any(|stash| stash.index.has(id))
    }

    pub fn moved(&self) -> JournalPosition {
        self.journal.map(|mark| mark.moved).unwrap_or_default()
    }

    /// The file that `file` was compacted from, or else itself.
    pub fn original_of(&self, file: FileIdentity) -> FileIdentity {
        self.compacted
            .filter(|compacted| compacted.file == file)
            .map_or(file, |compacted| compacted.stands_for)
    }

    pub fn stash(&self, name: &str) -> Result<&StashInfo> {
        self.stashes.get(name).ok_or_else(|| {
            let known: Vec<_> = self.stashes.keys().take(50).map(|name| quoted(name)).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            error!(NotFound, "no stash named {}; this store has {known}", quoted(name))
        })
    }

    pub fn stash_mut(&mut self, name: &str) -> Result<&mut StashInfo> {
        self.stash(name)?;
        Ok(self.stashes.entry(name.to_owned()).or_default())
    }

    /// Whether anything changed.
    pub fn define(&mut self, name: &str, settings: &StashSettings) -> Result<bool> {
        check_stash_name(name)?;
        let before = self.stashes.get(name).cloned();
        let new = || {
            let mut skipped = SkippedSeqs::default();
            let last_seq = self.restored_at.map_or(0, |time| skipped.skip(0, 0, time));
            StashInfo { id: random_id(), last_seq, skipped, ..StashInfo::default() }
        };
        let mut stash = before.clone().unwrap_or_else(new);
        stash.description =
            settings.description.clone().or(stash.description).filter(|text| !text.is_empty());
        stash.keep_latest = settings.keep_latest.unwrap_or(stash.keep_latest);
        stash.decoding.decode = settings.decode.clone().unwrap_or(stash.decoding.decode);
        stash.decoding.fields = settings.fields.clone().unwrap_or(stash.decoding.fields);
        Decoders::new(&[&stash.decoding])?;
        for (field, limit, given) in [
            ("max_age", &mut stash.max_age, settings.max_age),
            ("max_messages", &mut stash.max_messages, settings.max_messages),
            ("max_bytes", &mut stash.max_bytes, settings.max_bytes),
        ] {
            *limit = match given {
                Limit::Unchanged => *limit,
                Limit::Removed => None,
                Limit::Set(value @ 1..) => Some(value),
                Limit::Set(_) => {
                    bail!(InvalidInput, "{field} must be above zero; mqttstash.UNLIMITED removes the limit")
                }
            };
        }
        let changed = before.as_ref() != Some(&stash);
        self.stashes.insert(name.to_owned(), stash);
        Ok(changed)
    }

    pub fn step_forward(&mut self, stash: &str, name: &str, step: ForwardStep) -> Result<()> {
        let forwards = &mut self.stash_mut(stash)?.forwards;
        let is_known = match step {
            ForwardStep::Begin { after } => {
                forwards
                    .entry(name.into())
                    .or_insert(ForwardMark { through: after, ..ForwardMark::default() });
                true
            }
            ForwardStep::Move(mark) => forwards.get_mut(name).map(|known| *known = mark).is_some(),
            ForwardStep::Forget => forwards.remove(name).is_some(),
        };
        if !is_known {
            bail!(NotFound, "{} has no forward named {}", quoted(stash), quoted(name));
        }
        Ok(())
    }

    pub fn move_cursor(&mut self, stash: &str, name: &str, seq: Option<i64>) -> Result<()> {
        let cursors = &mut self.stash_mut(stash)?.cursors;
        match seq {
            Some(seq) => cursors.insert(name.to_owned(), seq),
            None => cursors.remove(name),
        };
        Ok(())
    }
}
