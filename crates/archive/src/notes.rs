//! What an archive keeps of a stash beside its messages. Each recorder's stash has its own notes.

use std::collections::{BTreeMap, BTreeSet};

use decode::Decoding;
use model::clock::EARLIEST_SET_CLOCK;
use serde::{Deserialize, Serialize};
use values::RecordingGap;

use crate::topic_prefixes::TopicPrefixes;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StashNotes {
    pub stash: String,
    #[serde(flatten)]
    pub decoding: Decoding,
    pub gaps: Vec<RecordingGap>,
    /// When each connection's last archived message came, of each recording that a restore took from the store.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub recorded_until: BTreeSet<(String, i64)>,
    /// By the id in the names of the files.
    #[serde(default)]
    pub topics: BTreeMap<String, TopicPrefixes>,
}

impl StashNotes {
    /// Keeps what only `saved` knows.
    pub(crate) fn merge(&mut self, saved: &Self) {
        self.recorded_until.extend(saved.recorded_until.clone());
        self.topics = saved.topics.clone();
        self.merge_gaps(&saved.gaps);
    }

    /// Takes from `saved` the gaps that the store has forgotten, or has lost in a restore.
    fn merge_gaps(&mut self, saved: &[RecordingGap]) {
        // What a clock that was never set has dated may have a better date by now.
        let is_dated = |gap: &&RecordingGap| gap.start >= EARLIEST_SET_CLOCK;
        let ended = || saved.iter().filter(is_dated).filter(|gap| gap.end.is_some());
        let first = self.gaps.iter().find(is_dated).map_or(i64::MAX, |gap| gap.start);
        let mut known: Vec<_> = ended().filter(|gap| gap.start < first).cloned().collect();
        for (connection, until) in &self.recorded_until {
            let is_before =
                |gap: &RecordingGap| gap.connection.as_ref() == Some(connection) && gap.start < *until;
            let lost = self.gaps.iter_mut().rfind(|gap| is_before(gap));
            // To the store it is all one gap since the backup. The archive lacks only the end of that.
            if let Some(lost) = lost.filter(|gap| gap.end.is_none_or(|end| end > *until)) {
                known.extend(ended().filter(|gap| is_before(gap) && gap.start >= lost.start).cloned());
                (lost.start, lost.latest_start) = (*until, *until);
            }
        }
        self.gaps.extend(known);
        self.gaps.sort_by_key(|gap| gap.start);
    }
}
